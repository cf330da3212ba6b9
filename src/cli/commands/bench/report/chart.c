/* Draws the report's charts as inline SVG. A run's colour comes from its CSS class. */
#include "report.h"

#include <math.h>

enum { WIDTH = 520, HEIGHT = 250, LEFT = 62, RIGHT = 500, TOP = 10, BOTTOM = 222 };
enum { MOST_STEPS = 6 };

/* A logarithmic axis starts no lower than this, which is a microsecond. */
#define SMALLEST_LOGARITHM (-3.0)

/* An axis, in the units in which it is linear. It has a tick at each step. */
struct chart_scale {
    double low, step;
    int step_count;
};

/* From 0, in steps of 1, 2 or 5 times a power of ten. */
static struct chart_scale linear_scale(double highest)
{
    double least_step = MAX(highest, 1e-3) / MOST_STEPS;
    double step = pow(10, floor(log10(least_step)));

    if (least_step > 5 * step)
        step *= 10;
    else if (least_step > 2 * step)
        step *= 5;
    else if (least_step > step)
        step *= 2;
    /* A run that overshoots its round length by a moment does not earn an empty step. */
    return (struct chart_scale){.step = step,
                                .step_count = MAX((int)ceil(highest / step - 0.05), 1)};
}

static struct chart_scale whole_scale(double lowest, double highest)
{
    return (struct chart_scale){.low = floor(lowest),
                                .step = 1,
                                .step_count = MAX((int)(ceil(highest - 1e-6) - floor(lowest)), 1)};
}

static double place(struct chart_scale scale, double value, double from, double to)
{
    double share = (value - scale.low) / (scale.step * scale.step_count);

    return from + fmin(fmax(share, 0), 1.02) * (to - from);
}

static double height_of(const struct line_chart *chart, double y)
{
    return chart->is_logarithmic ? fmax(log10(y), SMALLEST_LOGARITHM) : y;
}

static const char *tick_label(struct report_page *page, double value)
{
    if (value >= 1e6)
        return words_format(&page->arena, "%gM", value / 1e6);
    return value >= 1000 ? words_number(&page->arena, value)
                         : words_format(&page->arena, "%g", value);
}

static void write_axes(struct report_page *page, const struct line_chart *chart,
                       struct chart_scale across, struct chart_scale up)
{
    for (int i = 0; i <= up.step_count; i++) {
        double value = up.low + i * up.step, y = place(up, value, BOTTOM, TOP);

        fprintf(page->out,
                "<path class=\"%s\" d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" "
                "text-anchor=\"end\">%s</text>\n",
                i == 0 ? "axis" : "grid", LEFT, y, RIGHT, LEFT - 8, y + 4,
                tick_label(page, chart->is_logarithmic ? pow(10, value) : value));
    }
    for (int i = 0; i <= across.step_count; i++) {
        double value = across.low + i * across.step, x = place(across, value, LEFT, RIGHT);
        const char *label = chart->x_axis == AXIS_NINES
                                ? words_format(&page->arena, "p%g", 100 - 100 * pow(10, -value))
                                : words_format(&page->arena, "%s s", tick_label(page, value));

        fprintf(page->out,
                "<path class=\"axis\" d=\"M%.1f %dv5\"/><text x=\"%.1f\" y=\"%d\" "
                "text-anchor=\"%s\">%s</text>\n",
                x, BOTTOM, i < across.step_count ? x : x + 18, BOTTOM + 20,
                i < across.step_count ? "middle" : "end", label);
    }
}

static void write_pauses(struct report_page *page, struct chart_scale across, size_t run)
{
    EACH_JSON(pause, json_object_get(page->runs[run], "pauses")) {
        double end_s = real_at(pause, "start_s") + real_at(pause, "seconds");
        double start = place(across, real_at(pause, "start_s"), LEFT, RIGHT);

        if (end_s > 0)
            fprintf(page->out,
                    "<rect class=\"pause run%zu\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" "
                    "height=\"%d\"><title>Paused for %s</title></rect>\n",
                    run, start, TOP, fmax(place(across, end_s, LEFT, RIGHT) - start, 2),
                    BOTTOM - TOP, report_escape(page, words_pause(&page->arena, pause)));
    }
}

static void write_line(struct report_page *page, const struct line_chart *chart,
                       struct chart_scale across, struct chart_scale up, size_t run)
{
    bool is_drawing = false;

    fprintf(page->out, "<path class=\"line run%zu\" d=\"", run);
    VECTOR_EACH(point, &chart->lines[run]) {
        /* The step of no length after a move shows a point that has no neighbour as a dot. */
        if (!isnan(point->y))
            fprintf(page->out, "%c%.1f %.1f%s", is_drawing ? 'L' : 'M',
                    place(across, point->x, LEFT, RIGHT),
                    place(up, height_of(chart, point->y), BOTTOM, TOP), is_drawing ? "" : "h0");
        is_drawing = !isnan(point->y);
    }
    fputs("\"/>\n", page->out);
}

static void start_figure(struct report_page *page, const char *title, const char *unit)
{
    fprintf(page->out, "<figure><figcaption>%s <span>%s</span></figcaption>\n", title, unit);
}

void chart_write_lines(struct report_page *page, struct line_chart *chart)
{
    double widest = 0, lowest = INFINITY, highest = -INFINITY;

    for (size_t run = 0; run < page->run_count; run++) {
        VECTOR_EACH(point, &chart->lines[run]) {
            widest = fmax(widest, point->x);
            if (isnan(point->y))
                continue;
            lowest = fmin(lowest, height_of(chart, point->y));
            highest = fmax(highest, height_of(chart, point->y));
        }
    }
    if (lowest <= highest) {
        struct chart_scale across =
            chart->x_axis == AXIS_NINES ? whole_scale(0, widest) : linear_scale(widest);
        struct chart_scale up =
            chart->is_logarithmic ? whole_scale(lowest, highest) : linear_scale(highest);

        start_figure(page, chart->title, chart->unit);
        fprintf(page->out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n", WIDTH,
                HEIGHT, chart->title);
        write_axes(page, chart, across, up);
        for (size_t run = 0; run < page->run_count; run++) {
            if (chart->x_axis == AXIS_SECONDS)
                write_pauses(page, across, run);
            write_line(page, chart, across, up, run);
        }
        fputs("</svg></figure>\n", page->out);
    }
    for (size_t run = 0; run < page->run_count; run++)
        VECTOR_FREE(&chart->lines[run]);
}

void chart_write_bars(struct report_page *page, const char *title, const char *unit,
                      const char *path)
{
    enum { ROW = 32, BAR = 22, START = 24, LONGEST = 400 };
    double highest = 0;

    for (size_t run = 0; run < page->run_count; run++)
        highest = fmax(highest, json_number_value(json_at_path(page->runs[run], path)));
    start_figure(page, title, unit);
    fprintf(page->out,
            "<svg class=\"bars\" viewBox=\"0 0 %d %zu\" role=\"img\" aria-label=\"%s\">\n", WIDTH,
            ROW * page->run_count, title);
    for (size_t run = 0; run < page->run_count; run++) {
        const json_t *value = json_at_path(page->runs[run], path);
        double length = highest > 0 ? fmax(json_number_value(value), 0) / highest * LONGEST : 0;
        size_t top = ROW * run + (ROW - BAR) / 2;

        fprintf(page->out,
                "<text x=\"2\" y=\"%zu\">%c</text><rect class=\"run%zu\" x=\"%d\" y=\"%zu\" "
                "width=\"%.1f\" height=\"%d\" rx=\"3\"/>"
                "<text x=\"%.1f\" y=\"%zu\">%s</text>\n",
                top + 16, (int)('A' + run), run, START, top, length, BAR, START + length + 8,
                top + 16,
                json_is_number(value) ? words_number(&page->arena, json_number_value(value))
                                      : "not measured");
    }
    fputs("</svg></figure>\n", page->out);
}
