/*
 * What the parts of the load generator share.
 *
 * The main thread sets up a `struct load`, and directs the workers by sending jobs to their loops.
 * Each worker runs some of the clients. While they run, the load is read-only, except for its
 * atomics and for the acknowledgement history and group that belong to each client. The topic's
 * leaders and the groups' coordinators belong to the main thread, and each client has a copy of its
 * own.
 */
#pragma once

#include "groups.h"
#include "millrace/load/ack_history.h"
#include "millrace/load/batches.h"
#include "millrace/record/builder.h"

/* The stack memory with which an arena for one request or response starts. */
enum { CLIENT_ARENA_BYTES = 8 * KIB };

enum client_role { PRODUCERS, CONSUMERS, COMMITTERS, ROLE_COUNT };
enum client_state { CLIENT_CONNECTING, CLIENT_OPEN, CLIENT_STALLED };

/*
 * One connection of a producer, a consumer or a committer, to one broker. It is the first member of
 * their structs, and only its worker's thread uses it once it has been added.
 */
struct load_client {
    struct client_connection_owner owner;
    enum client_role role;
    /*
     * Sends whatever is due, or finishes the client. The main thread has it called at the start,
     * and again whenever `is_stopping`, `ends_are_known` or the end of the producers may matter.
     */
    void (*advance)(struct load_client *client);
    /* Returning false fails the load, unless load_client_refused found the error retriable. */
    bool (*replied)(struct load_client *client, struct slice frame, struct error *error);
    /*
     * Creates a client that takes over a stalled one's work on the leader's partitions. A committer
     * is given no leader, and turns to its group's coordinator.
     */
    struct load_client *(*succeed)(const struct load_client *stalled,
                                   const struct client_leader *leader);
    void (*free)(struct load_client *client);

    struct load_worker *worker;
    const struct client_leader *leader; /* worker_add points it at `own_leader` */
    struct client_leader own_leader;
    struct client_connection *connection;
    enum client_state state;
    bool may_retry; /* a failure now would only stall it */
    bool is_paused, has_finished;
};

struct load_stall {
    union address broker;
    struct error cause;
};

/* One loop, and the clients that run on it. */
struct load_worker {
    struct load *load;
    struct client_context context;
    VECTOR(struct load_client *) clients;
    size_t connected_count;      /* how many clients have started to connect */
    struct load_tallies tallies; /* since the main thread last collected them */
    struct error failure;

    size_t paused_count; /* while this is above 0, the last of `pauses` has no end */
    load_pause_vector pauses;
    struct load_stall latest_stall;
    int64_t resent_batches;
};

struct load_failover {
    atomic_bool is_enabled;
    _Atomic int64_t stalled_count, paused_count; /* of clients */
    /* The rest is the main thread's. */
    int64_t next_attempt_ns;
    int64_t give_up_ns; /* 0 while no client is paused */
    bool is_last_try;
};

/* The offsets of one partition that consumers are to read. */
struct load_range {
    int64_t start_offset;
    int64_t end_offset; /* not final until `ends_are_known` */
};

struct load {
    const struct load_plan *plan;
    const struct load_controls *controls;
    struct loop *loop;
    struct sync_client admin; /* for the main thread's own requests */
    struct client_topic topic;
    bool may_have_created_topic;
    struct load_range *ranges; /* by partition */
    struct load_groups groups;
    struct prepared_batches batches;
    struct ack_history history;
    struct batch_producer *producers; /* in order of id */
    VECTOR(struct load_worker) workers;
    struct load_result result;
    char temporary_name[32];
    struct load_failover failover;
    void (*notify_measuring)(void *argument); /* NULL once called */
    void *notify_argument;

    int64_t start_ns, start_wall_ms;
    int64_t measure_from_ns; /* the end of the warm-up */
    struct send_times {
        /*
         * A batch's timestamp gives its send time only to the millisecond. The microseconds of the
         * latest batches of each producer and partition are kept here. For a consumer that is
         * further behind than that, the latency is wrong by less than a millisecond.
         */
        _Atomic uint16_t *microseconds;
        size_t per_pair;
    } send_times;

    atomic_bool has_started;        /* a client that connects from now on starts at once */
    atomic_bool is_stopping;        /* no more requests are to be made */
    atomic_bool ends_are_known;     /* consumers now stop at the ranges' ends */
    _Atomic int64_t batches_left;   /* of the plan's `records`; may go below 0 */
    _Atomic int64_t unopened_count; /* clients that have yet to connect before the start */
    _Atomic int64_t unfinished_count[ROLE_COUNT];
    _Atomic(const struct error *) failure; /* a worker's, or NULL */
};

/* What a consumer does with what it reads. Returning false fails the load. */
struct consumer_hooks {
    bool (*batch)(struct load_worker *worker, int32_t partition, const struct batch_header *header,
                  struct slice batch, struct error *error);
    /* Retention has deleted the offsets from `from` to before `to`. */
    void (*skipped)(struct load_worker *worker, int32_t partition, int64_t from, int64_t to);
    /* Optional: a Fetch has been answered. */
    void (*answered)(struct load_worker *worker, int64_t asked_ns);
};

/* topic.c, on the main thread. */

/*
 * Finds or creates the topic, and waits until every leader serves it. In LOAD_FETCH each range then
 * spans what its partition holds. Otherwise it is empty, at the partition's end.
 */
MUST_CHECK bool load_open_topic(struct load *load, struct error *error);
/*
 * Call it once the producers have finished. It extends the ranges over what they sent, and waits
 * until consumers can see that far.
 */
MUST_CHECK bool load_find_ends(struct load *load, struct error *error);
/*
 * Finds the present leaders, and returns each partition's high watermark, in the admin client's
 * arena. It makes one attempt, and returns NULL if that fails.
 */
const int64_t *load_list_ends(struct load *load, struct error *error);

/* failover.c, on the main thread. */

/* Replaces the stalled clients if it is time to try. Fails once they have paused for too long. */
MUST_CHECK bool failover_advance(struct load *load, struct error *error);
/* When failover_advance next has work, or INT64_MAX. */
int64_t failover_due_ns(const struct load *load);
/* Puts the pauses of the closed workers into the result. */
void failover_collect_pauses(struct load *load);

/* failover.c, on the worker's thread. */

/* Describes an error code in a reply, and notes whether to retry. Always returns false. */
bool load_client_refused(struct load_client *client, int code, struct slice message,
                         struct error *error);
/* Sets aside a client whose connection has failed. Returns false if the load must fail instead. */
bool failover_stall(struct load_client *client, const struct error *cause);
/* Does nothing unless the client is paused. */
void failover_end_pause(struct load_client *client);

/* producer.c */
struct load_client *producer_create(struct load_worker *worker, const struct client_leader *leader,
                                    int32_t index);
/* The index of the load's producer with this id, or -1. */
int32_t producer_find(const struct load *load, int64_t id);
/* When one of that producer's batches was due to be sent. A consumer measures latency from then. */
int64_t producer_scheduled_ns(const struct load *load, int32_t index, int32_t partition,
                              const struct batch_header *header);
/* Makes producers record the send times that producer_scheduled_ns needs. */
void producer_keep_send_times(struct load *load);

/* consumer.c. A consumer reads the leader's partitions, each from the start of its range. */
struct load_client *consumer_create(struct load_worker *worker, const struct client_leader *leader,
                                    const struct consumer_hooks *hooks);

/* committer.c. A committer commits for the group at that index. */
struct load_client *committer_create(struct load_worker *worker, size_t index);

/* worker.c, on the main thread. */
struct load_worker worker_of(struct load *load, struct loop *loop);
/* Takes ownership of the client. Once the worker has clients running, only its thread may call it.
 */
void worker_add(struct load_worker *worker, struct load_client *client);
/* Runs `work` on the worker's loop, and waits for it. */
void worker_call(struct load_worker *worker, void (*work)(struct load_worker *, void *),
                 void *argument);
/* Before the load has started, it returns once the connections are open. */
MUST_CHECK bool workers_connect(struct load *load, struct error *error);
/* Calls `advance` on each of the worker's clients. */
void worker_advance(struct load_worker *worker);
/* Closes its connections and frees its clients. It keeps its tallies. */
void worker_close(struct load_worker *worker);
/*
 * Takes one turn of the main loop, and attends to stalled clients. Fails if a worker has failed, or
 * on an interruption.
 */
MUST_CHECK bool workers_wait(struct load *load, int64_t deadline_ns, struct error *error);

/* worker.c, on the worker's thread. */
void worker_start_connecting(struct load_worker *worker, void *unused);
/* Calls `advance`, if the client's connection is open. */
void load_client_advance(struct load_client *client);
/* The main thread is woken when a role's last client finishes. */
void load_client_finish(struct load_client *client);
void load_client_free(struct load_client *client);

/*
 * The time now. loop_now_ns gives the start of the turn, but a latency must include the work done
 * since then.
 */
static inline int64_t worker_now_ns(const struct load_worker *worker)
{
    struct io *io = loop_io(worker->context.loop);

    return io->monotonic_ns(io);
}
