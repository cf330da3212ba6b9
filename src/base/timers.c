/* Each timer records its slot in the heap, so it can be moved or removed in logarithmic time. */
#include "millrace/base/timers.h"

static void place(timer_heap *heap, struct timer *timer, size_t slot)
{
    heap->items[slot] = timer;
    timer->slot = slot;
}

/* Moves the timer up or down from a vacant slot until the heap is in order. */
static void sift(timer_heap *heap, struct timer *timer, size_t slot)
{
    struct timer **items = heap->items;

    for (; slot > 1 && timer->deadline_ns < items[slot / 2]->deadline_ns; slot /= 2)
        place(heap, items[slot / 2], slot);
    for (size_t child = slot * 2; child < heap->count; slot = child, child *= 2) {
        if (child + 1 < heap->count && items[child + 1]->deadline_ns < items[child]->deadline_ns)
            child++;
        if (timer->deadline_ns <= items[child]->deadline_ns)
            break;
        place(heap, items[child], slot);
    }
    place(heap, timer, slot);
}

void timer_heap_put(timer_heap *heap, struct timer *timer, int64_t deadline_ns)
{
    timer->deadline_ns = deadline_ns;
    if (heap->count == 0)
        VECTOR_PUSH(heap, NULL);
    if (timer->slot == 0) {
        timer->slot = heap->count;
        VECTOR_PUSH(heap, timer);
    }
    sift(heap, timer, timer->slot);
}

void timer_heap_remove(timer_heap *heap, struct timer *timer)
{
    if (timer->slot == 0)
        return;

    struct timer *last = heap->items[--heap->count];

    if (last != timer)
        sift(heap, last, timer->slot);
    timer->slot = 0;
}

void timer_heap_fire(timer_heap *heap, int64_t now_ns)
{
    while (timer_heap_next_ns(heap) <= now_ns) {
        struct timer *timer = heap->items[1];

        timer_heap_remove(heap, timer);
        timer->fire(timer);
    }
}
