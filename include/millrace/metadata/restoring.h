/*
 * What is needed to rebuild etcd from the brokers' copies of the metadata: the store's keys for
 * that, the format of a copy, and the changes that restore it. src/broker/control/startup/restore.c
 * has the protocol by which brokers agree on the copy to use. Nothing here blocks.
 */
#pragma once

#include "millrace/base/packing.h"
#include "millrace/metadata/catalog.h"

/* Says which restore the store's history starts from. Revisions compare only within one. */
#define GENERATION_KEY "generation"
/*
 * For each broker, how many commits it has made for clients. These counts only rise, so they show
 * which of two copies is newer even when revisions do not.
 */
#define CHANGES_PREFIX "changes/"
/* The marker of a restore. While this key exists, no broker may serve. */
#define RESTORE_KEY "restore"
#define OFFERS_PREFIX "restore/"
/* What an operator puts in place of the offer of a broker that will not come. */
#define ABSENT_OFFER "absent"

#define RESTORE_ADVICE \
    "Stop every broker, and start them all with etcd.restored=true; see docs/cluster.md"

/* How far along a copy of the metadata is, or the store itself. */
struct metadata_version {
    int64_t generation; /* 0 until the first restore */
    int64_t changes;    /* made for clients, by all brokers */
    int64_t revision;
};

struct restore_marker {
    struct uuid cluster_id;
    enum {
        RESTORE_COLLECTING, /* the store is still as the operator left it */
        RESTORE_WRITING,    /* it may be partly one thing and partly another */
        RESTORE_WRITTEN,
    } stage;
};

/*
 * What a broker that starts with etcd.restored=true tells the others about its copy. The offer is
 * open until that broker may go on starting, and is then admitted.
 */
struct restore_offer {
    enum { OFFER_NONE, OFFER_ABSENT, OFFER_OPEN, OFFER_ADMITTED } status;
    int64_t ticket; /* of the process that made it */
    bool has_copy;
    struct metadata_version version;
    bool is_ahead;         /* the copy has something that the store has lost */
    bool has_lost_changes; /* and that includes a change made for a client */
    int32_t *brokers;      /* that the copy knows of */
    size_t broker_count;
};

/*
 * restore_entries.c. Each `find` treats a missing or damaged entry as none. Each `put` adds a
 * change that requires the revision that `store` has for the key.
 */
struct metadata_version metadata_version_of(const struct catalog *catalog);
/* The count of clients' changes in the copy from which the store was last restored. */
int64_t generation_first_changes(const struct catalog *catalog);
void generation_put(struct store_batch *batch, const struct catalog *store,
                    struct metadata_version version);
/* Adds one to a broker's count of changes. */
void changes_put_next(struct store_batch *batch, const struct catalog *store, int32_t node_id);
/* Whether `entry` is a count of changes, and is higher than in `value`, which may be null. */
bool changes_exceed(const struct store_entry *entry, struct slice value);
bool marker_find(const struct catalog *store, struct restore_marker *marker);
void marker_put(struct store_batch *batch, const struct catalog *store,
                struct restore_marker marker);
struct restore_offer offer_find(const struct catalog *store, int32_t node_id, struct arena *arena);
void offer_put(struct store_batch *batch, const struct catalog *store, int32_t node_id,
               const struct restore_offer *offer);

/* restoring.c */
/* False for the keys that only describe running processes. */
bool key_is_copied(const char *key);
/* Adds an entry, or with a null value its removal, to the contents of a frame of the copy. */
void copy_pack_entry(byte_vector *out, const struct store_entry *entry);
/* Ends a frame: the copy holds every change up to this revision. */
void copy_pack_revision(byte_vector *out, int64_t revision);
/* Fills an empty catalog from the frames' contents. False if they are malformed. */
MUST_CHECK bool copy_unpack(struct slice contents, struct catalog *copy);

/* Describes a copy, which may be empty, and compares it with the store. */
struct restore_offer offer_describe(const struct catalog *copy, const struct catalog *store,
                                    struct arena *arena);
bool offer_is_newer(const struct restore_offer *a, const struct restore_offer *b);

/* Adds the changes that make the store equal `source`, with a new election for every partition. */
void restoring_put_entries(struct store_batch *batch, const struct catalog *store,
                           const struct catalog *source);
/* Adds a broker to a partition's replicas, as one that is not trusted, unless it is among them. */
void restoring_put_replica(struct store_batch *batch, const struct catalog *store,
                           struct key partition, int32_t node_id);
