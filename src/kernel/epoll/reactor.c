/*
 * Implements `struct io` on epoll. Descriptors are watched for edges, so a busy one costs no call
 * to epoll_ctl. A wait first notes all of its events, and only then makes the calls that are ready.
 * So a completion may close any idle socket, without leaving an event that points to it.
 */
#include "reactor.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum {
    EVENTS_AT_ONCE = 256,
    /* An alarm that would ring no more than this too late is not worth a system call to move. */
    ALARM_SLACK_NS = 10 * 1000,
    INPUT_EVENTS = EPOLLIN | EPOLLRDHUP,
};

static struct reactor *reactor_of_io(struct io *io)
{
    return CONTAINER_OF(io, struct reactor, backend.io);
}

void reactor_call_soon(struct reactor *reactor, struct ready_call *call, int failure)
{
    CHECK(!reactor->backend.is_abandoned);
    call->failure = failure;
    STAILQ_INSERT_TAIL(&reactor->ready, call, link);
}

/* If the descriptor is ready for one of the events already, epoll reports that as an edge. */
static int watch(struct reactor *reactor, int descriptor, struct readiness *readiness,
                 uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = readiness};
    int change = readiness->watched_events == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;

    if (event.events == readiness->watched_events)
        return 0;
    if (epoll_ctl(reactor->set, change, descriptor, &event) < 0)
        return -errno;
    readiness->watched_events = event.events;
    return 0;
}

void reactor_call_when_ready(struct reactor *reactor, int descriptor, struct readiness *readiness,
                             struct direction *direction, struct ready_call *call)
{
    uint32_t events = direction == &readiness->in ? INPUT_EVENTS : EPOLLOUT;

    CHECK(direction->waiting == NULL);
    if (!direction->would_block) {
        reactor_call_soon(reactor, call, 0);
        return;
    }

    int failure = watch(reactor, descriptor, readiness, readiness->watched_events | events);

    if (failure == -ENOSPC)
        backend_warn_of_limit(&reactor->backend,
                              "epoll cannot watch another socket, so its connection is closed. "
                              "Raise fs.epoll.max_user_watches");
    if (failure < 0)
        reactor_call_soon(reactor, call, failure);
    else
        direction->waiting = call;
}

void reactor_ignore_input(struct reactor *reactor, int descriptor, struct readiness *readiness)
{
    if (readiness->watched_events & INPUT_EVENTS)
        CHECK(watch(reactor, descriptor, readiness, readiness->watched_events & ~INPUT_EVENTS) ==
              0);
}

/* Closing would not be enough, as a child process may hold a copy of the descriptor for a while. */
void reactor_forget(struct reactor *reactor, int descriptor, const struct readiness *readiness)
{
    if (readiness->watched_events != 0)
        CHECK(epoll_ctl(reactor->set, EPOLL_CTL_DEL, descriptor, NULL) == 0);
}

static void note_ready(struct reactor *reactor, struct direction *direction)
{
    direction->would_block = false;
    if (direction->waiting != NULL)
        reactor_call_soon(reactor, direction->waiting, 0);
    direction->waiting = NULL;
}

static void note_event(struct reactor *reactor, struct epoll_event event)
{
    struct readiness *readiness = event.data.ptr;

    /* The bell and the alarm have done their work by ending the wait. */
    if (readiness == NULL)
        return;
    readiness->has_ended |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    if (event.events & (INPUT_EVENTS | EPOLLHUP | EPOLLERR))
        note_ready(reactor, &readiness->in);
    if (event.events & (EPOLLOUT | EPOLLHUP | EPOLLERR))
        note_ready(reactor, &readiness->out);
}

/*
 * An alarm that is set too early is left alone. Most timeouts move later without ever expiring, and
 * one needless wake-up costs less than moving the alarm in every turn.
 */
static void set_alarm(struct reactor *reactor, int64_t now_ns, int64_t deadline_ns)
{
    struct itimerspec when = {.it_value = {.tv_sec = deadline_ns / NS_PER_SECOND,
                                           .tv_nsec = deadline_ns % NS_PER_SECOND}};

    if (reactor->alarm_ns > now_ns && reactor->alarm_ns - ALARM_SLACK_NS <= deadline_ns)
        return;
    CHECK(timerfd_settime(reactor->alarm, TFD_TIMER_ABSTIME, &when, NULL) == 0);
    reactor->alarm_ns = deadline_ns;
}

/* Returns false if there is something to do already. */
static bool prepare_to_sleep(struct reactor *reactor, int64_t timeout_ns)
{
    if (timeout_ns == 0 || !STAILQ_EMPTY(&reactor->ready))
        return false;

    int64_t now_ns = reactor->backend.io.monotonic_ns(&reactor->backend.io);
    int64_t deadline_ns = reactor->gathering_deadline_ns;

    if (timeout_ns > 0 && timeout_ns < deadline_ns - now_ns)
        deadline_ns = now_ns + timeout_ns;
    if (deadline_ns <= now_ns || !mailbox_fall_asleep(&reactor->finished_jobs))
        return false;
    if (deadline_ns != INT64_MAX)
        set_alarm(reactor, now_ns, deadline_ns);
    return true;
}

/* A call that these start is left for the next wait, so that a busy socket cannot hold the loop. */
static void make_ready_calls(struct reactor *reactor)
{
    struct ready_call *call = STAILQ_FIRST(&reactor->ready);

    STAILQ_INIT(&reactor->ready);
    while (call != NULL) {
        struct ready_call *next = STAILQ_NEXT(call, link);

        call->run(call, call->failure);
        call = next;
    }
}

static void wait_for_events(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    struct reactor *reactor = reactor_of_io(io);
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(reactor->set, events, EVENTS_AT_ONCE,
                           prepare_to_sleep(reactor, timeout_ns) ? -1 : 0);

    CHECK(count >= 0 || errno == EINTR);
    mailbox_wake_up(&reactor->finished_jobs);
    woke(argument);
    for (int i = 0; i < count; i++)
        note_event(reactor, events[i]);
    if (reactor->gathering_deadline_ns != INT64_MAX &&
        reactor->gathering_deadline_ns <= io->monotonic_ns(io)) {
        reactor->gathering_deadline_ns = INT64_MAX;
        gather_read_set(&reactor->backend);
    }
    worker_jobs_finish(&reactor->finished_jobs);
    make_ready_calls(reactor);
}

/* Each write is an edge, so the bell is never read. Its count would take centuries to overflow. */
static void wake(struct io *io, struct io *sleeper)
{
    (void)io;
    CHECK(eventfd_write(reactor_of_io(sleeper)->bell, 1) == 0);
}

static void gather_at(struct backend *backend, int64_t deadline_ns)
{
    struct reactor *reactor = reactor_of(backend);

    reactor_ignore_input(reactor, backend->gathering.set, &reactor->gathering);
    reactor->gathering_deadline_ns = deadline_ns;
}

static void on_gathering_due(struct ready_call *call, int failure)
{
    CHECK(failure == 0); /* The set has been in the reactor's since they were opened. */
    gather_read_set(&CONTAINER_OF(call, struct reactor, gathering_due)->backend);
}

static void watch_gathering(struct backend *backend)
{
    struct reactor *reactor = reactor_of(backend);

    reactor->gathering.in.would_block = true;
    reactor_call_when_ready(reactor, backend->gathering.set, &reactor->gathering,
                            &reactor->gathering.in, &reactor->gathering_due);
}

static void close_reactor(struct backend *backend)
{
    struct reactor *reactor = reactor_of(backend);

    worker_pool_free(&reactor->disk_workers);
    worker_pool_free(&reactor->send_workers);

    const int descriptors[] = {reactor->set, reactor->bell, reactor->alarm};

    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    backend_free(backend);
    free(reactor);
}

static int open_descriptors(struct reactor *reactor)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    if ((reactor->set = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (reactor->bell = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (reactor->alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0 ||
        epoll_ctl(reactor->set, EPOLL_CTL_ADD, reactor->bell, &event) < 0 ||
        epoll_ctl(reactor->set, EPOLL_CTL_ADD, reactor->alarm, &event) < 0)
        return -errno;
    if (!reactor->backend.is_shard)
        return 0;
    return watch(reactor, reactor->backend.gathering.set, &reactor->gathering, 0);
}

static struct backend *open_reactor(bool is_shard, struct error *error)
{
    struct reactor *reactor = memory_aligned(_Alignof(struct reactor), sizeof(*reactor));

    *reactor = (struct reactor){.set = -1,
                                .bell = -1,
                                .alarm = -1,
                                .gathering_due.run = on_gathering_due,
                                .gathering_deadline_ns = INT64_MAX};
    STAILQ_INIT(&reactor->ready);

    int result = backend_init(&reactor->backend, &epoll_calls, is_shard);

    result = result ?: open_descriptors(reactor);
    worker_pool_init(&reactor->disk_workers, &reactor->backend, &reactor->finished_jobs);
    worker_pool_init(&reactor->send_workers, &reactor->backend, &reactor->finished_jobs);
    if (result == 0)
        return &reactor->backend;
    close_reactor(&reactor->backend);
    error_describe(error, -result, "cannot set up epoll");
    return NULL;
}

static void enter_reactor(struct backend *backend, const cpu_set_t *worker_cpus)
{
    reactor_of(backend)->disk_workers.cpus = *worker_cpus;
    reactor_of(backend)->send_workers.cpus = *worker_cpus;
}

/* With one worker of each kind from the start, a thread limit that is met later stops nothing. */
static bool await_workers(struct backend *backend)
{
    struct reactor *reactor = reactor_of(backend);

    return !backend->is_shard ||
           (worker_pool_grow(&reactor->disk_workers) && worker_pool_grow(&reactor->send_workers));
}

const struct backend_calls epoll_calls = {
    .open = open_reactor,
    .enter = enter_reactor,
    .await_workers = await_workers,
    .close = close_reactor,
    .wait = wait_for_events,
    .wake = wake,
    .start_disk = reactor_start_disk,
    .close_later = reactor_close_later,
    .socket_bytes = sizeof(struct reactor_socket),
    .listener_bytes = sizeof(struct reactor_listener),
    .connect = reactor_connect,
    .receive = reactor_receive,
    .send = reactor_send,
    .accept = reactor_accept,
    .forget_socket = reactor_forget_socket,
    .forget_listener = reactor_forget_listener,
    .watch_gathering = watch_gathering,
    .gather_at = gather_at,
};
