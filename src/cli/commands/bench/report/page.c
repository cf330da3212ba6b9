/*
 * Lays the report out. Whatever could make its figures mislead comes before them. The page has no
 * scripts, and its security policy forbids it to load anything.
 */
#include "report.h"

#include <math.h>

/* The colours are from Okabe and Ito's palette, which colour-blind readers can tell apart. */
static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<title>Benchmark report</title>\n<style>\n"
    "body { font: 15px/1.45 system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; color: #1c2430;\n"
    "  background: #fff; max-width: 1080px; margin: 0 auto; padding: 32px 24px;\n"
    "  overflow-wrap: anywhere; print-color-adjust: exact }\n"
    "h1 { font-size: 28px; margin: 0 0 16px }\n"
    "h2 { font-size: 19px; margin: 0 0 8px }\n"
    "section { margin-top: 32px }\n"
    "p { margin: 0 0 10px }\n"
    ".note, footer, figcaption span, .runs p { color: #5b6675; font-weight: 400; font-size: 13.5px "
    "}\n"
    "footer { margin-top: 32px }\n"
    ".run0 { --run: #0072b2 } .run1 { --run: #d55e00 } .run2 { --run: #009e73 }\n"
    ".run3 { --run: #cc79a7 } .run4 { --run: #e69f00 } .run5 { --run: #56b4e9 }\n"
    ".run6 { --run: #000 } .run7 { --run: #888 }\n"
    ".letter { display: inline-block; width: 20px; margin-right: 6px; border-radius: 4px;\n"
    "  background: var(--run); color: #fff; font: 700 12px/20px sans-serif; text-align: center }\n"
    ".runs { display: grid; gap: 12px; grid-template-columns: repeat(auto-fit, minmax(250px, 1fr)) "
    "}\n"
    ".runs div { border: 1px solid #dde2e9; border-top: 3px solid var(--run); border-radius: 6px;\n"
    "  padding: 12px 16px; font-weight: 600 }\n"
    ".runs p { margin: 6px 0 0 }\n"
    ".legend > span { margin-right: 20px }\n"
    ".box { margin-top: 16px; padding: 14px 18px; border-radius: 6px; border-left: 5px solid }\n"
    ".caution { background: #fff6df; border-color: #e0a100 }\n"
    ".trouble { background: #fdecea; border-color: #c62828 }\n"
    ".same { background: #eaf6ee; border-color: #2e8b57 } .same h2 { margin: 0; font-size: 16px }\n"
    ".scroll { overflow-x: auto }\n"
    "table { width: 100%; border-collapse: collapse; table-layout: fixed; font-size: 14px;\n"
    "  font-variant-numeric: tabular-nums }\n"
    "th, td { padding: 6px 10px; text-align: left; vertical-align: top; font-weight: 400;\n"
    "  border-bottom: 1px solid #0001 }\n"
    "thead th { width: 150px; font-weight: 600; border-bottom: 2px solid #0002 }\n"
    "tr > th:first-child { width: 160px; color: #465060 }\n"
    ".caution td, .differs td { font-weight: 600 } .differs { background: #fff6df }\n"
    ".figure { display: inline-block; min-width: 72px; text-align: right }\n"
    "td .note { margin-left: 14px; white-space: nowrap }\n"
    ".many { max-width: 1400px } .many thead th { width: 100px }\n"
    ".many .figure { text-align: left } .many td .note { display: block; margin: 0 }\n"
    ".charts { display: grid; gap: 20px 32px;\n"
    "  grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)) }\n"
    "figure { margin: 0; break-inside: avoid }\n"
    "figcaption { font-weight: 600; margin-bottom: 6px } figcaption span { margin-left: 4px }\n"
    "svg { display: block; width: 100% } svg text { font-size: 12px; fill: #5b6675 }\n"
    ".bars text { font-size: 14px; font-weight: 600; fill: #1c2430 }\n"
    "rect { fill: var(--run) } .pause { opacity: .14 }\n"
    ".grid { stroke: #e8ebf0 } .axis { stroke: #9aa4b2 }\n"
    ".line { fill: none; stroke: var(--run); stroke-width: 2; stroke-linejoin: round;\n"
    "  stroke-linecap: round }\n"
    "</style></head>";

const char *report_escape(struct report_page *page, const char *text)
{
    byte_vector printable = {0};

    output_escape(&printable, slice_of_text(text));

    char *escaped = arena_allocate(&page->arena, printable.count * strlen("&#60;") + 1),
         *end = escaped;

    VECTOR_EACH(byte, &printable) {
        if (strchr("&<>\"'", *byte) != NULL)
            end += sprintf(end, "&#%d;", *byte);
        else
            *end++ = (char)*byte;
    }
    VECTOR_FREE(&printable);
    return escaped;
}

/* A run without a label is named after its broker or, if another run has the same, its file. */
static const char *default_name(struct report_page *page, size_t run)
{
    const char *broker = words_broker(&page->arena, page->runs[run]);

    for (size_t other = 0; other < page->run_count; other++)
        if (other != run && strcmp(words_broker(&page->arena, page->runs[other]), broker) == 0)
            return basename(page->paths[run]);
    return broker;
}

const char *report_run_tag(struct report_page *page, size_t run)
{
    const char *name = text_at(page->runs[run], "label") ?: default_name(page, run);

    return words_format(&page->arena, "<span class=\"letter run%zu\">%c</span><bdi>%s</bdi>", run,
                        (int)('A' + run), report_escape(page, name));
}

void report_start_table(struct report_page *page)
{
    fputs("<div class=\"scroll\"><table><thead><tr><th></th>", page->out);
    for (size_t run = 0; run < page->run_count; run++)
        fprintf(page->out, "<th>%s</th>", report_run_tag(page, run));
    fputs("</tr></thead>\n", page->out);
}

static void write_runs(struct report_page *page)
{
    struct arena *arena = &page->arena;

    fputs("<h1>Benchmark report</h1>\n<div class=\"runs\">\n", page->out);
    for (size_t run = 0; run < page->run_count; run++) {
        const json_t *result = page->runs[run];
        const json_t *topic = json_object_get(result, "topic_settings");
        bool is_inferred = json_is_string(json_at_path(result, "broker.inferred_from"));
        bool knows_durability =
            json_is_boolean(json_at_path(topic, "durability.flushes_before_ack"));
        const char *broker =
            words_format(arena, "%s running %s%s",
                         words_count(arena, json_number_value(json_at_path(result, "broker.count")),
                                     "broker", "brokers"),
                         words_broker(arena, result), is_inferred ? " (inferred)" : "");
        const char *safety = words_format(
            arena, "%s, %s", words_count(arena, real_at(topic, "replicas"), "replica", "replicas"),
            knows_durability ? words_durability(result) : "durability unknown");
        const char *load = words_format(arena, "Workload %s, run at %s",
                                        text_at(result, "preset") ?: text_at(result, "mode"),
                                        text_at(result, "date") ?: "an unknown time");

        fprintf(page->out, "<div class=\"run%zu\">%s<p>%s<br>%s<br>%s</p></div>\n", run,
                report_run_tag(page, run), report_escape(page, broker), safety,
                report_escape(page, load));
    }
    fputs("</div>\n", page->out);
}

static bool has_failed(const json_t *result)
{
    return text_at(result, "error") != NULL;
}

static void write_warning(struct report_page *page, size_t run, const char *text, size_t *count)
{
    if (text == NULL)
        return;
    if ((*count)++ == 0)
        fputs(
            "<section id=\"warnings\" class=\"box trouble\"><h2>Not every run went smoothly</h2>\n",
            page->out);
    fprintf(page->out, "<p>%s: %s.</p>\n", report_run_tag(page, run), report_escape(page, text));
}

static void write_warnings(struct report_page *page)
{
    struct arena *arena = &page->arena;
    size_t count = 0;

    for (size_t run = 0; run < page->run_count; run++) {
        const json_t *result = page->runs[run];

        if (has_failed(result))
            write_warning(page, run, words_format(arena, "failed: %s", text_at(result, "error")),
                          &count);
        if (json_is_true(json_object_get(result, "interrupted")))
            write_warning(page, run, "was interrupted", &count);
        EACH_JSON(warning, json_object_get(result, "warnings"))
            write_warning(page, run, json_string_value(warning), &count);
        EACH_JSON(pause, json_object_get(result, "pauses"))
            write_warning(page, run,
                          words_format(arena, "paused for %s", words_pause(arena, pause)), &count);
    }
    if (count > 0)
        fputs("</section>\n", page->out);
}

/* Each figure after the first run's also shows its ratio to that one, unless either run failed. */
static void write_figure_row(struct report_page *page, const char *label, const char *path)
{
    double first =
        has_failed(page->runs[0]) ? 0 : json_number_value(json_at_path(page->runs[0], path));
    bool has_value = false;

    for (size_t run = 0; run < page->run_count; run++)
        has_value |= json_is_number(json_at_path(page->runs[run], path));
    if (!has_value)
        return;
    fprintf(page->out, "<tr><th>%s</th>", label);
    for (size_t run = 0; run < page->run_count; run++) {
        const json_t *value = json_at_path(page->runs[run], path);

        fprintf(page->out, "<td><span class=\"figure\">%s</span>",
                json_is_number(value) ? words_number(&page->arena, json_number_value(value)) : "–");
        if (run > 0 && first > 0 && json_is_number(value) && !has_failed(page->runs[run]))
            fprintf(page->out, " <span class=\"note\">%s × A</span>",
                    words_number(&page->arena, json_number_value(value) / first));
        fputs("</td>", page->out);
    }
    fputs("</tr>\n", page->out);
}

static void write_figures(struct report_page *page)
{
    static const struct {
        const char *label, *path;
    } rows[] = {
        {"Broker CPU, s/GB", "broker_cpu.s_per_gb"},
        {"Broker CPU, µs/record", "broker_cpu.us_per_record"},
        {"Produced, records/s", "produce.records_per_s"},
        {"Produced, MB/s", "produce.mb_per_s"},
        {"Produce latency p50, ms", "produce.latency_ms.p50"},
        {"Produce latency p99, ms", "produce.latency_ms.p99"},
        {"Produce latency p99.9, ms", "produce.latency_ms.p999"},
        {"Produce latency maximum, ms", "produce.latency_ms.max"},
        {"Fetched, records/s", "fetch.records_per_s"},
        {"Fetched, MB/s", "fetch.mb_per_s"},
        {"Consumer latency p50, ms", "fetch.latency_ms.p50"},
        {"Consumer latency p99, ms", "fetch.latency_ms.p99"},
        {"Consumer latency p99.9, ms", "fetch.latency_ms.p999"},
        {"Consumer latency maximum, ms", "fetch.latency_ms.max"},
        {"Load generator's own CPU, s", "generator_cpu_seconds"},
    };

    fputs("<section id=\"results\"><h2>Results</h2>\n", page->out);
    report_start_table(page);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        write_figure_row(page, rows[i].label, rows[i].path);
    fputs("<tr><th>Read-back check</th>", page->out);
    for (size_t run = 0; run < page->run_count; run++)
        fprintf(page->out, "<td><span class=\"figure\">%s</span></td>",
                report_escape(page, json_string_value(json_at_path(page->runs[run], "check.result"))
                                        ?: "–"));
    fputs("</tr>\n</table></div></section>\n", page->out);
}

static void start_charts(struct report_page *page, const char *id, const char *title,
                         const char *note)
{
    fprintf(page->out,
            "<section id=\"%s\"><h2>%s</h2>\n<p class=\"note\">%s</p>\n<p class=\"legend\">", id,
            title, note);
    for (size_t run = 0; run < page->run_count; run++)
        fprintf(page->out, "<span>%s</span> ", report_run_tag(page, run));
    fputs("</p>\n<div class=\"charts\">\n", page->out);
}

static void write_cost(struct report_page *page)
{
    start_charts(page, "cost", "Cost",
                 "The CPU time of the brokers' processes, for the keys and values before "
                 "compression. Lower is better.");
    chart_write_bars(page, "Broker CPU for each GB", "seconds", "broker_cpu.s_per_gb");
    chart_write_bars(page, "Broker CPU for each record", "µs", "broker_cpu.us_per_record");
    fputs("</div>\n", page->out);
    for (size_t run = 0; run < page->run_count; run++) {
        const char *problem =
            json_string_value(json_at_path(page->runs[run], "broker_cpu.problem"));

        if (problem != NULL)
            fprintf(page->out, "<p class=\"note\">%c was not measured: %s.</p>\n", (int)('A' + run),
                    report_escape(page, problem));
    }
    fputs("</section>\n", page->out);
}

static void write_over_time(struct report_page *page, const char *side, const char *key,
                            struct line_chart chart)
{
    for (size_t run = 0; run < page->run_count; run++) {
        EACH_JSON(sample, json_object_get(json_object_get(page->runs[run], side), "series")) {
            bool has_value = json_is_number(json_object_get(sample, key));

            VECTOR_PUSH(&chart.lines[run],
                        (struct chart_point){.x = real_at(sample, "end_s"),
                                             .y = has_value ? real_at(sample, key) : NAN});
        }
    }
    chart_write_lines(page, &chart);
}

static void write_percentiles(struct report_page *page, const char *side)
{
    struct line_chart chart = {.title = "Latency by percentile",
                               .unit = "ms, logarithmic",
                               .x_axis = AXIS_NINES,
                               .is_logarithmic = true};

    for (size_t run = 0; run < page->run_count; run++)
        EACH_JSON(pair, json_object_get(json_object_get(page->runs[run], side), "percentiles"))
            VECTOR_PUSH(&chart.lines[run],
                        (struct chart_point){
                            .x = -log10(1 - json_number_value(json_array_get(pair, 0)) / 100),
                            .y = json_number_value(json_array_get(pair, 1))});
    chart_write_lines(page, &chart);
}

static void write_side(struct report_page *page, const char *side, const char *title,
                       const char *note)
{
    bool has_side = false;

    for (size_t run = 0; run < page->run_count; run++)
        has_side |= json_object_get(page->runs[run], side) != NULL;
    if (!has_side)
        return;
    start_charts(page, side, title, note);
    write_over_time(page, side, "records_per_s",
                    (struct line_chart){.title = "Rate over time", .unit = "records/s"});
    write_percentiles(page, side);
    write_over_time(page, side, "p50_ms",
                    (struct line_chart){.title = "Median latency over time",
                                        .unit = "ms, logarithmic",
                                        .is_logarithmic = true});
    write_over_time(page, side, "p99_ms",
                    (struct line_chart){.title = "p99 latency over time",
                                        .unit = "ms, logarithmic",
                                        .is_logarithmic = true});
    fputs("</div></section>\n", page->out);
}

void report_write_page(struct report_page *page)
{
    fputs(head, page->out);
    fputs(page->run_count > 4 ? "<body class=\"many\">\n" : "<body>\n", page->out);
    write_runs(page);
    write_warnings(page);
    report_write_differences(page);
    write_figures(page);
    write_cost(page);
    write_side(
        page, "produce", "Producers",
        "Latency runs from when a request was due until it was acknowledged. Any pause is shaded.");
    write_side(page, "fetch", "Consumers",
               "Latency runs from when a batch was due to be produced until a consumer had it. In "
               "fetch mode, it is a request's round trip.");
    report_write_settings(page);
    fputs("<footer>Made by millrace bench report " MILLRACE_VERSION ".</footer>\n</body></html>\n",
          page->out);
}
