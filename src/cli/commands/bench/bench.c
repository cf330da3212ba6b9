/* `millrace bench`: gives the load module its threads, its signals and its output. */
#include "bench.h"

#include "cli/commands.h"
#include "cli/common/client_security.h"
#include "cli/common/dpdk_start.h"
#include "millrace/base/logger.h"
#include "millrace/net/address.h"
#include "millrace/uring/uring.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { EXIT_INTERRUPTED = 128 + SIGINT };

struct shown_error {
    char text[4 * sizeof(((struct error *)NULL)->text)];
};

/* The first is the calling thread's. */
struct bench_threads {
    VECTOR(struct uring_thread *) all;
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

/* A second Ctrl-C kills. Without SA_RESTART, the first also ends a wait at a checkpoint. */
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

static void complain(const struct error *error)
{
    fflush(stdout);
    fprintf(stderr, "millrace bench: %s\n", show(error).text);
}

static bool create_threads(struct bench_threads *threads, size_t count, struct error *error)
{
    struct uring_options options = {.name = "bench", .is_shard = true};

    if (sched_getaffinity(0, sizeof(options.cpus), &options.cpus) < 0)
        return error_system(error, errno, "cannot tell which CPUs may be used");
    options.worker_cpus = options.cpus;
    while (threads->all.count < count) {
        struct uring_thread *thread = uring_thread_create(&options, error);

        if (thread == NULL)
            return false;
        VECTOR_PUSH(&threads->all, thread);
        VECTOR_PUSH(&threads->loops, uring_thread_loop(thread));
    }
    CHECK(threads->all.count > 0);
    uring_thread_enter(threads->all.items[0]);
    return true;
}

static bool start_threads(struct bench_threads *threads, int worker_count,
                          const struct dpdk_config *dpdk, struct error *error)
{
    /* Every thread that connects needs a queue pair, so with DPDK the first is a worker too. */
    threads->first_worker = dpdk->device == NULL;
    if (!create_threads(threads, threads->first_worker + worker_count, error))
        return false;
    if (dpdk->device != NULL &&
        (threads->dpdk = bypass_for_bench(dpdk, threads->loops.items, worker_count, error)) == NULL)
        return false;
    for (size_t *count = &threads->started_count; 1 + *count < threads->all.count; ++*count)
        if (!uring_thread_start(threads->all.items[1 + *count], error))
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
        struct message stop = {stop_loop};

        loop_send(threads->loops.items[0], threads->loops.items[i], &stop);
        loop_turn(threads->loops.items[0], false);
        uring_thread_join(threads->all.items[i]);
    }
    VECTOR_EACH(thread, &threads->all)
        uring_thread_destroy(*thread);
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

static void checkpoint(const struct bench_options *options, const char *name)
{
    if (!options->checkpoints)
        return;
    puts(name);
    fflush(stdout);
    for (int typed = 0; typed != '\n' && typed != EOF;)
        typed = getchar();
}

static bool measure(const struct bench_options *options, struct load *load,
                    struct bench_outcome *outcome, struct error *error)
{
    checkpoint(options, "start");
    outcome->cpu_seconds = -cpu_seconds();

    bool ok = load_run(load, options->quiet ? NULL : bench_print_progress, error);

    outcome->cpu_seconds += cpu_seconds();
    if (!ok)
        return false;
    checkpoint(options, "end");
    if (!options->plan.check)
        return true;
    if (!options->quiet)
        fputs("reading the records back\n", stderr);
    ok = load_check(load, error);
    outcome->check = ok ? CHECK_PASSED : controls.interrupted ? CHECK_SKIPPED : CHECK_FAILED;
    return ok;
}

static bool measure_and_report(const struct bench_options *options, struct load *load,
                               struct error *error)
{
    struct bench_outcome outcome = {load_result(load)};
    struct shown_error shown;
    bool ok = measure(options, load, &outcome, error);

    outcome.interrupted = !ok && controls.interrupted;
    if (!ok && !outcome.interrupted) {
        shown = show(error);
        outcome.failure = shown.text;
    }
    if (options->json)
        bench_print_json(options, &outcome);
    else
        bench_print_text(&options->plan, &outcome);
    return ok && (fflush(stdout) == 0 || error_system(error, errno, "cannot write the result"));
}

static bool run_load(const struct bench_options *options, const struct bench_threads *threads)
{
    CHECK(threads->loops.count > threads->first_worker);

    struct loop *const *loops = threads->loops.items;
    struct load *load =
        load_create(&options->plan, &controls, loops[0], loops + threads->first_worker,
                    threads->loops.count - threads->first_worker);
    struct error error;
    bool ok = load_prepare(load, &error) && measure_and_report(options, load, &error);

    if (!ok && controls.interrupted)
        error_describe(&error, 0, "interrupted");
    if (!ok)
        complain(&error);
    if (!load_remove_groups(load, &error)) {
        complain(&error);
        ok = false;
    }
    if (!load_remove_topic(load, &error)) {
        complain(&error);
        ok = false;
    }
    load_destroy(load);
    return ok;
}

static int run(struct bench_options *options, const struct dpdk_config *dpdk)
{
    remote_vector servers = {0};
    struct identity identity;
    struct bench_threads threads = {0};
    struct error error;
    bool ok = identity_open(&identity, &options->client, &error) &&
              remote_resolve_list(identity.servers ?: "localhost:9092", &servers, &error) &&
              start_threads(&threads, (int)options->threads, dpdk, &error);

    options->plan.credentials = &identity.credentials;
    options->plan.client_id = identity.client_id ?: "millrace-bench";
    options->plan.bootstrap = servers.items;
    options->plan.bootstrap_count = servers.count;
    allow_many_sockets();
    catch_signals();
    if (ok)
        ok = run_load(options, &threads);
    else
        complain(&error);
    stop_threads(&threads);
    VECTOR_FREE(&servers);
    identity_close(&identity);
    options->plan.credentials = NULL;
    return ok ? EXIT_SUCCESS : controls.interrupted ? EXIT_INTERRUPTED : EXIT_FAILURE;
}

int command_bench(int argc, char **argv)
{
    struct bench_options options;
    struct error error;
    struct config config = {0};
    int status = EXIT_SUCCESS;

    output_start(argv[0]);
    if (!bench_parse_options(argc, argv, &options, &error) ||
        !config_load_dpdk(options.overrides.items, options.overrides.count, &config, &error)) {
        complain(&error);
        fputs("See `millrace bench --help`.\n", stderr);
        status = EXIT_USAGE;
    } else if (options.help) {
        fputs(bench_help, stdout);
    } else {
        logger_set_level(options.quiet ? LOGGER_WARN : LOGGER_INFO);
        status = run(&options, &config.dpdk);
    }
    config_free(&config);
    VECTOR_FREE(&options.client.client_properties);
    VECTOR_FREE(&options.overrides);
    VECTOR_FREE(&options.settings);
    return status;
}
