/* Caller-owned timers, in order of their deadlines. The heap reads no clock. */
#pragma once

#include "millrace/base/vector.h"

/* Zero it and set `fire` before first use. */
struct timer {
    void (*fire)(struct timer *timer);
    int64_t deadline_ns;
    size_t slot; /* 0 while stopped */
};

/* A binary min-heap whose root is in slot 1. All zeroes is an empty heap. */
typedef VECTOR(struct timer *) timer_heap;

/* Putting a running timer moves it, and removing a stopped one does nothing. */
void timer_heap_put(timer_heap *heap, struct timer *timer, int64_t deadline_ns);
void timer_heap_remove(timer_heap *heap, struct timer *timer);

/* Stops and fires each timer that is due, the earliest first. */
void timer_heap_fire(timer_heap *heap, int64_t now_ns);

/* The earliest deadline, or INT64_MAX if the heap is empty. */
static inline int64_t timer_heap_next_ns(const timer_heap *heap)
{
    return heap->count > 1 ? heap->items[1]->deadline_ns : INT64_MAX;
}

static inline bool timer_is_running(const struct timer *timer)
{
    return timer->slot != 0;
}
