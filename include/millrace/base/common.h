/* What every file needs: fixed-width types, assertions and a little arithmetic. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* now, so that it cannot replace MIN and MAX later */

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define KIB ((int64_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define NS_PER_US ((int64_t)1000)
#define NS_PER_MS (1000 * NS_PER_US)
#define NS_PER_SECOND (1000 * NS_PER_MS)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/*
 * libc's MIN and MAX evaluate an argument twice, so MAX(0, deadline - clock()) could be negative.
 * These evaluate each argument once.
 */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(<, a, b, __COUNTER__)
#define MAX(a, b) CHOOSE(>, a, b, __COUNTER__)

/*
 * Each use gets variables with a unique number, so that nested uses do not shadow each other. The
 * extra macro makes the preprocessor expand __COUNTER__ before it is pasted.
 */
#define CHOOSE(order, a, b, number) CHOOSE_AS(order, a, b, number)
#define CHOOSE_AS(order, a, b, n)                            \
    ({                                                       \
        const __auto_type first_##n = (a);                   \
        const __auto_type second_##n = (b);                  \
        first_##n order second_##n ? first_##n : second_##n; \
    })

/* Stops the process on a bug. Always on, and never applied to bytes from a network or a disk. */
#define CHECK(condition) \
    (__builtin_expect(!!(condition), 1) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))

_Noreturn void check_failed(const char *condition, const char *file, int line);

static inline int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return MAX(low, MIN(value, high));
}
