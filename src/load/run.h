/*
 * What the parts of a load share. The main thread sets it up and directs the workers by jobs. While
 * they run, all of it is read-only but the atomics, and the lanes and groups of a worker's own
 * clients.
 */
#pragma once

#include "groups.h"
#include "millrace/load/batches.h"
#include "millrace/load/ledger.h"

enum { CLIENT_ARENA_BYTES = 8 * KIB };

enum client_role { PRODUCERS, CONSUMERS, COMMITTERS, ROLE_COUNT };

/* One connection of a producer, a consumer or a committer, to one leader. It begins their structs.
 */
struct client {
    struct link_owner owner;
    enum client_role role;
    /* Does whatever is due. It first runs at the start, and again whenever the load's phase moves.
     */
    void (*advance)(struct client *client);
    void (*free)(struct client *client);

    struct worker *worker;
    const struct leader *leader;
    struct link *link;
    bool has_finished;
};

struct worker {
    struct load *load;
    struct link_group links;
    VECTOR(struct client *) clients;
    size_t connected_count; /* how many clients have been given a link */
    struct load_tallies tallies;
    struct error failure;
};

struct load {
    const struct load_plan *plan;
    const struct load_controls *controls;
    struct loop *loop;
    struct caller caller;
    struct topic topic;
    struct groups groups;
    struct batches batches;
    struct ledger ledger;
    struct batch_producer *producers; /* in order of id */
    VECTOR(struct worker) workers;
    struct load_result result;
    char temporary_name[32];

    int64_t start_ns, start_wall_ms;
    int64_t measure_from_ns;
    struct send_times {
        /*
         * A timestamp has only milliseconds. The microseconds of each lane's latest batches are
         * kept here, so a consumer further behind than that is wrong by under a millisecond.
         */
        _Atomic uint16_t *microseconds;
        size_t per_lane;
    } send_times;

    atomic_bool is_stopping;    /* no more requests are to be made */
    atomic_bool ends_are_known; /* the topic's end offsets are where consumers stop */
    _Atomic int64_t batches_left;
    _Atomic int64_t unopened_count;
    _Atomic int64_t unfinished_count[ROLE_COUNT];
    _Atomic(const struct error *) failure;
};

/* What a consumer does with what it reads. Returning false fails the load. */
struct consumer_hooks {
    bool (*batch)(struct worker *worker, int32_t partition, const struct batch_header *header,
                  struct slice batch, struct error *error);
    /* Retention has deleted the offsets from `from` to before `to`. */
    void (*skipped)(struct worker *worker, int32_t partition, int64_t from, int64_t to);
    /* Optional: a Fetch has been answered. */
    void (*answered)(struct worker *worker, int64_t asked_ns);
};

/* load.c: once the producers have finished, sets the topic's end offsets to cover what they sent.
 */
MUST_CHECK bool load_find_ends(struct load *load, struct error *error);

/* producer.c */
struct client *producer_create(struct worker *worker, const struct leader *leader, int32_t index);
/* The index of the load's producer with this id, or -1. */
int32_t producer_find(const struct load *load, int64_t id);
/* When one of that producer's batches was due to be sent. */
int64_t producer_scheduled_ns(const struct load *load, int32_t index, int32_t partition,
                              const struct batch_header *header);
void producer_keep_send_times(struct load *load);

/* consumer.c: it reads from each partition's start_offset. */
struct client *consumer_create(struct worker *worker, const struct leader *leader,
                               const struct consumer_hooks *hooks);

/* committer.c: for the group at that index. */
struct client *committer_create(struct worker *worker, size_t index);

/* worker.c, on the main thread. */
struct worker worker_of(struct load *load, struct loop *loop);
/* Only before the worker connects. */
void worker_add(struct worker *worker, struct client *client);
/* Runs `work` on the worker's loop, and waits for it. */
void worker_call(struct worker *worker, void (*work)(struct worker *, void *), void *argument);
/* Returns once the connections are open. */
MUST_CHECK bool workers_connect(struct load *load, struct worker *workers, size_t count,
                                struct error *error);
void worker_advance(struct worker *worker);
/* Closes its connections and frees its clients. It keeps its tallies. */
void worker_close(struct worker *worker);
/* Takes one turn of the main loop. Fails if a worker has failed, or on an interruption. */
MUST_CHECK bool workers_wait(struct load *load, int64_t deadline_ns, struct error *error);

/* worker.c, on the worker's thread. */
void client_finish(struct client *client);

/* Later than loop_now_ns by the work done so far in this turn, which latency must include. */
static inline int64_t worker_now_ns(const struct worker *worker)
{
    struct io *io = loop_io(worker->links.loop);

    return io->monotonic_ns(io);
}
