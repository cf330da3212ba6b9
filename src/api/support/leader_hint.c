/* A broker that is cut off cannot read the metadata store, so it guesses from its last image. */
#include "leader_hint.h"

#include "millrace/base/vector.h"
#include "millrace/broker/health.h"

/* A client asks several times as it starts, and may give up if it is refused within this time. */
enum { GRACE_MS = 500 };

int32_t leader_hint(const struct request *request, const struct partition_state *state)
{
    const struct node *node = request->shard->node;

    if (state == NULL)
        return NO_BROKER;
    if (state->leader != node->id ||
        health_cut_off(node, loop_now_ms(request->shard->loop)) != CUT_OFF_SURELY)
        return state->leader;
    /* The controller elects the first replica that is in sync. */
    VECTOR_EACH(entry, state)
        if (entry->status == REPLICA_IN_SYNC && entry->id != node->id)
            return entry->id;
    return state->leader;
}

bool leader_hint_is_refused(const struct request *request)
{
    int64_t now_ms = loop_now_ms(request->shard->loop);

    if (request->client->hints_until_ms == 0)
        request->client->hints_until_ms = now_ms + GRACE_MS;
    return now_ms >= request->client->hints_until_ms &&
           health_cut_off(request->shard->node, now_ms) != CUT_OFF_NO;
}
