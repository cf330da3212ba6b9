/* The main thread gets a ring and a loop for as long as the command runs. */
#include "admin_client.h"

#include "millrace/base/logger.h"
#include "millrace/kernel/thread.h"

/* This is longer than a broker waits for etcd, so that the user gets the broker's own reason. */
enum { TIMEOUT_MS = 15000 };

static bool run_on_loop(const struct client_security *security,
                        const struct common_options *options, admin_client_action *use,
                        struct error *error)
{
    /* A few requests gain nothing from io_uring, so this uses epoll, which works everywhere. */
    struct thread_options thread_options = {.name = "tool"};
    struct admin_client admin = {0};
    struct kernel_thread *thread = kernel_thread_create(&thread_options, error);

    if (thread == NULL)
        return false;
    kernel_thread_enter(thread);
    sync_client_init(&admin.client,
                     (struct client_context){.loop = kernel_thread_loop(thread),
                                             .timeout_ms = TIMEOUT_MS,
                                             .credentials = &security->credentials,
                                             .client_id = OWN_CLIENT_ID},
                     NULL);

    bool ok = remote_resolve_list(security->servers ?: "localhost", &admin.servers, error) &&
              use(&admin, options, error);

    sync_client_free(&admin.client);
    VECTOR_FREE(&admin.servers);
    kernel_thread_destroy(thread);
    return ok;
}

bool admin_client_run(const struct common_options *options, admin_client_action *use,
                      struct error *error)
{
    struct client_security security;

    logger_set_level(LOGGER_WARN);

    bool ok = client_security_open(&security, options, error) &&
              run_on_loop(&security, options, use, error);

    client_security_close(&security);
    return ok;
}

bool admin_client_request(struct admin_client *admin, enum api_key key, const void *request,
                          void *response, struct error *error)
{
    return sync_client_request(&admin->client, &admin->servers.items[0], key, request, response,
                               error);
}

bool admin_client_fetch_metadata(struct admin_client *admin, const struct metadata_request *request,
                                 struct metadata_response *response, struct error *error)
{
    VECTOR_EACH(server, &admin->servers) {
        struct remote tried = *server;

        if (!sync_client_request(&admin->client, &tried, API_METADATA, request, response, error))
            continue;
        /*
         * This one moves to the front, so that later requests do not wait for a server that is
         * down.
         */
        *server = admin->servers.items[0];
        admin->servers.items[0] = tried;
        return true;
    }
    return error_wrap(error, "cannot reach a broker");
}

bool admin_client_connect(struct admin_client *admin, struct metadata_response *response,
                          struct error *error)
{
    struct metadata_request_topic none;

    return admin_client_fetch_metadata(admin, &(struct metadata_request){.topics = {&none, 0}},
                                       response, error);
}

json_t *admin_client_json_name(struct admin_client *admin, struct slice name)
{
    return output_name(name.data != NULL ? (const char *)arena_copy(&admin->client.arena, name).data
                                         : NULL);
}
