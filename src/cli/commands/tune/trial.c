/*
 * Runs one trial. The broker and the generator are this same program, run as pinned child
 * processes. The generator's --checkpoints mark when to read the kernel's counters.
 */
#include "millrace/config/environment.h"
#include "millrace/config/machine.h"
#include "tune.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ADDRESS "://127.0.0.1:"

enum { LINE_BYTES = 1024, EXIT_WAIT_MS = 2000, WARM_UP_MS = 1000 };
#define RETAINED_BYTES (2 * GIB)

/* `stream` is a socket to the child's standard input, and to its standard output or error. */
struct child_process {
    pid_t id;
    FILE *stream;
};

/* If memory runs out, the kernel then kills a trial's process, and not the operator's broker. */
static void volunteer_for_oom_kill(void)
{
    int file = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    if (file >= 0) {
        dprintf(file, "1000");
        close(file);
    }
}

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
    /* The child must not speak to systemd for the unit that this command may be run from. */
    unsetenv("NOTIFY_SOCKET");
    /* Nor may it join the operator's cluster, or open the operator's folders. */
    environment_forget();
    volunteer_for_oom_kill();
    if (sched_setaffinity(0, sizeof(set), set) == 0 && dup2(socket, STDIN_FILENO) >= 0 &&
        dup2(socket, output) >= 0)
        execv("/proc/self/exe", (char *const *)words);
    _exit(EXIT_FAILURE);
}

static bool start(struct child_process *child, text_vector *words, const int_vector *cpus,
                  int output, struct error *error)
{
    int ends[2];

    VECTOR_PUSH(words, NULL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(error, errno, "cannot start a trial");
    child->stream = fdopen(ends[0], "r");
    CHECK(child->stream != NULL);
    if ((child->id = fork()) == 0)
        exec_child(words->items, cpus, ends[1], output);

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
    *child = (struct child_process){0};
}

/*
 * Reads the broker's log for its port, until it is ready. The socket is then shut for reading,
 * since nobody would drain the rest of the log.
 */
static bool await_port(const struct child_process *broker, long *port, struct error *error)
{
    char line[LINE_BYTES] = "";

    while (tool_interrupts() == 0 && fgets(line, sizeof(line), broker->stream) != NULL) {
        const char *address = strstr(strstr(line, "listening on ") ?: "", ADDRESS);

        if (address != NULL)
            *port = strtol(address + strlen(ADDRESS), NULL, 10);
        if (strstr(line, " ready in ") != NULL)
            return shutdown(fileno(broker->stream), SHUT_RD) == 0 ||
                   error_system(error, errno, "cannot drop the broker's log");
    }
    line[strcspn(line, "\n")] = '\0';
    return error_set(error, "the broker did not start: %s", line);
}

struct running_trial {
    const struct trial_plan *plan;
    const struct cpu_assignment *cpus;
    struct child_process broker, generator;
    long port;
    struct load_size size; /* as the generator has reported it */
    text_vector words;     /* the command line that is being built */
    struct arena arena;
};

#define ADD_WORD(run, ...) VECTOR_PUSH(&(run)->words, WORD(&(run)->arena, __VA_ARGS__))

static void begin_command(struct running_trial *run, const char *command)
{
    run->words.count = 0;
    VECTOR_PUSH(&run->words, "millrace");
    VECTOR_PUSH(&run->words, command);
}

static bool start_broker(struct running_trial *run, struct error *error)
{
    const struct trial_plan *plan = run->plan;
    const char *log_dirs = "";

    begin_command(run, "serve");
    VECTOR_EACH(setting, &plan->settings->used)
        ADD_WORD(run, "--override=%s", *setting);
    VECTOR_EACH(folder, &plan->scratch->folders)
        log_dirs =
            WORD(&run->arena, "%s%s%s/data", log_dirs, *log_dirs != '\0' ? "," : "", *folder);
    ADD_WORD(run, "--override=log.dirs=%s", log_dirs);
    ADD_WORD(run, "--override=listeners=%s" ADDRESS "0",
             plan->keystore != NULL ? "SSL" : "PLAINTEXT");
    ADD_WORD(run, "--override=metrics.listener=");
    ADD_WORD(run, "--override=log.retention.check.interval.ms=1000");
    ADD_WORD(run, "--override=shard.count=%zu", run->cpus->shards.count);
    if (plan->scratch->kept_free_bytes > 0)
        ADD_WORD(run, "--override=log.dir.min.free.bytes=%" PRId64, plan->scratch->kept_free_bytes);
    if (plan->keystore != NULL)
        ADD_WORD(run, "--override=ssl.keystore.location=%s", plan->keystore);
    return start(&run->broker, &run->words, &run->cpus->shards, STDERR_FILENO, error) &&
           await_port(&run->broker, &run->port, error);
}

static void begin_bench(struct running_trial *run, const char *mode)
{
    const struct trial_plan *plan = run->plan;

    begin_command(run, "bench");
    ADD_WORD(run, "%s", mode);
    ADD_WORD(run, "--json");
    ADD_WORD(run, "--quiet");
    ADD_WORD(run, "--checkpoints");
    ADD_WORD(run, "--no-retry");
    ADD_WORD(run, "--topic=tune");
    ADD_WORD(run, "--bootstrap-server=127.0.0.1:%ld", run->port);
    ADD_WORD(run, "--duration=%" PRId64, plan->seconds);
    ADD_WORD(run, "--threads=%zu", run->cpus->generator.count);
    if (plan->keystore == NULL)
        return;
    ADD_WORD(run, "--command-property=security.protocol=SSL");
    ADD_WORD(run, "--command-property=ssl.ca.location=%s", plan->keystore);
    if (plan->settings->cipher_suites != NULL)
        ADD_WORD(run, "--command-property=ssl.cipher.suites=%s", plan->settings->cipher_suites);
}

static void begin_preset(struct running_trial *run)
{
    const struct workload *workload = &run->plan->workload;

    begin_bench(run, workload->preset);
    ADD_WORD(run, "--no-check");
    if (workload->size.partitions > 0)
        ADD_WORD(run, "--partitions=%d", workload->size.partitions);
    if (workload->size.producers > 0)
        ADD_WORD(run, "--producers=%d", workload->size.producers);
    if (plan_compresses(run->plan))
        ADD_WORD(run, "--payload=log");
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

/* `side` is the part of the generator's result that counts: "produce" or "fetch". */
static bool read_result(struct running_trial *run, const char *side, struct trial *trial)
{
    json_t *result = json_loadf(run->generator.stream, JSON_DISABLE_EOF_CHECK, NULL);
    struct load_size size = {0};
    bool ok = result != NULL &&
              json_unpack(result, "{s:{s:F, s:F, s:{s:F}}}", side, "mb_per_s", &trial->mb_per_s,
                          "records_per_s", &trial->records_per_s, "latency_ms", "p99",
                          &trial->p99_ms) == 0 &&
              json_unpack(result, "{s:{s:i, s:i, s:i}}", "settings", "partitions", &size.partitions,
                          "producers", &size.producers, "consumers", &size.consumers) == 0;

    /* The run that reads a backlog has no producers, so the count of those that wrote it stays. */
    size.producers = size.producers ?: run->size.producers;
    run->size = size;
    json_decref(result);
    return ok;
}

static bool measure(struct running_trial *run, const char *side, int warm_up_ms,
                    struct trial *trial)
{
    const struct child_process *generator = &run->generator;
    struct counter_sources sources = {.proc = "/proc",
                                      .sys = "/sys",
                                      .devices = &run->plan->scratch->devices,
                                      .broker = run->broker.id,
                                      .generator = generator->id};

    if (!await_checkpoint(generator, "start\n") || !proceed(generator))
        return false;
    /* The rate leaves out the warm-up, so the counters do too. */
    poll(NULL, 0, warm_up_ms);

    struct host_counters before = counters_read(&sources);
    bool ok = await_checkpoint(generator, "end\n");
    struct host_counters after = counters_read(&sources);

    trial->evidence = counters_compare(&before, &after, run->cpus);
    counters_free(&before);
    counters_free(&after);
    return ok && proceed(generator) && read_result(run, side, trial);
}

/* Runs the `millrace bench` whose command line has been built. */
static bool run_bench(struct running_trial *run, const char *side, int warm_up_ms,
                      struct trial *trial, struct error *error)
{
    ADD_WORD(run, "--warm-up=%dms", warm_up_ms);

    bool ok = start(&run->generator, &run->words, &run->cpus->generator, STDOUT_FILENO, error);

    if (ok && !measure(run, side, warm_up_ms, trial)) {
        ok = error_set(error, "the load failed with shard.count=%zu", run->cpus->shards.count);
        /*
         * The generator prints its reason on standard error as it exits, so it is given time to do
         * that.
         */
        if (tool_interrupts() == 0)
            poll(&(struct pollfd){.fd = fileno(run->generator.stream), .events = POLLRDHUP}, 1,
                 EXIT_WAIT_MS);
    }
    stop(&run->generator);
    return ok;
}

static bool measure_producing(struct running_trial *run, struct trial *trial, struct error *error)
{
    const struct workload *workload = &run->plan->workload;

    begin_preset(run);
    ADD_WORD(run, "--retain=%" PRId64, RETAINED_BYTES);
    if (workload->size.consumers > 0)
        ADD_WORD(run, "--consumers=%d", workload->size.consumers);
    return run_bench(run, workload->counts_consumers ? "fetch" : "produce", WARM_UP_MS, trial,
                     error);
}

/* The reading has no warm-up, which would bring the backlog into the page cache. */
static bool measure_backlog(struct running_trial *run, struct trial *trial, struct error *error)
{
    struct trial filling;

    begin_preset(run);
    ADD_WORD(run, "--retain=all");
    ADD_WORD(run, "--record-size=1KiB");
    ADD_WORD(run, "--records=%" PRId64, RETAINED_BYTES / KIB);
    if (!run_bench(run, "produce", 0, &filling, error))
        return false;
    begin_bench(run, "fetch");
    ADD_WORD(run, "--consumers=%d", run->plan->workload.size.consumers);
    return run_bench(run, "fetch", 0, trial, error);
}

bool trial_run(const struct trial_plan *plan, const struct cpu_assignment *assignment,
               struct trial *trial, struct load_size *size, struct error *error)
{
    struct running_trial run = {.plan = plan, .cpus = assignment};
    bool ok = start_broker(&run, error) &&
              (plan->workload.reads_backlog ? measure_backlog(&run, trial, error)
                                            : measure_producing(&run, trial, error));

    *size = run.size;
    stop(&run.broker);
    VECTOR_EACH(folder, &plan->scratch->folders)
        folder_remove(WORD(&run.arena, "%s/data", *folder));
    VECTOR_FREE(&run.words);
    arena_free(&run.arena);
    return ok;
}
