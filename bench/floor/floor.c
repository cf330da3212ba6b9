/*
 * The least that a broker could do with a workload's bytes, for bench/compare to measure.
 * A server thread and a client thread talk over loopback, each on its own CPU. There is no
 * protocol: a request is a fixed number of bytes, and its reply is one byte.
 *
 * It stops at the same checkpoints as `millrace bench --checkpoints`, then prints JSON.
 */
#include "millrace/base/checksum.h"
#include "millrace/base/memory.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <liburing.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define MUST(call) must(call, #call)
#define FILE_BYTES (2 * GIB)

enum { STRIPE_BYTES = MIB, STRIPES = 8, EVENTS = 256, BLOCK_BYTES = 4 * KIB, FLUSHES = 10000 };

static const char usage[] =
    "usage: floor receive FILE SERVER_CPU CLIENT_CPU SECONDS REQUEST_BYTES WRITERS IN_FLIGHT "
    "READERS\n"
    "       floor send FILE SERVER_CPU CLIENT_CPU\n"
    "       floor flush FILE SERVER_CPU CLIENT_CPU REQUEST_BYTES\n"
    "`receive` checksums what the writers send, passes it to each reader, and writes it over\n"
    "FILE with O_DIRECT. `send` gives FILE to one reader with sendfile. `flush` times\n"
    "one request after another, each of which is written to FILE and flushed before its reply.";

struct connection {
    int client, server;
    bool is_reader;
    int64_t unsent_bytes;  /* the client's */
    int64_t partial_bytes; /* the server's: how much of the next request it has */
};

struct probe {
    int file;
    int64_t seconds, request_bytes, writers, in_flight, readers;
    struct connection *connections; /* writers, then readers */
    uint8_t *payload;
    int64_t served_bytes;
    uint32_t checksum;
    double median_ms; /* of a request, in `flush` */
};

/* Gathers bytes into stripes, and writes each while the next ones fill. */
struct sink {
    struct io_uring ring;
    uint8_t *stripes;
    bool writing[STRIPES];
};

static int64_t must(int64_t result, const char *call)
{
    if (result < 0)
        err(1, "%s", call);
    return result;
}

static double seconds_of(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int64_t number(const char *text)
{
    char *end;
    int64_t value = strtoll(text, &end, 10);

    if (end == text || *end != '\0' || value < 0 || value > INT32_MAX)
        errx(2, "%s", usage);
    return value;
}

static void pin(pthread_t thread, int64_t cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (pthread_setaffinity_np(thread, sizeof(cpus), &cpus) != 0)
        errx(1, "cannot run on CPU %" PRId64, cpu);
}

static void checkpoint(const char *name)
{
    char line[16];

    puts(name);
    fflush(stdout);
    if (fgets(line, sizeof(line), stdin) == NULL)
        errx(1, "standard input ended at a checkpoint");
}

static void watch(int poller, int socket, uint32_t events, struct connection *connection)
{
    struct epoll_event event = {events, {.ptr = connection}};

    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event));
}

static int next_events(int poller, struct epoll_event events[EVENTS])
{
    int count = epoll_wait(poller, events, EVENTS, -1);

    return count < 0 && errno == EINTR ? 0 : (int)MUST(count);
}

static void send_all(int socket, const uint8_t *bytes, int64_t size)
{
    for (int64_t sent = 0; sent < size;)
        sent += MUST(send(socket, bytes + sent, size - sent, 0));
}

static void connect_all(struct probe *probe)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int listener = (int)MUST(socket(AF_INET, SOCK_STREAM, 0)), on = 1;

    MUST(bind(listener, &address, size));
    MUST(listen(listener, 1));
    MUST(getsockname(listener, &address, &size));
    probe->connections = NEW_ARRAY(struct connection, probe->writers + probe->readers);
    for (int64_t i = 0; i < probe->writers + probe->readers; i++) {
        struct connection *connection = &probe->connections[i];

        connection->is_reader = i >= probe->writers;
        connection->client = (int)MUST(socket(AF_INET, SOCK_STREAM, 0));
        MUST(connect(connection->client, &address, size));
        connection->server = (int)MUST(accept(listener, NULL, NULL));
        MUST(setsockopt(connection->client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
        MUST(setsockopt(connection->server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
    }
    close(listener);
}

static void await_stripe(struct sink *sink, int64_t stripe)
{
    while (sink->writing[stripe]) {
        struct io_uring_cqe *completion;

        if (io_uring_wait_cqe(&sink->ring, &completion) < 0)
            continue;
        if (completion->res != STRIPE_BYTES)
            errx(1, "a write failed: %s", strerror(completion->res < 0 ? -completion->res : EIO));
        sink->writing[completion->user_data] = false;
        io_uring_cqe_seen(&sink->ring, completion);
    }
}

static void write_stripe(struct sink *sink, int file, int64_t position)
{
    int64_t stripe = position / STRIPE_BYTES % STRIPES;
    struct io_uring_sqe *entry = io_uring_get_sqe(&sink->ring);

    io_uring_prep_write(entry, file, sink->stripes + stripe * STRIPE_BYTES, STRIPE_BYTES,
                        position % FILE_BYTES);
    io_uring_sqe_set_data64(entry, stripe);
    CHECK(io_uring_submit(&sink->ring) == 1);
    sink->writing[stripe] = true;
    await_stripe(sink, (stripe + 1) % STRIPES);
}

/* Returns false once the writer has finished. */
static bool take_bytes(struct probe *probe, struct sink *sink, struct connection *writer)
{
    uint8_t *into = sink->stripes + probe->served_bytes % ((int64_t)STRIPES * STRIPE_BYTES);
    int64_t room = STRIPE_BYTES - probe->served_bytes % STRIPE_BYTES;
    int64_t size = MUST(recv(writer->server, into, room, 0));

    probe->checksum = checksum_extend(probe->checksum, slice_of(into, size));
    for (int64_t i = 0; i < probe->readers; i++)
        send_all(probe->connections[probe->writers + i].server, into, size);
    probe->served_bytes += size;
    if (size == room)
        write_stripe(sink, probe->file, probe->served_bytes - STRIPE_BYTES);
    writer->partial_bytes += size;
    send_all(writer->server, probe->payload, writer->partial_bytes / probe->request_bytes);
    writer->partial_bytes %= probe->request_bytes;
    return size > 0;
}

static void *receive_and_write(void *argument)
{
    struct probe *probe = argument;
    struct sink sink = {.stripes = memory_aligned(4096, (size_t)STRIPES * STRIPE_BYTES)};
    struct epoll_event events[EVENTS];
    int poller = (int)MUST(epoll_create1(0));

    if (io_uring_queue_init(STRIPES, &sink.ring, 0) < 0)
        errx(1, "cannot set up io_uring");
    for (int64_t i = 0; i < probe->writers; i++)
        watch(poller, probe->connections[i].server, EPOLLIN, &probe->connections[i]);
    for (int64_t open = probe->writers; open > 0;) {
        for (int i = 0, count = next_events(poller, events); i < count; i++) {
            struct connection *writer = events[i].data.ptr;

            if (!take_bytes(probe, &sink, writer)) {
                close(writer->server);
                open--;
            }
        }
    }
    for (int64_t stripe = 0; stripe < STRIPES; stripe++)
        await_stripe(&sink, stripe);
    MUST(fdatasync(probe->file));
    for (int64_t i = 0; i < probe->readers; i++)
        close(probe->connections[probe->writers + i].server);
    io_uring_queue_exit(&sink.ring);
    free(sink.stripes);
    return NULL;
}

static void *send_file(void *argument)
{
    struct probe *probe = argument;
    int socket = probe->connections->server;

    for (int64_t size; (size = MUST(sendfile(socket, probe->file, NULL, MIB))) > 0;)
        probe->served_bytes += size;
    close(socket);
    return NULL;
}

/* The file has been written before, as a journal has, so a flush changes none of its metadata. */
static void *write_and_flush(void *argument)
{
    struct probe *probe = argument;
    int socket = probe->connections->server;
    uint8_t *block = memory_aligned(BLOCK_BYTES, BLOCK_BYTES);

    memset(block, 0, BLOCK_BYTES);
    for (int64_t i = 0; i < FLUSHES; i++) {
        probe->served_bytes += MUST(recv(socket, block, probe->request_bytes, MSG_WAITALL));
        MUST(pwrite(probe->file, block, BLOCK_BYTES, i * BLOCK_BYTES));
        send_all(socket, block, 1);
    }
    free(block);
    return NULL;
}

static int compare_seconds(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;

    return (difference > 0) - (difference < 0);
}

static void time_requests(struct probe *probe)
{
    static double seconds[FLUSHES];
    static uint8_t request[BLOCK_BYTES];
    int socket = probe->connections->client;

    for (int i = 0; i < FLUSHES; i++) {
        double began = seconds_of(CLOCK_MONOTONIC);

        send_all(socket, request, probe->request_bytes);
        MUST(recv(socket, request, 1, 0));
        seconds[i] = seconds_of(CLOCK_MONOTONIC) - began;
    }
    qsort(seconds, FLUSHES, sizeof(*seconds), compare_seconds);
    probe->median_ms = seconds[FLUSHES / 2] * 1000;
}

static void send_requests(const struct probe *probe, struct connection *writer)
{
    while (writer->unsent_bytes > 0) {
        int64_t size =
            send(writer->client, probe->payload, MIN(writer->unsent_bytes, MIB), MSG_DONTWAIT);

        if (size < 0 && errno == EAGAIN)
            return;
        writer->unsent_bytes -= MUST(size);
    }
}

/* Returns false once the server has closed the connection. */
static bool drive(const struct probe *probe, struct connection *connection, uint32_t events,
                  bool stopping)
{
    static uint8_t scratch[MIB];
    int64_t size = 0;

    if (events & EPOLLIN) {
        size = MUST(recv(connection->client, scratch, sizeof(scratch), 0));
        if (size == 0)
            return false;
    }
    if (connection->is_reader)
        return true;
    connection->unsent_bytes += size * probe->request_bytes;
    if (stopping)
        shutdown(connection->client, SHUT_WR);
    else
        send_requests(probe, connection);
    return true;
}

static void run_client(const struct probe *probe)
{
    double deadline = seconds_of(CLOCK_MONOTONIC) + (double)probe->seconds;
    int64_t open = probe->writers + probe->readers;
    struct epoll_event events[EVENTS];
    int poller = (int)MUST(epoll_create1(0));

    for (struct connection *each = probe->connections; each < probe->connections + open; each++) {
        each->unsent_bytes = probe->in_flight * probe->request_bytes;
        watch(poller, each->client, EPOLLIN, each);
        /* Room to send is wanted only as an edge, and a descriptor has one mode. */
        if (!each->is_reader)
            watch(poller, (int)MUST(dup(each->client)), EPOLLOUT | EPOLLET, each);
    }
    while (open > 0) {
        int count = next_events(poller, events);
        bool stopping = seconds_of(CLOCK_MONOTONIC) > deadline;

        for (int i = 0; i < count; i++) {
            struct connection *connection = events[i].data.ptr;

            if (!drive(probe, connection, events[i].events, stopping)) {
                MUST(epoll_ctl(poller, EPOLL_CTL_DEL, connection->client, NULL));
                open--;
            }
        }
    }
}

static struct probe receiving_probe(char **argv)
{
    struct probe probe = {
        .seconds = number(argv[5]),
        .request_bytes = number(argv[6]),
        .writers = number(argv[7]),
        .in_flight = number(argv[8]),
        .readers = number(argv[9]),
    };

    if (probe.request_bytes == 0 || probe.in_flight == 0 || probe.in_flight > KIB)
        errx(2, "%s", usage);
    probe.file = (int)MUST(open(argv[2], O_WRONLY | O_CREAT | O_DIRECT, 0600));
    MUST(fallocate(probe.file, 0, 0, FILE_BYTES));
    probe.payload = memory_allocate(MIB);
    MUST(getrandom(probe.payload, MIB, 0));
    return probe;
}

static struct probe flushing_probe(char **argv)
{
    struct probe probe = {.request_bytes = number(argv[5]), .writers = 1};

    if (probe.request_bytes == 0 || probe.request_bytes > BLOCK_BYTES)
        errx(2, "%s", usage);
    probe.file = (int)MUST(open(argv[2], O_WRONLY | O_DIRECT | O_DSYNC));
    if (MUST(lseek(probe.file, 0, SEEK_END)) < (int64_t)FLUSHES * BLOCK_BYTES)
        errx(2, "%s must hold %d bytes already", argv[2], FLUSHES * BLOCK_BYTES);
    return probe;
}

int main(int argc, char **argv)
{
    static struct probe probe = {.readers = 1};
    void *(*serve)(void *);
    pthread_t server;

    if (argc == 10 && strcmp(argv[1], "receive") == 0) {
        probe = receiving_probe(argv);
        serve = receive_and_write;
    } else if (argc == 5 && strcmp(argv[1], "send") == 0) {
        probe.file = (int)MUST(open(argv[2], O_RDONLY));
        serve = send_file;
    } else if (argc == 6 && strcmp(argv[1], "flush") == 0) {
        probe = flushing_probe(argv);
        serve = write_and_flush;
    } else {
        errx(2, "%s", usage);
    }
    connect_all(&probe);

    checkpoint("start");
    pin(pthread_self(), number(argv[3])); /* for the server to inherit */
    CHECK(pthread_create(&server, NULL, serve, &probe) == 0);
    pin(pthread_self(), number(argv[4]));

    double cpu_seconds = -seconds_of(CLOCK_THREAD_CPUTIME_ID);

    if (serve == write_and_flush)
        time_requests(&probe);
    else
        run_client(&probe);
    pthread_join(server, NULL);
    cpu_seconds += seconds_of(CLOCK_THREAD_CPUTIME_ID);
    checkpoint("end");
    printf("{\"bytes\": %" PRId64 ", \"checksum\": %" PRIu32
           ", \"cpu_seconds\": %.6f, \"median_ms\": %.4f}\n",
           probe.served_bytes, probe.checksum, cpu_seconds, probe.median_ms);
    return 0;
}
