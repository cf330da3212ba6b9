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
    dice_fill(thread_of(io)->machine->dice, bytes, size);
}

static void deliver(struct io *io, int64_t timeout_ns, void (*woke)(void *), void *argument)
{
    struct machine *machine = thread_of(io)->machine;

    (void)timeout_ns;
    woke(argument);
    for (size_t i = 0; i < machine->flights.count;) {
        struct flight flight = machine->flights.items[i];

        if (flight.thread != thread_of(io) || flight.due_ns > machine->now_ns ||
            machine->faults.is_hung) {
            i++;
            continue;
        }
        machine->flights.items[i] = machine->flights.items[--machine->flights.count];
        disk_complete(machine, flight);
    }
    for (size_t i = 0; i < machine->happenings.count;) {
        struct happening happening = machine->happenings.items[i];

        if (happening.thread != thread_of(io) || happening.due_ns > machine->now_ns) {
            i++;
            continue;
        }
        machine->happenings.items[i] = machine->happenings.items[--machine->happenings.count];
        happening.run(happening.argument);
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

    thread->io = (struct io){&thread->disk, NULL,        monotonic_ns, wall_ms,
                             monotonic_ns,  fill_random, deliver,      wake};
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

    VECTOR_EACH(flight, &machine->flights)
        if (flight->thread == thread && !machine->faults.is_hung)
            due_ns = MIN(due_ns, flight->due_ns);
    VECTOR_EACH(happening, &machine->happenings)
        if (happening->thread == thread)
            due_ns = MIN(due_ns, happening->due_ns);
    return loop_is_stopped(thread->loop)
               ? INT64_MAX
               : MAX(due_ns, MAX(thread->busy_until_ns, thread->blocked_until_ns));
}

struct thread *machine_take_turn(struct machine *machine)
{
    size_t count = machine->threads.count,
           first = dice_between(machine->dice, 0, (int64_t)count - 1);

    for (size_t i = 0; i < count; i++) {
        struct thread *thread = machine->threads.items[(first + i) % count];

        if (next_turn_ns(machine, thread) <= machine->now_ns) {
            loop_turn(thread->loop, false);
            thread->busy_until_ns =
                machine->now_ns + dice_scaled(machine->dice, 1000, thread->slowness_ns);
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
    machine->wreck = media_copy(&machine->media);
    /* A write in flight outlives its process. */
    VECTOR_EACH(flight, &machine->flights)
        if (flight->bytes != NULL)
            VECTOR_PUSH(&machine->wreck.nodes.items[flight->node]->orphans,
                        (struct change){CHANGE_WRITE, flight->operation->position,
                                        buffer_hold(flight->bytes)});
    machine->faults = (struct faults){.capacity_bytes = 64 * GIB};
}

void machine_init(struct machine *machine, struct dice *dice, struct media media,
                  struct faults faults, int64_t now_ns)
{
    *machine = (struct machine){dice, media, faults, now_ns};
}

struct media machine_finish(struct machine *machine)
{
    CHECK(machine->flights.count == 0);
    VECTOR_EACH(descriptor, &machine->descriptors)
        CHECK(descriptor->node < 0);
    VECTOR_EACH(thread, &machine->threads) {
        loop_destroy((*thread)->loop);
        free(*thread);
    }
    VECTOR_FREE(&machine->threads);
    VECTOR_FREE(&machine->descriptors);
    VECTOR_FREE(&machine->flights);
    VECTOR_FREE(&machine->happenings);
    if (!machine->crashed)
        return machine->media;
    media_free(&machine->media);
    return machine->wreck;
}
