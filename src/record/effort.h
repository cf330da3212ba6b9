/*
 * How validation, searches by time and the conversion of old messages count their work against
 * their limits. Runs on the thread that does the work.
 */
#pragma once

#include "decompress.h"
#include "millrace/record/validate.h"

/* A decoder's step may yield nothing, and still build tables for some microseconds. */
enum { STEP_EFFORT = 8 * KIB };

static inline bool budget_allows_effort(const struct batch_budget *budget, int64_t effort)
{
    if (budget->is_cancelled != NULL &&
        atomic_load_explicit(budget->is_cancelled, memory_order_relaxed))
        return false;
    return budget->effort == 0 || effort <= budget->effort;
}

static inline bool budget_allows_holding(const struct batch_budget *budget, int64_t size)
{
    return budget->held_bytes == 0 || size <= budget->held_bytes;
}

static inline bool give_up(struct batch_validation *result)
{
    result->verdict = BATCH_UNFINISHED;
    result->reason = "the broker stopped validating the batch";
    return false;
}

/* Both are told what the work needs next. If they return false, they have set the verdict. */
static inline bool spend_effort(struct batch_validation *result, const struct batch_rules *rules,
                                int64_t effort)
{
    result->effort += effort;
    return budget_allows_effort(&rules->budget, result->effort) || give_up(result);
}

static inline bool hold_bytes(struct batch_validation *result, const struct batch_rules *rules,
                              int64_t size)
{
    if (rules->max_held_bytes > 0 && size > rules->max_held_bytes) {
        result->verdict = BATCH_TOO_LARGE;
        result->reason = "decompressing the records takes more memory than the broker allows";
        return false;
    }
    result->held_bytes = MAX(result->held_bytes, size);
    return budget_allows_holding(&rules->budget, size) || give_up(result);
}
