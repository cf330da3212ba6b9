/* What each backend does while no worker thread can be started for it. */
#include "millrace/kernel/thread.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

/* The kernel gives up on a worker after about 30 ms, so it cancels each request several times. */
enum { LIMIT_MS = 300, FILE_BYTES = 200 * KIB, NOBODY = 65534, PENDING = 1 };

struct trial {
    struct loop *loop;
    struct rlimit usual_limit;
    struct timer poll;
    int closed_file;
    struct disk_operation flush;
    int64_t flush_result;
    struct stream_open accepted;
    struct stream *stream;
    struct piece piece;
    struct stream_send send;
    int send_result;
};

static void on_flushed(struct disk_operation *operation, int64_t result)
{
    CONTAINER_OF(operation, struct trial, flush)->flush_result = result;
}

static void on_sent(struct stream_send *send, int result)
{
    CONTAINER_OF(send, struct trial, send)->send_result = result;
}

static void on_accepted(struct stream_open *open, struct stream *stream, int result)
{
    struct trial *trial = CONTAINER_OF(open, struct trial, accepted);

    assert_int_equal(result, 0);
    trial->stream = stream;
    trial->send = (struct stream_send){.pieces = &trial->piece, .piece_count = 1, .done = on_sent};
    stream->send(stream, &trial->send);
}

static void lift_limit_and_wait(struct timer *timer)
{
    struct trial *trial = CONTAINER_OF(timer, struct trial, poll);

    assert_int_equal(setrlimit(RLIMIT_NPROC, &trial->usual_limit), 0);
    if (trial->flush_result == PENDING || trial->send_result == PENDING ||
        fcntl(trial->closed_file, F_GETFD) >= 0)
        timer_start(trial->loop, timer, 1);
    else
        loop_stop(trial->loop);
}

static void check_that_all_succeed_in_the_end(bool uses_io_uring)
{
    static uint8_t written[FILE_BYTES], received[FILE_BYTES];
    struct thread_options options = {.uses_io_uring = uses_io_uring, .is_shard = true};
    struct error error;
    uid_t user = getuid();

    assert_int_equal(sched_getaffinity(0, sizeof(cpu_set_t), &options.worker_cpus), 0);

    struct kernel_thread *thread = kernel_thread_create(&options, &error);

    if (thread == NULL && uses_io_uring)
        skip();

    struct io *io = loop_io(kernel_thread_loop(thread));
    int file = memfd_create("segment", 0), client = socket(AF_INET, SOCK_STREAM, 0);
    union address loopback = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    struct listener *listener = io->network->listen(io->network, loopback, MIB, -1, &error);
    struct trial trial = {
        .loop = kernel_thread_loop(thread),
        .poll.fire = lift_limit_and_wait,
        .closed_file = fcntl(file, F_DUPFD, 100), /* a number that nothing else will take */
        .flush = {.action = DISK_ACTION_FLUSH, .file = file, .done = on_flushed},
        .flush_result = PENDING,
        .accepted.done = on_accepted,
        .piece = {.file = file, .size_bytes = FILE_BYTES},
        .send_result = PENDING,
    };

    io->random(io, written, 256);
    for (size_t i = 251; i < FILE_BYTES; i++)
        written[i] = written[i - 251];
    assert_int_equal(io->disk->write(io->disk, file, written, FILE_BYTES, 0), 0);
    assert_int_equal(connect(client, &listener->address.any, sizeof(loopback.v4)), 0);
    /* The limit does not apply to root. */
    assert_true(user != 0 || setresuid(NOBODY, NOBODY, user) == 0);
    assert_int_equal(getrlimit(RLIMIT_NPROC, &trial.usual_limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, trial.usual_limit.rlim_max}), 0);

    kernel_thread_enter(thread);
    io->disk->start(io->disk, &trial.flush);
    io->disk->close_later(io->disk, trial.closed_file);
    listener->accept(listener, &trial.accepted);
    timer_start(trial.loop, &trial.poll, LIMIT_MS);
    loop_run(trial.loop);
    assert_int_equal(setresuid(user, user, user), 0);

    assert_int_equal(trial.flush_result, 0);
    assert_int_equal(trial.send_result, 0);
    assert_int_equal(recv(client, received, FILE_BYTES, MSG_WAITALL), FILE_BYTES);
    assert_memory_equal(received, written, FILE_BYTES);
    trial.stream->close(trial.stream);
    listener->close(listener);
    kernel_thread_destroy(thread);
}

static void io_uring_flushes_closes_and_sends_in_the_end(void **state)
{
    (void)state;
    check_that_all_succeed_in_the_end(true);
}

static void epoll_flushes_closes_and_sends_in_the_end(void **state)
{
    (void)state;
    check_that_all_succeed_in_the_end(false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(io_uring_flushes_closes_and_sends_in_the_end),
        cmocka_unit_test(epoll_flushes_closes_and_sends_in_the_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
