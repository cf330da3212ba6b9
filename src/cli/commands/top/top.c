/* `millrace top`: its options, and the drawing of the views that sample.c takes. */
#include "top.h"

#include "cli/commands.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace top [OPTION]...\n"
    "Shows the busiest shards, topics and clients of a cluster, and the groups that lag most.\n"
    "In a terminal, it redraws until you press q. Otherwise it prints every row once, and exits.\n"
    "\n"
    "Options:\n"
    "  --interval-ms N               the period over which rates are measured (default: 2000)\n"
    "  --count N                     print this many views one after another, and exit\n"
    "\n"
    "Connection and output:\n" TOOL_CLIENT_HELP
    "  --json                        print the result as JSON\n"
    "\n"
    "Examples:\n"
    "  millrace top -b broker:9092\n"
    "  millrace top --json --interval-ms 10000\n";

struct top_options {
    struct common_options common;
    struct optional_number interval_ms, count;
};

#define AT(member) .field = offsetof(struct top_options, member)

/* The terminal's second screen, without a cursor, and with long lines cut. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"

enum {
    DEFAULT_INTERVAL_MS = 2000,
    FIRST_INTERVAL_MS = 300,
    USUAL_LINES = 24,
    LINES_AROUND_TABLE = 2
};

enum { NAME_END_BYTES = 14, NO_SCREEN = INT32_MAX };

static const struct tool_option table[] = {
    {"json", OPTION_FLAG, AT(common.json)},
    {"interval-ms", OPTION_NUMBER, AT(interval_ms), .least = 100, .most = 3600000},
    {"count", OPTION_NUMBER, AT(count), .least = 1, .most = INT32_MAX},
};

static const struct {
    const char *name, *columns;
} tables[] = {
    {"shards", "broker shard cpu_percent requests/s connections partitions"},
    {"topics", "topic partitions records/s bytes_in/s bytes_out/s bytes_stored"},
    {"groups", "group topic lag lag_seconds expired_unread"},
    {"clients", "client_id bytes_in/s bytes_out/s codec batch_bytes software user host requests/s "
                "throttled_ms/s"},
};

static json_t *shorten(int64_t number)
{
    const char *unit = "kMGTPE";
    double scaled = (double)number / 1000;

    while (scaled >= 999.95) {
        scaled /= 1000;
        unit++;
    }
    return number < 10000 ? json_integer(number) : json_sprintf("%.1f%c", scaled, *unit);
}

/*
 * Shortens a long name, since Java's client ids alone could fill the screen's width. Names tend to
 * differ at their ends, so the middle is dropped, between UTF-8 characters.
 */
static json_t *abbreviate(json_t *name)
{
    const char *text = json_string_value(name);
    size_t size = json_string_length(name), head = NAME_END_BYTES, tail = size - NAME_END_BYTES;

    if (size <= 2 * NAME_END_BYTES + strlen(".."))
        return json_incref(name);
    while ((text[head] & 0xc0) == 0x80)
        head--;
    while ((text[tail] & 0xc0) == 0x80)
        tail++;
    return json_sprintf("%.*s..%s", (int)head, text, text + tail);
}

static json_t *cell_for_people(const char *column, json_t *value, bool is_on_screen)
{
    if (json_is_integer(value) && strcmp(column, "broker") != 0)
        return shorten(json_integer_value(value));
    return is_on_screen && json_is_string(value) ? abbreviate(value) : json_incref(value);
}

static json_t *rows_for_people(const json_t *rows, size_t most, bool is_on_screen)
{
    json_t *shown = json_array(), *value;
    const char *column;

    for (size_t i = 0; i < MIN(most, json_array_size(rows)); i++) {
        json_t *row = json_object();

        json_object_foreach(json_array_get(rows, i), column, value)
            json_object_set_new(row, column, cell_for_people(column, value, is_on_screen));
        json_array_append_new(shown, row);
    }
    return shown;
}

/*
 * The screen's lines are handed to the tables one at a time in rotation, so that a short table
 * leaves its share to the long ones.
 */
static void print_view(const json_t *view, int64_t lines)
{
    bool is_on_screen = lines != NO_SCREEN;
    size_t shares[COUNT_OF(tables)] = {0};
    const json_t *problems = json_object_get(view, "problems");

    lines -= (int64_t)(LINES_AROUND_TABLE * COUNT_OF(tables) + json_array_size(problems));
    for (int64_t before = lines + 1; lines < before;) {
        before = lines;
        for (size_t i = 0; i < COUNT_OF(tables) && lines > 0; i++) {
            if (shares[i] < json_array_size(json_object_get(view, tables[i].name))) {
                shares[i]++;
                lines--;
            }
        }
    }
    EACH_JSON(problem, problems)
        output_line("%s", json_string_value(problem));
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        json_t *rows =
            rows_for_people(json_object_get(view, tables[i].name), shares[i], is_on_screen);

        fputs(i > 0 ? "\n" : "", stdout);
        output_table(rows, tables[i].columns);
        json_decref(rows);
    }
}

/*
 * Waits for a key or the timeout. Returns false after q or Ctrl-C. Any other key redraws at once.
 */
static bool await_key(int64_t milliseconds)
{
    char key;

    if (tool_interrupts() == 0 &&
        poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, (int)milliseconds) > 0)
        return read(STDIN_FILENO, &key, 1) == 1 && key != 'q';
    return tool_interrupts() == 0;
}

static void run_live(struct top_sampler *sampler, int64_t interval_ms, const struct termios *usual)
{
    struct termios keys = *usual;

    /* Ctrl-Z is disabled, because it would leave the terminal in this mode. */
    keys.c_cc[VSUSP] = _POSIX_VDISABLE;
    keys.c_lflag &= ~(ICANON | ECHO);
    tool_catch_interrupts();
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    setvbuf(stdout, NULL, _IOFBF, 0);
    fputs(ENTER_SCREEN, stdout);
    for (int64_t wait_ms = FIRST_INTERVAL_MS; await_key(wait_ms); wait_ms = interval_ms) {
        json_t *view = top_sample(sampler);
        struct winsize size = {0};

        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
        fputs(CLEAR_SCREEN, stdout);
        print_view(view, size.ws_row ?: USUAL_LINES);
        fflush(stdout);
        json_decref(view);
    }
    fputs(LEAVE_SCREEN, stdout);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, usual);
}

static void print_views(struct top_sampler *sampler, int64_t interval_ms,
                        const struct top_options *options)
{
    for (int64_t i = 0; i < MAX(options->count.value, 1) && !tool_reader_is_gone(); i++) {
        poll(NULL, 0, (int)interval_ms);

        json_t *view = top_sample(sampler), *problems = json_object_get(view, "problems");

        EACH_JSON(problem, problems)
            output_problem("%s", json_string_value(problem));
        json_object_del(view, "problems");
        fputs(i > 0 && !options->common.json ? "\n" : "", stdout);
        if (options->common.json)
            output_json(view);
        else
            print_view(view, NO_SCREEN);
        fflush(stdout);
        json_decref(view);
    }
}

static bool act(struct admin_client *admin, const struct common_options *common,
                struct error *error)
{
    const struct top_options *options = (const struct top_options *)common;
    int64_t interval_ms = options->interval_ms.value ?: DEFAULT_INTERVAL_MS;
    struct top_sampler sampler = {.admin = admin};
    json_t *first = top_sample(&sampler);
    bool ok = json_array_size(json_object_get(first, "shards")) > 0;
    struct termios terminal;

    if (!ok)
        error_describe(error, 0, "%s",
                       json_string_value(json_array_get(json_object_get(first, "problems"), 0))
                           ?: "no broker is up");
    else if (!common->json && !options->count.given && isatty(STDOUT_FILENO) &&
             tcgetattr(STDIN_FILENO, &terminal) == 0)
        run_live(&sampler, interval_ms, &terminal);
    else
        print_views(&sampler, interval_ms, options);
    json_decref(first);
    top_sampler_free(&sampler);
    return ok;
}

static bool run(struct common_options *common, struct error *error)
{
    return admin_client_run(common, act, error);
}

int command_top(int argc, char **argv)
{
    static const struct tool tool = {
        .help = help,
        .syntax = {.options = table, .option_count = COUNT_OF(table)},
        .run = run,
    };
    struct top_options options = {0};

    return tool_main(&tool, &options.common, argc, argv);
}
