/* `millrace acls`: its options, and the requests that list, add and remove ACLs. */
#include "acls.h"

#include "cli/commands.h"

#include <unistd.h>

static const char help[] =
    "Usage: millrace acls ACTION [RESOURCE]... [OPTION]...\n"
    "Lists, adds and removes ACLs, as kafka-acls.sh does.\n"
    "\n"
    "Actions:\n"
    "  --list                        show the ACLs of the given resources, or all ACLs\n"
    "  --add                         add ACLs that allow or deny operations\n"
    "  --remove                      remove ACLs; with no principal, all those of the resources\n"
    "\n"
    "Resources (each may be repeated, and the name '*' means all of that type):\n"
    "  --topic NAME, --group NAME, --transactional-id ID, --cluster\n"
    "  --resource-pattern-type TYPE  literal (default) or prefixed; to list or remove, also\n"
    "                                any or match\n"
    "\n"
    "Principals and hosts (each may be repeated):\n"
    "  --allow-principal User:NAME   allow this user; User:* means everyone\n"
    "  --deny-principal User:NAME    deny this user, even if another ACL allows it\n"
    "  --allow-host IP, --deny-host IP\n"
    "                                apply only to clients at this address (default: any)\n"
    "  --principal User:NAME         with --list, show only this user's ACLs\n"
    "\n"
    "Operations (default: All):\n"
    "  --producer                    allow Write, Describe and Create on the topics\n"
    "  --idempotent                  with --producer, also allow IdempotentWrite on the cluster\n"
    "  --consumer                    allow Read and Describe on the topics, and Read on groups\n"
    "  --operation NAME              Read, Write, Create, Delete, Alter, Describe, ClusterAction,\n"
    "                                DescribeConfigs, AlterConfigs or IdempotentWrite; may be\n"
    "                                repeated\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "  --force                       with --remove, do not ask for confirmation\n"
    "\n"
    "Examples:\n"
    "  millrace acls --add --allow-principal User:shipper --producer --topic logs\n"
    "  millrace acls --add --allow-principal User:indexer --consumer --topic logs --group index\n"
    "  millrace acls --list --topic logs --resource-pattern-type match\n";

#define AT(member) .field = offsetof(struct acls_options, member)

enum { CHANGE = ACLS_ADD | ACLS_REMOVE };

static const char no_tokens[] = "there are no delegation tokens";

static const struct tool_option table[] = {
    {"list", OPTION_ACTION, .actions = ACLS_LIST},
    {"add", OPTION_ACTION, .actions = ACLS_ADD},
    {"remove", OPTION_ACTION, .actions = ACLS_REMOVE},
    {"json", OPTION_FLAG, AT(common.json)},
    {"topic", OPTION_LIST, AT(topics)},
    {"group", OPTION_LIST, AT(groups)},
    {"transactional-id", OPTION_LIST, AT(transactional_ids)},
    {"cluster", OPTION_FLAG, AT(cluster)},
    {"resource-pattern-type", OPTION_TEXT, AT(pattern_type)},
    {"allow-principal", OPTION_LIST, AT(allowed), .actions = CHANGE},
    {"allow-host", OPTION_LIST, AT(allowed_hosts), .actions = CHANGE},
    {"deny-principal", OPTION_LIST, AT(denied), .actions = CHANGE},
    {"deny-host", OPTION_LIST, AT(denied_hosts), .actions = CHANGE},
    {"principal", OPTION_LIST, AT(principals), .actions = ACLS_LIST},
    {"operation", OPTION_LIST, AT(operations), .actions = CHANGE},
    {"producer", OPTION_FLAG, AT(producer), .actions = CHANGE},
    {"idempotent", OPTION_FLAG, AT(idempotent), .actions = CHANGE},
    {"consumer", OPTION_FLAG, AT(consumer), .actions = CHANGE},
    {"force", OPTION_FLAG, AT(force)},
    {"bootstrap-controller", OPTION_UNSUPPORTED, .text = "give a broker with --bootstrap-server"},
    {"delegation-token", OPTION_UNSUPPORTED, .text = no_tokens},
    {"user-principal", OPTION_UNSUPPORTED, .text = no_tokens},
};

static bool check_role(const struct acls_options *options, struct error *error)
{
    bool has_role = options->producer || options->consumer;

    if (has_role && (options->operations.count > 0 || options->denied.count > 0))
        return error_set(error,
                         "--producer and --consumer only allow, and choose their own operations");
    if (has_role && options->topics.count == 0)
        return error_set(error, "--producer and --consumer need --topic");
    if (options->consumer && options->groups.count == 0)
        return error_set(error, "--consumer needs --group");
    return !options->idempotent || options->producer ||
           error_set(error, "--idempotent needs --producer");
}

static bool check(struct common_options *common, struct error *error)
{
    const struct acls_options *options = (struct acls_options *)common;
    bool names_nobody = options->allowed.count + options->denied.count == 0;
    acl_vector acls = {0};

    /*
     * Without a principal, a filter matches every operation. So `--remove --operation Read` would
     * remove more than it says.
     */
    if (names_nobody && (common->action == ACLS_ADD || options->operations.count > 0 ||
                         options->producer || options->consumer))
        return error_set(error, "give --allow-principal or --deny-principal");
    if ((options->allowed_hosts.count > 0 && options->allowed.count == 0) ||
        (options->denied_hosts.count > 0 && options->denied.count == 0))
        return error_set(
            error, "--allow-host needs --allow-principal, and --deny-host needs --deny-principal");

    bool ok = check_role(options, error) && acls_plan(options, &acls, error);

    VECTOR_FREE(&acls);
    return ok;
}

/* The name of a number that came from a broker, or "unknown", which comes first, if it has none. */
static const char *name_of(const char *const *names, int number)
{
    for (int i = 0; names[i] != NULL; i++)
        if (i == number)
            return names[i];
    return names[0];
}

/*
 * Two filters may match the same ACL. `rows` is an object keyed by each row's own text, so that the
 * ACL is listed once.
 */
static void add_row(struct admin_client *admin, json_t *rows, struct acl acl)
{
    json_t *row = json_pack("{s:s, s:o, s:s, s:o, s:o, s:s, s:s}", "type",
                            name_of(resource_type_names, acl.resource_type), "name",
                            admin_client_json_name(admin, acl.resource), "pattern",
                            name_of(pattern_type_names, acl.pattern_type), "principal",
                            admin_client_json_name(admin, acl.principal), "host",
                            admin_client_json_name(admin, acl.host), "operation",
                            name_of(operation_names, acl.operation), "permission",
                            name_of(permission_names, acl.permission));
    char *key = json_dumps(row, 0);

    json_object_set_new(rows, key, row);
    free(key);
}

static void print_rows(json_t *rows, bool as_json)
{
    json_t *list = json_array(), *row;
    const char *key;

    json_object_foreach(rows, key, row)
        json_array_append(list, row);
    output_rows(list, "type name pattern principal host operation permission", as_json);
    json_decref(list);
}

#define FIELDS_OF(acl)                                                                         \
    (acl)->resource_type, (acl)->resource, (acl)->pattern_type, (acl)->principal, (acl)->host, \
        (acl)->operation, (acl)->permission

static bool find(struct admin_client *admin, const acl_vector *filters, json_t *rows,
                 struct error *error)
{
    struct describe_acls_response found;

    VECTOR_EACH(filter, filters) {
        if (!admin_client_request(admin, API_DESCRIBE_ACLS,
                                  &(struct describe_acls_request){FIELDS_OF(filter)}, &found,
                                  error) ||
            !sync_client_check_code(&admin->client, found.error_code, found.error_message, error))
            return false;
        VECTOR_EACH(resource, &found.resources)
            VECTOR_EACH(acl, &resource->acls)
                add_row(admin, rows,
                        (struct acl){.resource_type = resource->resource_type,
                                     .resource = resource->resource_name,
                                     .pattern_type = resource->pattern_type,
                                     .principal = acl->principal,
                                     .host = acl->host,
                                     .operation = acl->operation,
                                     .permission = acl->permission_type});
    }
    return true;
}

static bool add(struct admin_client *admin, const acl_vector *acls, json_t *rows,
                struct error *error)
{
    struct create_acls_request request = {
        .creations = create_acls_request_creation_array_create(&admin->client.arena, acls->count)};
    struct create_acls_response response;
    bool ok = true;

    for (size_t i = 0; i < acls->count; i++)
        request.creations.items[i] =
            (struct create_acls_request_creation){FIELDS_OF(&acls->items[i])};
    if (!admin_client_request(admin, API_CREATE_ACLS, &request, &response, error))
        return false;
    for (size_t i = 0; i < MIN(acls->count, response.results.count); i++) {
        if (sync_client_check_code(&admin->client, response.results.items[i].error_code,
                                   response.results.items[i].error_message, error))
            add_row(admin, rows, acls->items[i]);
        else
            ok = false;
    }
    return ok;
}

static bool remove_acls(struct admin_client *admin, const acl_vector *filters, json_t *rows,
                        struct error *error)
{
    struct delete_acls_request request = {
        .filters = delete_acls_request_filter_array_create(&admin->client.arena, filters->count)};
    struct delete_acls_response response;
    bool ok = true;

    for (size_t i = 0; i < filters->count; i++)
        request.filters.items[i] =
            (struct delete_acls_request_filter){FIELDS_OF(&filters->items[i])};
    if (!admin_client_request(admin, API_DELETE_ACLS, &request, &response, error))
        return false;
    VECTOR_EACH(result, &response.filter_results) {
        ok = sync_client_check_code(&admin->client, result->error_code, result->error_message,
                                    error) &&
             ok;
        VECTOR_EACH(acl, &result->matching_acls) {
            if (sync_client_check_code(&admin->client, acl->error_code, acl->error_message, error))
                add_row(admin, rows,
                        (struct acl){.resource_type = acl->resource_type,
                                     .resource = acl->resource_name,
                                     .pattern_type = acl->pattern_type,
                                     .principal = acl->principal,
                                     .host = acl->host,
                                     .operation = acl->operation,
                                     .permission = acl->permission_type});
            else
                ok = false;
        }
    }
    return ok && (json_object_size(rows) > 0 || error_set(error, "no ACL matches"));
}

static bool confirm(struct admin_client *admin, const acl_vector *filters, struct error *error)
{
    char answer[8] = "";

    if (!isatty(STDIN_FILENO))
        return error_set(error, "there is no terminal at which to ask, so --remove needs --force");

    json_t *rows = json_object();
    bool ok = find(admin, filters, rows, error) &&
              (json_object_size(rows) > 0 || error_set(error, "no ACL matches"));

    print_rows(rows, false);
    json_decref(rows);
    if (!ok)
        return false;
    output_note("remove these? (y/n)");
    return (fgets(answer, sizeof(answer), stdin) != NULL && (*answer == 'y' || *answer == 'Y')) ||
           error_set(error, "nothing was removed");
}

static bool perform(struct admin_client *admin, int action, const acl_vector *acls, json_t *rows,
                    struct error *error)
{
    if (action == ACLS_LIST)
        return find(admin, acls, rows, error);
    if (action == ACLS_ADD)
        return add(admin, acls, rows, error);
    return remove_acls(admin, acls, rows, error);
}

static bool act(struct admin_client *admin, const struct common_options *common,
                struct error *error)
{
    const struct acls_options *options = (const struct acls_options *)common;
    struct metadata_response cluster;
    json_t *rows = json_object();
    acl_vector acls = {0};
    bool ok = acls_plan(options, &acls, error) && admin_client_connect(admin, &cluster, error) &&
              (common->action != ACLS_REMOVE || options->force || confirm(admin, &acls, error)) &&
              perform(admin, common->action, &acls, rows, error);

    if (common->action != ACLS_LIST && !common->json && json_object_size(rows) > 0)
        output_line("%s:", common->action == ACLS_ADD ? "Added" : "Removed");
    if (ok || json_object_size(rows) > 0)
        print_rows(rows, common->json);
    json_decref(rows);
    VECTOR_FREE(&acls);
    return ok;
}

static bool run(struct common_options *common, struct error *error)
{
    return admin_client_run(common, act, error);
}

int command_acls(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct acls_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
