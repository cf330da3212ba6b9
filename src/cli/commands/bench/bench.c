/*
 * `millrace bench`: gives the load generator its threads, its signals and its output. The main
 * thread directs the load, and the other threads are its workers.
 */
#include "bench.h"

#include "cli/commands.h"
#include "cli/common/client_security.h"
#include "cli/common/host_checks.h"
#include "millrace/base/logger.h"
#include "millrace/kernel/thread.h"
#include "millrace/net/address.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { EXIT_INTERRUPTED = 128 + SIGINT };
/* With DPDK, this much memory is set up so that batches can be sent without a copy. */
enum { DPDK_SHARE_BYTES = 256 * MIB };
/* The run does not depend on what is asked about a broker, so it does not wait long for it. */
enum { OBSERVER_TIMEOUT_MS = 10000 };

struct shown_error {
    char text[4 * sizeof(((struct error *)NULL)->text)];
};

/* The first thread is the main one, which is not started here. */
struct bench_threads {
    VECTOR(struct kernel_thread *) all;
    VECTOR(struct loop *) loops;
    size_t first_worker;
    size_t started_count;
    struct dpdk *dpdk;
};

static struct load_controls controls;

static void on_signal(int number)
{
    if (number == SIGUSR1)
        controls.time_is_up = true;
    else
        controls.interrupted = true;
}

/*
 * The first Ctrl-C ends the load, and the second kills the process. There is no SA_RESTART, so the
 * first also ends a wait for input under --checkpoints.
 */
static void catch_signals(void)
{
    struct sigaction once = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND};
    struct sigaction always = {.sa_handler = on_signal, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    sigaction(SIGHUP, &once, NULL);
    sigaction(SIGUSR1, &always, NULL);
}

static void allow_many_sockets(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* An error may quote a broker or an argument, so it is escaped. */
static struct shown_error show(const struct error *error)
{
    struct shown_error shown;

    logger_escape(shown.text, sizeof(shown.text), slice_of_text(error->text));
    return shown;
}

static bool create_threads(struct bench_threads *threads, size_t count, struct error *error)
{
    struct thread_options options = {.name = "bench", .uses_io_uring = true, .is_shard = true};

    if (sched_getaffinity(0, sizeof(options.cpus), &options.cpus) < 0)
        return error_system(error, errno, "cannot tell which CPUs may be used");
    options.worker_cpus = options.cpus;
    while (threads->all.count < count) {
        struct kernel_thread *thread = kernel_thread_create(&options, error);

        /* The first thread settles the backend for all of them. */
        if (thread == NULL && threads->all.count == 0) {
            options.uses_io_uring = false;
            thread = kernel_thread_create(&options, error);
        }
        if (thread == NULL)
            return false;
        VECTOR_PUSH(&threads->all, thread);
        VECTOR_PUSH(&threads->loops, kernel_thread_loop(thread));
    }
    CHECK(threads->all.count > 0);
    kernel_thread_enter(threads->all.items[0]);
    return true;
}

static struct dpdk *start_dpdk(const struct dpdk_config *config, struct loop *const *loops,
                               int loop_count, struct error *error)
{
    struct dpdk_share share = {.loop = loops[0], .size_bytes = DPDK_SHARE_BYTES};
    struct dpdk_options options = {.config = config,
                                   .caller = loops[0],
                                   .loops = loops,
                                   .loop_count = loop_count,
                                   .shares = &share,
                                   .share_count = 1,
                                   .carries_connects = true};

    return host_open_dpdk(&options,
                          &(struct dpdk_needs){.config = config,
                                               .queue_count = loop_count,
                                               .pinned_bytes = DPDK_SHARE_BYTES},
                          error);
}

static bool start_threads(struct bench_threads *threads, int worker_count,
                          const struct dpdk_config *dpdk, struct error *error)
{
    /*
     * With DPDK, every thread that connects needs a queue pair. The main thread connects, so it is
     * made one of the workers and needs no extra pair.
     */
    threads->first_worker = dpdk->device == NULL;
    if (!create_threads(threads, threads->first_worker + worker_count, error))
        return false;
    if (dpdk->device != NULL &&
        (threads->dpdk = start_dpdk(dpdk, threads->loops.items, worker_count, error)) == NULL)
        return false;
    for (size_t *count = &threads->started_count; 1 + *count < threads->all.count; ++*count)
        if (!kernel_thread_start(threads->all.items[1 + *count], error))
            return false;
    loop_turn(threads->loops.items[0], false);
    return true;
}

static void stop_loop(struct message *message, struct loop *loop)
{
    (void)message;
    loop_stop(loop);
}

static void stop_threads(struct bench_threads *threads)
{
    for (size_t i = 1; i <= threads->started_count; i++) {
        struct message stop = {.run = stop_loop};

        loop_send(threads->loops.items[0], threads->loops.items[i], &stop);
        loop_turn(threads->loops.items[0], false);
        kernel_thread_join(threads->all.items[i]);
    }
    VECTOR_EACH(thread, &threads->all)
        kernel_thread_destroy(*thread);
    if (threads->dpdk != NULL)
        dpdk_close(threads->dpdk);
    VECTOR_FREE(&threads->all);
    VECTOR_FREE(&threads->loops);
}

static double cpu_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/*
 * With --checkpoints, prints the name and waits for a line, so that a script can read its counters.
 */
static void checkpoint(const struct bench_options *options, const char *name)
{
    if (!options->checkpoints)
        return;
    puts(name);
    fflush(stdout);
    for (int typed = 0; typed != '\n' && typed != EOF;)
        typed = getchar();
}

static void start_measuring(void *argument)
{
    struct bench_outcome *outcome = argument;

    broker_cpu_start(outcome->broker_cpu);
    outcome->cpu_at_measuring = cpu_seconds();
}

static bool measure(const struct bench_options *options, struct load *load,
                    struct bench_outcome *outcome, struct error *error)
{
    checkpoint(options, "start");
    load_on_measuring(load, start_measuring, outcome);
    outcome->cpu_at_start = outcome->cpu_at_measuring = cpu_seconds();

    bool ok = load_run(load, options->quiet ? NULL : bench_print_progress, error);

    outcome->cpu_at_end = cpu_seconds();
    broker_cpu_stop(outcome->broker_cpu, outcome->result);
    if (!ok)
        return false;
    checkpoint(options, "end");
    if (!options->plan.check)
        return true;
    if (!options->quiet)
        fputs("reading the records back\n", stderr);
    ok = load_check(load, error);
    if (ok)
        outcome->check = CHECK_PASSED;
    else
        outcome->check = controls.interrupted ? CHECK_SKIPPED : CHECK_FAILED;
    return ok;
}

static bool measure_and_print(const struct bench_options *options, struct load *load, json_t *setup,
                              struct broker_cpu *broker_cpu, struct error *error)
{
    struct bench_outcome outcome = {
        .result = load_result(load), .setup = setup, .broker_cpu = broker_cpu};
    struct shown_error shown;
    bool ok = measure(options, load, &outcome, error);

    outcome.interrupted = !ok && controls.interrupted;
    if (!ok && !outcome.interrupted) {
        shown = show(error);
        outcome.failure = shown.text;
    }

    json_t *result = bench_result(options, &outcome);

    if (options->common.json) {
        json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        bench_print_summary(result);
    }
    json_decref(result);
    return ok && (fflush(stdout) == 0 || error_system(error, errno, "cannot write the result"));
}

/* Finds out what is being measured, through a client of its own, and then measures it. */
static bool observe_and_measure(const struct bench_options *options, struct load *load,
                                struct loop *loop, struct error *error)
{
    const struct client_topic *topic = load_topic(load);
    struct sync_client observer;
    struct broker_cpu broker_cpu;

    if (options->shapes_topic && load_result(load)->topic_existed)
        output_note("the topic already exists, so the options for a new topic are not used");
    sync_client_init(
        &observer,
        (struct client_context){.loop = loop,
                                .timeout_ms = MIN(options->plan.timeout_ms, OBSERVER_TIMEOUT_MS),
                                .credentials = options->plan.credentials,
                                .client_id = OWN_CLIENT_ID},
        NULL);

    json_t *setup = bench_describe_setup(options, topic, &observer);
    bool is_millrace =
        strcmp(text_at(json_object_get(setup, "broker"), "name") ?: "", "Millrace") == 0;
    bool ok =
        broker_cpu_open(&broker_cpu, options, is_millrace, &observer, &topic->brokers, error) &&
        measure_and_print(options, load, setup, &broker_cpu, error);

    broker_cpu_close(&broker_cpu);
    json_decref(setup);
    sync_client_free(&observer);
    return ok;
}

static bool run_load(const struct bench_options *options, const struct bench_threads *threads)
{
    CHECK(threads->loops.count > threads->first_worker);

    struct loop *const *loops = threads->loops.items;
    struct load *load =
        load_create(&options->plan, &controls, loops[0], loops + threads->first_worker,
                    threads->loops.count - threads->first_worker);
    struct error error;
    bool ok = load_prepare(load, &error) && observe_and_measure(options, load, loops[0], &error);

    if (!ok && controls.interrupted)
        error_describe(&error, 0, "interrupted");
    if (!ok)
        output_note("%s", error.text);
    if (!load_remove_groups(load, &error)) {
        output_note("%s", error.text);
        ok = false;
    }
    if (!load_remove_topic(load, &error)) {
        output_note("%s", error.text);
        ok = false;
    }
    load_destroy(load);
    return ok;
}

static int run(struct common_options *common)
{
    struct bench_options *options = (struct bench_options *)common;
    remote_vector servers = {0};
    struct client_security security;
    struct bench_threads threads = {0};
    struct error error;

    logger_set_level(options->quiet ? LOGGER_WARN : LOGGER_INFO);

    bool ok = client_security_open(&security, common, &error) &&
              remote_resolve_list(security.servers ?: "localhost:9092", &servers, &error) &&
              start_threads(&threads, (int)options->threads, &options->config.dpdk, &error);

    options->plan.credentials = &security.credentials;
    options->plan.client_id = security.client_id ?: "millrace-bench";
    options->plan.bootstrap = servers.items;
    options->plan.bootstrap_count = servers.count;
    allow_many_sockets();
    catch_signals();
    if (ok)
        ok = run_load(options, &threads);
    else
        output_note("%s", error.text);
    stop_threads(&threads);
    VECTOR_FREE(&servers);
    client_security_close(&security);
    options->plan.credentials = NULL;
    if (ok)
        return EXIT_SUCCESS;
    return controls.interrupted ? EXIT_INTERRUPTED : EXIT_FAILURE;
}

int command_bench(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "report") == 0)
        return bench_report(argc - 1, argv + 1);

    struct tool tool = {
        .help = bench_help,
        .syntax = bench_syntax,
        .check = bench_check_options,
        .run_for_status = run,
    };
    struct bench_options options = bench_defaults;
    int status = tool_main(&tool, &options.common, argc, argv);

    config_free(&options.config);
    return status;
}
