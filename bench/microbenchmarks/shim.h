/*
 * Google Benchmark for C. A benchmark sets up, times one loop, and cleans up:
 *
 *     static void lookup(struct micro *micro, int64_t entries)
 *     {
 *         for (int64_t left = micro_start(micro); left > 0; left--)
 *             MICRO_KEEP(...);
 *         micro_stop(micro, (struct micro_work){.items = 1});
 *     }
 *     MICRO("index/lookup/1000", lookup, 1000)
 */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct micro;

/* What one iteration does. A rate is reported for each that is not zero. */
struct micro_work {
    int64_t bytes;
    int64_t items;
};

void micro_register(const char *name, void (*run)(struct micro *micro, int64_t argument),
                    int64_t argument);

/* Starts the clock, and returns how many iterations to run. */
int64_t micro_start(struct micro *micro);
void micro_stop(struct micro *micro, struct micro_work work);

#ifdef __cplusplus
}
#endif

/* Keeps the compiler from dropping the work that gave a value. */
#define MICRO_KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

#define MICRO(name, run, argument) MICRO_NUMBERED(name, run, argument, __COUNTER__)
#define MICRO_NUMBERED(name, run, argument, number) MICRO_DEFINE(name, run, argument, number)
#define MICRO_DEFINE(name, run, argument, number)                    \
    __attribute__((constructor)) static void register_##number(void) \
    {                                                                \
        micro_register(name, run, argument);                         \
    }
