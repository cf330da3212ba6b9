/* What must hold of a stack between any two calls. */
#include "packets.h"
#include "tcp/internal.h"

static void check_flights(const struct sender *sender)
{
    int64_t position = sender->acknowledged, by_fate[LOST + 1] = {0};

    VECTOR_EACH(flight, &sender->flights.items) {
        CHECK(flight->range.start == position && flight->range.end > position);
        by_fate[flight->fate] += flight->range.end - position;
        position = flight->range.end;
    }
    CHECK(position == sender->sent && sender->sent <= sender->backlog.end + 1);
    CHECK(by_fate[ARRIVED] == sender->flights.arrived_bytes);
    CHECK(by_fate[LOST] == sender->flights.lost_bytes);
    CHECK(sender->cubic.window > 0 && sender->cubic.window <= 64 * MIB);
}

static void check_inbox(const struct inbox *inbox)
{
    int64_t position = inbox->next;

    CHECK(inbox->read <= inbox->next && inbox->next <= inbox->edge && inbox->next <= inbox->end);
    CHECK(inbox->edge - inbox->read <= inbox->limit_bytes);
    VECTOR_EACH(island, &inbox->islands) {
        CHECK(position < island->range.start && island->range.start < island->range.end);
        position = island->range.end;
    }
    CHECK(position <= inbox->edge);
}

/* Whatever is unfinished has something that will move it on. */
static void check_liveness(const struct tcp_connection *connection)
{
    const struct sender *sender = &connection->sender;
    const int64_t *deadlines_ns = connection->deadlines_ns;

    for (int which = 0; which < DEADLINE_COUNT; which++)
        CHECK(deadlines_ns[which] == NEVER ||
              (timer_is_running(&connection->timer) &&
               connection->timer.deadline_ns <=
                   MAX(deadlines_ns[which], connection->stack->now_ns + 1)));
    if (is_opening(connection) || connection->was_closed)
        CHECK(deadlines_ns[DEADLINE_END] != NEVER);
    if (sender->sent > sender->acknowledged)
        CHECK(deadlines_ns[DEADLINE_RETRANSMIT] != NEVER);
    else if (!is_opening(connection) &&
             sender->sent < sender->backlog.end + output_has_ended(connection))
        CHECK(connection->wants_output || deadlines_ns[DEADLINE_WINDOW_PROBE] != NEVER);
}

void check_soundness(const struct tcp_stack *stack)
{
    for (const struct tcp_connection *each = stack->connections; each != NULL;
         each = each->hh.next) {
        CHECK(each->state != CLOSED);
        if (!is_opening(each))
            check_flights(&each->sender);
        check_inbox(&each->inbox);
        check_liveness(each);
    }
}
