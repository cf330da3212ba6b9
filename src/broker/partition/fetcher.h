/*
 * A fetcher copies all of one shard's partitions that have the same leader. It has one connection
 * and one fetch session (KIP-227), and sends one fetch at a time. A fetch's offsets acknowledge the
 * records below them, so the next waits for the last one's records to become durable. It waits only
 * briefly, and then leaves out the partitions that are slow, so that they hold up no others.
 *
 * This header joins fetcher.c, which runs the connection and the session, to follower.c, which
 * applies a reply to one partition.
 */
#pragma once

#include "broker/peer_client.h"
#include "internal.h"

struct fetcher {
    struct shard *shard;
    TAILQ_ENTRY(fetcher) link;
    struct task advance; /* every event defers this, which then does whatever is due */

    /* Each of its partitions is on exactly one of these lists. */
    struct partition_list unchanged; /* the leader's session has their current offsets */
    struct partition_list changed;   /* the next fetch will name them */
    struct partition_list storing;   /* what they were sent is not durable yet */
    struct partition_list slow;      /* the same, but out of the session and not waited for */
    struct partition_list delayed;   /* out of the session, after an error or for the throttle */
    struct timer storing_deadline;   /* runs while the next fetch waits for the storing ones */
    struct timer delay;
    int64_t delay_ms;

    /* The partitions that the next fetch will remove from the session. */
    VECTOR(struct fetch_request_forgotten_topic) forgotten;
    struct arena forgotten_arena;

    struct peer_client client; /* to the leader */
    struct timer reconnect;
    int64_t reconnect_ms;
    int32_t session_id; /* 0 until the leader has created the session */
    int32_t session_epoch;
    bool is_fetching;           /* from sending a fetch until its reply has been applied */
    bool has_new_partitions;    /* some were added that the fetch in flight does not cover */
    bool has_interrupted_fetch; /* the leader has been asked to answer that fetch at once */

    /* The reply that is being applied. That pauses whenever the storage has no room. */
    bool has_reply;
    struct timer room_deadline;
    bool is_past_room_deadline; /* it pauses no more, and delays the partitions without room */
    struct fetch_response reply;
    int64_t reply_wall_ms; /* when it arrived */
    int64_t appended_bytes;
    size_t topic_index; /* these two say where to resume */
    size_t partition_index;
    bool has_taken_batch; /* a batch of that partition has been looked at already */
};

/* fetcher.c */

/* Moves a partition to one of its fetcher's lists, or to none, and wakes the fetcher. */
void fetcher_move_partition(struct partition *partition, struct partition_list *queue);
/* Takes a partition out of the session, and tries it again after a backoff. */
void fetcher_delay_partition(struct partition *partition);

/* follower.c */

/* Fills in the partition's part of a fetch. Returns false if it must not be fetched now. */
MUST_CHECK bool partition_follower_build_fetch(struct partition *partition,
                                               struct fetch_request_partition *out);
/*
 * Applies the partition's part of a reply. Returns false if the storage has no room. The batches
 * appended so far have then been removed from `in`, so call it again with the same argument.
 */
MUST_CHECK bool partition_follower_take_reply(struct partition *partition,
                                              struct fetch_response_partition *in);
