/* The parts of `millrace bench report`, which turns results into one HTML page. */
#pragma once

#include "cli/commands/bench/words.h"

#include <stdio.h>

/* Each run has a colour of its own, and more could not be told apart. */
enum { REPORT_MAX_RUNS = 8 };

/* A page that is being written. */
struct report_page {
    FILE *out;
    struct arena arena;
    size_t run_count;
    json_t *runs[REPORT_MAX_RUNS]; /* the results */
    const char *const *paths;
};

/* results.c. Returns a result whose shape has been checked, or NULL. */
json_t *report_read_result(const char *path, struct error *error);

/* page.c */
void report_write_page(struct report_page *page);
/* Returns text that is safe in an element or a quoted attribute. All text from a result needs it.
 */
const char *report_escape(struct report_page *page, const char *text);
/* The run's letter in its colour, and its name, as HTML. */
const char *report_run_tag(struct report_page *page, size_t run);
/* Opens a table that has a column for each run. */
void report_start_table(struct report_page *page);

/* settings.c */
void report_write_differences(struct report_page *page);
void report_write_settings(struct report_page *page);

/* chart.c */

/* A point whose y is NaN breaks the line. */
struct chart_point {
    double x, y;
};

enum chart_axis {
    AXIS_SECONDS, /* the runs' pauses are shaded on it */
    AXIS_NINES,   /* percentiles, where 1 is p90 and 2 is p99 */
};

struct line_chart {
    const char *title, *unit;
    enum chart_axis x_axis;
    bool is_logarithmic;
    VECTOR(struct chart_point) lines[REPORT_MAX_RUNS];
};

/* Writes nothing if there is no point to draw. It frees the lines. */
void chart_write_lines(struct report_page *page, struct line_chart *chart);
/* A bar for each run, of the number at `path` in its result. */
void chart_write_bars(struct report_page *page, const char *title, const char *unit,
                      const char *path);
