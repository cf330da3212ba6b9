/* A limit is named only on evidence for it. The lack of evidence for the others is not enough. */
#include "analysis.h"

#include <stdlib.h>

/* These are fractions of the time. */
static const double SATURATED = 0.85, SLIGHT = 0.15, DISK_SATURATED = 0.75, THROTTLED = 0.1;
/* When the trial has every CPU, the kernel's threads need some of them too. */
static const double SHARED_SATURATED = 0.75;
/* A filesystem's own writes count as other traffic, so only a large amount disturbs a trial. */
static const double OTHER_DISK_SHARE = 0.5, OTHER_DISK_MB_PER_S = 20;
static const double NEAR_BEST = 0.95;

static double most_others(const struct trial_evidence *evidence)
{
    return MAX(evidence->shards.others, evidence->generator.others);
}

static double most_stolen(const struct trial_evidence *evidence)
{
    return MAX(evidence->shards.stolen, evidence->generator.stolen);
}

unsigned evidence_disturbances(const struct trial_evidence *evidence)
{
    unsigned found = 0;

    if (most_others(evidence) >= SLIGHT)
        found |= DISTURBED_BY_CPU_USE;
    if (most_stolen(evidence) >= SLIGHT)
        found |= DISTURBED_BY_STEAL;
    if (evidence->knows_disk &&
        evidence->other_disk_mb_per_s >=
            MAX(OTHER_DISK_MB_PER_S, OTHER_DISK_SHARE * evidence->own_disk_mb_per_s))
        found |= DISTURBED_BY_DISK_USE;
    return found;
}

static bool has_time_to_spare(const struct cpu_use *use)
{
    return use->least_idle >= SLIGHT;
}

enum limit evidence_limit(const struct trial_evidence *evidence)
{
    const struct cpu_use *shards = &evidence->shards, *generator = &evidence->generator;
    const struct cpu_use *sides[] = {shards, generator};
    unsigned disturbances = evidence_disturbances(evidence);

    /* A throttled process leaves its CPUs idle, and so looks as if it waited for the disk. */
    if (evidence->throttled >= THROTTLED)
        return LIMIT_THROTTLING;
    if (shards->own >= SATURATED)
        return LIMIT_SHARDS;
    if (generator->own >= SATURATED)
        return LIMIT_GENERATOR;
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (!has_time_to_spare(sides[i]) && MAX(sides[i]->others, sides[i]->stolen) >= SLIGHT)
            return sides[i]->others >= sides[i]->stolen ? LIMIT_OTHERS : LIMIT_STEAL;
    /* Together they filled the CPUs, so the shards lacked whatever the generator took. */
    if (evidence->has_same_cpus && !has_time_to_spare(shards) &&
        shards->own + generator->own >= SHARED_SATURATED)
        return generator->own < SLIGHT ? LIMIT_SHARDS : LIMIT_GENERATOR;
    /*
     * One full CPU can hold up all the rest. So can waits for a CPU that others use, even if it is
     * idle at other times.
     */
    if (!has_time_to_spare(shards) || !has_time_to_spare(generator) ||
        (disturbances & (DISTURBED_BY_CPU_USE | DISTURBED_BY_STEAL)) != 0)
        return LIMIT_UNCLEAR;
    if (!evidence->knows_disk || evidence->disk_busy < DISK_SATURATED)
        return LIMIT_UNCLEAR;
    return (disturbances & DISTURBED_BY_DISK_USE) != 0 ? LIMIT_OTHERS : LIMIT_DISK;
}

static int compare_figures(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* Sorts the figures. */
static struct spread spread_of(double *figures, size_t count)
{
    qsort(figures, count, sizeof(*figures), compare_figures);
    return (struct spread){.median = (figures[(count - 1) / 2] + figures[count / 2]) / 2,
                           .least = figures[0],
                           .most = figures[count - 1]};
}

struct shard_result trials_summarise(int shard_count, const struct trial *trials, size_t count)
{
    struct shard_result result = {.shard_count = shard_count, .knows_disk = true};
    double megabytes[TRIALS_MAX], records[TRIALS_MAX], latencies[TRIALS_MAX];
    size_t votes[LIMIT_COUNT] = {0};

    CHECK(count > 0 && count <= TRIALS_MAX);
    for (size_t i = 0; i < count; i++) {
        const struct trial_evidence *evidence = &trials[i].evidence;
        enum limit limit = evidence_limit(evidence);

        megabytes[i] = trials[i].mb_per_s;
        records[i] = trials[i].records_per_s;
        latencies[i] = trials[i].p99_ms;
        result.shards_busy += evidence->shards.own / (double)count;
        result.generator_busy += evidence->generator.own / (double)count;
        result.disk_busy += evidence->disk_busy / (double)count;
        result.others = MAX(result.others, most_others(evidence));
        result.stolen = MAX(result.stolen, most_stolen(evidence));
        result.throttled = MAX(result.throttled, evidence->throttled);
        result.knows_disk &= evidence->knows_disk;
        result.disturbances |= evidence_disturbances(evidence);
        if (++votes[limit] > count / 2)
            result.limit = limit;
    }
    if (result.limit == LIMIT_DISK && result.disturbances != 0)
        result.limit = LIMIT_UNCLEAR;
    result.mb_per_s = spread_of(megabytes, count);
    result.records_per_s = spread_of(records, count);
    result.p99_ms = spread_of(latencies, count);
    return result;
}

static bool is_far_ahead(const struct spread *a, const struct spread *b)
{
    return b->median < NEAR_BEST * a->median;
}

/* Every trial of `a` beat every trial of `b`, and the medians differ by more than either varied. */
static bool is_clearly_ahead(const struct spread *a, const struct spread *b)
{
    return is_far_ahead(a, b) && a->least > b->most &&
           a->median - b->median > MAX(a->most - a->least, b->most - b->least);
}

static bool is_beaten(const struct shard_result *result, const result_vector *results)
{
    VECTOR_EACH(other, results)
        if (is_clearly_ahead(&other->mb_per_s, &result->mb_per_s))
            return true;
    return false;
}

struct shard_choice results_choose(const result_vector *results)
{
    CHECK(results->count > 0 && results->items != NULL);

    struct shard_choice choice = {.chosen = results->items, .fastest = results->items};

    VECTOR_EACH(result, results)
        if (result->mb_per_s.median > choice.fastest->mb_per_s.median)
            choice.fastest = result;
    while (choice.chosen < choice.fastest && is_beaten(choice.chosen, results))
        choice.chosen++;
    choice.is_within_spread = is_far_ahead(&choice.fastest->mb_per_s, &choice.chosen->mb_per_s);
    return choice;
}
