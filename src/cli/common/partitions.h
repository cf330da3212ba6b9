/*
 * A set of partitions. It is a JSON object whose values are rows such as {topic, partition}, to
 * which a command adds columns of its own.
 */
#pragma once

#include "output.h"

/* Returns the partition's row, or NULL if it is not in the set. */
json_t *partitions_find(const json_t *set, const char *topic, int64_t partition);
/* Returns the partition's row, which it first adds if need be. */
json_t *partitions_row(json_t *set, const char *topic, int64_t partition);
void partitions_remove(json_t *set, const char *topic, int64_t partition);

/* Frees the set, and returns a new array of its rows, sorted by topic and partition. */
json_t *partitions_sorted(json_t *set);
