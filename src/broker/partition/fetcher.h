/*
 * A shard's following of one leader: one connection, one fetch session, and one fetch at a time.
 * A fetch names only the partitions that have moved, and its offsets are their acknowledgements, so
 * it is sent once what the last one brought is durable.
 *
 *   fetcher.c    the connection, and which partitions to ask about
 *   following.c  what a reply does to a partition
 */
#pragma once

#include "broker/internal.h"
#include "millrace/net/peer.h"
#include "millrace/protocol/api.h"

#define PEER_CLIENT_ID "millrace-replica"

struct fetcher {
    struct shard *shard;
    int32_t leader_id;
    TAILQ_ENTRY(fetcher) link;
    struct task advance;

    /* Each of its partitions is on one of these. */
    struct partition_list quiet;   /* the session has its offsets */
    struct partition_list moved;   /* to be named in the next fetch */
    struct partition_list storing; /* until what it was sent is durable */
    struct partition_list resting; /* after an error, or for the throttle */
    VECTOR(struct fetch_request_forgotten_topic) forgotten;
    struct arena forgotten_arena;
    struct timer storing_deadline;
    struct timer rest;
    int64_t rest_ms;

    struct peer *peer;
    int64_t leader_run; /* that it connected to, or failed to */
    struct timer reconnect;
    int64_t reconnect_ms;
    int32_t session_id;
    int32_t session_epoch;
    bool is_fetching;
    bool has_newcomers; /* that a waiting fetch does not know of */
    bool has_nudged;

    /* The reply that is being taken, which may have to wait for room. */
    bool has_reply;
    struct fetch_response reply;
    int64_t reply_wall_ms; /* when it came */
    struct arena reply_arena;
    size_t topic_index;
    size_t partition_index;
    bool has_taken_batch; /* of that partition */
};

/* fetcher.c */
void following_enqueue(struct partition *partition, struct partition_list *queue);
/* Takes it out of the session for a while. */
void following_rest(struct partition *partition);
/* A connection to a broker, or NULL if the image does not say where it is. */
struct peer *shard_open_peer(struct shard *shard, int32_t broker_id, struct peer_options options);
/* Encodes a request, and sends it. */
void shard_ask_peer(struct shard *shard, struct peer *peer, enum api_key key, const void *request,
                    int64_t wait_ms);
MUST_CHECK bool decode_peer_reply(struct slice frame, enum api_key key, struct arena *arena,
                                  size_t max_bytes, void *reply);
MUST_CHECK bool fetch_reply_decode(struct slice frame, struct arena *arena,
                                   struct fetch_response *reply);

/* following.c */
/* False if it is not to be fetched now. */
MUST_CHECK bool following_describe(struct partition *partition,
                                   struct fetch_request_partition *out);
/* False if it must wait for room, and then the records that it has taken are gone from the reply.
 */
MUST_CHECK bool following_take_reply(struct partition *partition,
                                     struct fetch_response_partition *in);
