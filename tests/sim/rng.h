/*
 * A seeded random number generator (SplitMix64). A simulation draws every choice from one, so a
 * seed replays exactly. Adding, removing or reordering a draw changes what every seed does.
 */
#pragma once

#include "millrace/base/common.h"

struct rng {
    uint64_t state;
};

static inline uint64_t rng_next(struct rng *rng)
{
    uint64_t value = rng->state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* A uniform number from `low` to `high`, both included. */
static inline int64_t rng_between(struct rng *rng, int64_t low, int64_t high)
{
    return low + (int64_t)(rng_next(rng) % (uint64_t)(high - low + 1));
}

/* True once in `chances` calls on average. With 0 it is never true, and draws nothing. */
static inline bool rng_one_in(struct rng *rng, int64_t chances)
{
    return chances > 0 && rng_between(rng, 1, chances) == 1;
}

/* A number that is roughly log-uniform: each doubling from `low` to `high` is equally likely. */
static inline int64_t rng_scaled(struct rng *rng, int64_t low, int64_t high)
{
    int64_t doublings = rng_between(rng, 0, 63 - __builtin_clzll(high / low));

    return rng_between(rng, low << doublings, MIN(high, 2 * (low << doublings)));
}

static inline void rng_fill(struct rng *rng, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)rng_next(rng);
}
