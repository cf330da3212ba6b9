/* Seeded random numbers (SplitMix64), so that a seed replays exactly. */
#pragma once

#include "millrace/base/common.h"

struct dice {
    uint64_t state;
};

static inline uint64_t dice_next(struct dice *dice)
{
    uint64_t value = dice->state += 0x9e3779b97f4a7c15;

    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* Both ends included. */
static inline int64_t dice_between(struct dice *dice, int64_t low, int64_t high)
{
    return low + (int64_t)(dice_next(dice) % (uint64_t)(high - low + 1));
}

static inline bool dice_one_in(struct dice *dice, int64_t chances)
{
    return chances > 0 && dice_between(dice, 1, chances) == 1;
}

/* As likely to be of one order of magnitude as of another. */
static inline int64_t dice_scaled(struct dice *dice, int64_t low, int64_t high)
{
    int64_t doublings = dice_between(dice, 0, 63 - __builtin_clzll(high / low));

    return dice_between(dice, low << doublings, MIN(high, 2 * (low << doublings)));
}

static inline void dice_fill(struct dice *dice, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)dice_next(dice);
}
