/* A set of partitions: a JSON object whose values are rows of {topic, partition, ...}. */
#pragma once

#include "output.h"

/* NULL if it is not there. */
json_t *partitions_find(const json_t *set, const char *topic, int64_t partition);
/* Adds it first, if need be. */
json_t *partitions_row(json_t *set, const char *topic, int64_t partition);
void partitions_remove(json_t *set, const char *topic, int64_t partition);

/* Takes the set, and returns its rows in order. */
json_t *partitions_sorted(json_t *set);
