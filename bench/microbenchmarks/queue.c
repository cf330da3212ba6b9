/*
 * A shard's mailbox beside the alternative, a single-producer ring from each sender.
 *
 * idle        the receiver looks for messages and finds none, as on most turns of its loop
 * local       one thread puts a message and takes it, so no cache line moves
 * round_trip  one message goes to another thread and back
 * burst       BURST messages are under way between two threads; the time is for one round trip
 *
 * The number after `rings` is how many senders the receiver polls. One thread plays all senders in
 * turn, so none of this shows senders contending for a mailbox. The rings also skip the fence that
 * waking a sleeping receiver needs, which the mailbox pays for.
 */
#include "shim.h"

#include "millrace/base/memory.h"
#include "millrace/loop/mailbox.h"

#include <pthread.h>
#include <string.h>

enum { CACHE_LINE_BYTES = 64, RING_SLOTS = 256, BURST = 64, MAILBOX = 0 };

struct ring {
    _Alignas(CACHE_LINE_BYTES) atomic_size_t put_count;
    _Alignas(CACHE_LINE_BYTES) atomic_size_t taken_count;
    _Alignas(CACHE_LINE_BYTES) size_t taken_count_seen; /* the sender's copy, refreshed when full */
    _Alignas(CACHE_LINE_BYTES) struct message *slots[RING_SLOTS];
};

/* Either a mailbox or `ring_count` rings. */
struct inbox {
    struct mailbox mailbox;
    _Alignas(CACHE_LINE_BYTES) struct ring *rings;
    size_t ring_count;
    _Alignas(CACHE_LINE_BYTES) size_t next_ring; /* the sender's */
};

/* Each message has its own cache line, as it would inside a request. */
struct letter {
    _Alignas(CACHE_LINE_BYTES) struct message message;
    int64_t hops;
};

static void ring_put(struct ring *ring, struct message *message)
{
    size_t count = atomic_load_explicit(&ring->put_count, memory_order_relaxed);

    while (count - ring->taken_count_seen == RING_SLOTS)
        ring->taken_count_seen = atomic_load_explicit(&ring->taken_count, memory_order_acquire);
    ring->slots[count % RING_SLOTS] = message;
    atomic_store_explicit(&ring->put_count, count + 1, memory_order_release);
}

static size_t ring_take(struct ring *ring, struct message **taken)
{
    size_t first = atomic_load_explicit(&ring->taken_count, memory_order_relaxed);
    size_t end = atomic_load_explicit(&ring->put_count, memory_order_acquire);

    if (first == end)
        return 0;
    for (size_t i = first; i < end; i++)
        *taken++ = ring->slots[i % RING_SLOTS];
    atomic_store_explicit(&ring->taken_count, end, memory_order_release);
    return end - first;
}

static void inbox_open(struct inbox *inbox, int64_t ring_count)
{
    size_t size = (size_t)ring_count * sizeof(struct ring);

    *inbox = (struct inbox){.ring_count = (size_t)ring_count};
    inbox->rings = memset(memory_aligned(CACHE_LINE_BYTES, size), 0, size);
}

static void inbox_put(struct inbox *inbox, struct message *message)
{
    CONTAINER_OF(message, struct letter, message)->hops++;
    if (inbox->ring_count == MAILBOX) {
        MICRO_KEEP(mailbox_put(&inbox->mailbox, message));
        return;
    }
    ring_put(&inbox->rings[inbox->next_ring], message);
    if (++inbox->next_ring == inbox->ring_count)
        inbox->next_ring = 0;
}

/* At most BURST messages exist, so they all fit. */
static size_t inbox_take(struct inbox *inbox, struct message *taken[static BURST])
{
    struct ring *end = inbox->rings + inbox->ring_count;
    size_t count = 0;

    if (inbox->ring_count == MAILBOX)
        for (struct message *next = mailbox_take(&inbox->mailbox); next != NULL; next = next->next)
            taken[count++] = next;
    for (struct ring *ring = inbox->rings; ring < end; ring++)
        count += ring_take(ring, taken + count);
    return count;
}

static void time_one_thread(struct micro *micro, int64_t ring_count, size_t messages)
{
    struct inbox inbox;
    struct letter letter = {0};
    struct message *taken[BURST];

    inbox_open(&inbox, ring_count);
    for (int64_t left = micro_start(micro); left > 0; left--) {
        if (messages > 0)
            inbox_put(&inbox, &letter.message);
        CHECK(inbox_take(&inbox, taken) == messages);
    }
    micro_stop(micro, (struct micro_work){0});
    free(inbox.rings);
}

struct exchange {
    struct inbox there;
    struct inbox back;
    _Alignas(CACHE_LINE_BYTES) atomic_bool over;
};

static size_t pass_on(struct inbox *from, struct inbox *to)
{
    struct message *taken[BURST];
    size_t count = inbox_take(from, taken);

    for (size_t i = 0; i < count; i++)
        inbox_put(to, taken[i]);
    return count;
}

static void *echo(void *argument)
{
    struct exchange *exchange = argument;

    while (!atomic_load_explicit(&exchange->over, memory_order_relaxed))
        pass_on(&exchange->there, &exchange->back);
    return NULL;
}

static void time_two_threads(struct micro *micro, int64_t ring_count, size_t messages)
{
    struct exchange exchange = {.over = false};
    struct letter letters[BURST] = {0};
    pthread_t thread;

    inbox_open(&exchange.there, ring_count);
    inbox_open(&exchange.back, ring_count);
    CHECK(pthread_create(&thread, NULL, echo, &exchange) == 0);
    for (size_t i = 0; i < messages; i++)
        inbox_put(&exchange.there, &letters[i].message);
    for (int64_t left = micro_start(micro); left > 0;)
        left -= (int64_t)pass_on(&exchange.back, &exchange.there);
    micro_stop(micro, (struct micro_work){0});
    atomic_store(&exchange.over, true);
    CHECK(pthread_join(thread, NULL) == 0);
    free(exchange.there.rings);
    free(exchange.back.rings);
}

#define COMPARE(name, time, messages)                         \
    static void name(struct micro *micro, int64_t ring_count) \
    {                                                         \
        time(micro, ring_count, messages);                    \
    }                                                         \
    MICRO("queue/" #name "/mailbox", name, MAILBOX)           \
    MICRO("queue/" #name "/rings/2", name, 2)                 \
    MICRO("queue/" #name "/rings/16", name, 16)               \
    MICRO("queue/" #name "/rings/128", name, 128)

COMPARE(idle, time_one_thread, 0)
COMPARE(local, time_one_thread, 1)
COMPARE(round_trip, time_two_threads, 1)
COMPARE(burst, time_two_threads, BURST)
