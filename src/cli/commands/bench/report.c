/* Prints a load's progress on standard error, and its result on standard output as text or JSON. */
#include "bench.h"

#include <jansson.h>
#include <stdio.h>

static const struct {
    const char *key, *label;
    int per_mille;
} percentiles[] = {
    {"p50", "p50", 500}, {"p99", "p99", 990}, {"p999", "p99.9", 999}, {"max", "max", 1000}};

static const char *const check_names[] = {"skipped", "passed", "failed"};

/*
 * The bytes of the records' values. In `fetch` mode their size is unknown, so whole batches are
 * counted as they are stored.
 */
static int64_t bytes_of(const struct load_plan *plan, const struct load_tally *tally)
{
    return plan->mode == LOAD_FETCH ? tally->batch_bytes : tally->records * plan->record_bytes;
}

static double seconds_of(const struct load_tally *tally)
{
    return (double)tally->elapsed_ns / 1e9;
}

static double per_second(const struct load_tally *tally, int64_t count)
{
    return tally->elapsed_ns > 0 ? (double)count / seconds_of(tally) : 0;
}

static double latency_ms(const struct load_tally *tally, int per_mille)
{
    return (double)histogram_percentile(&tally->latency_ns, per_mille) / NS_PER_MS;
}

static void print_pace(const struct load_plan *plan, const char *verb,
                       const struct load_tally *tally)
{
    fprintf(stderr, "  %s %9.0f records/s %7.1f MB/s", verb, per_second(tally, tally->records),
            per_second(tally, bytes_of(plan, tally)) / 1e6);
    if (tally->latency_ns.count > 0)
        fprintf(stderr, "  p99 %7.2f ms", latency_ms(tally, 990));
}

void bench_print_progress(const struct load_plan *plan, int64_t elapsed_ms,
                          const struct load_tallies *latest)
{
    /* A report that falls just after the warm-up has next to nothing in it. */
    if (elapsed_ms < 100) {
        fputs("warming up\n", stderr);
        return;
    }
    fprintf(stderr, "%4.0f s", (double)elapsed_ms / 1000);
    if (plan->producers > 0)
        print_pace(plan, "produce", &latest->produced);
    if (plan->consumers > 0)
        print_pace(plan, "fetch", &latest->fetched);
    if (plan->groups > 0)
        fprintf(stderr, "  %5.0f commits/s",
                per_second(&latest->committed, latest->committed.requests));
    fputc('\n', stderr);
}

static void print_latency(const char *name, const struct load_tally *tally)
{
    if (tally->latency_ns.count == 0)
        return;
    printf("          %s, ms:", name);
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        printf("  %s %.2f", percentiles[i].label, latency_ms(tally, percentiles[i].per_mille));
    putchar('\n');
}

static void print_commits(const struct load_plan *plan, const struct load_tally *tally)
{
    printf("Committed %" PRId64 " times in %" PRId64 " groups, %.0f commits/s\n", tally->requests,
           plan->groups, per_second(tally, tally->requests));
    print_latency("to acknowledgement", tally);
}

static void print_tally(const struct load_plan *plan, const char *verb, const char *latency_name,
                        const struct load_tally *tally)
{
    printf("%-9s %" PRId64 " records, %.1f MB, in %.2f s\n", verb, tally->records,
           (double)bytes_of(plan, tally) / 1e6, seconds_of(tally));
    printf("          %.0f records/s, %.1f MB/s (%.1f MB/s of batches), %.0f requests/s\n",
           per_second(tally, tally->records), per_second(tally, bytes_of(plan, tally)) / 1e6,
           per_second(tally, tally->batch_bytes) / 1e6, per_second(tally, tally->requests));
    print_latency(latency_name, tally);
    if (tally->expired_records > 0)
        printf("          %" PRId64 " records expired before they were read\n",
               tally->expired_records);
}

void bench_print_text(const struct load_plan *plan, const struct bench_outcome *outcome)
{
    const struct load_result *result = outcome->result;

    if (plan->producers > 0)
        print_tally(plan, "Produced", "to acknowledgement", &result->tallies.produced);
    if (plan->consumers > 0)
        print_tally(plan, "Fetched", plan->mode == LOAD_FETCH ? "round trip" : "end to end",
                    &result->tallies.fetched);
    if (plan->groups > 0)
        print_commits(plan, &result->tallies.committed);
    if (outcome->check == CHECK_PASSED)
        printf("Checked   %" PRId64 " records: none lost, repeated, moved or changed\n",
               result->checked_records);
    if (outcome->check == CHECK_PASSED && result->unchecked_records > 0)
        printf("          %" PRId64 " more had expired, or were too far back to check\n",
               result->unchecked_records);
    if (outcome->check == CHECK_PASSED && plan->groups > 0)
        puts("          and each group has the offsets that it last committed");
    printf("Generator %.2f s of CPU\n", outcome->cpu_seconds);
}

static json_t *latency_json(const struct load_tally *tally)
{
    if (tally->latency_ns.count == 0)
        return json_null();

    json_t *latency = json_object();

    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        json_object_set_new(latency, percentiles[i].key,
                            json_real(latency_ms(tally, percentiles[i].per_mille)));
    return latency;
}

static void put_count(json_t *object, const char *key, int64_t count)
{
    json_object_set_new(object, key, json_integer(count));
}

static json_t *tally_json(const struct load_plan *plan, const struct load_tally *tally)
{
    json_t *object = json_pack("{sf sf sf so}", "seconds", seconds_of(tally), "records_per_s",
                               per_second(tally, tally->records), "mb_per_s",
                               per_second(tally, bytes_of(plan, tally)) / 1e6, "latency_ms",
                               latency_json(tally));

    put_count(object, "requests", tally->requests);
    put_count(object, "records", tally->records);
    put_count(object, "bytes", bytes_of(plan, tally));
    put_count(object, "batch_bytes", tally->batch_bytes);
    return object;
}

static json_t *commits_json(const struct load_tally *tally)
{
    return json_pack("{sf sI sf so}", "seconds", seconds_of(tally), "requests",
                     (json_int_t)tally->requests, "requests_per_s",
                     per_second(tally, tally->requests), "latency_ms", latency_json(tally));
}

static void put_histogram(json_t *side, const struct load_tally *tally)
{
    const struct histogram *histogram = &tally->latency_ns;

    if (side == NULL)
        return;

    json_t *pairs = json_array();

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (histogram->buckets[i] > 0)
            json_array_append_new(
                pairs, json_pack("[fI]", (double)histogram_bucket_value(histogram, i) / NS_PER_MS,
                                 (json_int_t)histogram->buckets[i]));
    json_object_set_new(side, "histogram", pairs);
}

static json_t *settings_json(const struct bench_options *options, const struct load_result *result)
{
    const struct load_plan *plan = &options->plan;
    json_t *object = json_object();

    put_count(object, "partitions", result->partitions);
    put_count(object, "producers", plan->producers);
    put_count(object, "consumers", plan->consumers);
    put_count(object, "threads", options->threads);
    if (plan->producers == 0)
        return object;
    put_count(object, "groups", plan->groups);
    put_count(object, "record_bytes", plan->record_bytes);
    put_count(object, "records_per_batch", result->records_per_batch);
    put_count(object, "batches_per_request", plan->batches_per_request);
    put_count(object, "in_flight", plan->in_flight);
    put_count(object, "acks", plan->acks);
    put_count(object, "rate", plan->records_per_second);
    json_object_set_new(object, "codec", json_string(batch_codec_name(plan->codec)));
    json_object_set_new(object, "payload", json_string(bench_payload_names[plan->payload]));
    return object;
}

void bench_print_json(const struct bench_options *options, const struct bench_outcome *outcome)
{
    const struct load_plan *plan = &options->plan;
    const struct load_result *result = outcome->result;
    json_t *check = json_pack("{ss}", "result", check_names[outcome->check]);
    json_t *produce = plan->producers > 0 ? tally_json(plan, &result->tallies.produced) : NULL;
    json_t *fetch = plan->consumers > 0 ? tally_json(plan, &result->tallies.fetched) : NULL;
    json_t *commit = plan->groups > 0 ? commits_json(&result->tallies.committed) : NULL;

    put_count(check, "records", result->checked_records);
    put_count(check, "unchecked_records", result->unchecked_records);
    if (fetch != NULL)
        put_count(fetch, "expired_records", result->tallies.fetched.expired_records);
    if (options->histogram) {
        put_histogram(produce, &result->tallies.produced);
        put_histogram(fetch, &result->tallies.fetched);
        put_histogram(commit, &result->tallies.committed);
    }

    json_t *report = json_pack(
        "{ss so? so so* so* so* so sf sb so?}", "mode", bench_mode_names[plan->mode], "topic",
        json_string(result->topic), "settings", settings_json(options, result), "produce", produce,
        "fetch", fetch, "commit", commit, "check", check, "cpu_seconds", outcome->cpu_seconds,
        "interrupted", outcome->interrupted, "error", json_string(outcome->failure));

    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7));
    putchar('\n');
    json_decref(report);
}
