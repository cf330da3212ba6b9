/* A result may have come from a file, so any value here may be missing. */
#include "words.h"

#include <math.h>

/* A paced run that falls this far short of its rate has not kept up. */
#define RATE_TOLERANCE 0.9

json_t *json_at_path(const json_t *object, const char *path)
{
    size_t size = strcspn(path, ".");
    json_t *value = json_object_getn(object, path, size);

    while (path[size] != '\0') {
        path += size + 1;
        size = strcspn(path, ".");
        value = json_object_getn(value, path, size);
    }
    return value;
}

const char *words_number(struct arena *arena, double number)
{
    double size = fabs(number);

    if (size < 100 && number != round(number))
        return words_format(arena, "%.*f", (size < 10) + (size < 1) + 1, number);

    const char *digits = words_format(arena, "%.0f", size);
    size_t count = strlen(digits);
    char *text = arena_allocate(arena, 2 * count + 2), *end = text;

    if (number < 0)
        *end++ = '-';
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && (count - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return text;
}

const char *words_count(struct arena *arena, double count, const char *singular, const char *plural)
{
    return words_format(arena, "%s %s", words_number(arena, count), count == 1 ? singular : plural);
}

const char *words_broker(struct arena *arena, const json_t *result)
{
    const json_t *broker = json_object_get(result, "broker");

    if (text_at(broker, "name") == NULL)
        return "Unidentified broker";
    return words_format(arena, "%s %s", text_at(broker, "name"),
                        text_at(broker, "version") ?: "(version unknown)");
}

const char *words_durability(const json_t *result)
{
    const json_t *flushes = json_at_path(result, "topic_settings.durability.flushes_before_ack");

    if (!json_is_boolean(flushes))
        return "unknown";
    return json_is_true(flushes) ? "flushed before acknowledgement"
                                 : "not flushed before acknowledgement";
}

const char *words_host(struct arena *arena, const json_t *result)
{
    const json_t *host = json_object_get(result, "host");

    return words_format(
        arena, "%s, %s of %s, %.0f GiB, Linux %s", text_at(host, "name") ?: "unknown",
        words_count(arena, real_at(host, "cpus"), "CPU", "CPUs"),
        text_at(host, "cpu") ?: "an unknown model", real_at(host, "memory_bytes") / GIB,
        text_at(host, "kernel") ?: "of unknown version");
}

const char *words_pause(struct arena *arena, const json_t *pause)
{
    double start_s = real_at(pause, "start_s");

    return words_format(arena, "%.3f s, %s: %s", real_at(pause, "seconds"),
                        start_s < 0 ? "from the warm-up"
                                    : words_format(arena, "at %.1f s", start_s),
                        text_at(pause, "cause") ?: "");
}

static const char *missed_rate(struct arena *arena, const json_t *result)
{
    const json_t *produce = json_object_get(result, "produce");
    double offered = json_number_value(json_at_path(result, "settings.rate"));
    double achieved = real_at(produce, "records_per_s");

    /* With few requests, chance alone can leave the rate short. */
    if (achieved >= offered * RATE_TOLERANCE || real_at(produce, "requests") < 1000)
        return NULL;
    return words_format(
        arena, "reached %s of the %s records/s offered, so latency includes time in a queue",
        words_number(arena, achieved), words_number(arena, offered));
}

static const char *unmeasured_brokers(struct arena *arena, const json_t *result)
{
    double measured = json_number_value(json_at_path(result, "broker_cpu.processes"));
    double brokers = json_number_value(json_at_path(result, "broker.count"));

    if (measured == 0 || measured >= brokers)
        return NULL;
    return words_format(arena, "the CPU of only %.0f of %.0f brokers was measured", measured,
                        brokers);
}

static const char *replicas_out_of_sync(struct arena *arena, const json_t *result)
{
    double in_sync = json_number_value(json_at_path(result, "topic_settings.in_sync_replicas"));
    double replicas = json_number_value(json_at_path(result, "topic_settings.replicas"));

    if (in_sync == 0 || in_sync >= replicas)
        return NULL;
    return words_format(arena, "only %.0f of a partition's %.0f replicas were in sync at the start",
                        in_sync, replicas);
}

static const char *nothing_counted(const json_t *result)
{
    const json_t *side = json_object_get(result, "produce") ?: json_object_get(result, "fetch");

    return real_at(side, "records") == 0 ? "no records were counted" : NULL;
}

json_t *words_warnings(const json_t *result)
{
    struct arena arena = {0};
    const char *texts[] = {nothing_counted(result), missed_rate(&arena, result),
                           replicas_out_of_sync(&arena, result),
                           unmeasured_brokers(&arena, result)};
    json_t *warnings = json_array();

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i] != NULL)
            json_array_append_new(warnings, json_string(texts[i]));
    arena_free(&arena);
    return warnings;
}
