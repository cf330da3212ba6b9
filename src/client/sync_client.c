/*
 * The connection's callbacks only record what happened, and a request takes turns of the loop until
 * one of them has run.
 */
#include "millrace/client/sync_client.h"

/* A signal handler can only set the `interrupted` flag, so no wait may be longer than this. */
enum { LONGEST_WAIT_MS = 100, LONGEST_PAUSE_MS = 50 };

static void on_opened(struct client_connection_owner *owner)
{
    CONTAINER_OF(owner, struct sync_client, owner)->is_waiting = false;
}

static bool on_replied(struct client_connection_owner *owner, struct slice frame,
                       struct error *error)
{
    struct sync_client *client = CONTAINER_OF(owner, struct sync_client, owner);
    /* The response will point into the frame, which lasts only for this call. */
    struct slice kept = arena_copy(&client->arena, frame);

    client->is_waiting = false;
    return client_connection_decode(client->connection, kept, &client->arena, client->response,
                                    error);
}

static void on_failed(struct client_connection_owner *owner, const struct error *error)
{
    struct sync_client *client = CONTAINER_OF(owner, struct sync_client, owner);

    client->has_failed = true;
    client->failure = *error;
}

void sync_client_init(struct sync_client *client, struct client_context context,
                      const atomic_bool *interrupted)
{
    *client = (struct sync_client){
        .context = context,
        .interrupted = interrupted,
        .owner = {.opened = on_opened, .replied = on_replied, .failed = on_failed},
    };
}

static void disconnect(struct sync_client *client)
{
    client_connection_close(client->connection);
    client->connection = NULL;
    client->has_failed = false;
}

void sync_client_free(struct sync_client *client)
{
    disconnect(client);
    while (client->context.open_count > 0)
        loop_turn(client->context.loop, true);
    wire_writer_free(&client->context.scratch);
    arena_free(&client->arena);
}

static void do_nothing(struct timer *timer)
{
    (void)timer;
}

bool sync_client_wait(struct sync_client *client, int64_t deadline_ns, struct error *error)
{
    struct loop *loop = client->context.loop;
    /* The timer is there only to end the turn. */
    struct timer alarm = {.fire = do_nothing};

    timer_start_at(loop, &alarm, MIN(deadline_ns, loop_now_ns(loop) + LONGEST_WAIT_MS * NS_PER_MS));
    loop_turn(loop, true);
    timer_stop(loop, &alarm);
    return client->interrupted == NULL || !*client->interrupted || error_set(error, "interrupted");
}

static bool await_connection(struct sync_client *client, struct error *error)
{
    bool ok = true;

    client->is_waiting = true;
    while (ok && client->is_waiting && !client->has_failed)
        ok = sync_client_wait(client, INT64_MAX, error);
    if (ok && !client->has_failed)
        return true;
    if (ok)
        *error = client->failure;
    client->may_retry = ok && client->retries_connections;
    disconnect(client);
    return false;
}

bool sync_client_request(struct sync_client *client, const struct remote *remote, enum api_key key,
                         const void *request, void *response, struct error *error)
{
    /*
     * The loop's clock moves only during a turn. Without one here, time that the thread spent
     * elsewhere would count against this request's timeout.
     */
    loop_turn(client->context.loop, false);
    if (client->has_failed ||
        memcmp(&remote->address.v6, &client->address.v6, sizeof(remote->address)) != 0)
        disconnect(client);
    if (client->connection == NULL) {
        client->address = remote->address;
        client->connection = client_connection_open(&client->context, remote, &client->owner);
        if (!await_connection(client, error))
            return false;
    }
    client->response = response;
    client_connection_send(client->connection, key, request, true);
    return await_connection(client, error);
}

bool sync_client_check_code(struct sync_client *client, int code, struct slice message,
                            struct error *error)
{
    client->may_retry = code != KAFKA_NONE && kafka_error_is_retriable(code);
    return code == KAFKA_NONE || broker_refused(error, code, message);
}

bool sync_client_retry(struct sync_client *client, bool (*attempt)(void *, struct error *),
                       void *argument, struct error *error)
{
    struct loop *loop = client->context.loop;

    /* This brings the loop's clock up to date. */
    loop_turn(loop, false);

    int64_t deadline_ns = loop_now_ns(loop) + client->context.timeout_ms * NS_PER_MS;

    for (int64_t pause_ms = 1;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        client->may_retry = false;

        bool ok = attempt(argument, error);

        arena_free(&client->arena);
        if (ok || !client->may_retry || loop_now_ns(loop) >= deadline_ns)
            return ok;
        for (int64_t end_ns = loop_now_ns(loop) + pause_ms * NS_PER_MS; loop_now_ns(loop) < end_ns;)
            if (!sync_client_wait(client, end_ns, error))
                return false;
    }
}

bool sync_client_resolve(struct sync_client *client, struct slice host, int port,
                         struct remote *remote, struct error *error)
{
    /* The copy ends in a zero byte, which the slice does not. */
    return remote_resolve((const char *)arena_copy(&client->arena, host).data, port, remote, error);
}
