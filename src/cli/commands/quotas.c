/* `millrace quotas`: lists, sets and deletes the byte-rate quotas of users and client ids. */
#include "cli/commands.h"
#include "cli/common/admin_client.h"

static const char help[] =
    "Usage: millrace quotas ACTION [OPTION]...\n"
    "Limits how many bytes a second a user or a client id may produce and fetch. Each broker\n"
    "applies a quota separately.\n"
    "\n"
    "Actions:\n"
    "  --list                        show every quota\n"
    "  --set                         set one rate or both\n"
    "  --delete                      remove both rates\n"
    "\n"
    "Whose quota (with both a user and a client id, it is for that pair):\n"
    "  --user NAME                   one quota for all of this user's connections together\n"
    "  --user-defaults               the quota of each user that has none of its own\n"
    "  --client ID                   one quota for all connections with this client id together\n"
    "  --client-defaults             the quota of each client id that has none of its own\n"
    "\n"
    "With --set:\n"
    "  --producer-byte-rate BYTES    the most bytes of produce requests a second\n"
    "  --consumer-byte-rate BYTES    the most bytes of fetched records a second\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace quotas --set --user shipper --client-defaults --producer-byte-rate 5000000\n"
    "  millrace quotas --delete --client backfill\n";

struct entity_options {
    const char *name;
    bool is_default;
};

struct quotas_options {
    struct common_options common;
    struct entity_options user, client;
    struct optional_number rates[QUOTA_KINDS];
};

#define AT(member) .field = offsetof(struct quotas_options, member)

enum { LIST = 1, SET = 2, DELETE = 4 };

static const struct tool_option table[] = {
    {"list", OPTION_ACTION, .actions = LIST},
    {"set", OPTION_ACTION, .actions = SET},
    {"delete", OPTION_ACTION, .actions = DELETE},
    {"json", OPTION_FLAG, AT(common.json), .actions = LIST},
    {"user", OPTION_TEXT, AT(user.name), .actions = SET | DELETE},
    {"user-defaults", OPTION_FLAG, AT(user.is_default), .actions = SET | DELETE},
    {"client", OPTION_TEXT, AT(client.name), .actions = SET | DELETE},
    {"client-defaults", OPTION_FLAG, AT(client.is_default), .actions = SET | DELETE},
    {"producer-byte-rate", OPTION_NUMBER, AT(rates[QUOTA_PRODUCE]), .actions = SET, .least = 1,
     .most = INT64_MAX},
    {"consumer-byte-rate", OPTION_NUMBER, AT(rates[QUOTA_FETCH]), .actions = SET, .least = 1,
     .most = INT64_MAX},
};

static int count_given(struct entity_options party)
{
    return (party.name != NULL) + party.is_default;
}

static bool check(struct common_options *common, struct error *error)
{
    const struct quotas_options *options = (struct quotas_options *)common;

    if (count_given(options->user) > 1 || count_given(options->client) > 1)
        return error_set(error, "give a name or the defaults, not both");
    if (common->action != LIST && count_given(options->user) + count_given(options->client) == 0)
        return error_set(error, "give --user, --user-defaults, --client or --client-defaults");
    return common->action != SET || options->rates[QUOTA_PRODUCE].given ||
           options->rates[QUOTA_FETCH].given ||
           error_set(error, "--set needs --producer-byte-rate or --consumer-byte-rate");
}

static json_t *row_of(struct admin_client *admin,
                      const struct describe_client_quotas_response_entry *entry)
{
    json_t *row = json_pack("{s:n, s:n, s:n, s:n}", "user", "client_id",
                            quota_kind_names[QUOTA_PRODUCE], quota_kind_names[QUOTA_FETCH]);

    VECTOR_EACH(party, &entry->entity)
        json_object_set_new(
            row,
            slice_equal(party->entity_type, slice_of_text(QUOTA_CLIENT))
                ? "client_id"
                : (const char *)arena_copy(&admin->client.arena, party->entity_type).data,
            party->entity_name.data != NULL ? admin_client_json_name(admin, party->entity_name)
                                            : json_string("<default>"));
    VECTOR_EACH(value, &entry->values)
        json_object_setn_new(
            row, (const char *)value->key.data, value->key.size,
            json_integer(value->value < 0x1p63 ? (int64_t)value->value : INT64_MAX));
    return row;
}

static bool list(struct admin_client *admin, const struct quotas_options *options,
                 struct error *error)
{
    struct describe_client_quotas_response found;

    if (!admin_client_request(admin, API_DESCRIBE_CLIENT_QUOTAS,
                              &(struct describe_client_quotas_request){0}, &found, error) ||
        !sync_client_check_code(&admin->client, found.error_code, found.error_message, error))
        return false;

    json_t *rows = json_array();

    VECTOR_EACH(entry, &found.entries)
        json_array_append_new(rows, row_of(admin, entry));
    output_sort(rows, "user", "client_id");
    output_rows(rows, "user client_id producer_byte_rate consumer_byte_rate", options->common.json);
    json_decref(rows);
    return true;
}

static void add_entity_part(struct alter_client_quotas_request_party_array *entity,
                            const char *type, struct entity_options party)
{
    if (count_given(party) > 0)
        entity->items[entity->count++] = (struct alter_client_quotas_request_party){
            .entity_type = slice_of_text(type), .entity_name = slice_of_text(party.name)};
}

static bool change(struct admin_client *admin, const struct quotas_options *options,
                   struct error *error)
{
    bool deletes = options->common.action == DELETE;
    struct alter_client_quotas_request_party parties[2];
    struct alter_client_quotas_request_op ops[QUOTA_KINDS];
    struct alter_client_quotas_request_entry entry = {.entity = {parties}, .ops = {ops}};
    struct alter_client_quotas_response response;

    add_entity_part(&entry.entity, QUOTA_USER, options->user);
    add_entity_part(&entry.entity, QUOTA_CLIENT, options->client);
    for (int kind = 0; kind < QUOTA_KINDS; kind++)
        if (deletes || options->rates[kind].given)
            ops[entry.ops.count++] = (struct alter_client_quotas_request_op){
                .key = slice_of_text(quota_kind_names[kind]),
                .value = (double)options->rates[kind].value,
                .remove = deletes};
    if (!admin_client_request(admin, API_ALTER_CLIENT_QUOTAS,
                              &(struct alter_client_quotas_request){.entries = {&entry, 1}},
                              &response, error))
        return false;
    VECTOR_EACH(result, &response.entries)
        if (!sync_client_check_code(&admin->client, result->error_code, result->error_message,
                                    error))
            return false;
    output_line("%s the quota.", deletes ? "Deleted" : "Set");
    return true;
}

static bool act(struct admin_client *admin, const struct common_options *common,
                struct error *error)
{
    struct metadata_response cluster;

    return admin_client_connect(admin, &cluster, error) &&
           (common->action == LIST ? list : change)(admin, (const struct quotas_options *)common,
                                                    error);
}

static bool run(struct common_options *common, struct error *error)
{
    return admin_client_run(common, act, error);
}

int command_quotas(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct quotas_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
