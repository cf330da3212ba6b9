/*
 * Lets a shard wake once for the requests of many clients, and not once for each. It runs on the
 * shard.
 *
 * A receive that may wait is not given to the backend, where its first packet would end the shard's
 * sleep. Its socket is put in an epoll set instead, and the receive is started once the set has
 * reported bytes. While few arrive, the backend watches the set, so each is noticed at once. While
 * many do, the set is read only at the end of each period. All other I/O wakes the shard as usual.
 *
 * Periods end at multiples of their length on the monotonic clock. So all shards read at the same
 * moment, and what they forward to a partition's owner shares a commit there.
 */
#include "socket.h"

#include <sys/epoll.h>

enum {
    /* With fewer arrivals than this in a period, waiting would save too little. */
    BUSY_ARRIVALS = 2,
    /* That rate is averaged over about this many periods. */
    AVERAGED_PERIODS = 4,
    EVENTS_AT_ONCE = 256,
};

/* Starts the receives whose sockets have something to read, and returns their number. */
static int64_t release_ready(struct gathering *gathering)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int64_t released = 0;
    int count;

    do {
        count = epoll_wait(gathering->set, events, EVENTS_AT_ONCE, 0);
        CHECK(count >= 0);
        for (int i = 0; i < count; i++) {
            struct socket *socket = events[i].data.ptr;

            /* The set reports each event only once, so what no receive will take is remembered. */
            socket->has_ended |= (events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
            if (!socket->is_held) {
                socket->has_unread = true;
                continue;
            }
            socket->is_held = false;
            socket->backend->calls->receive(socket);
            released++;
        }
    } while (count == EVENTS_AT_ONCE);
    return released;
}

static void count_arrivals(struct gathering *gathering, int64_t period, int64_t count)
{
    for (; gathering->period < period && gathering->arrival_rate > 0.01; gathering->period++)
        gathering->arrival_rate -= gathering->arrival_rate / AVERAGED_PERIODS;
    gathering->period = period;
    gathering->arrival_rate += (double)count / AVERAGED_PERIODS;
}

void gather_read_set(struct backend *backend)
{
    struct gathering *gathering = &backend->gathering;
    int64_t period = backend->io.monotonic_ns(&backend->io) / gathering->period_ns;

    count_arrivals(gathering, period, release_ready(gathering));
    if (gathering->arrival_rate >= BUSY_ARRIVALS)
        backend->calls->gather_at(backend, (period + 1) * gathering->period_ns);
    else
        backend->calls->watch_gathering(backend);
}

void gather_forget(struct socket *socket)
{
    if (socket->is_in_set)
        CHECK(epoll_ctl(socket->backend->gathering.set, EPOLL_CTL_DEL, socket->descriptor, NULL) ==
              0);
    socket->is_in_set = false;
}

bool gather_hold(struct socket *socket)
{
    struct gathering *gathering = &socket->backend->gathering;
    struct epoll_event event = {.events = EPOLLIN | EPOLLRDHUP | EPOLLET, .data.ptr = socket};

    if (socket->has_unread || socket->has_ended) {
        socket->has_unread = false;
        return false;
    }
    if (socket->receive->may_wait_ns == 0) {
        gather_forget(socket);
        return false;
    }
    /* Past fs.epoll.max_user_watches this fails, and the receive is an ordinary one. */
    if (!socket->is_in_set &&
        epoll_ctl(gathering->set, EPOLL_CTL_ADD, socket->descriptor, &event) < 0)
        return false;
    socket->is_in_set = socket->is_held = true;
    /* From the first such receive on, the backend always waits for either the set or a deadline. */
    if (gathering->period_ns == 0)
        socket->backend->calls->watch_gathering(socket->backend);
    /*
     * A round period would keep step with the kernel's tick. Tools that sample at the tick, as top
     * does, would then see all of this shard's work or none of it.
     */
    gathering->period_ns = socket->receive->may_wait_ns - socket->receive->may_wait_ns / 127;
    return true;
}
