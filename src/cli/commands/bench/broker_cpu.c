/*
 * Reads the CPU time of the brokers' processes before and after a load. It contacts only the
 * brokers that the cluster advertises, and the metrics endpoints that the user names.
 */
#include "bench.h"

#include <curl/curl.h>
#include <math.h>
#include <time.h>

#define METRIC "process_cpu_seconds_total"

enum { MAX_METRICS_BYTES = 256 * MIB, MAX_PROCESSES = 1000 };

static bool read_process(const char *text, double *seconds, struct error *error)
{
    struct timespec used;
    clockid_t clock;
    int64_t id;

    if (!options_parse_number(text, 1, 1 << 22, &id, error))
        return error_wrap(error, "--broker-pid");
    if (clock_getcpuclockid((pid_t)id, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return error_set(error, "--broker-pid: this host has no process %" PRId64, id);
    *seconds = (double)used.tv_sec + (double)used.tv_nsec / 1e9;
    return true;
}

static size_t gather(char *bytes, size_t unit, size_t count, void *argument)
{
    byte_vector *body = argument;

    if (body->count > MAX_METRICS_BYTES)
        return 0;
    pack_bytes(body, slice_of(bytes, unit * count));
    return unit * count;
}

static bool download(const char *address, int64_t timeout_ms, byte_vector *body,
                     struct error *error)
{
    const char *scheme_end = strstr(address, "://");
    bool has_path = strchr(scheme_end != NULL ? scheme_end + 3 : address, '/') != NULL;
    char *url = memory_format("%s%s%s", scheme_end != NULL ? "" : "http://", address,
                              has_path ? "" : "/metrics");
    char problem[CURL_ERROR_SIZE] = "";
    CURL *curl = curl_easy_init();

    CHECK(curl != NULL);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* not one that the environment names */
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)timeout_ms);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, gather);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);

    CURLcode code = curl_easy_perform(curl);

    curl_easy_cleanup(curl);
    free(url);
    return code == CURLE_OK ||
           error_set(error, "%s", problem[0] != '\0' ? problem : curl_easy_strerror(code));
}

/* Finds the metric in Prometheus's text format, where it may have labels. */
static bool find_metric(const char *text, double *seconds, struct error *error)
{
    int count = 0;

    for (const char *found = text; (found = strstr(found, "\n" METRIC)) != NULL;) {
        const char *value = found += strlen("\n" METRIC);
        char *end;

        if (*value == '{' && (value = memrchr(value, '}', strcspn(value, "\n"))) != NULL)
            value++;
        if (value == NULL || *value != ' ')
            continue;
        *seconds = strtod(value, &end);
        if (end == value || !isfinite(*seconds) || *seconds < 0)
            return error_set(error, "its " METRIC " is not a time");
        count++;
    }
    if (count > 1)
        return error_set(error, "its answer has " METRIC " for several processes");
    return count == 1 || error_set(error, "its answer has no " METRIC);
}

static bool read_metrics(const struct broker_cpu *meter, const char *address, double *seconds,
                         struct error *error)
{
    byte_vector body = {0};
    const char *password_end = strrchr(address, '@');

    VECTOR_PUSH(&body, '\n');

    bool ok = download(address, meter->client->context.timeout_ms, &body, error);

    VECTOR_PUSH(&body, '\0');
    ok = ok && find_metric((const char *)body.items, seconds, error);
    VECTOR_FREE(&body);
    /* The message may go into the result, which must not hold a password. */
    return ok || error_wrap(error, "--broker-metrics %s",
                            password_end != NULL ? password_end + 1 : address);
}

static bool read_activity(const struct broker_cpu *meter, const struct remote *broker,
                          double *seconds, struct error *error)
{
    struct describe_activity_response activity;
    bool ok = bench_ask_activity(meter->client, broker, &activity, error) &&
              (activity.process_cpu_ns >= 0 ||
               error_set(error, "this release of Millrace does not report its CPU time"));

    if (ok)
        *seconds = (double)activity.process_cpu_ns / 1e9;
    arena_free(&meter->client->arena);
    return ok;
}

static bool read_one(const struct broker_cpu *meter, size_t index, double *seconds,
                     struct error *error)
{
    const char *name = json_string_value(json_array_get(meter->names, index));

    if (meter->source == CPU_FROM_PROCESS)
        return read_process(name, seconds, error);
    if (meter->source == CPU_FROM_METRICS)
        return read_metrics(meter, name, seconds, error);
    CHECK(meter->source == CPU_FROM_PROTOCOL);
    return read_activity(meter, &meter->brokers->items[index], seconds, error);
}

/* Returns each process's time in a new array, or NULL. */
static double *read_all(const struct broker_cpu *meter, struct error *error)
{
    double *seconds = NEW_ARRAY(double, meter->process_count);

    for (size_t i = 0; i < meter->process_count; i++) {
        if (!read_one(meter, i, &seconds[i], error)) {
            free(seconds);
            return NULL;
        }
    }
    return seconds;
}

static bool list_names(struct broker_cpu *meter, const text_vector *lists, struct error *error)
{
    VECTOR_EACH(list, lists) {
        json_t *names = tool_split(*list, ',');

        json_array_extend(meter->names, names);
        json_decref(names);
    }
    meter->process_count = json_array_size(meter->names);
    if (meter->process_count > MAX_PROCESSES)
        return error_set(error, "at most %d brokers can be measured", MAX_PROCESSES);
    EACH_JSON(name, meter->names)
        for (size_t i = 0; i < name_index; i++)
            if (json_equal(name, json_array_get(meter->names, i)))
                return error_set(error, "%s is named twice, so its CPU would count twice",
                                 json_string_value(name));
    return true;
}

bool broker_cpu_open(struct broker_cpu *meter, const struct bench_options *options,
                     bool is_millrace, struct sync_client *client, const remote_vector *brokers,
                     struct error *error)
{
    bool has_pids = options->broker_pids.count > 0;

    *meter = (struct broker_cpu){.names = json_array(), .client = client, .brokers = brokers};
    if (!has_pids && options->broker_metrics.count == 0) {
        meter->source = is_millrace ? CPU_FROM_PROTOCOL : CPU_FROM_NOWHERE;
        meter->process_count = is_millrace ? brokers->count : 0;
        error_describe(&meter->problem, 0, "%s",
                       is_millrace ? "the run ended in its warm-up"
                                   : "this broker does not report its CPU time; give --broker-pid "
                                     "PID for a broker on this host, or --broker-metrics URL");
        return true;
    }
    meter->source = has_pids ? CPU_FROM_PROCESS : CPU_FROM_METRICS;
    error_describe(&meter->problem, 0, "the run ended in its warm-up");
    if (!list_names(meter, has_pids ? &options->broker_pids : &options->broker_metrics, error))
        return false;

    /* A mistake is reported now, and not after the load. */
    double *seconds = read_all(meter, error);
    bool ok = seconds != NULL;

    free(seconds);
    return ok;
}

void broker_cpu_start(struct broker_cpu *meter)
{
    if (meter->source != CPU_FROM_NOWHERE)
        meter->start_seconds = read_all(meter, &meter->problem);
}

void broker_cpu_stop(struct broker_cpu *meter, const struct load_result *result)
{
    if (meter->start_seconds == NULL)
        return;
    /* A broker that restarts keeps its address but not its count. A process id has no such doubt.
     */
    if (result->pauses.count > 0 && VECTOR_LAST(&result->pauses).end_ns > 0 &&
        meter->source != CPU_FROM_PROCESS) {
        error_describe(&meter->problem, 0, "a broker may have stopped during a pause");
        return;
    }

    double *seconds = read_all(meter, &meter->problem);

    meter->is_known = seconds != NULL;
    for (size_t i = 0; meter->is_known && i < meter->process_count; i++) {
        meter->seconds += seconds[i] - meter->start_seconds[i];
        meter->is_known = seconds[i] >= meter->start_seconds[i] ||
                          error_set(&meter->problem, "a broker restarted during the run");
    }
    if (meter->is_known && meter->seconds == 0)
        meter->is_known =
            error_set(&meter->problem,
                      "what was measured used no CPU time, so it is probably not the broker");
    free(seconds);
}

void broker_cpu_close(struct broker_cpu *meter)
{
    json_decref(meter->names);
    free(meter->start_seconds);
}
