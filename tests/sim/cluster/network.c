/* Streams between processes. What is sent across a cut waits for it to heal, as with TCP. */
#include "world.h"

#include <errno.h>

static const int64_t FASTEST_NS = 20 * 1000, SLOWEST_NS = 5 * NS_PER_MS, RETRY_NS = 100 * NS_PER_MS;

enum { LENT_BYTES = 16 * KIB };

struct chunk {
    int64_t due_ns;
    struct buffer *bytes; /* NULL: the end of the stream */
    size_t taken;
};

struct end {
    struct stream stream;
    struct world *world;
    struct thread *thread; /* NULL once it is closed */
    int place;
    struct end *other;
    VECTOR(struct chunk) inbound;
    struct stream_receive *receive;
    bool is_polling;
    struct stream_send *send;
    int send_result;
    bool is_shut_down;
};

struct door {
    struct listener listener;
    struct thread *thread; /* NULL once it is closed */
    int place;
    VECTOR(struct stream_open *) accepts;
    VECTOR(struct end *) arrivals;
    bool is_shut_down;
};

struct plug {
    struct network network;
    struct thread *thread;
};

struct connecting {
    struct thread *thread;
    int place;
    struct stream_open *open;
    int tries;
};

/* Everything stays until the world ends, so that nothing in flight can dangle. */
struct wires {
    VECTOR(struct end *) ends;
    VECTOR(void *) others;
    struct door *doors[HOSTS_MAX];
};

static struct end *end_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct end, stream);
}

static int64_t soon_ns(struct world *world)
{
    return world->now_ns + dice_scaled(&world->dice, FASTEST_NS, SLOWEST_NS);
}

static void poll_end(void *argument);

static void poll_at(struct end *end, int64_t due_ns)
{
    if (end->receive == NULL || end->is_polling)
        return;
    end->is_polling = true;
    process_schedule(end->thread, due_ns, poll_end, end);
}

static void deliver(struct end *end)
{
    struct stream_receive *receive = end->receive;
    struct chunk *chunk = end->inbound.items;

    end->receive = NULL;
    if (end->is_shut_down || chunk->bytes == NULL) {
        receive->done(receive, NULL, 0);
        return;
    }

    struct buffer *bytes = buffer_hold(chunk->bytes);
    const uint8_t *from = bytes->data + chunk->taken;
    size_t size = MIN(bytes->capacity - chunk->taken,
                      receive->into != NULL ? receive->capacity : (size_t)LENT_BYTES);

    if ((chunk->taken += size) == bytes->capacity) {
        buffer_release(bytes);
        VECTOR_DROP_FIRST(&end->inbound, 1);
    }
    receive->done(receive, receive->into != NULL ? memcpy(receive->into, from, size) : from,
                  (int64_t)size);
    buffer_release(bytes);
}

static void poll_end(void *argument)
{
    struct end *end = argument;
    struct world *world = end->world;

    end->is_polling = false;
    if (!end->is_shut_down && world_is_cut(world, end->other->place, end->place))
        poll_at(end, world->now_ns + RETRY_NS);
    else if (!end->is_shut_down && end->inbound.count > 0 &&
             end->inbound.items[0].due_ns > world->now_ns)
        poll_at(end, end->inbound.items[0].due_ns);
    else if (end->is_shut_down || end->inbound.count > 0)
        deliver(end);
}

static void transmit(struct end *from, struct buffer *bytes)
{
    struct end *to = from->other;

    VECTOR_PUSH(&to->inbound, (struct chunk){soon_ns(from->world), bytes});
    poll_at(to, VECTOR_LAST(&to->inbound).due_ns);
}

static bool is_silenced(const struct end *end)
{
    return end->is_shut_down || process_of(end->thread)->machine.crashed;
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct end *end = end_of(stream);

    CHECK(end->receive == NULL);
    end->receive = receive;
    if (end->inbound.count > 0 || end->is_shut_down)
        poll_at(end, end->world->now_ns + 1);
}

/* NULL if a file has become too short. */
static struct buffer *gather(const struct end *end, const struct stream_send *send)
{
    const struct piece *last = send->pieces + send->piece_count;
    struct disk *disk = &end->thread->disk;
    size_t size = 0;

    for (const struct piece *piece = send->pieces; piece < last; piece++)
        size += piece->size_bytes;

    struct buffer *bytes = buffer_create(size);
    uint8_t *out = bytes->data;

    for (const struct piece *piece = send->pieces; piece < last; out += piece++->size_bytes) {
        if (piece->buffer != NULL) {
            memcpy(out, piece->buffer->data + piece->position, piece->size_bytes);
        } else if (disk->read(disk, piece->file, out, piece->size_bytes, piece->position) !=
                   piece->size_bytes) {
            buffer_release(bytes);
            return NULL;
        }
    }
    return bytes;
}

static void finish_send(void *argument)
{
    struct end *end = argument;
    struct stream_send *send = end->send;

    end->send = NULL;
    send->done(send, end->send_result);
}

static void start_send(struct stream *stream, struct stream_send *send)
{
    struct end *end = end_of(stream);
    struct buffer *bytes = gather(end, send);

    CHECK(end->send == NULL);
    end->send = send;
    end->send_result = bytes == NULL || is_silenced(end) ? -EPIPE : 0;
    if (end->send_result == 0 && end->other->thread != NULL)
        transmit(end, bytes);
    else
        buffer_release(bytes);
    process_schedule(end->thread, end->world->now_ns + FASTEST_NS, finish_send, end);
}

static void shut_down(struct stream *stream)
{
    struct end *end = end_of(stream);

    if (!is_silenced(end))
        transmit(end, NULL);
    end->is_shut_down = true;
    poll_at(end, end->world->now_ns + 1);
}

static void close_stream(struct stream *stream)
{
    struct end *end = end_of(stream);

    CHECK(end->receive == NULL && end->send == NULL);
    shut_down(stream);
    end->thread = NULL;
}

static struct end *end_create(struct thread *thread)
{
    struct process *process = process_of(thread);
    struct end *end = NEW(struct end);

    *end = (struct end){{{.v4 = {AF_INET}}, start_receive, start_send, shut_down, close_stream},
                        process->world,
                        thread,
                        process->place};
    VECTOR_PUSH(&process->world->wires->ends, end);
    return end;
}

static void serve_door(void *argument)
{
    struct door *door = argument;

    while (door->accepts.count > 0 && (door->is_shut_down || door->arrivals.count > 0)) {
        struct stream_open *open = door->accepts.items[--door->accepts.count];
        struct end *end = door->is_shut_down ? NULL : door->arrivals.items[--door->arrivals.count];

        open->done(open, end != NULL ? &end->stream : NULL, end != NULL ? 0 : -EINVAL);
    }
}

static void knock(struct door *door)
{
    if (door->accepts.count > 0 && (door->is_shut_down || door->arrivals.count > 0))
        process_schedule(door->thread, process_of(door->thread)->world->now_ns + 1, serve_door,
                         door);
}

static struct stream *join(struct thread *thread, struct door *door)
{
    struct end *near = end_create(thread), *far = end_create(door->thread);

    near->other = far;
    far->other = near;
    VECTOR_PUSH(&door->arrivals, far);
    knock(door);
    return &near->stream;
}

static void try_connect(void *argument)
{
    struct connecting *connecting = argument;
    struct process *process = process_of(connecting->thread);
    struct world *world = process->world;
    struct door *door = world->wires->doors[connecting->place];
    bool is_cut = world_is_cut(world, process->place, connecting->place) ||
                  world_is_cut(world, connecting->place, process->place);
    struct stream_open *open = connecting->open;

    if (is_cut && connecting->tries++ < 2)
        process_schedule(connecting->thread, world->now_ns + SECONDS(1), try_connect, connecting);
    else if (is_cut || door == NULL || door->is_shut_down || process->machine.crashed)
        open->done(open, NULL, is_cut ? -ETIMEDOUT : -ECONNREFUSED);
    else
        open->done(open, join(connecting->thread, door), 0);
}

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct thread *thread = CONTAINER_OF(network, struct plug, network)->thread;
    struct world *world = process_of(thread)->world;
    struct connecting *connecting = NEW(struct connecting);

    *connecting = (struct connecting){thread, ntohs(address.v4.sin_port) - FIRST_PORT, open};
    VECTOR_PUSH(&world->wires->others, connecting);
    process_schedule(thread, soon_ns(world), try_connect, connecting);
}

static void start_accept(struct listener *listener, struct stream_open *open)
{
    struct door *door = CONTAINER_OF(listener, struct door, listener);

    VECTOR_PUSH(&door->accepts, open);
    knock(door);
}

static void stop_listening(struct listener *listener)
{
    struct door *door = CONTAINER_OF(listener, struct door, listener);

    door->is_shut_down = true;
    knock(door);
}

static void close_door(struct listener *listener)
{
    struct door *door = CONTAINER_OF(listener, struct door, listener);

    CHECK(door->accepts.count == 0);
    door->is_shut_down = true;
    VECTOR_EACH(end, &door->arrivals)
        close_stream(&(*end)->stream);
    VECTOR_FREE(&door->arrivals);
    VECTOR_FREE(&door->accepts);
}

static struct listener *start_listening(struct network *network, union address address,
                                        int send_buffer_bytes, int receive_buffer_bytes,
                                        struct error *error)
{
    struct thread *thread = CONTAINER_OF(network, struct plug, network)->thread;
    struct process *process = process_of(thread);
    struct door *door = process->world->wires->doors[process->place] = NEW(struct door);

    (void)send_buffer_bytes, (void)receive_buffer_bytes, (void)error;
    *door =
        (struct door){{address, start_accept, stop_listening, close_door}, thread, process->place};
    VECTOR_PUSH(&process->world->wires->others, door);
    return &door->listener;
}

static void adopt(struct network *network, struct stream *stream)
{
    end_of(stream)->thread = CONTAINER_OF(network, struct plug, network)->thread;
}

struct network *network_create(struct thread *thread)
{
    struct plug *plug = NEW(struct plug);

    *plug = (struct plug){{start_listening, start_connect, adopt}, thread};
    VECTOR_PUSH(&process_of(thread)->world->wires->others, plug);
    return &plug->network;
}

void network_drop(struct process *process)
{
    struct wires *wires = process->world->wires;
    const struct door *door =
        CONTAINER_OF(process->listener_socket.listener, struct door, listener);

    if (wires->doors[process->place] == door)
        wires->doors[process->place] = NULL;
    VECTOR_EACH(each, &wires->ends) {
        struct end *end = *each;

        if (end->thread == NULL || end->is_shut_down || process_of(end->thread) != process)
            continue;
        if (!process->loses_power)
            transmit(end, NULL);
        end->is_shut_down = true;
        poll_at(end, process->world->now_ns + 1);
    }
}

void wires_init(struct world *world)
{
    world->wires = NEW(struct wires);
}

void wires_free(struct world *world)
{
    struct wires *wires = world->wires;

    VECTOR_EACH(end, &wires->ends) {
        CHECK((*end)->thread == NULL);
        VECTOR_EACH(chunk, &(*end)->inbound)
            buffer_release(chunk->bytes);
        VECTOR_FREE(&(*end)->inbound);
        free(*end);
    }
    VECTOR_EACH(other, &wires->others)
        free(*other);
    VECTOR_FREE(&wires->ends);
    VECTOR_FREE(&wires->others);
    free(wires);
}
