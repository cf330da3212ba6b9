/*
 * Sends a list of pieces on a socket, one step at a time. Consecutive buffers go in one message,
 * with zero copy if it is large. A piece of a file is spliced through a pipe. If there is no pipe
 * or no kernel worker for that, the file is read into a buffer and sent from there.
 */
#include "socket.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum {
    /* Below this, pinning pages and waiting for their release costs more than a copy. */
    ZERO_COPY_MIN_BYTES = 64 * KIB,
    PIPE_BYTES = MIB,
    SPARE_PIPES = 8,
    COPY_BYTES = 128 * KIB,
};

/* Keeps a zero-copy send's buffers until the kernel has finished with them. */
struct zero_copy {
    struct completion completion;
    struct ring_socket *socket;
    LIST_ENTRY(zero_copy) link;
    size_t buffer_count;
    struct buffer *buffers[];
};

static void send_next(struct ring_socket *socket);

static void close_pipe(struct pipe pipe)
{
    close(pipe.read_end);
    close(pipe.write_end);
}

static void give_pipe_back(struct ring_socket *socket)
{
    struct ring *ring = ring_of(socket->common.backend);

    /* A pipe that still holds bytes cannot be used for another socket. */
    if (socket->piped_bytes == 0 && ring->spare_pipes.count < SPARE_PIPES)
        VECTOR_PUSH(&ring->spare_pipes, socket->pipe);
    else
        close_pipe(socket->pipe);
    socket->pipe = (struct pipe){0};
    socket->piped_bytes = 0;
}

/*
 * Past the user's quota of pipe memory, a new pipe holds 8 KiB and cannot grow. Splicing through
 * one costs many times more than copying, so it is refused.
 */
static bool borrow_pipe(struct ring_socket *socket)
{
    struct ring *ring = ring_of(socket->common.backend);
    int ends[2];

    if (ring->spare_pipes.count > 0) {
        socket->pipe = ring->spare_pipes.items[--ring->spare_pipes.count];
        return true;
    }
    if (pipe2(ends, O_CLOEXEC) == 0) {
        struct pipe pipe = {.read_end = ends[0],
                            .write_end = ends[1],
                            .capacity_bytes = fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES)};

        if (pipe.capacity_bytes > 0) {
            socket->pipe = pipe;
            return true;
        }
        close_pipe(pipe);
    }
    backend_warn_of_limit(
        &ring->backend,
        "cannot get a pipe of 1 MiB, so some reads from disk are copied, which takes more "
        "CPU. Raise fs.pipe-user-pages-soft, fs.pipe-max-size or `ulimit -n`");
    return false;
}

/*
 * Switches the rest of this send from splicing to copying. Bytes left in the pipe are read again.
 */
static void start_copying(struct ring_socket *socket)
{
    if (socket->pipe.capacity_bytes > 0)
        give_pipe_back(socket);
    socket->copy = buffer_create(COPY_BYTES);
    socket->copied = (struct piece){0};
}

static void finish(struct ring_socket *socket, int result)
{
    if (socket->pipe.capacity_bytes > 0)
        give_pipe_back(socket);
    buffer_release(socket->copy);
    socket->copy = NULL;
    socket_end_send(&socket->common, result);
}

static void on_sent(struct completion *completion, int result, unsigned flags)
{
    struct ring_socket *socket = CONTAINER_OF(completion, struct ring_socket, sent);

    (void)flags;
    if (result < 0 || socket_advance(&socket->common, result))
        finish(socket, MIN(result, 0));
    else
        send_next(socket);
}

static void zero_copy_free(struct zero_copy *zero_copy)
{
    for (size_t i = 0; i < zero_copy->buffer_count; i++)
        buffer_release(zero_copy->buffers[i]);
    LIST_REMOVE(zero_copy, link);
    free(zero_copy);
}

/* Runs first with the send's result. If that has F_MORE, it runs again when the pages are free. */
static void on_zero_copy(struct completion *completion, int result, unsigned flags)
{
    struct zero_copy *zero_copy = CONTAINER_OF(completion, struct zero_copy, completion);
    struct ring_socket *socket = zero_copy->socket;

    if (!(flags & IORING_CQE_F_MORE))
        zero_copy_free(zero_copy);
    if (flags & IORING_CQE_F_NOTIF)
        return;
    /* The kernel could not pin the pages, so send the same bytes again by copying. */
    if (result == -ENOMEM || result == -ENOBUFS) {
        socket->must_copy = true;
        result = 0;
    }
    on_sent(&socket->sent, result, 0);
}

static struct completion *hold_buffers(struct ring_socket *socket)
{
    size_t count = socket->common.parts.count;
    struct zero_copy *zero_copy =
        memory_allocate(sizeof(*zero_copy) + count * sizeof(struct buffer *));

    *zero_copy = (struct zero_copy){
        .completion = {.run = on_zero_copy}, .socket = socket, .buffer_count = count};
    for (size_t i = 0; i < count; i++)
        zero_copy->buffers[i] =
            buffer_hold(socket->common.send->pieces[socket->common.piece_index + i].buffer);
    LIST_INSERT_HEAD(&ring_of(socket->common.backend)->zero_copies, zero_copy, link);
    return &zero_copy->completion;
}

static void send_buffers(struct ring_socket *socket)
{
    int64_t size = socket_prepare_message(&socket->common);
    struct iovec *parts = socket->common.parts.items;
    int flags = socket_message_flags(&socket->common);
    struct io_uring_sqe *entry = ring_entry(ring_of(socket->common.backend));
    struct completion *completion = &socket->sent;

    socket->sent.run = on_sent;
    /* On loopback the kernel copies the bytes anyway, so zero copy would gain nothing. */
    if (size >= ZERO_COPY_MIN_BYTES && !socket->common.is_loopback && !socket->must_copy) {
        io_uring_prep_sendmsg_zc(entry, socket->common.descriptor, &socket->common.message, flags);
        completion = hold_buffers(socket);
    } else if (socket->common.parts.count == 1) {
        io_uring_prep_send(entry, socket->common.descriptor, parts->iov_base, parts->iov_len,
                           flags);
    } else {
        io_uring_prep_sendmsg(entry, socket->common.descriptor, &socket->common.message, flags);
    }
    io_uring_sqe_set_data(entry, completion);
}

static void on_writable(struct completion *completion, int result, unsigned flags)
{
    on_sent(&CONTAINER_OF(completion, struct ring_socket, writable)->sent, MIN(result, 0), flags);
}

static void wait_until_writable(struct ring_socket *socket)
{
    struct io_uring_sqe *entry = ring_entry(ring_of(socket->common.backend));

    socket->writable.run = on_writable;
    io_uring_prep_poll_add(entry, socket->common.descriptor, POLLOUT);
    io_uring_sqe_set_data(entry, &socket->writable);
}

static void finish_splice(struct ring_socket *socket)
{
    if (--socket->splices_in_flight > 0)
        return;

    /*
     * A short fill breaks the link, and what it moved is drained by the next step. Any other
     * cancellation means that the kernel had no thread for the splice.
     */
    bool is_cancelled = socket->drain_result == -ECANCELED;
    int drained = is_cancelled ? 0 : socket->drain_result;

    socket->piped_bytes += MAX(socket->fill_result, 0) - MAX(drained, 0);
    if (socket->fill_result == -ECANCELED || (is_cancelled && socket->fill_result == 0)) {
        start_copying(socket);
        send_next(socket);
    } else if (socket->fill_result < 0) {
        finish(socket, socket->fill_result);
    } else if (drained == -EAGAIN) {
        wait_until_writable(socket);
    } else {
        on_sent(&socket->sent, drained, 0);
    }
}

static void on_filled(struct completion *completion, int result, unsigned flags)
{
    struct ring_socket *socket = CONTAINER_OF(completion, struct ring_socket, filled);

    (void)flags;
    socket->fill_result = result == 0 ? -ENODATA : result; /* the file has shrunk */
    finish_splice(socket);
}

static void on_drained(struct completion *completion, int result, unsigned flags)
{
    struct ring_socket *socket = CONTAINER_OF(completion, struct ring_socket, sent);

    (void)flags;
    socket->drain_result = result;
    finish_splice(socket);
}

/*
 * Splices from the file to the pipe, if that is empty, and from the pipe to the socket. The two
 * requests are linked, so that together they wake a kernel worker only once.
 */
static void send_file(struct ring_socket *socket, const struct piece *piece)
{
    struct io_uring_sqe *entry = ring_entries(ring_of(socket->common.backend), 2);
    int64_t size = socket->piped_bytes;

    socket->fill_result = 0;
    socket->splices_in_flight = 1;
    if (size == 0) {
        int64_t position = piece->position + socket->common.piece_sent_bytes;

        size = MIN(piece->size_bytes - socket->common.piece_sent_bytes,
                   socket->pipe.capacity_bytes - position % DISK_BLOCK_BYTES);
        socket->filled.run = on_filled;
        socket->splices_in_flight++;
        io_uring_prep_splice(entry, piece->file, position, socket->pipe.write_end, -1, size, 0);
        io_uring_sqe_set_data(entry, &socket->filled);
        entry->flags |= IOSQE_IO_LINK;
        entry = io_uring_get_sqe(&ring_of(socket->common.backend)->uring);
    }
    socket->sent.run = on_drained;
    io_uring_prep_splice(entry, socket->pipe.read_end, -1, socket->common.descriptor, -1, size, 0);
    io_uring_sqe_set_data(entry, &socket->sent);
}

static void on_paused(struct completion *completion, int result, unsigned flags)
{
    (void)result, (void)flags;
    send_next(CONTAINER_OF(completion, struct ring_socket, filled));
}

static void on_copy_read(struct completion *completion, int result, unsigned flags)
{
    struct ring_socket *socket = CONTAINER_OF(completion, struct ring_socket, filled);

    (void)flags;
    socket->copied = (struct piece){.buffer = socket->copy, .size_bytes = MAX(result, 0)};
    if (result == -ECANCELED) {
        socket->filled.run = on_paused;
        ring_wait_for_worker(ring_of(socket->common.backend), (uintptr_t)&socket->filled);
    } else if (result > 0) {
        send_next(socket);
    } else {
        finish(socket, result ?: -ENODATA);
    }
}

static void on_copy_sent(struct completion *completion, int result, unsigned flags)
{
    struct ring_socket *socket = CONTAINER_OF(completion, struct ring_socket, sent);

    socket->copied.position += MAX(result, 0);
    socket->copied.size_bytes -= MAX(result, 0);
    on_sent(completion, result, flags);
}

/*
 * The fallback for send_file. It needs no pipe and, on most filesystems, no kernel worker for bytes
 * that are in the page cache.
 */
static void copy_file(struct ring_socket *socket, const struct piece *piece)
{
    struct io_uring_sqe *entry = ring_entry(ring_of(socket->common.backend));

    if (socket->copied.size_bytes > 0) {
        socket->sent.run = on_copy_sent;
        io_uring_prep_send(entry, socket->common.descriptor,
                           socket->copy->data + socket->copied.position, socket->copied.size_bytes,
                           MSG_NOSIGNAL);
        io_uring_sqe_set_data(entry, &socket->sent);
    } else {
        socket->filled.run = on_copy_read;
        io_uring_prep_read(entry, piece->file, socket->copy->data,
                           MIN(piece->size_bytes - socket->common.piece_sent_bytes, COPY_BYTES),
                           piece->position + socket->common.piece_sent_bytes);
        io_uring_sqe_set_data(entry, &socket->filled);
    }
}

static void send_next(struct ring_socket *socket)
{
    const struct piece *piece = &socket->common.send->pieces[socket->common.piece_index];

    if (piece->buffer != NULL) {
        send_buffers(socket);
        return;
    }
    if (socket->copy == NULL && socket->pipe.capacity_bytes == 0 && !borrow_pipe(socket))
        start_copying(socket);
    if (socket->copy != NULL)
        copy_file(socket, piece);
    else
        send_file(socket, piece);
}

void ring_send(struct socket *socket)
{
    ring_socket_of(socket)->must_copy = false;
    send_next(ring_socket_of(socket));
}

void send_release_resources(struct ring *ring)
{
    VECTOR_EACH(pipe, &ring->spare_pipes)
        close_pipe(*pipe);
    VECTOR_FREE(&ring->spare_pipes);
    for (struct zero_copy *each = LIST_FIRST(&ring->zero_copies), *next; each != NULL;
         each = next) {
        next = LIST_NEXT(each, link);
        zero_copy_free(each);
    }
}
