/* The scoreboard (RFC 6675 §3), with the time of each transmission (RFC 8985 §5.2). */
#include "internal.h"

/* Past this, what is known grows coarser, so that no peer can make the list long (RFC 2018 §8). */
enum { FLIGHTS_MAX = 1024, KEPT_FLIGHTS = 16 };

static int64_t size_of(const struct flight *flight)
{
    return flight->range.end - flight->range.start;
}

static void count_fate(struct flights *flights, enum fate fate, int64_t size_bytes)
{
    flights->arrived_bytes += fate == ARRIVED ? size_bytes : 0;
    flights->lost_bytes += fate == LOST ? size_bytes : 0;
}

static bool are_alike(const struct flight *a, const struct flight *b)
{
    return a->fate == b->fate &&
           (a->fate == ARRIVED || (a->sent_ns == b->sent_ns && a->is_resent == b->is_resent));
}

void flights_tidy(struct flights *flights)
{
    size_t kept = 0;

    flights->arrived_bytes = flights->lost_bytes = 0;
    VECTOR_EACH(flight, &flights->items) {
        count_fate(flights, flight->fate, size_of(flight));
        if (kept > 0 && are_alike(&flights->items.items[kept - 1], flight))
            flights->items.items[kept - 1].range.end = flight->range.end;
        else
            flights->items.items[kept++] = *flight;
    }
    flights->items.count = kept;
}

/* The index of the first flight that starts at or after a position, cutting one there if it may. */
static size_t cut_at(struct flights *flights, int64_t position, bool may_cut)
{
    size_t count = flights->items.count;
    size_t index = FIRST_WHERE(i, count, flights->items.items[i].range.start >= position);

    if (!may_cut || index == 0 || flights->items.items[index - 1].range.end <= position)
        return index;

    struct flight *items = VECTOR_RESERVE(&flights->items, 1);

    memmove(items + index, items + index - 1, (count - index + 1) * sizeof(*items));
    items[index - 1].range.end = items[index].range.start = position;
    flights->items.count++;
    return index;
}

void flights_add(struct flights *flights, struct range range, int64_t now_ns)
{
    struct flight added = {range, now_ns, FLYING};
    struct flight *last = flights->items.count > 0 ? &VECTOR_LAST(&flights->items) : NULL;

    if (last != NULL && are_alike(last, &added))
        last->range.end = range.end;
    /* Its time is then unsure, as that of a retransmission is. */
    else if (last != NULL && last->fate == FLYING && flights->items.count >= FLIGHTS_MAX)
        *last = (struct flight){{last->range.start, range.end}, now_ns, FLYING, true};
    else
        VECTOR_PUSH(&flights->items, added);
}

static void set_fate(struct flights *flights, struct range range, enum fate fate, int64_t resent_ns)
{
    size_t first = cut_at(flights, range.start, true), after = cut_at(flights, range.end, true);

    for (size_t i = first; i < after; i++) {
        struct flight *flight = &flights->items.items[i];

        flight->fate = fate;
        if (fate == FLYING)
            *flight = (struct flight){flight->range, resent_ns, FLYING, true};
    }
    flights_tidy(flights);
}

void flights_resend(struct flights *flights, struct range range, int64_t now_ns)
{
    set_fate(flights, range, FLYING, now_ns);
}

void flights_lose(struct flights *flights, struct range range)
{
    set_fate(flights, range, LOST, 0);
}

void flights_acknowledge(struct tcp_connection *connection, int64_t end, struct delivery *delivery)
{
    struct flights *flights = &connection->sender.flights;
    size_t count = cut_at(flights, end, true);

    for (size_t i = 0; i < count; i++) {
        const struct flight *flight = &flights->items.items[i];

        count_fate(flights, flight->fate, -size_of(flight));
        if (flight->fate != ARRIVED)
            recovery_note_delivery(connection, flight, delivery);
    }
    VECTOR_DROP_FIRST(&flights->items, count);
    if (flights->items.count == 0 && flights->items.capacity > KEPT_FLIGHTS)
        VECTOR_FREE(&flights->items);
}

void flights_sack(struct tcp_connection *connection, struct range range, struct delivery *delivery)
{
    struct flights *flights = &connection->sender.flights;
    bool may_cut = flights->items.count < 2 * FLIGHTS_MAX;
    size_t first = cut_at(flights, range.start, may_cut),
           after = cut_at(flights, range.end, may_cut);

    for (size_t i = first; i < after; i++) {
        struct flight *flight = &flights->items.items[i];

        if (flight->fate == ARRIVED || flight->range.end > range.end)
            continue;
        recovery_note_delivery(connection, flight, delivery);
        flight->fate = ARRIVED;
    }
}

struct range flights_first_lost(const struct flights *flights)
{
    struct range lost = {0};

    for (size_t i = 0; i < flights->items.count && flights->lost_bytes > 0; i++) {
        const struct flight *flight = &flights->items.items[i];

        if (flight->fate == LOST)
            lost =
                (struct range){lost.end > 0 ? lost.start : flight->range.start, flight->range.end};
        else if (lost.end > 0)
            break;
    }
    return lost;
}
