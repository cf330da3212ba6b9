/* `millrace groups`: its options, --list, and the choice of groups for the other actions. */
#include "groups.h"

#include "cli/commands.h"

#include <time.h>

static const char help[] =
    "Usage: millrace groups ACTION [OPTION]...\n"
    "Shows consumer groups and changes their offsets, as kafka-consumer-groups.sh does.\n"
    "\n"
    "Actions:\n"
    "  --list                        print the groups' names\n"
    "  --describe                    show each partition's committed offset, lag and consumer\n"
    "  --reset-offsets               give new offsets to a group that has no members\n"
    "  --delete-offsets              delete a group's offsets in the given topics\n"
    "  --delete                      delete a group that has no members\n"
    "\n"
    "Which groups and partitions:\n"
    "  --group NAME                  one group; may be repeated\n"
    "  --all-groups                  every group\n"
    "  --topic NAME[:0,1,2]          a topic, or some of its partitions; may be repeated\n"
    "  --all-topics                  every partition in which the group has an offset\n"
    "\n"
    "With --list:\n"
    "  --state [LIST]                also print states; with a list, only groups in those states\n"
    "\n"
    "With --describe:\n"
    "  --offsets                     show the offsets (default)\n"
    "  --members                     show the members; with --verbose, also their partitions\n"
    "  --state                       show the group's state and its coordinator\n"
    "\n"
    "With --reset-offsets, give one of:\n"
    "  --to-earliest, --to-latest, --to-current, --to-offset N, --shift-by N\n"
    "  --to-datetime TIME            such as 2024-05-01T12:00:00.000; in UTC, unless a zone such\n"
    "                                as +02:00 follows\n"
    "  --by-duration PnDTnHnMnS      go back this long from now, such as PT15M\n"
    "  --from-file FILE              take the offsets from CSV, as --export prints it\n"
    "and any of:\n"
    "  --execute                     commit the new offsets; without this, nothing changes\n"
    "  --dry-run                     only print the new offsets (default)\n"
    "  --export                      print them as CSV\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "  --timeout MS                  how long to wait for an answer (default: 30000)\n"
    "\n"
    "Examples:\n"
    "  millrace groups --describe --group billing\n"
    "  millrace groups --list --state stable,empty\n"
    "  millrace groups --reset-offsets --group billing --topic orders --to-earliest --execute\n"
    "  millrace groups --reset-offsets --group billing --all-topics --by-duration PT1H\n";

#define AT(member) .field = offsetof(struct groups_options, member)

enum { LIST = 1, DESCRIBE = 2, RESET = 4, DELETE_OFFSETS = 8, DELETE = 16 };

static const struct tool_option table[] = {
    {"list", OPTION_ACTION, .actions = LIST},
    {"describe", OPTION_ACTION, .actions = DESCRIBE},
    {"reset-offsets", OPTION_ACTION, .actions = RESET},
    {"delete-offsets", OPTION_ACTION, .actions = DELETE_OFFSETS},
    {"delete", OPTION_ACTION, .actions = DELETE},
    {"json", OPTION_FLAG, AT(common.json)},
    {"timeout", OPTION_PROPERTY, .text = "default.api.timeout.ms"},
    {"group", OPTION_LIST, AT(groups), .actions = ~LIST},
    {"all-groups", OPTION_FLAG, AT(all_groups), .actions = ~DELETE_OFFSETS},
    {"topic", OPTION_LIST, AT(topics), .actions = RESET | DELETE_OFFSETS},
    {"all-topics", OPTION_FLAG, AT(all_topics), .actions = RESET},
    {"state", OPTION_OPTIONAL_TEXT, AT(state), .actions = LIST | DESCRIBE},
    {"offsets", OPTION_FLAG, AT(offsets), .actions = DESCRIBE},
    {"members", OPTION_FLAG, AT(members), .actions = DESCRIBE},
    {"verbose", OPTION_FLAG, AT(verbose), .actions = DESCRIBE},
    {"dry-run", OPTION_FLAG, AT(dry_run), .actions = RESET},
    {"execute", OPTION_FLAG, AT(execute), .actions = RESET},
    {"export", OPTION_FLAG, AT(export), .actions = RESET},
    {"to-earliest", OPTION_FLAG, AT(to_earliest), .actions = RESET},
    {"to-latest", OPTION_FLAG, AT(to_latest), .actions = RESET},
    {"to-current", OPTION_FLAG, AT(to_current), .actions = RESET},
    {"to-offset", OPTION_NUMBER, AT(to_offset), .actions = RESET, .most = INT64_MAX},
    {"shift-by", OPTION_NUMBER, AT(shift_by), .actions = RESET, .least = -INT64_MAX,
     .most = INT64_MAX},
    {"to-datetime", OPTION_TEXT, AT(to_datetime), .actions = RESET},
    {"by-duration", OPTION_TEXT, AT(by_duration), .actions = RESET},
    {"from-file", OPTION_TEXT, AT(from_file), .actions = RESET},
    {"type", OPTION_UNSUPPORTED, .text = "only the classic protocol is known here"},
    {"validate-regex", OPTION_UNSUPPORTED, .text = "only the classic protocol is known here"},
};

static bool check_reset(struct groups_options *options, struct error *error)
{
    int scenarios = options->to_earliest + options->to_latest + options->to_current +
                    options->to_offset.given + options->shift_by.given + !!options->to_datetime +
                    !!options->by_duration + !!options->from_file;
    struct timespec now;

    if (scenarios != 1)
        return error_set(error, "give exactly one of --to-earliest, --to-latest, --to-current, "
                                "--to-offset, --shift-by, --to-datetime, --by-duration and "
                                "--from-file");
    if ((options->topics.count > 0) + options->all_topics > 1 ||
        (options->topics.count == 0 && !options->all_topics && options->from_file == NULL))
        return error_set(error, "give either --topic or --all-topics");
    if (options->dry_run && options->execute)
        return error_set(error, "give either --dry-run or --execute");
    if (options->export && options->common.json)
        return error_set(error, "give either --export or --json");
    if (options->to_datetime != NULL)
        return time_parse_datetime(options->to_datetime, &options->time_ms, error);
    if (options->by_duration == NULL)
        return true;
    if (!time_parse_duration(options->by_duration, &options->time_ms, error))
        return false;
    clock_gettime(CLOCK_REALTIME, &now);
    options->time_ms = MAX(now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS - options->time_ms, 0);
    return true;
}

/* Sets a bit for each state that --state names, or every bit if it names none. */
static bool parse_states(const char *text, unsigned *states, struct error *error)
{
    json_t *names = tool_split(text != NULL && *text != '\0' ? text : NULL, ',');
    bool ok = true;

    *states = json_array_size(names) > 0 ? 0 : ~0U;
    EACH_JSON(name, names) {
        int state = rd_kafka_consumer_group_state_code(json_string_value(name));

        *states |= 1U << state;
        if (state == RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN)
            ok = error_set(error,
                           "--state: \"%s\" is not one of Stable, Empty, PreparingRebalance, "
                           "CompletingRebalance and Dead",
                           json_string_value(name));
    }
    json_decref(names);
    return ok;
}

static bool check(struct common_options *common, struct error *error)
{
    struct groups_options *options = (struct groups_options *)common;
    unsigned states;

    if (common->action == LIST)
        return parse_states(options->state, &states, error);
    if (common->action == DELETE_OFFSETS)
        return (options->groups.count == 1 && options->topics.count > 0) ||
               error_set(error, "--delete-offsets needs one --group, and --topic");
    if ((options->groups.count > 0) == options->all_groups)
        return error_set(error, "give either --group or --all-groups");
    if (options->offsets + options->members + !!options->state > 1)
        return error_set(error, "give only one of --offsets, --members and --state");
    if (options->state != NULL && *options->state != '\0')
        return error_set(error, "--state takes no value with --describe");
    return common->action != RESET || check_reset(options, error);
}

static bool list(struct rdkafka_client *client, const struct groups_options *options,
                 struct error *error)
{
    unsigned states;
    json_t *all =
        parse_states(options->state, &states, error) ? groups_list_rows(client, error) : NULL;

    if (all == NULL)
        return false;

    json_t *rows = json_array();

    EACH_JSON(row, all) {
        json_t *name = output_name(text_at(row, "group"));

        json_object_set_new(row, "group", name);
        if (states & 1U << rd_kafka_consumer_group_state_code(text_at(row, "state")))
            json_array_append(rows, options->state != NULL ? row : name);
    }
    if (options->state != NULL || options->common.json)
        output_rows(rows, "group state", options->common.json);
    else
        EACH_JSON(name, rows)
            output_line("%s", json_string_value(name));
    json_decref(rows);
    json_decref(all);
    return true;
}

/* Returns an object whose keys are the chosen groups, so that one named twice counts once. */
static json_t *choose(struct rdkafka_client *client, const struct groups_options *options,
                      struct error *error)
{
    json_t *all = options->all_groups ? groups_list_rows(client, error) : json_array();
    json_t *names = all != NULL ? json_object() : NULL;

    EACH_JSON(row, all)
        json_object_set_nocheck(names, text_at(row, "group"), json_null());
    VECTOR_EACH(name, &options->groups)
        json_object_set_nocheck(names, *name, json_null());
    json_decref(all);
    return names;
}

static bool act(struct rdkafka_client *client, const struct groups_options *options, json_t *names,
                struct error *error)
{
    int action = options->common.action;

    if (action == DELETE)
        return groups_run_delete(client, options, names, error);
    if (action == DELETE_OFFSETS)
        return groups_run_delete_offsets(client, options, error);

    json_t *groups = groups_fetch_rows(client, names, error);
    bool ok = groups != NULL && (action == RESET ? groups_run_reset : groups_run_describe)(
                                    client, options, groups, error);

    json_decref(groups);
    return ok;
}

static bool run(struct common_options *common, struct error *error)
{
    const struct groups_options *options = (struct groups_options *)common;
    struct rdkafka_client client = {0};
    json_t *names = NULL;
    bool ok = rdkafka_open_admin(&client, common, error);

    if (ok && common->action == LIST) {
        ok = list(&client, options, error);
    } else if (ok) {
        names = choose(&client, options, error);
        ok = names != NULL && act(&client, options, names, error);
    }
    json_decref(names);
    rdkafka_close(&client);
    return ok;
}

int command_groups(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct groups_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
