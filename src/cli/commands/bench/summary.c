/* Prints a load's progress on standard error, and a summary of its result on standard output. */
#include "words.h"

#include <stdio.h>

#define INDENT "          "

static void print_pace(const struct load_plan *plan, const char *verb,
                       const struct load_tally *tally)
{
    double seconds = (double)tally->elapsed_ns / 1e9;

    fprintf(stderr, "  %s %9.0f records/s %7.1f MB/s", verb, (double)tally->records / seconds,
            (double)bench_bytes(plan, tally->records, tally->batch_bytes) / seconds / 1e6);
    if (tally->latency_ns.count > 0)
        fprintf(stderr, "  p99 %7.2f ms",
                (double)histogram_percentile(&tally->latency_ns, 990) / NS_PER_MS);
}

void bench_print_progress(const struct load_plan *plan, int64_t elapsed_ms,
                          const struct load_tallies *latest)
{
    if (elapsed_ms <= 0) {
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
                (double)latest->committed.requests * 1e9 / (double)latest->committed.elapsed_ns);
    fputc('\n', stderr);
}

static void print_broker_and_topic(struct arena *arena, const json_t *result)
{
    const json_t *broker = json_object_get(result, "broker");
    const json_t *topic = json_object_get(result, "topic_settings");
    const char *setting = json_string_value(json_at_path(topic, "durability.setting"));

    output_line("Broker    %s, %s, %s", words_broker(arena, result),
                words_count(arena, real_at(broker, "count"), "broker", "brokers"),
                text_at(broker, "security_protocol"));
    if (text_at(broker, "inferred_from") != NULL)
        output_line(INDENT "inferred from %s; the protocol names no product or version",
                    text_at(broker, "inferred_from"));
    output_line("Topic     %s, %s, min.insync.replicas=%s",
                words_count(arena, json_number_value(json_at_path(result, "settings.partitions")),
                            "partition", "partitions"),
                words_count(arena, real_at(topic, "replicas"), "replica", "replicas"),
                text_at(json_object_get(topic, "configs"), "min.insync.replicas") ?: "unknown");
    output_line(INDENT "durability: %s (%s)", words_durability(result),
                setting ?: "the broker did not describe the topic");
}

static void print_load(struct arena *arena, const json_t *result)
{
    const json_t *settings = json_object_get(result, "settings");
    const char *name = text_at(result, "preset") ?: text_at(result, "mode");
    const char *consumers =
        words_count(arena, real_at(settings, "consumers"), "consumer", "consumers");
    const char *pace = "flat out";

    if (number_at(settings, "producers") == 0) {
        output_line("Load      %s: %s", name, consumers);
        return;
    }
    if (number_at(settings, "rate") > 0)
        pace = words_format(arena, "%s records/s with %s arrivals",
                            words_number(arena, real_at(settings, "rate")),
                            text_at(settings, "arrivals"));
    output_line("Load      %s: %s, %s, %s, acks=%s", name,
                words_count(arena, real_at(settings, "producers"), "producer", "producers"),
                consumers, pace,
                number_at(settings, "acks") < 0 ? "all"
                                                : words_number(arena, real_at(settings, "acks")));
    output_line(INDENT "%" PRId64 " B keys, %" PRId64
                       " B %s values, codec %s, %s in a batch, %s in a request",
                number_at(settings, "key_bytes"), number_at(settings, "record_bytes"),
                text_at(settings, "payload"), text_at(settings, "codec"),
                words_count(arena, real_at(settings, "records_per_batch"), "record", "records"),
                words_count(arena, real_at(settings, "batches_per_request"), "batch", "batches"));
}

static void print_latency(const char *name, const json_t *side)
{
    const json_t *latency = json_object_get(side, "latency_ms");

    if (json_is_object(latency))
        printf(INDENT "%s, ms:  p50 %.2f  p99 %.2f  p99.9 %.2f  max %.2f\n", name,
               real_at(latency, "p50"), real_at(latency, "p99"), real_at(latency, "p999"),
               real_at(latency, "max"));
}

static void print_records(const char *verb, const char *latency_name, const json_t *side)
{
    double seconds = real_at(side, "seconds");

    if (side == NULL)
        return;
    printf("%-9s %" PRId64 " records, %.1f MB, in %.2f s\n", verb, number_at(side, "records"),
           real_at(side, "bytes") / 1e6, seconds);
    printf(INDENT "%.0f records/s, %.1f MB/s (%.1f MB/s of batches), %.0f requests/s\n",
           real_at(side, "records_per_s"), real_at(side, "mb_per_s"),
           seconds > 0 ? real_at(side, "batch_bytes") / seconds / 1e6 : 0,
           real_at(side, "requests_per_s"));
    print_latency(latency_name, side);
    if (number_at(side, "expired_records") > 0)
        printf(INDENT "%" PRId64 " records expired before they were read\n",
               number_at(side, "expired_records"));
}

static void print_commits(struct arena *arena, const json_t *result)
{
    const json_t *commit = json_object_get(result, "commit");

    if (commit == NULL)
        return;
    printf("Committed %s in %s, %.0f commits/s\n",
           words_count(arena, real_at(commit, "requests"), "time", "times"),
           words_count(arena, real_at(json_object_get(result, "settings"), "groups"), "group",
                       "groups"),
           real_at(commit, "requests_per_s"));
    print_latency("to acknowledgement", commit);
}

static void print_pauses(struct arena *arena, const json_t *result)
{
    int64_t resent = number_at(json_object_get(result, "produce"), "resent_batches");

    EACH_JSON(pause, json_object_get(result, "pauses"))
        output_line("Paused    %s", words_pause(arena, pause));
    if (resent > 0)
        output_line(INDENT "%s sent again",
                    words_count(arena, (double)resent, "batch was", "batches were"));
}

static void print_check(const json_t *result)
{
    const json_t *check = json_object_get(result, "check");

    if (strcmp(text_at(check, "result"), "passed") != 0)
        return;
    printf("Checked   %" PRId64 " records: none lost, repeated, moved or changed\n",
           number_at(check, "records"));
    if (number_at(check, "unchecked_records") > 0)
        printf(INDENT "%" PRId64 " more had expired, or were too far back to check\n",
               number_at(check, "unchecked_records"));
    if (json_object_get(result, "commit") != NULL)
        puts(INDENT "and each group has the offsets that it last committed");
}

static void print_cpu(struct arena *arena, const json_t *result)
{
    const json_t *cpu = json_object_get(result, "broker_cpu");

    if (text_at(cpu, "problem") != NULL) {
        output_line("CPU       broker: not measured: %s", text_at(cpu, "problem"));
    } else {
        output_line("CPU       broker: %s s/GB, %s us/record (%.2f s in %s)",
                    words_number(arena, real_at(cpu, "s_per_gb")),
                    words_number(arena, real_at(cpu, "us_per_record")), real_at(cpu, "seconds"),
                    words_count(arena, real_at(cpu, "processes"), "process", "processes"));
    }
    printf(INDENT "load generator: %.2f s\n", real_at(result, "generator_cpu_seconds"));
}

void bench_print_summary(const json_t *result)
{
    struct arena arena = {0};
    bool is_fetch = json_object_get(result, "produce") == NULL;

    if (text_at(result, "label") != NULL)
        output_line("Label     %s", text_at(result, "label"));
    print_broker_and_topic(&arena, result);
    print_load(&arena, result);
    output_line("Run from  %s", words_host(&arena, result));
    output_line("Date      %s", text_at(result, "date"));
    putchar('\n');
    print_records("Produced", "to acknowledgement", json_object_get(result, "produce"));
    print_records("Fetched", is_fetch ? "round trip" : "end to end",
                  json_object_get(result, "fetch"));
    print_commits(&arena, result);
    print_pauses(&arena, result);
    print_check(result);
    print_cpu(&arena, result);
    EACH_JSON(warning, json_object_get(result, "warnings"))
        output_line("Warning   %s", json_string_value(warning));
    arena_free(&arena);
}
