/*
 * uthash for keys that clients choose. In a file that includes this, tables hash under a secret of
 * the process, so that no one can put all their keys in one bucket. Tables are walked in the order
 * of insertion, so the secret changes no behaviour, and a seeded run still replays.
 */
#pragma once

#include "millrace/base/slice.h"

#include <uthash.h>

unsigned keyed_hash(struct slice key);

#undef HASH_FUNCTION
#define HASH_FUNCTION(key, size, hash) ((hash) = keyed_hash(slice_of(key, size)))
