/* Draws conclusions from the trials' measurements, without any I/O. */
#include "tune.h"

static const double SATURATED = 0.85, NEAR_BEST = 0.95;
/*
 * When shards and generator share all the CPUs, the kernel's threads use those too. The two then
 * saturate them at a lower figure.
 */
static const double SHARED_SATURATED = 0.75, SLIGHT = 0.15;

/*
 * The load goes over loopback. So if both sides have CPU to spare, they can only be waiting for the
 * disk.
 */
enum limit trial_limit(const struct trial *trial)
{
    if (trial->is_shared && trial->shards_busy + trial->generator_busy < SHARED_SATURATED)
        return LIMIT_DISK;
    if (trial->is_shared)
        return trial->generator_busy < SLIGHT ? LIMIT_SHARDS : LIMIT_GENERATOR;
    if (trial->shards_busy >= SATURATED)
        return LIMIT_SHARDS;
    return trial->generator_busy >= SATURATED ? LIMIT_GENERATOR : LIMIT_DISK;
}

const struct trial *trials_choose(const trial_vector *trials)
{
    const struct trial *chosen = trials->items;
    double best = 0;

    VECTOR_EACH(trial, trials)
        best = MAX(best, trial->mb_per_s);
    while (chosen->mb_per_s < NEAR_BEST * best)
        chosen++;
    return chosen;
}
