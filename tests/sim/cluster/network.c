/*
 * Simulated streams between processes, with random delays. A cut blocks one direction between two
 * nodes. As with TCP, what is sent across a cut is delivered once it heals.
 */
#include "world.h"

#include <errno.h>

static const int64_t FASTEST_NS = 20 * 1000, SLOWEST_NS = 5 * NS_PER_MS, RETRY_NS = 100 * NS_PER_MS;

enum { LENT_BYTES = 16 * KIB };

struct chunk {
    int64_t due_ns;
    struct buffer *bytes; /* NULL: the end of the stream */
    size_t taken;
};

/* One end of a connection. */
struct sim_stream {
    struct stream stream;
    struct world *world;
    struct thread *thread; /* NULL once it is closed */
    int node;
    struct sim_stream *other;
    VECTOR(struct chunk) inbound;
    struct stream_receive *receive;
    bool is_polling;
    struct stream_send *send;
    int send_result;
    bool is_shut_down;
};

struct sim_listener {
    struct listener listener;
    struct thread *thread; /* NULL once it is closed */
    int node;
    VECTOR(struct stream_open *) accepts;
    VECTOR(struct sim_stream *) backlog;
    bool is_shut_down;
};

/* One thread's `struct network`. */
struct thread_network {
    struct network network;
    struct thread *thread;
};

struct connecting {
    struct thread *thread;
    int node;
    struct stream_open *open;
    int tries;
};

/* Nothing is freed until the world ends, so a scheduled event never holds a dangling pointer. */
struct sim_network {
    VECTOR(struct sim_stream *) ends;
    VECTOR(void *) others;
    struct sim_listener *listeners[HOSTS_MAX];
};

static struct sim_stream *end_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct sim_stream, stream);
}

static int64_t soon_ns(struct world *world)
{
    return world->now_ns + rng_scaled(&world->rng, FASTEST_NS, SLOWEST_NS);
}

static void poll_end(void *argument);

static void poll_at(struct sim_stream *end, int64_t due_ns)
{
    if (end->receive == NULL || end->is_polling)
        return;
    end->is_polling = true;
    process_schedule(end->thread, due_ns, poll_end, end);
}

static void deliver(struct sim_stream *end)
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
    struct sim_stream *end = argument;
    struct world *world = end->world;

    end->is_polling = false;
    if (!end->is_shut_down && world_is_cut(world, end->other->node, end->node))
        poll_at(end, world->now_ns + RETRY_NS);
    else if (!end->is_shut_down && end->inbound.count > 0 &&
             end->inbound.items[0].due_ns > world->now_ns)
        poll_at(end, end->inbound.items[0].due_ns);
    else if (end->is_shut_down || end->inbound.count > 0)
        deliver(end);
}

static void transmit(struct sim_stream *from, struct buffer *bytes)
{
    struct sim_stream *to = from->other;

    VECTOR_PUSH(&to->inbound, (struct chunk){.due_ns = soon_ns(from->world), .bytes = bytes});
    poll_at(to, VECTOR_LAST(&to->inbound).due_ns);
}

static bool is_silenced(const struct sim_stream *end)
{
    return end->is_shut_down || process_of(end->thread)->machine.crashed;
}

static void start_receive(struct stream *stream, struct stream_receive *receive)
{
    struct sim_stream *end = end_of(stream);

    CHECK(end->receive == NULL);
    end->receive = receive;
    if (end->inbound.count > 0 || end->is_shut_down)
        poll_at(end, end->world->now_ns + 1);
}

/* NULL if a file has become too short. */
static struct buffer *gather(const struct sim_stream *end, const struct stream_send *send)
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
    struct sim_stream *end = argument;
    struct stream_send *send = end->send;

    end->send = NULL;
    send->done(send, end->send_result);
}

static void start_send(struct stream *stream, struct stream_send *send)
{
    struct sim_stream *end = end_of(stream);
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
    struct sim_stream *end = end_of(stream);

    if (!is_silenced(end))
        transmit(end, NULL);
    end->is_shut_down = true;
    poll_at(end, end->world->now_ns + 1);
}

static void close_stream(struct stream *stream)
{
    struct sim_stream *end = end_of(stream);

    CHECK(end->receive == NULL && end->send == NULL);
    shut_down(stream);
    end->thread = NULL;
}

static struct sim_stream *end_create(struct thread *thread)
{
    struct process *process = process_of(thread);
    struct sim_stream *end = NEW(struct sim_stream);

    *end = (struct sim_stream){.stream = {.peer = {.v4 = {.sin_family = AF_INET}},
                                          .receive = start_receive,
                                          .send = start_send,
                                          .shut_down = shut_down,
                                          .close = close_stream},
                               .world = process->world,
                               .thread = thread,
                               .node = process->node};
    VECTOR_PUSH(&process->world->network->ends, end);
    return end;
}

static void serve_accepts(void *argument)
{
    struct sim_listener *listening = argument;

    while (listening->accepts.count > 0 &&
           (listening->is_shut_down || listening->backlog.count > 0)) {
        struct stream_open *open = listening->accepts.items[--listening->accepts.count];
        struct sim_stream *end =
            listening->is_shut_down ? NULL : listening->backlog.items[--listening->backlog.count];

        open->done(open, end != NULL ? &end->stream : NULL, end != NULL ? 0 : -EINVAL);
    }
}

static void schedule_accepts(struct sim_listener *listening)
{
    if (listening->accepts.count > 0 && (listening->is_shut_down || listening->backlog.count > 0))
        process_schedule(listening->thread, process_of(listening->thread)->world->now_ns + 1,
                         serve_accepts, listening);
}

static struct stream *join(struct thread *thread, struct sim_listener *listening)
{
    struct sim_stream *near = end_create(thread), *far = end_create(listening->thread);

    near->other = far;
    far->other = near;
    VECTOR_PUSH(&listening->backlog, far);
    schedule_accepts(listening);
    return &near->stream;
}

static void try_connect(void *argument)
{
    struct connecting *connecting = argument;
    struct process *process = process_of(connecting->thread);
    struct world *world = process->world;
    struct sim_listener *listening = world->network->listeners[connecting->node];
    bool is_cut = world_is_cut(world, process->node, connecting->node) ||
                  world_is_cut(world, connecting->node, process->node);
    struct stream_open *open = connecting->open;

    if (is_cut && connecting->tries++ < 2)
        process_schedule(connecting->thread, world->now_ns + SECONDS(1), try_connect, connecting);
    else if (is_cut || listening == NULL || listening->is_shut_down || process->machine.crashed)
        open->done(open, NULL, is_cut ? -ETIMEDOUT : -ECONNREFUSED);
    else
        open->done(open, join(connecting->thread, listening), 0);
}

static void start_connect(struct network *network, union address address, struct stream_open *open)
{
    struct thread *thread = CONTAINER_OF(network, struct thread_network, network)->thread;
    struct world *world = process_of(thread)->world;
    struct connecting *connecting = NEW(struct connecting);

    *connecting = (struct connecting){
        .thread = thread, .node = ntohs(address.v4.sin_port) - FIRST_PORT, .open = open};
    VECTOR_PUSH(&world->network->others, connecting);
    process_schedule(thread, soon_ns(world), try_connect, connecting);
}

static void start_accept(struct listener *listener, struct stream_open *open)
{
    struct sim_listener *listening = CONTAINER_OF(listener, struct sim_listener, listener);

    VECTOR_PUSH(&listening->accepts, open);
    schedule_accepts(listening);
}

static void stop_listening(struct listener *listener)
{
    struct sim_listener *listening = CONTAINER_OF(listener, struct sim_listener, listener);

    listening->is_shut_down = true;
    schedule_accepts(listening);
}

static void close_listener(struct listener *listener)
{
    struct sim_listener *listening = CONTAINER_OF(listener, struct sim_listener, listener);

    CHECK(listening->accepts.count == 0);
    listening->is_shut_down = true;
    VECTOR_EACH(end, &listening->backlog)
        close_stream(&(*end)->stream);
    VECTOR_FREE(&listening->backlog);
    VECTOR_FREE(&listening->accepts);
}

static struct listener *start_listening(struct network *network, union address address,
                                        int send_buffer_bytes, int receive_buffer_bytes,
                                        struct error *error)
{
    struct thread *thread = CONTAINER_OF(network, struct thread_network, network)->thread;
    struct process *process = process_of(thread);
    struct sim_listener *listening = process->world->network->listeners[process->node] =
        NEW(struct sim_listener);

    (void)send_buffer_bytes, (void)receive_buffer_bytes, (void)error;
    *listening = (struct sim_listener){.listener = {.address = address,
                                                    .accept = start_accept,
                                                    .shut_down = stop_listening,
                                                    .close = close_listener},
                                       .thread = thread,
                                       .node = process->node};
    VECTOR_PUSH(&process->world->network->others, listening);
    return &listening->listener;
}

static void adopt(struct network *network, struct stream *stream)
{
    end_of(stream)->thread = CONTAINER_OF(network, struct thread_network, network)->thread;
}

struct network *network_create(struct thread *thread)
{
    struct thread_network *self = NEW(struct thread_network);

    *self = (struct thread_network){
        .network = {.listen = start_listening, .connect = start_connect, .adopt = adopt},
        .thread = thread};
    VECTOR_PUSH(&process_of(thread)->world->network->others, self);
    return &self->network;
}

void network_drop(struct process *process)
{
    struct sim_network *network = process->world->network;
    const struct sim_listener *listening =
        CONTAINER_OF(process->listener_socket.listener, struct sim_listener, listener);

    if (network->listeners[process->node] == listening)
        network->listeners[process->node] = NULL;
    VECTOR_EACH(each, &network->ends) {
        struct sim_stream *end = *each;

        if (end->thread == NULL || end->is_shut_down || process_of(end->thread) != process)
            continue;
        if (!process->loses_power)
            transmit(end, NULL);
        end->is_shut_down = true;
        poll_at(end, process->world->now_ns + 1);
    }
}

void network_init(struct world *world)
{
    world->network = NEW(struct sim_network);
}

void network_free(struct world *world)
{
    struct sim_network *network = world->network;

    VECTOR_EACH(end, &network->ends) {
        CHECK((*end)->thread == NULL);
        VECTOR_EACH(chunk, &(*end)->inbound)
            buffer_release(chunk->bytes);
        VECTOR_FREE(&(*end)->inbound);
        free(*end);
    }
    VECTOR_EACH(other, &network->others)
        free(*other);
    VECTOR_FREE(&network->ends);
    VECTOR_FREE(&network->others);
    free(network);
}
