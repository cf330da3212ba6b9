/* Schedules the simulated threads. Time passes only between turns, when no thread is due. */
#include "machine.h"

static struct thread *thread_of(struct io *io)
{
    return CONTAINER_OF(io, struct thread, io);
}

static int64_t monotonic_ns(struct io *io)
{
    return thread_of(io)->machine->now_ns;
}

static int64_t wall_ms(struct io *io)
{
    return machine_wall_ms(thread_of(io)->machine);
}

static void fill_random(struct io *io, void *bytes, size_t size)
{
    rng_fill(thread_of(io)->machine->rng, bytes, size);
}

static void deliver(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    struct machine *machine = thread_of(io)->machine;

    (void)timeout_ns;
    woke(argument);
    for (size_t i = 0; i < machine->disk_requests.count;) {
        struct disk_request request = machine->disk_requests.items[i];

        if (request.thread != thread_of(io) || request.due_ns > machine->now_ns ||
            machine->faults.is_hung) {
            i++;
            continue;
        }
        machine->disk_requests.items[i] =
            machine->disk_requests.items[--machine->disk_requests.count];
        disk_complete(machine, request);
    }
    for (size_t i = 0; i < machine->events.count;) {
        struct scheduled_event event = machine->events.items[i];

        if (event.thread != thread_of(io) || event.due_ns > machine->now_ns) {
            i++;
            continue;
        }
        machine->events.items[i] = machine->events.items[--machine->events.count];
        event.run(event.argument);
    }
}

static void wake(struct io *io, struct io *sleeper)
{
    (void)io, (void)sleeper;
    CHECK(!"a simulated loop never sleeps");
}

struct loop *machine_add_loop(struct machine *machine, int64_t slowness_ns)
{
    struct thread *thread = NEW(struct thread);

    thread->io = (struct io){.disk = &thread->disk,
                             .monotonic_ns = monotonic_ns,
                             .wall_ms = wall_ms,
                             .cpu_ns = monotonic_ns,
                             .random = fill_random,
                             .wait = deliver,
                             .wake = wake};
    thread->disk = simulated_disk;
    thread->machine = machine;
    thread->slowness_ns = slowness_ns;
    thread->loop = loop_create(&thread->io);
    VECTOR_PUSH(&machine->threads, thread);
    return thread->loop;
}

static int64_t next_turn_ns(const struct machine *machine, const struct thread *thread)
{
    int64_t due_ns = loop_next_work_ns(thread->loop);

    VECTOR_EACH(request, &machine->disk_requests)
        if (request->thread == thread && !machine->faults.is_hung)
            due_ns = MIN(due_ns, request->due_ns);
    VECTOR_EACH(event, &machine->events)
        if (event->thread == thread)
            due_ns = MIN(due_ns, event->due_ns);
    return loop_is_stopped(thread->loop)
               ? INT64_MAX
               : MAX(due_ns, MAX(thread->busy_until_ns, thread->blocked_until_ns));
}

struct thread *machine_take_turn(struct machine *machine)
{
    size_t count = machine->threads.count, first = rng_between(machine->rng, 0, (int64_t)count - 1);

    for (size_t i = 0; i < count; i++) {
        struct thread *thread = machine->threads.items[(first + i) % count];

        if (next_turn_ns(machine, thread) <= machine->now_ns) {
            loop_turn(thread->loop, false);
            thread->busy_until_ns =
                machine->now_ns + rng_scaled(machine->rng, 1000, thread->slowness_ns);
            return thread;
        }
    }
    return NULL;
}

int64_t machine_next_turn_ns(const struct machine *machine)
{
    int64_t due_ns = INT64_MAX;

    VECTOR_EACH(thread, &machine->threads)
        due_ns = MIN(due_ns, next_turn_ns(machine, *thread));
    return due_ns;
}

void machine_step(struct machine *machine, int64_t limit_ns)
{
    if (machine_take_turn(machine) == NULL)
        machine->now_ns = MAX(machine->now_ns, MIN(limit_ns, machine_next_turn_ns(machine)));
}

void machine_crash(struct machine *machine)
{
    if (machine->crashed)
        return;
    machine->crashed = true;
    machine->crash_image = media_copy(&machine->media);
    /* A write in flight outlives its process. */
    VECTOR_EACH(request, &machine->disk_requests)
        if (request->bytes != NULL)
            VECTOR_PUSH(&machine->crash_image.nodes.items[request->node]->orphaned_writes,
                        (struct change){.kind = CHANGE_WRITE,
                                        .position = request->operation->position,
                                        .bytes = buffer_hold(request->bytes)});
    /* Clear the faults, so that the loops can stop cleanly. */
    machine->faults = (struct faults){.capacity_bytes = 64 * GIB};
}

void machine_init(struct machine *machine, struct rng *rng, struct media media,
                  struct faults faults, int64_t now_ns)
{
    *machine = (struct machine){.rng = rng, .media = media, .faults = faults, .now_ns = now_ns};
}

struct media machine_finish(struct machine *machine)
{
    CHECK(machine->disk_requests.count == 0);
    VECTOR_EACH(descriptor, &machine->descriptors)
        CHECK(descriptor->node < 0);
    VECTOR_EACH(thread, &machine->threads) {
        loop_destroy((*thread)->loop);
        free(*thread);
    }
    VECTOR_FREE(&machine->threads);
    VECTOR_FREE(&machine->descriptors);
    VECTOR_FREE(&machine->disk_requests);
    VECTOR_FREE(&machine->events);
    VECTOR_FREE(&machine->cached_ranges);
    if (!machine->crashed)
        return machine->media;
    media_free(&machine->media);
    return machine->crash_image;
}
