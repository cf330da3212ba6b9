/*
 * Client quotas, and the traffic of each client on one shard. A client is a combination of user,
 * client id and host. Its entry outlasts its connections for a while, so reconnecting does not
 * clear its debt. Only the shard that opened an entry may use it.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/net/address.h"

#include <uthash.h>

enum {
    /* Longer client ids are cut to this size, which is already too long for a quota to name. */
    QUOTA_CLIENT_ID_BYTES = RULE_NAME_MAX_BYTES + 1,
    SOFTWARE_BYTES = 64,
};

/* What `millrace top` shows of a client. The handlers keep the counts. */
struct client_stats {
    struct slice user;
    struct slice client_id;
    struct address_text host;
    char software[SOFTWARE_BYTES]; /* as it named itself in ApiVersions */
    int64_t serial;                /* unique among the entries of all shards */
    int codec;                     /* of its last batch, or -1 */
    int64_t requests;
    int64_t batches;
    int64_t produced_bytes;
    int64_t fetched_bytes;
    int64_t throttled_ns;
};

typedef VECTOR(struct client_stats) client_stats_vector;

struct quota_client {
    struct client_stats stats;

    /* Private. */
    struct shard *shard;
    struct aliases aliases; /* their text is in the key */
    int64_t references;
    int64_t rules_version; /* of the rules in which `rates` and `buckets` were looked up */
    int64_t rates[QUOTA_KINDS];
    struct quota_bucket *buckets[QUOTA_KINDS];
    TAILQ_ENTRY(quota_client) idle_link;
    UT_hash_handle hh;
    uint8_t key[];
};

/* Finds or creates the client's entry, and returns a reference that the caller must release. */
struct quota_client *quota_client_open(struct shard *shard, struct slice user,
                                       const struct aliases *aliases, struct slice client_id,
                                       union address address);

/* Returns another reference. */
static inline struct quota_client *quota_client_hold(struct quota_client *client)
{
    client->references++;
    return client;
}

/* The client may be NULL. */
void quota_client_release(struct quota_client *client);

/*
 * Returns the client's quota in bytes a second, or 0 if it has none of this kind. The next two
 * functions may be called only after this one has returned a quota.
 */
int64_t quota_client_rate(struct quota_client *client, enum quota_kind kind);
/* Returns how long all who share the quota, on any shard, must wait for what they have spent. */
int64_t quota_client_debt_ns(const struct quota_client *client, enum quota_kind kind);
/* Counts the bytes against the quota, and returns the debt as it was before. */
int64_t quota_client_spend(struct quota_client *client, enum quota_kind kind, int64_t size_bytes);
