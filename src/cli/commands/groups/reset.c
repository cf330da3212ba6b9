/*
 * `millrace groups --reset-offsets`. All of a group's new offsets are planned before any is
 * committed, so a mistake in one partition leaves the whole group unchanged.
 */
#include "groups.h"

struct offset_reset {
    struct rdkafka_client *client;
    const struct groups_options *options;
    json_t *leaders;
    json_t *file; /* the rows of --from-file, under each group's name */
};

static bool has(const json_t *row, const char *key)
{
    return json_is_integer(json_object_get(row, key));
}

static bool read_file(struct offset_reset *reset, const json_t *groups, struct error *error)
{
    json_t *lines = plan_read(reset->options->from_file, error);
    bool ok = lines != NULL;

    EACH_JSON(group, groups)
        json_object_set_new_nocheck(reset->file, text_at(group, "group"), json_array());
    EACH_JSON(line, lines) {
        const char *group = text_at(line, "group");

        if (group == NULL && json_array_size(groups) > 1)
            ok = error_set(error, "%s names no groups, so it serves only one at a time",
                           reset->options->from_file);
        if (group == NULL)
            group = text_at(json_array_get(groups, 0), "group");
        json_array_append(json_object_get(reset->file, group), line);
    }
    json_decref(lines);
    return ok;
}

/*
 * Puts the partitions to reset into `set`, with their current offsets. If both --from-file and
 * --topic are given, only the partitions in both are taken.
 */
static bool choose(const struct offset_reset *reset, const char *group, json_t *committed,
                   json_t *set, struct error *error)
{
    const struct groups_options *options = reset->options;
    json_t *named = json_object(), *row;
    bool ok = partitions_add_named(named, &options->topics, reset->leaders, error);
    const char *key;

    if (options->from_file == NULL)
        json_object_update(set, named);
    if (options->from_file == NULL && options->all_topics)
        json_object_foreach(committed, key, row)
            if (json_object_get(reset->leaders, text_at(row, "topic")) != NULL)
                json_object_set_nocheck(set, key, row);
    EACH_JSON(line, json_object_get(reset->file, group)) {
        const char *topic = text_at(line, "topic");
        int64_t partition = number_at(line, "partition");

        if (options->topics.count > 0 && partitions_find(named, topic, partition) == NULL)
            continue;
        ok = ok && partitions_check(reset->leaders, topic, partition, error);
        json_object_set(partitions_row(set, topic, partition), "wanted",
                        json_object_get(line, "new_offset"));
    }
    json_object_foreach(set, key, row)
        json_object_update(row, json_object_get(committed, key));
    json_decref(named);
    return ok;
}

/*
 * The offset that the options ask for, before it is clamped to the log. If they give none, as for a
 * time after the last record, it is the log's end, as in Kafka.
 */
static int64_t wanted_offset(const struct groups_options *options, const json_t *row)
{
    int64_t current = number_at(row, "current_offset"), shifted;

    if (options->to_earliest)
        return number_at(row, "start");
    if (options->to_offset.given)
        return options->to_offset.value;
    if (options->shift_by.given)
        return __builtin_add_overflow(current, options->shift_by.value, &shifted) ? INT64_MAX
                                                                                  : shifted;
    if (options->to_current && has(row, "current_offset"))
        return current;
    return number_at(row, has(row, "wanted") ? "wanted" : "end");
}

static bool add_step(const struct groups_options *options, json_t *plan, const char *group,
                     const json_t *row, struct error *error)
{
    const char *topic = text_at(row, "topic");
    int64_t partition = number_at(row, "partition"), wanted = wanted_offset(options, row);
    int64_t offset = options->to_current
                         ? wanted
                         : clamp(wanted, number_at(row, "start"), number_at(row, "end"));

    if (!has(row, "start") || !has(row, "end"))
        return error_set(error, "%s-%" PRId64 " has no leader", topic, partition);
    if (options->shift_by.given && !has(row, "current_offset"))
        return error_set(error, "it has no offset in %s-%" PRId64 " to shift", topic, partition);
    if (offset != wanted)
        output_note("warning: offset %" PRId64 " is outside %s-%" PRId64 ", so %" PRId64 " is used",
                    wanted, topic, partition, offset);
    json_array_append_new(plan, json_pack("{s:o, s:s, s:I, s:I, s:O?}", "group",
                                          json_string_nocheck(group), "topic", topic, "partition",
                                          (json_int_t)partition, "new_offset", (json_int_t)offset,
                                          "old_offset", json_object_get(row, "current_offset")));
    return true;
}

static bool look_up(const struct offset_reset *reset, json_t *rows, struct error *error)
{
    const struct groups_options *options = reset->options;
    struct rdkafka_client *client = reset->client;
    bool by_time = options->to_datetime != NULL || options->by_duration != NULL;

    /*
     * The end is looked up before the time. Otherwise a record that arrived between the two lookups
     * could be skipped.
     */
    return partitions_look_up(client, reset->leaders, rows, RD_KAFKA_OFFSET_END, "end", error) &&
           partitions_look_up(client, reset->leaders, rows, RD_KAFKA_OFFSET_BEGINNING, "start",
                              error) &&
           (!by_time ||
            partitions_look_up(client, reset->leaders, rows, options->time_ms, "wanted", error));
}

static bool plan_group(const struct offset_reset *reset, const json_t *group, json_t *plan,
                       struct error *error)
{
    const char *name = text_at(group, "group"), *state = text_at(group, "state");

    if (strcmp(state, "Empty") != 0 && strcmp(state, "Dead") != 0)
        return error_set(error, "it is %s; stop its consumers first", state);

    json_t *committed = partitions_committed(reset->client, name, error), *set = json_object();
    bool ok = committed != NULL && choose(reset, name, committed, set, error);
    json_t *rows = partitions_sorted(set);

    if (ok && json_array_size(rows) == 0 && !reset->options->all_groups)
        ok = error_set(error, reset->options->from_file != NULL
                                  ? "the file has nothing for it"
                                  : "it has no offsets; name a topic with --topic");
    ok = ok && look_up(reset, rows, error);
    EACH_JSON(row, rows)
        ok = ok && add_step(reset->options, plan, name, row, error);
    json_decref(rows);
    json_decref(committed);
    return ok;
}

/* Commits the plan, and removes from it the partitions that failed. */
static void execute(struct rdkafka_client *client, json_t *plan)
{
    const char *group = text_at(json_array_get(plan, 0), "group");
    rd_kafka_topic_partition_list_t *list = partitions_to_list(plan, "new_offset");
    rd_kafka_AlterConsumerGroupOffsets_t *request =
        rd_kafka_AlterConsumerGroupOffsets_new(group, list);
    json_t *done = json_object(), *kept = json_array();
    struct error error;

    rd_kafka_AlterConsumerGroupOffsets(client->handle, &request, 1, client->admin, client->results);
    rd_kafka_AlterConsumerGroupOffsets_destroy(request);
    rd_kafka_topic_partition_list_destroy(list);
    list = partitions_await(client, rd_kafka_AlterConsumerGroupOffsets_result_groups, &error);
    if (list == NULL)
        output_problem("cannot reset group \"%s\": %s", group, error.text);
    for (int i = 0; list != NULL && i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *item = &list->elems[i];

        if (item->err)
            output_problem("cannot reset group \"%s\" in %s-%d: %s", group, item->topic,
                           item->partition, rdkafka_error_text(item->err, NULL));
        else
            partitions_row(done, item->topic, item->partition);
    }
    if (list != NULL)
        rd_kafka_topic_partition_list_destroy(list);
    EACH_JSON(step, plan)
        if (partitions_find(done, text_at(step, "topic"), number_at(step, "partition")) != NULL)
            json_array_append(kept, step);
    json_array_clear(plan);
    json_array_extend(plan, kept);
    json_decref(kept);
    json_decref(done);
}

static void print_plan(const struct groups_options *options, json_t *rows)
{
    if (options->export) {
        plan_print(rows, options->groups.count != 1);
    } else {
        EACH_JSON(row, rows)
            json_object_set_new(row, "group", output_name(text_at(row, "group")));
        output_rows(rows, "group topic partition new_offset old_offset", options->common.json);
    }
    if (!options->execute && !options->dry_run && json_array_size(rows) > 0)
        output_note("this was a dry run; add --execute to commit these offsets");
}

static void reset_each(const struct offset_reset *reset, const json_t *groups, struct error *error)
{
    json_t *rows = json_array();

    EACH_JSON(group, groups) {
        json_t *plan = json_array();

        if (!plan_group(reset, group, plan, error)) {
            output_problem("cannot reset group \"%s\": %s", text_at(group, "group"), error->text);
            json_array_clear(plan);
        }
        if (reset->options->execute && json_array_size(plan) > 0)
            execute(reset->client, plan);
        json_array_extend(rows, plan);
        json_decref(plan);
    }
    print_plan(reset->options, rows);
    json_decref(rows);
}

bool groups_run_reset(struct rdkafka_client *client, const struct groups_options *options,
                      json_t *groups, struct error *error)
{
    struct offset_reset reset = {.client = client,
                                 .options = options,
                                 .leaders = rdkafka_fetch_leaders(client, error),
                                 .file = json_object()};
    bool ok =
        reset.leaders != NULL && (options->from_file == NULL || read_file(&reset, groups, error));

    if (ok)
        reset_each(&reset, groups, error);
    json_decref(reset.leaders);
    json_decref(reset.file);
    return ok;
}
