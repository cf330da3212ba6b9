/* Keeps several accepts in flight on each of a loop's listening sockets. It runs on that loop. */
#include "millrace/net/acceptor.h"

#include "millrace/base/logger.h"

enum {
    RETRY_MS = 100,
    /*
     * One accept takes one connection in each turn of the loop, which is too few on a busy shard.
     */
    ACCEPTS_PER_LISTENER = 16,
};

struct accept_slot {
    struct acceptor *acceptor;
    struct listener_socket listener_socket;
    struct stream_open open;
    struct timer retry;
};

struct acceptor {
    struct acceptor_options options;
    struct task *stopped;
    int64_t refusals;
    size_t accepts_in_flight;
    size_t slot_count;
    struct accept_slot slots[];
};

static void accept_next(struct timer *timer)
{
    struct accept_slot *slot = CONTAINER_OF(timer, struct accept_slot, retry);
    struct listener *listener = slot->listener_socket.listener;

    slot->acceptor->accepts_in_flight++;
    listener->accept(listener, &slot->open);
}

static bool admit(const struct acceptor_options *options, union address peer, int64_t open_count)
{
    int64_t limit = options->limits.per_host;

    if (open_count >= options->limits.in_all) {
        logger_warn_limited("refusing a connection from %s: %" PRId64
                            " are open, the most that max.connections and `ulimit -n` allow",
                            address_format(peer).text, open_count);
        return false;
    }
    if (hosts_enter(options->hosts, peer, &limit))
        return true;
    logger_warn_limited(
        "refusing a connection from %s: max.connections.per.ip allows that address %" PRId64,
        address_format(peer).text, limit);
    return false;
}

static void assign_to_server(const struct accept_slot *slot, struct stream *stream)
{
    const struct acceptor_options *options = &slot->acceptor->options;
    struct server *least = NULL;
    int64_t total = 0, fewest = INT64_MAX;

    for (size_t i = 0; i < options->server_count; i++) {
        int64_t count = server_connection_count(options->servers[i]);

        total += count;
        if (count < fewest) {
            fewest = count;
            least = options->servers[i];
        }
    }
    if (slot->listener_socket.listener->is_per_thread)
        least = options->servers[options->server];
    if (admit(options, stream->peer, total)) {
        server_hand_over(least, options->loop, stream, slot->listener_socket.number);
        return;
    }
    slot->acceptor->refusals++;
    stream->close(stream);
}

static void on_accepted(struct stream_open *open, struct stream *stream, int result)
{
    struct accept_slot *slot = CONTAINER_OF(open, struct accept_slot, open);
    struct acceptor *acceptor = slot->acceptor;

    acceptor->accepts_in_flight--;
    if (acceptor->stopped != NULL) {
        if (stream != NULL)
            stream->close(stream);
        if (acceptor->accepts_in_flight == 0)
            loop_defer(acceptor->options.loop, acceptor->stopped);
    } else if (stream != NULL) {
        assign_to_server(slot, stream);
        accept_next(&slot->retry);
    } else {
        logger_warn_limited("cannot accept a connection: %s", strerror(-result));
        timer_start(acceptor->options.loop, &slot->retry, RETRY_MS);
    }
}

struct acceptor *acceptor_create(const struct acceptor_options *options)
{
    size_t count = options->listener_socket_count * ACCEPTS_PER_LISTENER, own_count = 0;

    for (size_t i = 0; i < options->listener_socket_count; i++)
        own_count +=
            options->listener_sockets[i].server == options->server ? ACCEPTS_PER_LISTENER : 0;

    struct acceptor *acceptor =
        memory_zeroed(1, sizeof(*acceptor) + own_count * sizeof(struct accept_slot));

    acceptor->options = *options;
    for (size_t i = 0; i < count; i++) {
        struct listener_socket listener_socket =
            options->listener_sockets[i / ACCEPTS_PER_LISTENER];

        if (listener_socket.server != options->server)
            continue;

        struct accept_slot *slot = &acceptor->slots[acceptor->slot_count++];

        *slot = (struct accept_slot){
            .acceptor = acceptor,
            .listener_socket = listener_socket,
            .open.done = on_accepted,
            .retry.fire = accept_next,
        };
        timer_start(options->loop, &slot->retry, 0);
    }
    return acceptor;
}

void acceptor_set_limits(struct acceptor *acceptor, struct connection_limits limits)
{
    acceptor->options.limits = limits;
}

int64_t acceptor_refusals(const struct acceptor *acceptor)
{
    return acceptor->refusals;
}

void acceptor_stop(struct acceptor *acceptor, struct task *stopped)
{
    const struct acceptor_options *options = &acceptor->options;

    acceptor->stopped = stopped;
    for (size_t i = 0; i < acceptor->slot_count; i++)
        timer_stop(options->loop, &acceptor->slots[i].retry);
    for (size_t i = 0; i < acceptor->slot_count; i += ACCEPTS_PER_LISTENER)
        acceptor->slots[i].listener_socket.listener->shut_down(
            acceptor->slots[i].listener_socket.listener);
    if (acceptor->accepts_in_flight == 0)
        loop_defer(options->loop, stopped);
}
