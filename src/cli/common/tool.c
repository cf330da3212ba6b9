/* The handler of signals only counts them. Commands look at the count between their steps. */
#include "tool.h"

#include "millrace/config/properties.h"

#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_SIGNALLED = 128 };

static volatile sig_atomic_t interrupts, last_signal;

/*
 * A signal may come between a look at `interrupts` and the start of a blocking call, which would
 * then miss it. The alarm interrupts that call a second later.
 */
static void on_signal(int number)
{
    if (number == SIGALRM)
        return;
    interrupts++;
    last_signal = number;
    alarm(1);
}

void tool_catch_interrupts(void)
{
    struct sigaction action = {.sa_handler = on_signal};

    sigfillset(&action.sa_mask);
    sigaction(SIGALRM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int tool_interrupts(void)
{
    return interrupts;
}

void tool_release_interrupts(void)
{
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    alarm(0);
}

int64_t tool_monotonic_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS;
}

json_t *tool_split(const char *text, char separator)
{
    json_t *pieces = json_array();

    for (const char *end = text; text != NULL; text = *end != '\0' ? end + 1 : NULL) {
        end = strchrnul(text, separator);

        struct slice piece = properties_trim(slice_of(text, end - text));

        json_array_append_new(pieces, json_stringn_nocheck((char *)piece.data, piece.size));
    }
    return pieces;
}

static bool read_file(json_t *object, const char *path, struct error *error)
{
    struct arena arena = {0};
    struct properties file;
    struct property property;
    bool ok = properties_open(&file, path, &arena, error);

    while (ok && properties_next(&file, &property)) {
        json_object_set_new_nocheck(object, property.key, json_string_nocheck(property.value));
        if (property.bad_escape)
            ok = error_set(error, "%s:%d: a \\u names no character", path, property.line);
    }
    arena_free(&arena);
    return ok;
}

bool tool_read_properties(json_t *object, const char *path, const text_vector *pairs,
                          struct error *error)
{
    if (path != NULL && !read_file(object, path, error))
        return false;
    VECTOR_EACH(pair, pairs) {
        size_t size = strcspn(*pair, "=");

        json_object_setn_new_nocheck(object, *pair, size, json_string_nocheck(*pair + size + 1));
    }
    return true;
}

static int run(const struct tool *tool, struct common_options *options)
{
    struct error error;

    if (options->help)
        fputs(tool->help, stdout);
    else if (options->version)
        puts("millrace " MILLRACE_VERSION);
    else if (tool->run_for_status != NULL)
        return tool->run_for_status(options);
    else if (!tool->run(options, &error))
        output_problem("%s", error.text);
    /* A reader that has seen enough, such as head, is no failure. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && !tool_reader_is_gone())
        output_problem("cannot write the output: %s", strerror(errno));
    if (output_had_problem())
        return EXIT_FAILURE;
    return interrupts > 0 ? EXIT_SIGNALLED + last_signal : EXIT_SUCCESS;
}

bool tool_reader_is_gone(void)
{
    struct pollfd output = {.fd = STDOUT_FILENO};

    return poll(&output, 1, 0) > 0 && (output.revents & (POLLERR | POLLHUP)) != 0;
}

int tool_main(const struct tool *tool, struct common_options *options, int argc, char **argv)
{
    struct error error;
    int status = EXIT_USAGE;

    CHECK((tool->run == NULL) != (tool->run_for_status == NULL));
    output_start(argv[0]);
    /* Tables need the widths of characters. Kafka's names are UTF-8 whatever the user's locale. */
    if (tool->run != NULL)
        setlocale(LC_CTYPE, "C.UTF-8");

    bool is_valid = options_parse(&tool->syntax, options, argc, argv, &error);

    if (is_valid && !options->help && !options->version && tool->check != NULL)
        is_valid = tool->check(options, &error);
    if (is_valid) {
        status = run(tool, options);
    } else {
        output_note("%s", error.text);
        fprintf(stderr, "See `millrace %s --help`.\n", argv[0]);
    }
    options_free(&tool->syntax, options);
    return status;
}
