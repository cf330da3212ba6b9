/* Builds a run's result as JSON. The summary for the terminal and the report are made from it. */
#include "words.h"

#include <math.h>

static const char *const check_names[] = {"skipped", "passed", "failed"};

int64_t bench_bytes(const struct load_plan *plan, int64_t records, int64_t batch_bytes)
{
    return plan->mode == LOAD_FETCH ? batch_bytes : records * load_record_bytes(plan);
}

static double seconds_of(int64_t ns)
{
    return (double)ns / 1e9;
}

static double per_second(int64_t count, int64_t elapsed_ns)
{
    return elapsed_ns > 0 ? (double)count / seconds_of(elapsed_ns) : 0;
}

static json_t *milliseconds_json(int64_t ns)
{
    return json_real((double)ns / NS_PER_MS);
}

static void put_count(json_t *object, const char *key, int64_t count)
{
    json_object_set_new(object, key, json_integer(count));
}

static json_t *latency_json(const struct histogram *latencies)
{
    if (latencies->count == 0)
        return json_null();
    return json_pack("{so so so so}", "p50",
                     milliseconds_json(histogram_percentile(latencies, 500)), "p99",
                     milliseconds_json(histogram_percentile(latencies, 990)), "p999",
                     milliseconds_json(histogram_percentile(latencies, 999)), "max",
                     milliseconds_json(latencies->maximum));
}

/* A percentile is left out if too few latencies were measured for one of them to lie above it. */
static json_t *percentiles_json(const struct histogram *latencies)
{
    static const double percentiles[] = {0,    25,    50,    65,    75,     85,    90,   93,
                                         95,   97,    98,    99,    99.3,   99.5,  99.7, 99.8,
                                         99.9, 99.95, 99.98, 99.99, 99.995, 99.999};
    json_t *pairs = json_array();

    for (size_t i = 0; i < COUNT_OF(percentiles); i++) {
        /* The margin keeps a product that should be whole from being rounded up. */
        int64_t rank =
            MAX((int64_t)ceil((double)latencies->count * percentiles[i] / 100 - 1e-6), 1);

        if (rank < latencies->count)
            json_array_append_new(pairs,
                                  json_pack("[fo]", percentiles[i],
                                            milliseconds_json(histogram_at_rank(latencies, rank))));
    }
    return pairs;
}

static json_t *histogram_json(const struct histogram *latencies)
{
    json_t *pairs = json_array();

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (latencies->buckets[i] > 0)
            json_array_append_new(
                pairs, json_pack("[oI]", milliseconds_json(histogram_bucket_value(latencies, i)),
                                 (json_int_t)latencies->buckets[i]));
    return pairs;
}

static json_t *series_json(const struct load_plan *plan, const struct series *series)
{
    json_t *samples = json_array();

    for (size_t i = 0; i < series->count; i++) {
        const struct series_sample *sample = &series->samples[i];
        int64_t elapsed_ns = sample->end_ns - series_start_ns(series, i);
        int64_t bytes = bench_bytes(plan, sample->records, sample->batch_bytes);
        json_t *object = json_pack("{sf sf sf}", "end_s", seconds_of(sample->end_ns),
                                   "records_per_s", per_second(sample->records, elapsed_ns),
                                   "mb_per_s", per_second(bytes, elapsed_ns) / 1e6);

        if (sample->max_ns > 0) {
            json_object_set_new(object, "p50_ms", milliseconds_json(sample->p50_ns));
            json_object_set_new(object, "p99_ms", milliseconds_json(sample->p99_ns));
            json_object_set_new(object, "max_ms", milliseconds_json(sample->max_ns));
        }
        json_array_append_new(samples, object);
    }
    return samples;
}

/* What producers, consumers and groups all have. */
static json_t *requests_json(const struct bench_options *options, const struct load_tally *tally)
{
    return json_pack("{sf sI sf so so*}", "seconds", seconds_of(tally->elapsed_ns), "requests",
                     (json_int_t)tally->requests, "requests_per_s",
                     per_second(tally->requests, tally->elapsed_ns), "latency_ms",
                     latency_json(&tally->latency_ns), "histogram",
                     options->histogram ? histogram_json(&tally->latency_ns) : NULL);
}

static json_t *records_json(const struct bench_options *options, const struct load_tally *tally,
                            const struct series *series)
{
    json_t *object = requests_json(options, tally);
    int64_t bytes = bench_bytes(&options->plan, tally->records, tally->batch_bytes);

    put_count(object, "records", tally->records);
    put_count(object, "bytes", bytes);
    put_count(object, "batch_bytes", tally->batch_bytes);
    json_object_set_new(object, "records_per_s",
                        json_real(per_second(tally->records, tally->elapsed_ns)));
    json_object_set_new(object, "mb_per_s", json_real(per_second(bytes, tally->elapsed_ns) / 1e6));
    json_object_set_new(object, "percentiles", percentiles_json(&tally->latency_ns));
    json_object_set_new(object, "series", series_json(&options->plan, series));
    return object;
}

static json_t *settings_json(const struct bench_options *options, const struct load_result *result)
{
    const struct load_plan *plan = &options->plan;
    json_t *object = json_pack("{sf sf}", "warm_up_s", (double)plan->warm_up_ms / 1000,
                               "duration_s", (double)plan->duration_ms / 1000);

    put_count(object, "partitions", result->partitions);
    put_count(object, "producers", plan->producers);
    put_count(object, "consumers", plan->consumers);
    put_count(object, "threads", options->threads);
    if (plan->consumers > 0)
        json_object_set_new(object, "fetch_sessions", json_boolean(plan->fetch_sessions));
    if (plan->producers == 0)
        return object;
    put_count(object, "groups", plan->groups);
    put_count(object, "record_bytes", plan->record_bytes);
    put_count(object, "key_bytes", plan->key_bytes);
    put_count(object, "records_per_batch", result->records_per_batch);
    put_count(object, "batches_per_request", result->batches_per_request);
    put_count(object, "in_flight", plan->in_flight);
    put_count(object, "acks", plan->acks);
    put_count(object, "rate", plan->records_per_second);
    put_count(object, "record_limit", plan->records);
    json_object_set_new(object, "codec", json_string(batch_codec_name(plan->codec)));
    json_object_set_new(object, "payload", json_string(bench_payload_names[plan->payload]));
    if (plan->records_per_second > 0)
        json_object_set_new(object, "arrivals", json_string(bench_arrival_names[plan->arrivals]));
    return object;
}

/* The cost is for the records that were produced or, if none were to be, for those fetched. */
static json_t *broker_cpu_json(const struct load_plan *plan, const struct bench_outcome *outcome)
{
    static const char *const sources[] = {[CPU_FROM_PROTOCOL] = "protocol",
                                          [CPU_FROM_METRICS] = "metrics",
                                          [CPU_FROM_PROCESS] = "process"};
    const struct broker_cpu *meter = outcome->broker_cpu;
    const struct load_tallies *tallies = &outcome->result->tallies;
    const struct load_tally *tally = plan->producers > 0 ? &tallies->produced : &tallies->fetched;
    int64_t bytes = bench_bytes(plan, tally->records, tally->batch_bytes);

    if (!meter->is_known)
        return json_pack("{so}", "problem", output_name(meter->problem.text));
    if (bytes <= 0 || tally->records <= 0)
        return json_pack("{ss}", "problem", "no records were counted");
    return json_pack("{ss sI sf sf sf}", "source", sources[meter->source], "processes",
                     (json_int_t)meter->process_count, "seconds", meter->seconds, "s_per_gb",
                     meter->seconds / (double)bytes * 1e9, "us_per_record",
                     meter->seconds / (double)tally->records * 1e6);
}

static json_t *pauses_json(const struct load_result *result)
{
    json_t *pauses = json_array();

    VECTOR_EACH(pause, &result->pauses)
        json_array_append_new(pauses,
                              json_pack("{sf sf so}", "start_s", seconds_of(pause->start_ns),
                                        "seconds", seconds_of(pause->end_ns - pause->start_ns),
                                        "cause", output_name(pause->cause.text)));
    return pauses;
}

json_t *bench_result(const struct bench_options *options, const struct bench_outcome *outcome)
{
    const struct load_plan *plan = &options->plan;
    const struct load_result *result = outcome->result;
    const struct load_tallies *tallies = &result->tallies;
    json_t *object =
        json_pack("{si ss so so ss so}", "format", BENCH_RESULT_FORMAT, "generator",
                  "millrace bench " MILLRACE_VERSION, "label", output_name(options->label),
                  "preset", output_name(options->preset), "mode", bench_mode_names[plan->mode],
                  "topic", output_name(result->topic));

    json_object_update(object, outcome->setup);
    json_object_set_new(object, "settings", settings_json(options, result));
    if (plan->producers > 0) {
        json_t *produce = records_json(options, &tallies->produced, &result->produced_series);

        put_count(produce, "resent_batches", result->resent_batches);
        json_object_set_new(object, "produce", produce);
    }
    if (plan->consumers > 0) {
        json_t *fetch = records_json(options, &tallies->fetched, &result->fetched_series);

        put_count(fetch, "expired_records", tallies->fetched.expired_records);
        json_object_set_new(object, "fetch", fetch);
    }
    if (plan->groups > 0)
        json_object_set_new(object, "commit", requests_json(options, &tallies->committed));

    json_t *check = json_pack("{ss sI sI}", "result", check_names[outcome->check], "records",
                              (json_int_t)result->checked_records, "unchecked_records",
                              (json_int_t)result->unchecked_records);

    json_object_update_new(
        object, json_pack("{so so so sf sf sb so}", "pauses", pauses_json(result), "check", check,
                          "broker_cpu", broker_cpu_json(plan, outcome), "generator_cpu_seconds",
                          outcome->cpu_at_end - outcome->cpu_at_measuring, "cpu_seconds",
                          outcome->cpu_at_end - outcome->cpu_at_start, "interrupted",
                          outcome->interrupted, "error", output_name(outcome->failure)));
    json_object_set_new(object, "warnings", words_warnings(object));
    return object;
}
