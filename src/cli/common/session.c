#include "session.h"

#include "millrace/base/logger.h"
#include "millrace/uring/uring.h"

#include <errno.h>

enum { TIMEOUT_MS = 15000 }; /* longer than a broker waits for etcd, so that its reason arrives */

static bool run_on_loop(const struct identity *identity, const struct common_options *options,
                        session_user *use, struct error *error)
{
    struct uring_options ring = {.name = "tool", .is_shard = true};
    struct session session = {0};

    if (sched_getaffinity(0, sizeof(ring.cpus), &ring.cpus) < 0)
        return error_system(error, errno, "cannot tell which CPUs may be used");
    ring.worker_cpus = ring.cpus;

    struct uring_thread *thread = uring_thread_create(&ring, error);

    if (thread == NULL)
        return false;
    uring_thread_enter(thread);
    caller_init(&session.caller,
                (struct link_group){uring_thread_loop(thread), TIMEOUT_MS, &identity->credentials,
                                    OWN_CLIENT_ID},
                NULL);

    bool ok = remote_resolve_list(identity->servers ?: "localhost", &session.servers, error) &&
              use(&session, options, error);

    caller_free(&session.caller);
    VECTOR_FREE(&session.servers);
    uring_thread_destroy(thread);
    return ok;
}

bool session_run(const struct common_options *options, session_user *use, struct error *error)
{
    struct identity identity;

    logger_set_level(LOGGER_WARN);

    bool ok =
        identity_open(&identity, options, error) && run_on_loop(&identity, options, use, error);

    identity_close(&identity);
    return ok;
}

bool session_ask(struct session *session, enum api_key key, const void *request, void *response,
                 struct error *error)
{
    return caller_ask(&session->caller, &session->servers.items[0], key, request, response, error);
}

bool session_describe(struct session *session, const struct metadata_request *request,
                      struct metadata_response *response, struct error *error)
{
    VECTOR_EACH(server, &session->servers) {
        struct remote tried = *server;

        if (!caller_ask(&session->caller, &tried, API_METADATA, request, response, error))
            continue;
        /* The next question is not to wait again for one that is down. */
        *server = session->servers.items[0];
        session->servers.items[0] = tried;
        return true;
    }
    return error_wrap(error, "cannot reach a broker");
}

bool session_connect(struct session *session, struct metadata_response *response,
                     struct error *error)
{
    struct metadata_request_topic none;

    return session_describe(session, &(struct metadata_request){{&none, 0}}, response, error);
}

json_t *session_name(struct session *session, struct slice name)
{
    return output_name(
        name.data != NULL ? (const char *)arena_copy(&session->caller.arena, name).data : NULL);
}
