/* The scoreboard (RFC 6675 §3), with the time of each transmission (RFC 8985 §5.2). */
#include "internal.h"

/*
 * Past this many items, transmissions are merged. Past twice as many, SACK blocks no longer split
 * them. So no peer can make the list long. SACK is only advisory (RFC 2018 §8), so that is safe.
 */
enum { ITEMS_MAX = 1024, KEPT_ITEMS = 16 };

static int64_t size_of(const struct tcp_transmission *transmission)
{
    return transmission->range.end - transmission->range.start;
}

static void count_state(struct tcp_scoreboard *scoreboard, enum transmission_state state,
                        int64_t size_bytes)
{
    scoreboard->sacked_bytes += state == SACKED ? size_bytes : 0;
    scoreboard->lost_bytes += state == LOST ? size_bytes : 0;
}

static bool are_alike(const struct tcp_transmission *a, const struct tcp_transmission *b)
{
    return a->state == b->state &&
           (a->state == SACKED || (a->sent_ns == b->sent_ns && a->is_resent == b->is_resent));
}

void scoreboard_normalise(struct tcp_scoreboard *scoreboard)
{
    size_t kept = 0;

    scoreboard->sacked_bytes = scoreboard->lost_bytes = 0;
    VECTOR_EACH(transmission, &scoreboard->items) {
        count_state(scoreboard, transmission->state, size_of(transmission));
        if (kept > 0 && are_alike(&scoreboard->items.items[kept - 1], transmission))
            scoreboard->items.items[kept - 1].range.end = transmission->range.end;
        else
            scoreboard->items.items[kept++] = *transmission;
    }
    scoreboard->items.count = kept;
}

/*
 * The index of the first item that starts at or after a position. With `may_split`, an item that
 * spans the position is first split there.
 */
static size_t split_at(struct tcp_scoreboard *scoreboard, int64_t position, bool may_split)
{
    size_t count = scoreboard->items.count;
    size_t index = FIRST_WHERE(i, count, scoreboard->items.items[i].range.start >= position);

    if (!may_split || index == 0 || scoreboard->items.items[index - 1].range.end <= position)
        return index;

    struct tcp_transmission *items = VECTOR_RESERVE(&scoreboard->items, 1);

    memmove(items + index, items + index - 1, (count - index + 1) * sizeof(*items));
    items[index - 1].range.end = items[index].range.start = position;
    scoreboard->items.count++;
    return index;
}

void scoreboard_add(struct tcp_scoreboard *scoreboard, struct tcp_range range, int64_t now_ns)
{
    struct tcp_transmission added = {.range = range, .sent_ns = now_ns, .state = IN_FLIGHT};
    struct tcp_transmission *last =
        scoreboard->items.count > 0 ? &VECTOR_LAST(&scoreboard->items) : NULL;

    if (last != NULL && are_alike(last, &added))
        last->range.end = range.end;
    /* The merged item has no single send time. Marking it as resent keeps it out of RTT samples. */
    else if (last != NULL && last->state == IN_FLIGHT && scoreboard->items.count >= ITEMS_MAX)
        *last = (struct tcp_transmission){.range = {last->range.start, range.end},
                                          .sent_ns = now_ns,
                                          .state = IN_FLIGHT,
                                          .is_resent = true};
    else
        VECTOR_PUSH(&scoreboard->items, added);
}

static void set_state(struct tcp_scoreboard *scoreboard, struct tcp_range range,
                      enum transmission_state state, int64_t resent_ns)
{
    size_t first = split_at(scoreboard, range.start, true),
           after = split_at(scoreboard, range.end, true);

    for (size_t i = first; i < after; i++) {
        struct tcp_transmission *transmission = &scoreboard->items.items[i];

        transmission->state = state;
        if (state == IN_FLIGHT)
            *transmission = (struct tcp_transmission){.range = transmission->range,
                                                      .sent_ns = resent_ns,
                                                      .state = IN_FLIGHT,
                                                      .is_resent = true};
    }
    scoreboard_normalise(scoreboard);
}

void scoreboard_resend(struct tcp_scoreboard *scoreboard, struct tcp_range range, int64_t now_ns)
{
    set_state(scoreboard, range, IN_FLIGHT, now_ns);
}

void scoreboard_mark_lost(struct tcp_scoreboard *scoreboard, struct tcp_range range)
{
    set_state(scoreboard, range, LOST, 0);
}

void scoreboard_acknowledge(struct tcp_connection *connection, int64_t end,
                            struct tcp_delivery *delivery)
{
    struct tcp_scoreboard *scoreboard = &connection->sender.scoreboard;
    size_t count = split_at(scoreboard, end, true);

    for (size_t i = 0; i < count; i++) {
        const struct tcp_transmission *transmission = &scoreboard->items.items[i];

        count_state(scoreboard, transmission->state, -size_of(transmission));
        if (transmission->state != SACKED)
            recovery_note_delivery(connection, transmission, delivery);
    }
    VECTOR_DROP_FIRST(&scoreboard->items, count);
    if (scoreboard->items.count == 0 && scoreboard->items.capacity > KEPT_ITEMS)
        VECTOR_FREE(&scoreboard->items);
}

void scoreboard_sack(struct tcp_connection *connection, struct tcp_range range,
                     struct tcp_delivery *delivery)
{
    struct tcp_scoreboard *scoreboard = &connection->sender.scoreboard;
    bool may_split = scoreboard->items.count < 2 * ITEMS_MAX;
    size_t first = split_at(scoreboard, range.start, may_split),
           after = split_at(scoreboard, range.end, may_split);

    for (size_t i = first; i < after; i++) {
        struct tcp_transmission *transmission = &scoreboard->items.items[i];

        if (transmission->state == SACKED || transmission->range.end > range.end)
            continue;
        recovery_note_delivery(connection, transmission, delivery);
        transmission->state = SACKED;
    }
}

struct tcp_range scoreboard_first_lost(const struct tcp_scoreboard *scoreboard)
{
    struct tcp_range lost = {0};

    for (size_t i = 0; i < scoreboard->items.count && scoreboard->lost_bytes > 0; i++) {
        const struct tcp_transmission *transmission = &scoreboard->items.items[i];

        if (transmission->state == LOST)
            lost = (struct tcp_range){lost.end > 0 ? lost.start : transmission->range.start,
                                      transmission->range.end};
        else if (lost.end > 0)
            break;
    }
    return lost;
}
