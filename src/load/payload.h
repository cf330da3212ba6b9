/* Generates the keys and values of the load's records. The same seed gives the same bytes. */
#pragma once

#include "millrace/load/load.h"

/* Scrambles the bits of a value, one to one (SplitMix64's last step). */
static inline uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

/* A random number above 0 and below 1. It advances the seed. */
double payload_draw_fraction(uint64_t *seed);

/* Fills `key` with hexadecimal digits, and advances the seed. */
void payload_fill_key(uint64_t *seed, uint8_t *key, size_t size);

/* Fills `value` with the given kind of payload, and advances the seed. */
void payload_fill(enum load_payload payload, uint64_t *seed, uint8_t *value, size_t size);
