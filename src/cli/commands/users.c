/*
 * `millrace users`: manages SCRAM credentials. Passwords are salted and hashed here, so none is
 * sent to a broker.
 */
#include "cli/commands.h"
#include "cli/common/admin_client.h"

#include <errno.h>
#include <sodium.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace users ACTION [OPTION]...\n"
    "Manages the users who log in with SASL. A change takes effect on every broker at once.\n"
    "A user that is named in a broker's sasl.jaas.config can be changed only in that file.\n"
    "\n"
    "Actions:\n"
    "  --list                        show the users and their SCRAM mechanisms\n"
    "  --set                         add a user, or give one a new password\n"
    "  --delete                      remove a user, and close its connections\n"
    "\n"
    "Options:\n"
    "  --user NAME                   the user to set or delete, or the only one to list\n"
    "  --iterations N                with --set, the rounds of hashing: 4096 (default) to 16384\n"
    "\n"
    "--set asks for the password at a terminal. Otherwise it reads one line of standard input.\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace users --set --user shipper --command-config admin.properties\n"
    "  millrace users --set --user shipper <shipper.password\n";

struct users_options {
    struct common_options common;
    const char *user;
    struct optional_number iterations;
};

#define AT(member) .field = offsetof(struct users_options, member)

enum { LIST = 1, SET = 2, DELETE = 4 };
enum { PASSWORD_MAX_BYTES = 1024, SALT_BYTES = 24 };

static const struct tool_option table[] = {
    {"list", OPTION_ACTION, .actions = LIST},
    {"set", OPTION_ACTION, .actions = SET},
    {"delete", OPTION_ACTION, .actions = DELETE},
    {"json", OPTION_FLAG, AT(common.json), .actions = LIST},
    {"user", OPTION_TEXT, AT(user)},
    {"iterations", OPTION_NUMBER, AT(iterations), .actions = SET, .least = SCRAM_MIN_ITERATIONS,
     .most = SCRAM_MAX_ITERATIONS},
    {"password", OPTION_UNSUPPORTED,
     .text = "others could see it; type it, or give it on standard input"},
};

static bool check(struct common_options *common, struct error *error)
{
    return common->action == LIST || ((struct users_options *)common)->user != NULL ||
           error_set(error, "name the user with --user");
}

static bool describe(struct admin_client *admin, const char *user,
                     struct describe_user_scram_credentials_response *found, struct error *error)
{
    struct describe_user_scram_credentials_request_user named = {.name = slice_of_text(user)};
    struct describe_user_scram_credentials_request request = {
        .users = {user != NULL ? &named : NULL, user != NULL}};

    if (!admin_client_request(admin, API_DESCRIBE_USER_SCRAM_CREDENTIALS, &request, found, error) ||
        !sync_client_check_code(&admin->client, found->error_code, found->error_message, error))
        return false;
    VECTOR_EACH(result, &found->results)
        if (!sync_client_check_code(&admin->client, result->error_code, result->error_message,
                                    error))
            return error_wrap(error, "user %.*s", SLICE_PRINT(result->user));
    return true;
}

static bool list(struct admin_client *admin, const struct users_options *options,
                 struct error *error)
{
    struct describe_user_scram_credentials_response found;

    if (!describe(admin, options->user, &found, error))
        return false;

    json_t *rows = json_array();

    VECTOR_EACH(result, &found.results)
        VECTOR_EACH(info, &result->credential_infos)
            json_array_append_new(rows, json_pack("{s:o, s:s, s:i}", "user",
                                                  admin_client_json_name(admin, result->user),
                                                  "mechanism",
                                                  info->mechanism == MECHANISM_SCRAM_256 ||
                                                          info->mechanism == MECHANISM_SCRAM_512
                                                      ? mechanism_name(info->mechanism)
                                                      : "unknown",
                                                  "iterations", info->iterations));
    output_sort(rows, "user", "mechanism");
    output_rows(rows, "user mechanism iterations", options->common.json);
    json_decref(rows);
    return true;
}

/*
 * Kafka allows a request only one change to each user, so each mechanism has a request of its own.
 */
static bool alter(struct admin_client *admin,
                  const struct alter_user_scram_credentials_request *request, struct error *error)
{
    struct alter_user_scram_credentials_response response;

    if (!admin_client_request(admin, API_ALTER_USER_SCRAM_CREDENTIALS, request, &response, error))
        return false;
    VECTOR_EACH(result, &response.results)
        if (!sync_client_check_code(&admin->client, result->error_code, result->error_message,
                                    error))
            return false;
    return true;
}

static bool ask_twice(struct arena *arena, struct slice *password, struct error *error)
{
    *password = arena_copy(arena, slice_of_text(getpass("Password: ") ?: ""));
    return slice_equal(*password, slice_of_text(getpass("Again: ") ?: "")) ||
           error_set(error, "the passwords differ");
}

static bool read_password(struct arena *arena, struct slice *password, struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char line[PASSWORD_MAX_BYTES + sizeof(byte_order_mark) + 2] = "";

    if (isatty(STDIN_FILENO)) {
        if (!ask_twice(arena, password, error))
            return false;
    } else if (fgets(line, sizeof(line), stdin) == NULL && ferror(stdin)) {
        return error_system(error, errno, "cannot read the password");
    } else {
        const char *start = line + (strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0);

        *password = arena_copy(arena, slice_of(start, strcspn(start, "\r\n")));
    }
    return (password->size > 0 && password->size <= PASSWORD_MAX_BYTES) ||
           error_set(error, "a password is 1 to %d bytes", PASSWORD_MAX_BYTES);
}

static bool set(struct admin_client *admin, const struct users_options *options,
                struct error *error)
{
    struct slice password;
    uint8_t salt[SALT_BYTES];

    if (!read_password(&admin->client.arena, &password, error))
        return false;
    for (enum mechanism mechanism = MECHANISM_SCRAM_256; mechanism <= MECHANISM_SCRAM_512;
         mechanism++) {
        randombytes_buf(salt, sizeof(salt));

        struct credential user = {.user = slice_of_text(options->user),
                                  .salt = slice_of(salt, sizeof(salt)),
                                  .mechanism = mechanism,
                                  .iterations = options->iterations.given
                                                    ? (int32_t)options->iterations.value
                                                    : SCRAM_MIN_ITERATIONS};
        struct scram_key salted = scram_salt_password(&user, password);
        struct alter_user_scram_credentials_request_upsertion change = {
            .name = user.user,
            .mechanism = (int8_t)mechanism,
            .iterations = user.iterations,
            .salt = user.salt,
            .salted_password = slice_of(&salted, scram_key_bytes(mechanism))};

        if (!alter(admin,
                   &(struct alter_user_scram_credentials_request){.upsertions = {&change, 1}},
                   error))
            return error_wrap(error, "cannot set the password for %s", mechanism_name(mechanism));
    }
    output_line("Set the password of user %s.", options->user);
    return true;
}

static bool delete_user(struct admin_client *admin, const struct users_options *options,
                        struct error *error)
{
    struct describe_user_scram_credentials_response found;

    if (!describe(admin, options->user, &found, error))
        return false;
    VECTOR_EACH(result, &found.results) {
        VECTOR_EACH(info, &result->credential_infos) {
            struct alter_user_scram_credentials_request_deletion change = {
                .name = result->user, .mechanism = info->mechanism};

            if (!alter(admin,
                       &(struct alter_user_scram_credentials_request){.deletions = {&change, 1}},
                       error))
                return false;
        }
    }
    output_line("Deleted user %s.", options->user);
    return true;
}

static bool act(struct admin_client *admin, const struct common_options *common,
                struct error *error)
{
    const struct users_options *options = (const struct users_options *)common;
    struct metadata_response cluster;

    if (!admin_client_connect(admin, &cluster, error))
        return false;
    if (common->action == LIST)
        return list(admin, options, error);
    if (common->action == SET)
        return set(admin, options, error);
    return delete_user(admin, options, error);
}

static bool run(struct common_options *common, struct error *error)
{
    return admin_client_run(common, act, error);
}

int command_users(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .check = check,
        .run = run,
    };
    struct users_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
