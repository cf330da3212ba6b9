/*
 * Runs one trial. The broker and the generator are this same program, run as pinned child
 * processes. The generator's --checkpoints mark when to read both sides' CPU time.
 */
#include "cli/common/tool.h"
#include "millrace/config/machine.h"
#include "tune.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LISTENING "listening on PLAINTEXT://127.0.0.1:"

enum { OPEN_FOLDERS = 8, LINE_BYTES = 1024, EXIT_WAIT_MS = 2000 };

/* `stream` is a socket to the child's standard input, and to its standard output or error. */
struct child_process {
    pid_t id;
    FILE *stream;
};

static void exec_child(const char *const *words, const int_vector *cpus, int socket, int output)
{
    cpu_set_t set[MACHINE_MAX_CPUS / CPU_SETSIZE] = {0};

    VECTOR_EACH(cpu, cpus)
        CPU_SET_S(*cpu, sizeof(set), set);
    /*
     * The child leaves the terminal's process group, so that only the parent gets Ctrl-C. It is
     * killed if the parent dies.
     */
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGTTOU, SIG_IGN);
    if (sched_setaffinity(0, sizeof(set), set) == 0 && dup2(socket, STDIN_FILENO) >= 0 &&
        dup2(socket, output) >= 0)
        execv("/proc/self/exe", (char *const *)words);
    _exit(EXIT_FAILURE);
}

static bool start(struct child_process *child, const char *const *words, const int_vector *cpus,
                  int output, struct error *error)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot start a trial");
    child->stream = fdopen(ends[0], "r");
    CHECK(child->stream != NULL);
    if ((child->id = fork()) == 0)
        exec_child(words, cpus, ends[1], output);

    bool ok = child->id > 0 || error_system(error, errno, "cannot start a trial");

    close(ends[1]);
    return ok;
}

static void stop(struct child_process *child)
{
    if (child->id > 0) {
        kill(child->id, SIGKILL);
        while (waitpid(child->id, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    if (child->stream != NULL)
        fclose(child->stream);
}

static double seconds_on(clockid_t clock)
{
    struct timespec now = {0};

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double cpu_seconds_of(const struct child_process *child)
{
    clockid_t clock;

    return clock_getcpuclockid(child->id, &clock) == 0 ? seconds_on(clock) : 0;
}

/*
 * Reads the broker's log for its port, until it is ready. The socket is then shut for reading,
 * since nobody would drain the rest of the log.
 */
static bool await_port(const struct child_process *broker, long *port, struct error *error)
{
    char line[LINE_BYTES] = "";

    while (tool_interrupts() == 0 && fgets(line, sizeof(line), broker->stream) != NULL) {
        const char *listening = strstr(line, LISTENING);

        if (listening != NULL)
            *port = strtol(listening + strlen(LISTENING), NULL, 10);
        if (strstr(line, " ready in ") != NULL)
            return shutdown(fileno(broker->stream), SHUT_RD) == 0 ||
                   error_system(error, errno, "cannot drop the broker's log");
    }
    line[strcspn(line, "\n")] = '\0';
    return error_set(error, "the broker did not start: %s", line);
}

static bool start_broker(struct child_process *broker, const struct trial_plan *plan,
                         const struct cpu_assignment *assignment, struct arena *arena,
                         struct error *error)
{
    const char *words[] = {
        "millrace",
        "serve",
        "--override=listeners=PLAINTEXT://127.0.0.1:0",
        "--override=metrics.listener=",
        "--override=log.retention.check.interval.ms=1000",
        (const char *)arena_format(arena, "--override=log.dirs=%s", plan->folder).data,
        (const char *)arena_format(arena, "--override=shard.count=%zu", assignment->shards.count)
            .data,
        NULL};

    return start(broker, words, &assignment->shards, STDERR_FILENO, error);
}

static bool start_generator(struct child_process *generator, const struct trial_plan *plan,
                            const struct cpu_assignment *assignment, long port, struct arena *arena,
                            struct error *error)
{
#define WORD(...) (const char *)arena_format(arena, __VA_ARGS__).data
    const struct workload *load = &plan->workload;
    const char *words[] = {"millrace",
                           "bench",
                           "produce",
                           "--json",
                           "--quiet",
                           "--checkpoints",
                           "--no-check",
                           "--topic=tune",
                           "--retain=2GiB",
                           "--warm-up=1",
                           WORD("--bootstrap-server=127.0.0.1:%ld", port),
                           WORD("--duration=%" PRId64, plan->seconds),
                           WORD("--threads=%zu", assignment->generator.count),
                           WORD("--record-size=%s", load->record_size),
                           WORD("--batch-size=%s", load->batch_size),
                           WORD("--batches-per-request=%d", load->batches_per_request),
                           WORD("--partitions=%d", load->partitions),
                           WORD("--producers=%d", load->producers),
                           NULL};
#undef WORD

    return start(generator, words, &assignment->generator, STDOUT_FILENO, error);
}

static bool await_checkpoint(const struct child_process *generator, const char *checkpoint)
{
    char line[LINE_BYTES];

    return tool_interrupts() == 0 && fgets(line, sizeof(line), generator->stream) != NULL &&
           strcmp(line, checkpoint) == 0;
}

static bool proceed(const struct child_process *generator)
{
    return write(fileno(generator->stream), "\n", 1) == 1;
}

static bool measure(const struct child_process *broker, const struct child_process *generator,
                    const struct cpu_assignment *assignment, struct trial *trial)
{
    if (!await_checkpoint(generator, "start\n"))
        return false;

    double began = seconds_on(CLOCK_MONOTONIC), shards = cpu_seconds_of(broker),
           load = cpu_seconds_of(generator);

    if (!proceed(generator) || !await_checkpoint(generator, "end\n"))
        return false;

    double passed = seconds_on(CLOCK_MONOTONIC) - began;

    *trial = (struct trial){.shard_count = (int)assignment->shards.count,
                            .is_shared = assignment->is_shared,
                            .shards_busy = (cpu_seconds_of(broker) - shards) / passed /
                                           (double)assignment->shards.count,
                            .generator_busy = (cpu_seconds_of(generator) - load) / passed /
                                              (double)assignment->generator.count};

    json_t *result =
        proceed(generator) ? json_loadf(generator->stream, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    bool ok =
        result != NULL && json_unpack(result, "{s:{s:F, s:{s:F}}}", "produce", "mb_per_s",
                                      &trial->mb_per_s, "latency_ms", "p99", &trial->p99_ms) == 0;

    json_decref(result);
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    if (remove(path) < 0)
        output_problem("cannot remove %s: %s", path, strerror(errno));
    return 0;
}

void folder_remove(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool trial_run(const struct trial_plan *plan, const struct cpu_assignment *assignment,
               struct trial *trial, struct error *error)
{
    struct child_process broker = {0}, generator = {0};
    struct arena arena = {0};
    long port = 0;
    bool ok = start_broker(&broker, plan, assignment, &arena, error) &&
              await_port(&broker, &port, error) &&
              start_generator(&generator, plan, assignment, port, &arena, error);

    if (ok && !measure(&broker, &generator, assignment, trial)) {
        ok = error_set(error, "the load failed with %zu shards", assignment->shards.count);
        /*
         * The generator prints its reason on standard error as it exits, so it is given time to do
         * that.
         */
        if (tool_interrupts() == 0)
            poll(&(struct pollfd){.fd = fileno(generator.stream), .events = POLLRDHUP}, 1,
                 EXIT_WAIT_MS);
    }
    stop(&generator);
    stop(&broker);
    folder_remove(plan->folder);
    arena_free(&arena);
    return ok;
}
