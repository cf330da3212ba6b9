/*
 * A load generator for any Kafka cluster. It sends prepared batches by reference from idempotent
 * producers. If the plan allows retries, it follows a change of leader. Any other error ends the
 * run.
 *
 * These functions are for one thread, and take turns of that thread's loop until they are done.
 * Call them in the order given. The connections that carry the load live on the workers' loops.
 */
#pragma once

#include "millrace/client/topic.h"
#include "millrace/load/series.h"
#include "millrace/net/dial.h"
#include "millrace/record/batch.h"

/* The most that producers times partitions may be. Each pair takes 48 bytes. */
enum { LOAD_MAX_PRODUCER_PARTITIONS = 1 << 24 };

enum load_mode { LOAD_PRODUCE, LOAD_FETCH, LOAD_END_TO_END };
enum load_payload { LOAD_RANDOM_BYTES, LOAD_LOG_LINES };
/* How a fixed rate spaces a connection's requests: evenly, or as a Poisson process. */
enum load_arrivals { LOAD_EVEN_ARRIVALS, LOAD_RANDOM_ARRIVALS };

/* A setting for the topic, if the load creates it. */
struct load_setting {
    struct slice name;
    struct slice value;
};

struct load_plan {
    enum load_mode mode;
    const struct remote *bootstrap; /* the first that answers is used */
    size_t bootstrap_count;
    const struct client_credentials *credentials;
    const char *client_id;
    int64_t timeout_ms; /* the longest wait for a broker to make progress */
    bool retries;       /* follow a change of leader, for up to the timeout; acks must not be 0 */

    /* If this is NULL, the load makes a new topic, which load_remove_topic deletes. */
    const char *topic;
    bool append; /* may write to a topic that exists */
    /* These shape a topic that has to be created. */
    int64_t partitions;
    int64_t replication_factor; /* -1: the broker's default */
    int64_t retain_bytes;       /* for the whole topic; -1: the broker's default */
    const struct load_setting *settings;
    size_t setting_count;

    int64_t producers;    /* each connects to every leader; 0 in LOAD_FETCH */
    int64_t consumers;    /* each reads every partition; 0 in LOAD_PRODUCE */
    int64_t groups;       /* each commits once a second while the producers run */
    int64_t record_bytes; /* of a value */
    int64_t key_bytes;    /* 0 for no key; a key does not choose the partition */
    int64_t batch_bytes;  /* before compression; a batch holds at least one record */
    int64_t batches_per_request;
    int64_t in_flight; /* the most unanswered requests on a connection */
    int acks;
    enum batch_codec codec;
    enum load_payload payload;
    enum load_arrivals arrivals;
    bool fetch_sessions; /* consumers ask for incremental fetch sessions (KIP-227) */
    bool check;          /* record every acknowledgement, for load_check */

    /* 0 means no limit. The duration and the records are counted after the warm-up. */
    int64_t records_per_second;
    int64_t duration_ms;
    int64_t records; /* rounded up to whole batches */
    int64_t warm_up_ms;
};

/* The size of a record's key and value together. */
static inline int64_t load_record_bytes(const struct load_plan *plan)
{
    return plan->key_bytes + plan->record_bytes;
}

/* Any thread or signal handler may set these. */
struct load_controls {
    atomic_bool time_is_up;  /* end the load as its duration would */
    atomic_bool interrupted; /* give up whatever is under way */
};

/* What the producers, the consumers or the groups did. */
struct load_tally {
    int64_t elapsed_ns;
    int64_t requests;
    int64_t records;
    int64_t batch_bytes;     /* as on the wire */
    int64_t expired_records; /* deleted before a consumer came to them */
    /*
     * From a batch's scheduled send time to its acknowledgement, or to its arrival at a consumer.
     * In LOAD_FETCH it is a request's round trip.
     */
    struct histogram latency_ns;
};

struct load_tallies {
    struct load_tally produced;
    struct load_tally fetched;
    struct load_tally committed; /* only its time, requests and latency */
};

/*
 * A time in which some clients could not make progress, as when their leader had died. In a result,
 * the times are counted from the end of the warm-up.
 */
struct load_pause {
    int64_t start_ns, end_ns;
    struct error cause; /* the first failure */
};

typedef VECTOR(struct load_pause) load_pause_vector;

struct load_result {
    const char *topic;
    int32_t partitions;
    bool topic_existed;
    int32_t records_per_batch;
    int64_t batches_per_request; /* the plan's, unless no leader has that many partitions */
    struct load_tallies tallies;
    struct series produced_series, fetched_series;
    load_pause_vector pauses; /* in order, and none overlaps another */
    int64_t resent_batches;
    int64_t checked_records;
    int64_t unchecked_records; /* deleted by retention, or too old to be remembered */
};

struct load;

/*
 * Is called about once a second with that second's tallies. The elapsed time is negative during the
 * warm-up.
 */
typedef void load_progress(const struct load_plan *plan, int64_t elapsed_ms,
                           const struct load_tallies *latest);

/* The workers' loops must be running. The plan and the controls must outlive the load. */
struct load *load_create(const struct load_plan *plan, const struct load_controls *controls,
                         struct loop *loop, struct loop *const *workers, size_t worker_count);

/* Finds or creates the topic, builds the batches and opens the connections. */
MUST_CHECK bool load_prepare(struct load *load, struct error *error);

/* The prepared load's topic, with its brokers and leaders. Only its `brokers` never change. */
const struct client_topic *load_topic(const struct load *load);

/* Makes load_run call `notify` once, when the warm-up is over. It may block, but only briefly. */
void load_on_measuring(struct load *load, void (*notify)(void *argument), void *argument);

/*
 * Runs the load to its end. `progress` may be NULL. After a failure or an interruption, load_result
 * still has what was done until then.
 */
MUST_CHECK bool load_run(struct load *load, load_progress *progress, struct error *error);

/*
 * Reads the topic back. Fails if an acknowledged batch is lost, repeated, moved or changed, or if a
 * group's offsets are not those of its last commit.
 */
MUST_CHECK bool load_check(struct load *load, struct error *error);

/* These two may follow any failure, or an interruption. A topic that the plan named is kept. */
MUST_CHECK bool load_remove_groups(struct load *load, struct error *error);
MUST_CHECK bool load_remove_topic(struct load *load, struct error *error);

const struct load_result *load_result(const struct load *load);
void load_destroy(struct load *load);
