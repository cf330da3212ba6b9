/* The invariants that a stack must keep between any two calls. */
#include "packets.h"
#include "tcp/internal.h"

static void check_scoreboard(const struct tcp_sender *sender)
{
    int64_t position = sender->snd_una, by_state[LOST + 1] = {0};

    VECTOR_EACH(transmission, &sender->scoreboard.items) {
        CHECK(transmission->range.start == position && transmission->range.end > position);
        by_state[transmission->state] += transmission->range.end - position;
        position = transmission->range.end;
    }
    CHECK(position == sender->snd_nxt && sender->snd_nxt <= sender->send_buffer.end + 1);
    CHECK(by_state[SACKED] == sender->scoreboard.sacked_bytes);
    CHECK(by_state[LOST] == sender->scoreboard.lost_bytes);
    CHECK(sender->cubic.cwnd > 0 && sender->cubic.cwnd <= 64 * MIB);
}

static void check_receiver(const struct tcp_receiver *receiver)
{
    int64_t position = receiver->next;

    CHECK(receiver->read <= receiver->next && receiver->next <= receiver->right_edge &&
          receiver->next <= receiver->fin);
    CHECK(receiver->right_edge - receiver->read <= receiver->limit_bytes);
    VECTOR_EACH(block, &receiver->blocks) {
        CHECK(position < block->range.start && block->range.start < block->range.end);
        position = block->range.end;
    }
    CHECK(position <= receiver->right_edge);
}

/* A connection with unfinished work must have a timer or pending output, or it would hang. */
static void check_liveness(const struct tcp_connection *connection)
{
    const struct tcp_sender *sender = &connection->sender;
    const int64_t *deadlines_ns = connection->deadlines_ns;

    for (int which = 0; which < DEADLINE_COUNT; which++)
        CHECK(deadlines_ns[which] == NEVER ||
              (timer_is_running(&connection->timer) &&
               connection->timer.deadline_ns <=
                   MAX(deadlines_ns[which], connection->stack->now_ns + 1)));
    if (is_opening(connection) || connection->was_closed)
        CHECK(deadlines_ns[DEADLINE_END] != NEVER);
    if (sender->snd_nxt > sender->snd_una)
        CHECK(deadlines_ns[DEADLINE_RETRANSMIT] != NEVER);
    else if (!is_opening(connection) &&
             sender->snd_nxt < sender->send_buffer.end + output_has_ended(connection))
        CHECK(connection->wants_output || deadlines_ns[DEADLINE_WINDOW_PROBE] != NEVER);
}

void check_invariants(const struct tcp_stack *stack)
{
    for (const struct tcp_connection *each = stack->connections; each != NULL;
         each = each->hh.next) {
        CHECK(each->state != CLOSED);
        if (!is_opening(each))
            check_scoreboard(&each->sender);
        check_receiver(&each->receiver);
        check_liveness(each);
    }
}
