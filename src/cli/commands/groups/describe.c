/* `millrace groups --describe`, in its three forms: offsets, members and state. */
#include "groups.h"

static const char offset_columns[] =
    "group topic partition current_offset log_end_offset lag consumer_id host client_id";

/* Gives `to` these keys of `from`, in this order, and null for any that it lacks. */
static void copy_keys(json_t *to, const json_t *from, const char *keys)
{
    json_t *names = tool_split(keys, ' ');

    EACH_JSON(name, names) {
        json_t *value = json_object_get(from, json_string_value(name));

        json_object_set(to, json_string_value(name), value != NULL ? value : json_null());
    }
    json_decref(names);
}

static json_t *add_row(json_t *rows, const json_t *group, const json_t *source, const char *keys)
{
    json_t *row = json_object();

    copy_keys(row, source, keys);
    json_object_set_new(row, "group", output_name(text_at(group, "group")));
    json_array_append_new(rows, row);
    return row;
}

static void mark_owners(json_t *set, const json_t *group)
{
    const char *topic;
    json_t *partitions;

    EACH_JSON(member, json_object_get(group, "members"))
        json_object_foreach(json_object_get(member, "assignment"), topic, partitions)
            EACH_JSON(partition, partitions)
                copy_keys(partitions_row(set, topic, json_integer_value(partition)), member,
                          "consumer_id host client_id");
}

static bool add_offsets(struct rdkafka_client *client, json_t *rows, const json_t *group,
                        struct error *error)
{
    json_t *set = partitions_committed(client, text_at(group, "group"), error);

    if (set == NULL)
        return false;
    mark_owners(set, group);

    json_t *partitions = partitions_sorted(set);

    EACH_JSON(partition, partitions)
        add_row(rows, group, partition, offset_columns);
    json_decref(partitions);
    return true;
}

static bool add_lags(struct rdkafka_client *client, json_t *rows, struct error *error)
{
    json_t *leaders = rdkafka_fetch_leaders(client, error);
    bool ok = leaders != NULL && partitions_look_up(client, leaders, rows, RD_KAFKA_OFFSET_END,
                                                    "log_end_offset", error);

    EACH_JSON(row, rows)
        if (json_is_integer(json_object_get(row, "current_offset")) &&
            json_is_integer(json_object_get(row, "log_end_offset")))
            json_object_set_new(
                row, "lag",
                json_integer(number_at(row, "log_end_offset") - number_at(row, "current_offset")));
    json_decref(leaders);
    return ok;
}

static bool add_group(struct rdkafka_client *client, const struct groups_options *options,
                      json_t *rows, const json_t *group, struct error *error)
{
    const char *name = text_at(group, "group"), *state = text_at(group, "state");
    const json_t *members = json_object_get(group, "members");
    bool is_dead = strcmp(state, "Dead") == 0;
    size_t before = json_array_size(rows);

    if (options->members) {
        EACH_JSON(member, members)
            add_row(rows, group, member,
                    "group consumer_id group_instance_id host client_id partitions assignment");
    } else if (options->state == NULL) {
        if (!add_offsets(client, rows, group, error))
            return false;
    } else if (!is_dead) {
        json_object_set_new(add_row(rows, group, group,
                                    "group coordinator coordinator_id assignment_strategy state"),
                            "members", json_integer((json_int_t)json_array_size(members)));
    }
    if (is_dead && json_array_size(rows) == before)
        output_problem("group \"%s\" does not exist", name);
    else if (strcmp(state, "Stable") != 0 && !is_dead && !options->state && !options->common.json)
        output_note("group \"%s\" %s", name,
                    strcmp(state, "Empty") == 0 ? "has no active members" : "is rebalancing");
    return true;
}

static void print_members(const struct groups_options *options, const json_t *rows)
{
    bool any_static = false;
    char columns[128];

    EACH_JSON(row, rows)
        any_static |= text_at(row, "group_instance_id") != NULL;
    snprintf(columns, sizeof(columns), "group consumer_id %shost client_id partitions%s",
             any_static ? "group_instance_id " : "", options->verbose ? " assignment" : "");
    output_rows(rows, columns, options->common.json);
}

bool groups_run_describe(struct rdkafka_client *client, const struct groups_options *options,
                         json_t *groups, struct error *error)
{
    json_t *rows = json_array();
    bool ok = true;

    EACH_JSON(group, groups)
        ok = ok && add_group(client, options, rows, group, error);
    if (ok && options->members)
        print_members(options, rows);
    else if (ok && options->state != NULL)
        output_rows(rows, "group coordinator coordinator_id assignment_strategy state members",
                    options->common.json);
    else if (ok && add_lags(client, rows, error))
        output_rows(rows, offset_columns, options->common.json);
    else
        ok = false;
    json_decref(rows);
    return ok;
}
