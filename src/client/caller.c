#include "millrace/client/caller.h"

/* A signal's handler can only set a flag, so a wait looks at it this often. */
enum { LONGEST_WAIT_MS = 100, LONGEST_PAUSE_MS = 50 };

static void on_opened(struct link_owner *owner)
{
    CONTAINER_OF(owner, struct caller, owner)->is_waiting = false;
}

static bool on_replied(struct link_owner *owner, struct slice frame, struct error *error)
{
    struct caller *caller = CONTAINER_OF(owner, struct caller, owner);
    struct slice kept = arena_copy(&caller->arena, frame);

    caller->is_waiting = false;
    return link_decode(caller->link, kept, &caller->arena, caller->response, error);
}

static void on_failed(struct link_owner *owner, const struct error *error)
{
    struct caller *caller = CONTAINER_OF(owner, struct caller, owner);

    caller->has_failed = true;
    caller->failure = *error;
}

void caller_init(struct caller *caller, struct link_group links, const atomic_bool *interrupted)
{
    *caller = (struct caller){
        .links = links,
        .interrupted = interrupted,
        .owner = {.opened = on_opened, .replied = on_replied, .failed = on_failed},
    };
}

static void hang_up(struct caller *caller)
{
    link_close(caller->link);
    caller->link = NULL;
    caller->has_failed = false;
}

void caller_free(struct caller *caller)
{
    hang_up(caller);
    while (caller->links.open_count > 0)
        loop_turn(caller->links.loop, true);
    wire_writer_free(&caller->links.scratch);
    arena_free(&caller->arena);
}

static void do_nothing(struct timer *timer)
{
    (void)timer;
}

bool caller_wait(struct caller *caller, int64_t deadline_ns, struct error *error)
{
    struct loop *loop = caller->links.loop;
    struct timer alarm = {do_nothing};

    timer_start_at(loop, &alarm, MIN(deadline_ns, loop_now_ns(loop) + LONGEST_WAIT_MS * NS_PER_MS));
    loop_turn(loop, true);
    timer_stop(loop, &alarm);
    return caller->interrupted == NULL || !*caller->interrupted || error_set(error, "interrupted");
}

static bool await_link(struct caller *caller, struct error *error)
{
    bool ok = true;

    caller->is_waiting = true;
    while (ok && caller->is_waiting && !caller->has_failed)
        ok = caller_wait(caller, INT64_MAX, error);
    if (ok && !caller->has_failed)
        return true;
    if (ok)
        *error = caller->failure;
    hang_up(caller);
    return false;
}

bool caller_ask(struct caller *caller, const struct remote *remote, enum api_key key,
                const void *request, void *response, struct error *error)
{
    /* Timeouts must start from now, however long the thread was away from its loop. */
    loop_turn(caller->links.loop, false);
    if (caller->has_failed ||
        memcmp(&remote->address.v6, &caller->address.v6, sizeof(remote->address)) != 0)
        hang_up(caller);
    if (caller->link == NULL) {
        caller->address = remote->address;
        caller->link = link_open(&caller->links, remote, &caller->owner);
        if (!await_link(caller, error))
            return false;
    }
    caller->response = response;
    link_request(caller->link, key, request, true);
    return await_link(caller, error);
}

bool caller_accept(struct caller *caller, int code, struct slice message, struct error *error)
{
    caller->may_retry = code != KAFKA_NONE && kafka_error_is_retriable(code);
    return code == KAFKA_NONE || broker_refused(error, code, message);
}

bool caller_persist(struct caller *caller, bool (*attempt)(void *, struct error *), void *argument,
                    struct error *error)
{
    struct loop *loop = caller->links.loop;

    loop_turn(loop, false);

    int64_t deadline_ns = loop_now_ns(loop) + caller->links.timeout_ms * NS_PER_MS;

    for (int64_t pause_ms = 1;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        caller->may_retry = false;

        bool ok = attempt(argument, error);

        arena_free(&caller->arena);
        if (ok || !caller->may_retry || loop_now_ns(loop) >= deadline_ns)
            return ok;
        for (int64_t end_ns = loop_now_ns(loop) + pause_ms * NS_PER_MS; loop_now_ns(loop) < end_ns;)
            if (!caller_wait(caller, end_ns, error))
                return false;
    }
}
