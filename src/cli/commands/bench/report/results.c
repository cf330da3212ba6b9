/* Reads a result from a file, and checks that every figure that the page shows is a sane number. */
#include "report.h"

#include "millrace/base/whole_file.h"

enum { MAX_RESULT_BYTES = 16 * MIB };

/* No real figure comes near this, and the charts' arithmetic stays finite below it. */
#define LARGEST_FIGURE 1e18

static json_t *parse(struct slice text, struct error *error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    json_error_t problem;

    if (text.size >= strlen(byte_order_mark) &&
        memcmp(text.data, byte_order_mark, strlen(byte_order_mark)) == 0)
        text = slice_skip(text, strlen(byte_order_mark));

    json_t *value = json_loadb((const char *)text.data, text.size,
                               JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);

    if (value != NULL)
        return value;
    if (text.size == 0)
        error_describe(error, 0, "it is empty; a run that fails to start prints no result");
    else if (memchr(text.data, '\0', MIN(text.size, 4U)) != NULL)
        error_describe(error, 0, "it is UTF-16 or binary; save it as UTF-8");
    else if (json_error_code(&problem) == json_error_premature_end_of_input ||
             (size_t)problem.position >= text.size)
        error_describe(error, 0, "it is cut short, or is not JSON: line %d: %s", problem.line,
                       problem.text);
    else
        error_describe(error, 0,
                       "it is not the JSON that `millrace bench --json` prints: line %d: %s",
                       problem.line, problem.text);
    return NULL;
}

static bool is_figure(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= LARGEST_FIGURE;
}

/* `keys` ends with NULL. */
static bool check_figures(const json_t *object, const char *const *keys, struct error *error)
{
    for (; *keys != NULL; keys++)
        if (!is_figure(json_at_path(object, *keys)))
            return error_set(error, "%s is missing, or is not a number from 0 to %g", *keys,
                             LARGEST_FIGURE);
    return true;
}

#define CHECK_FIGURES(object, error, ...) \
    check_figures(object, (const char *const[]){__VA_ARGS__, NULL}, error)

static bool check_side(const json_t *side, struct error *error)
{
    const json_t *series = json_object_get(side, "series"),
                 *percentiles = json_object_get(side, "percentiles");

    if (!CHECK_FIGURES(side, error, "seconds", "records", "records_per_s", "mb_per_s"))
        return false;
    if (!json_is_null(json_object_get(side, "latency_ms")) &&
        !CHECK_FIGURES(side, error, "latency_ms.p50", "latency_ms.p99", "latency_ms.p999",
                       "latency_ms.max"))
        return false;
    if (!json_is_array(series) || !json_is_array(percentiles))
        return error_set(error, "series or percentiles is missing, or is not a list");
    EACH_JSON(sample, series)
        if (!CHECK_FIGURES(sample, error, "end_s", "records_per_s") ||
            (json_object_get(sample, "p99_ms") != NULL &&
             !CHECK_FIGURES(sample, error, "p50_ms", "p99_ms")))
            return error_wrap(error, "series[%zu]", sample_index);
    EACH_JSON(pair, percentiles)
        if (!is_figure(json_array_get(pair, 0)) || !is_figure(json_array_get(pair, 1)) ||
            json_number_value(json_array_get(pair, 0)) > 99.9999)
            return error_set(error, "percentiles[%zu] is not a percentile below 100 and a time",
                             pair_index);
    return true;
}

static bool check_result(const json_t *result, struct error *error)
{
    static const char *const sides[] = {"produce", "fetch"};
    const json_t *format = json_object_get(result, "format");

    if (text_at(result, "mode") == NULL || !json_is_object(json_object_get(result, "settings")))
        return error_set(error, "it is JSON, but not a result of `millrace bench --json`");
    if (format == NULL)
        return error_set(
            error,
            "it is from an older `millrace bench`, which recorded too little; repeat the run");
    if (json_number_value(format) != BENCH_RESULT_FORMAT)
        return error_set(error, "its format is not %d; use the `millrace` that wrote it",
                         BENCH_RESULT_FORMAT);
    if (json_object_get(result, sides[0]) == NULL && json_object_get(result, sides[1]) == NULL)
        return error_set(error, "it has neither produce nor fetch");
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (json_object_get(result, sides[i]) != NULL &&
            !check_side(json_object_get(result, sides[i]), error))
            return error_wrap(error, "%s", sides[i]);
    EACH_JSON(pause, json_object_get(result, "pauses"))
        if (!CHECK_FIGURES(pause, error, "seconds") ||
            !json_is_number(json_object_get(pause, "start_s")))
            return error_set(error, "pauses[%zu] lacks a start or a length", pause_index);
    return CHECK_FIGURES(result, error, "generator_cpu_seconds", "broker.count",
                         "topic_settings.replicas") &&
           (json_is_string(json_at_path(result, "broker_cpu.problem")) ||
            CHECK_FIGURES(result, error, "broker_cpu.s_per_gb", "broker_cpu.us_per_record"));
}

json_t *report_read_result(const char *path, struct error *error)
{
    byte_vector bytes = {0};
    json_t *result = whole_file_read(path, MAX_RESULT_BYTES, &bytes, error)
                         ? parse(packed(&bytes), error)
                         : NULL;

    VECTOR_FREE(&bytes);
    if (result == NULL || check_result(result, error))
        return result;
    json_decref(result);
    return NULL;
}
