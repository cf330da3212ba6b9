/*
 * What one client has done on one shard, and its quotas. A client is a user, a client id and a
 * host. An account outlasts its connections for a while, and so does its debt. Only that shard may
 * call it.
 */
#pragma once

#include "millrace/broker/shard.h"
#include "millrace/net/address.h"

#include <uthash.h>

/* Longer client ids count as the same if they start the same. No quota can name one. */
enum { ACCOUNT_CLIENT_ID_BYTES = RULE_NAME_MAX_BYTES + 1, SOFTWARE_BYTES = 64 };

struct account_facts {
    struct slice user;
    struct slice client_id;
    struct address_text host;
    char software[SOFTWARE_BYTES];
    int64_t serial;
    int codec; /* of its last batch, or -1 */
    int64_t requests;
    int64_t batches;
    int64_t produced_bytes;
    int64_t fetched_bytes;
    int64_t throttled_ns;
};

struct account {
    struct account_facts facts;

    /* Private. */
    struct shard *shard;
    struct aliases aliases; /* their text is in the key */
    int64_t references;
    int64_t rules_version; /* as of which it has these two */
    int64_t rates[QUOTA_KINDS];
    struct meter *meters[QUOTA_KINDS];
    TAILQ_ENTRY(account) idle_link;
    UT_hash_handle hh;
    uint8_t key[];
};

/* Returns a reference. */
struct account *account_open(struct shard *shard, struct slice user, const struct aliases *aliases,
                             struct slice client_id, union address address);

static inline struct account *account_hold(struct account *account)
{
    account->references++;
    return account;
}

/* Takes NULL too. */
void account_release(struct account *account);

/* In bytes a second, or 0 if it has no such quota. Ask this before the next two. */
int64_t account_quota(struct account *account, enum quota_kind kind);
/* How long all who share the quota, on any shard, must wait for what they have spent so far. */
int64_t account_debt_ns(const struct account *account, enum quota_kind kind);
/* Returns the debt as it was before. */
int64_t account_spend(struct account *account, enum quota_kind kind, int64_t size_bytes);
