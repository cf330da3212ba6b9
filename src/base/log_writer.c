/* The process that writes a serving broker's log, and the broker's calls to start and end it. */
#include "millrace/base/log_writer.h"

#include "millrace/base/logger.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The writer gets this when the broker has ended, or is about to. */
#define FINISH_SIGNAL SIGRTMIN

enum {
    QUEUE_BYTES = MIB,
    REPORT_RETRY_SECONDS = 1,
    /* How long a broker that is ending waits for the writer. */
    FINISH_WAIT_MS = 1000,
    /* How long a writer that is finishing may be unable to write before it exits. */
    GIVE_UP_SECONDS = 5,
};

/* The broker's state. */
static _Atomic pid_t writer_id;
static int real_standard_error;

/* The writer's state. */
static volatile sig_atomic_t is_finishing;
static bool is_mid_line;

/* Returns false if standard error refuses, as it does on a full disk or with no reader. */
static bool write_all(struct slice text)
{
    while (text.size > 0) {
        ssize_t count = write(STDERR_FILENO, text.data, text.size);

        /* Another process that shares the descriptor may have made it non-blocking. */
        if (count < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
            continue;
        }
        if (count <= 0)
            return false;
        is_mid_line = text.data[count - 1] != '\n';
        text = slice_skip(text, count);
        if (is_finishing)
            alarm(GIVE_UP_SECONDS);
    }
    return true;
}

/* If the line before was cut short, this one still starts on a line of its own. */
static bool write_line(struct slice line)
{
    return (!is_mid_line || write_all(slice_of_text("\n"))) && write_all(line);
}

/*
 * Writes the complete lines at the start of `text`, and returns the rest. With `takes_all`, it also
 * writes a last line that has no newline.
 */
static struct slice write_lines(struct slice text, bool takes_all)
{
    while (text.size > 0) {
        const uint8_t *end = memchr(text.data, '\n', text.size);

        if (end == NULL && !takes_all && text.size < LOGGER_LINE_MAX_BYTES)
            break;

        size_t size = end != NULL ? (size_t)(end + 1 - text.data) : text.size;

        if (!write_line(slice_of(text.data, size)))
            atomic_fetch_add(logger_setup().dropped_lines, 1);
        text = slice_skip(text, size);
    }
    return text;
}

static void report_drops(void)
{
    static int64_t reported;
    int64_t dropped = logger_dropped_lines();
    char message[128], line[LOGGER_LINE_MAX_BYTES];

    if (dropped == reported)
        return;
    snprintf(message, sizeof(message),
             "%" PRId64 " log lines were dropped, because standard error did not take them",
             dropped - reported);
    if (write_line(logger_format(line, LOGGER_WARN, message)))
        reported = dropped;
}

/*
 * Waits for lines in the queue. It also returns after a timeout, so that a report of dropped lines
 * that could not be written is tried again.
 */
static void await_lines(int queue)
{
    sigset_t all, usual;

    /* Signals are held back until ppoll, so that none can slip in just after the test. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &usual);
    if (!is_finishing)
        ppoll(&(struct pollfd){.fd = queue, .events = POLLIN}, 1,
              &(struct timespec){.tv_sec = REPORT_RETRY_SECONDS}, &usual);
    sigprocmask(SIG_SETMASK, &usual, NULL);
}

static void copy_lines(int queue)
{
    static uint8_t buffer[64 * KIB];
    struct slice rest = slice_of(buffer, 0);
    int64_t bytes_since_report = 0;

    for (;;) {
        bool is_last_pass = is_finishing;
        ssize_t count = read(queue, buffer + rest.size, sizeof(buffer) - rest.size);

        if (count == 0 || (count < 0 && is_last_pass))
            break;
        if (count > 0) {
            rest = write_lines(slice_of(buffer, rest.size + count), false);
            rest.data = memmove(buffer, rest.data, rest.size);
            bytes_since_report += count;
        }
        /* The report follows the lines that were queued before the dropped ones. */
        if (count < 0 || bytes_since_report >= QUEUE_BYTES) {
            report_drops();
            bytes_since_report = 0;
        }
        if (count < 0)
            await_lines(queue);
    }
    write_lines(rest, true);
    report_drops();
}

static void on_finish_signal(int number)
{
    (void)number;
    is_finishing = true;
    signal(SIGALRM, SIG_DFL);
    alarm(GIVE_UP_SECONDS);
}

/*
 * The writer process. It reacts only to FINISH_SIGNAL and to its own alarm: Ctrl-C and systemd
 * signal the writer along with the broker, which still has its shutdown to log. SIGTTOU stays
 * blocked too, so a terminal does not suspend the writer.
 */
static _Noreturn void run_writer(int queue, pid_t broker_id)
{
    sigset_t wanted;

    prctl(PR_SET_NAME, "millrace-log");
    signal(SIGALRM, SIG_IGN);
    sigaction(FINISH_SIGNAL,
              &(struct sigaction){.sa_handler = on_finish_signal, .sa_flags = SA_RESTART}, NULL);
    prctl(PR_SET_PDEATHSIG, FINISH_SIGNAL);
    /* The broker may have died before the call above took effect. */
    if (getppid() != broker_id)
        raise(FINISH_SIGNAL);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGALRM);
    sigaddset(&wanted, FINISH_SIGNAL);
    sigprocmask(SIG_UNBLOCK, &wanted, NULL);
    copy_lines(queue);
    _exit(0);
}

bool log_writer_start(struct error *error)
{
    struct logger_setup setup = logger_setup();
    pid_t broker_id = getpid();
    sigset_t all, usual;
    int ends[2];

    real_standard_error = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    setup.dropped_lines = mmap(NULL, sizeof(*setup.dropped_lines), PROT_READ | PROT_WRITE,
                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (setup.dropped_lines == MAP_FAILED || pipe2(ends, O_NONBLOCK) < 0)
        return error_system(error, errno, "cannot make a queue for the log");
    /* A user past fs.pipe-user-pages-soft is refused, and merely has a shorter queue. */
    fcntl(ends[1], F_SETPIPE_SZ, QUEUE_BYTES);
    logger_adopt(setup);

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);

    pid_t id = fork();
    int code = errno;

    if (id == 0) {
        close(ends[1]);
        run_writer(ends[0], broker_id);
    }
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    close(ends[0]);
    if (id < 0) {
        close(ends[1]);
        return error_system(error, code, "cannot start the process that writes the log");
    }
    /* The pipe is already descriptor 2 if the broker was started with standard error closed. */
    if (ends[1] != STDERR_FILENO) {
        CHECK(dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
        close(ends[1]);
    }
    writer_id = id;
    return true;
}

void log_writer_finish(void)
{
    pid_t id = writer_id;
    int status = -1;

    for (int waited_ms = 0; id != 0 && waited_ms < FINISH_WAIT_MS; waited_ms++) {
        if (waitpid(id, &status, WNOHANG) != 0)
            break;
        if (waited_ms == 0)
            kill(id, FINISH_SIGNAL);
        usleep(1000);
    }
    /*
     * The writer exited cleanly, so the real standard error does not block. Restore it for whatever
     * is printed during the exit, such as a sanitizer's report.
     */
    if (status == 0 && real_standard_error >= 0)
        dup2(real_standard_error, STDERR_FILENO);
}
