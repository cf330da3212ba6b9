/*
 * No handler is installed. Every thread blocks the signals, and the main thread takes them with
 * sigtimedwait, so it is free to log and allocate.
 */
#include "signals.h"

#include "millrace/base/logger.h"
#include "millrace/base/memory.h"
#include "millrace/dpdk/dpdk.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/*
 * A broker that was started from a terminal ends with it, as any command does, unless nohup says
 * otherwise. To a service, SIGHUP comes from a script that wants a reload, and never a stop.
 */
static bool is_tied_to_terminal(void)
{
    struct sigaction inherited;
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (terminal < 0)
        return false;
    close(terminal);
    CHECK(sigaction(SIGHUP, NULL, &inherited) == 0);
    return inherited.sa_handler != SIG_IGN;
}

void signals_block(struct signals *signals)
{
    static const int awaited[] = {SIGTERM, SIGINT,  SIGHUP, SIGQUIT, SIGUSR1,  SIGUSR2,
                                  SIGALRM, SIGXCPU, SIGPWR, SIGIO,   SIGVTALRM};

    sigemptyset(&signals->awaited);
    for (size_t i = 0; i < COUNT_OF(awaited); i++)
        sigaddset(&signals->awaited, awaited[i]);
    /* Every thread inherits the mask. */
    pthread_sigmask(SIG_BLOCK, &signals->awaited, NULL);
    signals->stops_on_hangup = is_tied_to_terminal();
    /* A write past `ulimit -f` then fails with EFBIG, which is logged like any other failure. */
    signal(SIGXFSZ, SIG_IGN);
}

struct proc_text {
    char text[128];
};

/* The start of one of the thread's files in /proc, or nothing if the thread has ended. */
static struct proc_text read_thread_file(const char *thread_id, const char *name)
{
    struct proc_text fact = {.text = ""};
    char *path = memory_format("/proc/self/task/%s/%s", thread_id, name);
    FILE *file = fopen(path, "re");

    free(path);
    if (file == NULL)
        return fact;
    if (fgets(fact.text, sizeof(fact.text), file) == NULL)
        fact.text[0] = '\0';
    fclose(file);
    return fact;
}

static void log_threads(void)
{
    DIR *threads = opendir("/proc/self/task");

    if (threads == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(threads)) != NULL;) {
        if (entry->d_name[0] == '.')
            continue;

        /* This file starts with "ID (NAME) STATE". */
        struct proc_text stat = read_thread_file(entry->d_name, "stat");
        struct proc_text wait = read_thread_file(entry->d_name, "wchan");
        const char *name_end = strrchr(stat.text, ')');
        bool waits = wait.text[0] != '\0' && wait.text[0] != '0';

        if (name_end != NULL)
            logger_info("thread %.*s is in state %c%s%s", (int)(name_end + 1 - stat.text),
                        stat.text, name_end[2], waits ? ", in " : "", waits ? wait.text : "");
    }
    closedir(threads);
}

bool signals_await_stop(const struct signals *signals, struct dpdk *dpdk, int64_t timeout_ms)
{
    struct timespec timeout = {.tv_sec = timeout_ms / 1000,
                               .tv_nsec = timeout_ms % 1000 * NS_PER_MS};
    siginfo_t info;
    int number = sigtimedwait(&signals->awaited, &info, &timeout);
    char what[64];

    if (number < 0)
        return false;

    pid_t sender = info.si_code == SI_USER ? info.si_pid : 0;

    /* This is how a broker that has failed stops itself, and it has logged why. */
    if (number == SIGTERM && sender == getpid())
        return true;
    if (sender != 0)
        snprintf(what, sizeof(what), "SIG%s from process %d", sigabbrev_np(number), sender);
    else
        snprintf(what, sizeof(what), "SIG%s", sigabbrev_np(number));

    if (number == SIGTERM || number == SIGINT || number == SIGXCPU ||
        (number == SIGHUP && signals->stops_on_hangup)) {
        logger_info("received %s", what);
        return true;
    }
    if (number == SIGHUP) {
        logger_info("received %s, and going on: certificates reload by themselves, and the "
                    "settings file is read only at a start",
                    what);
    } else if (number == SIGQUIT) {
        /* Kafka's operators send this for a thread dump. */
        logger_info("received %s, and going on after a list of the threads", what);
        log_threads();
    } else if (number == SIGUSR1 && dpdk != NULL) {
        dpdk_report(dpdk);
    } else {
        logger_info("received %s, and going on: it has no meaning here", what);
    }
    return false;
}
