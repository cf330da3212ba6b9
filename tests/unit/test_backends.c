/* What `io` promises, on real sockets and files. Every test runs on both of the kernel's backends.
 */
#include "millrace/kernel/thread.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

enum { PENDING = 1, SOCKET_BUFFER_BYTES = 64 * KIB, GATHERING_NS = 2 * NS_PER_MS };

struct opening {
    struct stream_open open;
    struct stream *stream;
    int result;
};

/* A loop, and the two ends of a connection on it. */
struct fixture {
    struct kernel_thread *thread;
    struct loop *loop;
    struct io *io;
    struct listener *listener;
    struct stream *client, *server;
};

struct sender {
    struct stream_send send;
    int result;
};

/* Receives until the stream ends. */
struct reader {
    struct stream_receive receive;
    struct stream *stream;
    VECTOR(uint8_t) bytes;
    int result;
};

struct disk_call {
    struct disk_operation operation;
    struct iovec part;
    int64_t result;
    bool is_done;
};

static bool uses_io_uring;

static void await(struct fixture *fixture, const int *result)
{
    /* No completion may run inside the call that started it. */
    assert_int_equal(*result, PENDING);
    while (*result == PENDING)
        loop_turn(fixture->loop, true);
}

static void on_opened(struct stream_open *open, struct stream *stream, int result)
{
    struct opening *opening = CONTAINER_OF(open, struct opening, open);

    opening->stream = stream;
    opening->result = result;
}

static const struct opening new_opening = {.open.done = on_opened, .result = PENDING};

static void on_sent(struct stream_send *send, int result)
{
    CONTAINER_OF(send, struct sender, send)->result = result;
}

static int send_all(struct fixture *fixture, const struct piece *pieces, size_t count)
{
    struct sender sender = {{.pieces = pieces, .piece_count = count, .done = on_sent}, PENDING};

    fixture->client->send(fixture->client, &sender.send);
    await(fixture, &sender.result);
    return sender.result;
}

static void on_received(struct stream_receive *receive, const uint8_t *bytes, int64_t result)
{
    struct reader *reader = CONTAINER_OF(receive, struct reader, receive);

    for (int64_t i = 0; i < result; i++)
        VECTOR_PUSH(&reader->bytes, bytes[i]);
    if (result > 0)
        reader->stream->receive(reader->stream, receive);
    else
        reader->result = (int)result;
}

static void start_reading(struct reader *reader, struct stream *stream, int64_t may_wait_ns)
{
    *reader = (struct reader){.receive = {.done = on_received, .may_wait_ns = may_wait_ns},
                              .stream = stream,
                              .result = PENDING};
    stream->receive(stream, &reader->receive);
}

static struct buffer *patterned_buffer(size_t size)
{
    struct buffer *buffer = buffer_create(size);

    for (size_t i = 0; i < size; i++)
        buffer->data[i] = i % 251;
    return buffer;
}

static struct kernel_thread *create_thread(struct error *error)
{
    struct thread_options options = {.uses_io_uring = uses_io_uring, .is_shard = true};

    assert_int_equal(sched_getaffinity(0, sizeof(cpu_set_t), &options.worker_cpus), 0);
    return kernel_thread_create(&options, error);
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = NEW(struct fixture);
    union address loopback = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    struct opening accepted = new_opening, connected = new_opening;
    struct error error;

    fixture->thread = create_thread(&error);
    kernel_thread_enter(fixture->thread);
    fixture->loop = kernel_thread_loop(fixture->thread);
    fixture->io = loop_io(fixture->loop);

    struct network *network = fixture->io->network;

    fixture->listener = network->listen(network, loopback, -1, SOCKET_BUFFER_BYTES, &error);
    network->connect(network, fixture->listener->address, &connected.open);
    await(fixture, &connected.result);
    fixture->listener->accept(fixture->listener, &accepted.open);
    await(fixture, &accepted.result);
    fixture->client = connected.stream;
    fixture->server = accepted.stream;
    return connected.result ?: accepted.result;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;

    fixture->client->close(fixture->client);
    if (fixture->server != NULL)
        fixture->server->close(fixture->server);
    fixture->listener->close(fixture->listener);
    kernel_thread_destroy(fixture->thread);
    free(fixture);
    return 0;
}

/* The sockets hold much less than this, so both kinds of piece have to wait for room. */
static void check_buffers_and_files_arrive_in_order(struct fixture *fixture, int64_t may_wait_ns)
{
    enum { PART_BYTES = 5 * MIB + 1, TOTAL_BYTES = 3 * PART_BYTES };
    struct buffer *buffer = patterned_buffer(TOTAL_BYTES);
    struct disk *disk = fixture->io->disk;
    int file = memfd_create("segment", 0);
    const struct piece pieces[] = {
        {.buffer = buffer, .size_bytes = PART_BYTES},
        {.file = file, .position = PART_BYTES, .size_bytes = PART_BYTES},
        {.buffer = buffer, .position = TOTAL_BYTES - PART_BYTES, .size_bytes = PART_BYTES},
    };
    struct reader reader;

    assert_int_equal(disk->write(disk, file, buffer->data, TOTAL_BYTES, 0), 0);
    start_reading(&reader, fixture->server, may_wait_ns);
    assert_int_equal(send_all(fixture, pieces, COUNT_OF(pieces)), 0);
    fixture->client->shut_down(fixture->client);
    await(fixture, &reader.result);
    assert_int_equal(reader.result, 0);
    assert_int_equal(reader.bytes.count, TOTAL_BYTES);
    assert_memory_equal(reader.bytes.items, buffer->data, TOTAL_BYTES);
    VECTOR_FREE(&reader.bytes);
    buffer_release(buffer);
    close(file);
}

static void buffers_and_files_arrive_in_order(void **state)
{
    check_buffers_and_files_arrive_in_order(*state, 0);
}

static void gathered_receives_lose_nothing(void **state)
{
    check_buffers_and_files_arrive_in_order(*state, GATHERING_NS);
}

/* The kernel reports the two as one event, and the receive that takes the bytes is short. */
static void an_end_that_comes_with_the_last_bytes_is_noticed(void **state)
{
    struct fixture *fixture = *state;

    for (int64_t may_wait_ns = 0; may_wait_ns <= GATHERING_NS; may_wait_ns += GATHERING_NS) {
        const union address *address = &fixture->listener->address;
        int peer = socket(AF_INET, SOCK_STREAM, 0);
        struct opening accepted = new_opening;
        struct reader reader;

        assert_int_equal(connect(peer, &address->any, sizeof(address->v4)), 0);
        fixture->listener->accept(fixture->listener, &accepted.open);
        await(fixture, &accepted.result);
        start_reading(&reader, accepted.stream, may_wait_ns);
        loop_turn(fixture->loop, false);
        assert_int_equal(write(peer, "last", 4), 4);
        close(peer);
        await(fixture, &reader.result);
        assert_int_equal(reader.result, 0);
        assert_int_equal(reader.bytes.count, 4);
        accepted.stream->close(accepted.stream);
        VECTOR_FREE(&reader.bytes);
    }
}

static void a_send_fails_if_its_file_has_shrunk_or_its_peer_has_gone(void **state)
{
    struct fixture *fixture = *state;
    struct piece piece = {.file = memfd_create("segment", 0), .size_bytes = 64 * MIB};

    assert_int_equal(send_all(fixture, &piece, 1), -ENODATA);
    assert_int_equal(ftruncate(piece.file, piece.size_bytes), 0);
    fixture->server->close(fixture->server);
    fixture->server = NULL;
    /* The first failure may be a reset. Those that follow would raise SIGPIPE. */
    assert_true(send_all(fixture, &piece, 1) < 0);
    assert_int_equal(send_all(fixture, &piece, 1), -EPIPE);
    close(piece.file);
}

static void a_listener_that_is_shut_down_fails_its_accepts_and_refuses_connects(void **state)
{
    struct fixture *fixture = *state;
    struct opening accepts[] = {new_opening, new_opening}, connected = new_opening;
    struct network *network = fixture->io->network;

    for (size_t i = 0; i < COUNT_OF(accepts); i++)
        fixture->listener->accept(fixture->listener, &accepts[i].open);
    loop_turn(fixture->loop, false);
    fixture->listener->shut_down(fixture->listener);
    while (accepts[0].result == PENDING || accepts[1].result == PENDING)
        loop_turn(fixture->loop, true);
    assert_true(accepts[0].result < 0 && accepts[1].result < 0);

    network->connect(network, fixture->listener->address, &connected.open);
    await(fixture, &connected.result);
    assert_int_equal(connected.result, -ECONNREFUSED);
    assert_null(connected.stream);
}

static void on_disk_done(struct disk_operation *operation, int64_t result)
{
    struct disk_call *call = CONTAINER_OF(operation, struct disk_call, operation);

    assert_false(call->is_done);
    call->is_done = true;
    call->result = result;
}

/* Starts the action on every block of the file at once, and checks each result. */
static void on_every_block(struct fixture *fixture, enum disk_action action, int file,
                           struct buffer *buffer, int64_t expected)
{
    size_t count = buffer->capacity / DISK_BLOCK_BYTES;
    struct disk_call *calls = NEW_ARRAY(struct disk_call, count);

    for (size_t i = 0; i < count; i++) {
        calls[i].part = (struct iovec){buffer->data + i * DISK_BLOCK_BYTES, DISK_BLOCK_BYTES};
        calls[i].operation = (struct disk_operation){.action = action,
                                                     .file = file,
                                                     .position = (int64_t)i * DISK_BLOCK_BYTES,
                                                     .size_bytes = DISK_BLOCK_BYTES,
                                                     .parts = &calls[i].part,
                                                     .part_count = 1,
                                                     .is_durable = i % 2 == 0,
                                                     .done = on_disk_done};
        fixture->io->disk->start(fixture->io->disk, &calls[i].operation);
        assert_false(calls[i].is_done);
    }
    for (size_t i = 0; i < count; i++) {
        while (!calls[i].is_done)
            loop_turn(fixture->loop, true);
        assert_int_equal(calls[i].result, expected);
    }
    free(calls);
}

static void many_more_disk_operations_than_workers_all_complete(void **state)
{
    enum { FILE_BYTES = 2 * MIB };
    struct buffer *written = patterned_buffer(FILE_BYTES), *read = buffer_create(FILE_BYTES);
    int file = memfd_create("segment", 0);

    on_every_block(*state, DISK_ACTION_ALLOCATE, file, written, 0);
    assert_int_equal(lseek(file, 0, SEEK_END), FILE_BYTES);
    on_every_block(*state, DISK_ACTION_WRITE, file, written, DISK_BLOCK_BYTES);
    on_every_block(*state, DISK_ACTION_FLUSH, file, written, 0);
    on_every_block(*state, DISK_ACTION_LOAD, file, written, 0);
    on_every_block(*state, DISK_ACTION_READ, file, read, DISK_BLOCK_BYTES);
    assert_memory_equal(read->data, written->data, FILE_BYTES);
    close(file);
    on_every_block(*state, DISK_ACTION_FLUSH, file, written, -EBADF);
    buffer_release(written);
    buffer_release(read);
}

static void do_nothing(void *argument)
{
    (void)argument;
}

/* If the second wait kept the first one's deadline, the test would run for an hour. */
static void a_short_wait_after_a_long_one_was_ended_still_times_out(void **state)
{
    struct io *io = ((struct fixture *)*state)->io;
    int64_t deadline_ns;

    io->wake(io, io);
    io->wait(io, 3600 * NS_PER_SECOND, do_nothing, NULL);
    deadline_ns = io->monotonic_ns(io) + 5 * NS_PER_MS;

    int waits = 0;

    for (int64_t left_ns; (left_ns = deadline_ns - io->monotonic_ns(io)) > 0; waits++)
        io->wait(io, left_ns, do_nothing, NULL);
    assert_in_range(waits, 0, 10); /* It slept, and did not spin. */
}

#define ON_A_CONNECTION(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_CONNECTION(buffers_and_files_arrive_in_order),
        ON_A_CONNECTION(gathered_receives_lose_nothing),
        ON_A_CONNECTION(an_end_that_comes_with_the_last_bytes_is_noticed),
        ON_A_CONNECTION(a_send_fails_if_its_file_has_shrunk_or_its_peer_has_gone),
        ON_A_CONNECTION(a_listener_that_is_shut_down_fails_its_accepts_and_refuses_connects),
        ON_A_CONNECTION(many_more_disk_operations_than_workers_all_complete),
        ON_A_CONNECTION(a_short_wait_after_a_long_one_was_ended_still_times_out),
    };
    int failures = cmocka_run_group_tests_name("epoll", tests, NULL, NULL);
    struct error error;

    uses_io_uring = true;

    struct kernel_thread *trial = create_thread(&error);

    if (trial == NULL) {
        print_message("Skipped on io_uring: %s\n", error.text);
        return failures;
    }
    kernel_thread_destroy(trial);
    return failures + cmocka_run_group_tests_name("io_uring", tests, NULL, NULL);
}
