/*
 * Starts DPDK's environment abstraction layer (EAL) as a plain library, with no worker lcores and
 * no files shared with other processes. DPDK's log goes to the broker's.
 */
#include "port.h"

#include "millrace/base/arena.h"
#include "millrace/base/logger.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef VECTOR(const char *) argument_vector;

/*
 * The first error that DPDK has logged on this thread since eal_forget_errors. It is usually the
 * cause of a failure.
 */
static _Thread_local char first_error[256];

static ssize_t write_log(void *cookie, const char *text, size_t size)
{
    int length = (int)size;

    (void)cookie;
    while (length > 0 && text[length - 1] == '\n')
        length--;
    logger_info_limited("DPDK says: %.*s", length, text);
    if (first_error[0] == '\0' && rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR)
        snprintf(first_error, sizeof(first_error), "%.*s", length, text);
    return (ssize_t)size;
}

void eal_forget_errors(void)
{
    first_error[0] = '\0';
}

bool eal_explain(struct error *error, int code, const char *what)
{
    if (first_error[0] == '\0')
        return error_set(error, "cannot %s: %s", what, rte_strerror(abs(code)));
    return error_set(error, "cannot %s; DPDK says \"%s\"", what, first_error);
}

static void add_device(argument_vector *arguments, const struct port_request *request,
                       struct arena *arena)
{
    const struct dpdk_config *config = request->config;

    VECTOR_PUSH(arguments, config->is_pci ? "--allow" : "--vdev");
    VECTOR_PUSH(arguments, config->device);
    if (config->uses_pci) {
        VECTOR_PUSH(arguments, "--in-memory");
        return;
    }
    VECTOR_PUSH(arguments, "--no-pci");
    VECTOR_PUSH(arguments, "--no-huge");
    VECTOR_PUSH(arguments, "--no-shconf");
    VECTOR_PUSH(arguments, "--iova-mode=va");
    VECTOR_PUSH(arguments,
                (const char *)arena_format(arena, "-m%" PRId64, request->pool_bytes / MIB).data);
}

/* The EAL pins the thread that starts it, and later threads would inherit that. */
static int start_unpinned(argument_vector *arguments)
{
    cpu_set_t cpus;

    CHECK(pthread_getaffinity_np(pthread_self(), sizeof(cpus), &cpus) == 0);

    int result = rte_eal_init((int)arguments->count - 1, (char **)arguments->items);
    int code = rte_errno;

    CHECK(pthread_setaffinity_np(pthread_self(), sizeof(cpus), &cpus) == 0);
    return result < 0 ? -code : result;
}

/*
 * The EAL reads its arguments with getopt. That keeps the mode in which the broker's own command
 * line was read, until it is called with optind at 0.
 */
static void reset_getopt(void)
{
    char *no_options[] = {"millrace", NULL};

    optind = 0;
    CHECK(getopt(1, no_options, "") == -1);
}

bool eal_start(const struct port_request *request, struct error *error)
{
    const struct dpdk_config *config = request->config;
    argument_vector arguments = {0};
    struct arena arena = {0};

    VECTOR_PUSH(&arguments, "millrace");
    VECTOR_PUSH(&arguments, "--no-telemetry");
    VECTOR_PUSH(&arguments, "--log-level=*:error");
    VECTOR_PUSH(&arguments,
                (const char *)arena_format(&arena, "--lcores=0@%d", sched_getcpu()).data);
    add_device(&arguments, request, &arena);
    for (size_t i = 0; i < config->eal_argument_count; i++)
        VECTOR_PUSH(&arguments, config->eal_arguments[i]);
    VECTOR_PUSH(&arguments, NULL);
    /*
     * net_tap has the kernel send a real-time signal for each packet. If too many are pending, the
     * kernel sends SIGIO instead, which would kill the process.
     */
    signal(SIGIO, SIG_IGN);
    logger_adopt(request->logger);
    rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_log}));
    reset_getopt();

    int result = start_unpinned(&arguments);
    bool took_all = result == (int)arguments.count - 2;

    VECTOR_FREE(&arguments);
    arena_free(&arena);
    if (result < 0)
        return eal_explain(error, result, "start DPDK");
    return took_all || error_set(error, "dpdk.eal.args has a word that belongs to no option");
}
