/*
 * The part of a shard that request handlers cannot see. Only the shard's own thread may use it,
 * except while the broker is created or destroyed.
 */
#pragma once

#include "millrace/broker/shard.h"

struct shard_private {
    struct shard shard;

    struct broker *broker;
    struct server *server;     /* its connections */
    struct acceptor *acceptor; /* NULL until the broker is ready */

    /* Each of these types is defined where it is used, so the other parts cannot look inside. */
    struct shard_partitions *partitions;     /* partition/ */
    struct shard_coordinators *coordinators; /* coordinator/ */
    struct stats_state *stats;               /* stats/ */
    struct quota_clients *quota_clients;     /* quota.c */

    LIST_HEAD(, stored_login) logins;
    /* Connections to other brokers that are open, or closed with I/O still in flight. */
    int64_t peer_count;

    /* The storage defers these. */
    struct task room_changed;
    struct task budget_pressed;
    struct task folder_failed;

    struct task *quiesced; /* what shard_quiesce is to defer, or NULL before it is called */
    struct timer quiesce_poll;
};

static inline struct shard_private *shard_private(const struct shard *shard)
{
    return CONTAINER_OF(shard, struct shard_private, shard);
}

static inline struct broker *shard_broker(const struct shard *shard)
{
    return shard_private(shard)->broker;
}

/* Once this is true, no partition may begin to lead or follow, and no new work may start. */
static inline bool shard_is_quiescing(const struct shard *shard)
{
    return shard_private(shard)->quiesced != NULL;
}

/* Creates a shard with no partitions, before its thread runs. Returns NULL on failure. */
struct shard *shard_create(struct broker *broker, int index, const struct recovery *recovery,
                           struct error *error);
/*
 * A step of a clean stop, once no request is left. Every partition stops leading or following, and
 * `done` is deferred when the coordinators and the connections to other brokers have ended too.
 */
void shard_quiesce(struct shard *shard, struct task *done);
void shard_destroy(struct shard *shard);

/* Revokes the logins whose credentials are gone. Call it when the shard's image has new rules. */
void logins_review(struct shard *shard);
