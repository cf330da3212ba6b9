/* `millrace bench report`: reads every result first, so that a bad one leaves the output untouched.
 */
#include "report.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "Usage: millrace bench report [--output PAGE] RESULT...\n"
    "Writes one HTML page that compares up to 8 results of `millrace bench --json`. The page has\n"
    "no scripts, and loads nothing from the network.\n"
    "\n"
    "  -o, --output PAGE   the file to write (default: standard output)\n"
    "\n"
    "Example:\n"
    "  millrace bench hosts --json > millrace.json\n"
    "  millrace bench hosts --json -b localhost:19092 --broker-pid 4711 > kafka.json\n"
    "  millrace bench report millrace.json kafka.json -o report.html\n";

struct report_options {
    struct common_options common;
    const char *output;
    text_vector paths;
};

static const struct tool_option table[] = {
    {"output", OPTION_TEXT, .field = offsetof(struct report_options, output), .letter = 'o'},
};
static const struct tool_option operand = {"result", OPTION_LIST,
                                           .field = offsetof(struct report_options, paths)};

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool check(struct common_options *common, struct error *error)
{
    const struct report_options *options = (struct report_options *)common;

    if (options->paths.count == 0 || options->paths.count > REPORT_MAX_RUNS)
        return error_set(error, "give from 1 to %d results of `millrace bench --json`",
                         REPORT_MAX_RUNS);
    if (options->output == NULL)
        return !isatty(STDOUT_FILENO) ||
               error_set(error, "give --output PAGE, or redirect the page to a file");
    VECTOR_EACH(path, &options->paths)
        if (is_same_file(*path, options->output))
            return error_set(error, "--output would overwrite the result %s", *path);
    return strcmp(strrchr(options->output, '.') ?: "", ".json") != 0 ||
           error_set(error, "--output names the HTML page to write, and %s looks like a result",
                     options->output);
}

static bool write_page(struct report_page *page, const char *path, struct error *error)
{
    page->out = path != NULL ? fopen(path, "we") : stdout;
    if (page->out == NULL)
        return error_system(error, errno, "cannot create %s", path);
    report_write_page(page);
    if (path == NULL)
        return true;

    bool has_failed = ferror(page->out) != 0;

    return (fclose(page->out) == 0 && !has_failed) ||
           error_system(error, errno, "cannot write %s", path);
}

static bool run(struct common_options *common, struct error *error)
{
    const struct report_options *options = (struct report_options *)common;
    struct report_page page = {.run_count = options->paths.count, .paths = options->paths.items};
    bool ok = true;

    for (size_t i = 0; ok && i < page.run_count; i++) {
        page.runs[i] = report_read_result(options->paths.items[i], error);
        ok = page.runs[i] != NULL || error_wrap(error, "%s", options->paths.items[i]);
    }
    ok = ok && write_page(&page, options->output, error);
    for (size_t i = 0; i < page.run_count; i++)
        json_decref(page.runs[i]);
    arena_free(&page.arena);
    return ok;
}

int bench_report(int argc, char **argv)
{
    struct tool tool = {
        .help = help,
        .syntax = {.options = table,
                   .option_count = COUNT_OF(table),
                   .offline = true,
                   .operand = &operand},
        .check = check,
        .run = run,
    };
    struct report_options options = {0};

    argv[0] = "bench report";

    int status = tool_main(&tool, &options.common, argc, argv);

    VECTOR_FREE(&options.paths);
    return status;
}
