/* What the parts of this module share. */
#pragma once

#include "millrace/broker/broker.h"
#include "millrace/broker/control.h"
#include "millrace/broker/partition.h"
#include "millrace/net/acceptor.h"

/* The control thread's state. It carries out one proposal at a time. */
struct control {
    struct broker *broker;
    struct loop *loop;
    struct catalog catalog;
    struct image *image;    /* the control thread owns its topics and its settings */
    struct image *removing; /* deleted topics that still have files, so their names are not free */
    int64_t *partitions_by_shard;
    int64_t partition_count;
    int64_t next_producer_id;
    int64_t producer_ids_left;

    STAILQ_HEAD(, proposal) proposals;
    struct task next;
    bool busy;
};

struct broker {
    struct broker_options options;
    struct node node;
    struct control control;
    struct server **servers;
    struct acceptor *acceptor;
    atomic_llong group_answer_bytes; /* on their way from coordinators to requests */
    struct message stop;
    size_t stop_step;
    struct message *loop_stops;
};

/* One shard's part in a broadcast. */
struct order {
    struct broadcast *broadcast;
    struct shard *shard;
    void *argument;
    struct task done; /* the shard defers it, or calls order_finish */
    struct message message;
};

/* broadcast.c: runs `carry_out` on every shard, and `then` on the control thread once all finish.
 */
void broadcast(struct control *control, void (*carry_out)(struct order *order),
               void (*then)(void *argument), void *argument);
void order_finish(struct order *order);

/* broker.c: as of the control thread's image. */
int64_t broker_connection_limit(const struct broker *broker);

/* identity.c: checks that the store, the folders and the settings belong together. Blocks. */
MUST_CHECK bool identity_settle(struct broker *broker, struct error *error);
struct uuid random_uuid(struct io *io);

/* control.c */
void control_init(struct control *control, struct broker *broker);
void control_free(struct control *control);
/* Gives each partition from `first` on, which no shard has seen yet, to the least loaded shard. */
void control_place(struct control *control, struct topic *topic, int32_t first);
/* Lets the next proposal start. The present one is answered separately. */
void control_move_on(struct control *control);
void proposal_answer(struct proposal *proposal);

/* revision.c */
void topics_create(struct control *control, struct proposal *proposal);
void topics_revise(struct control *control, struct proposal *proposal);
void settings_revise(struct control *control, struct proposal *proposal);

/* deletion.c */
void topics_delete(struct control *control, struct proposal *proposal);

/* coordinator.c */
void coordinator_open(struct partition *partition);
void coordinators_forget_deleted_topics(struct shard *shard);
/* Once no request is left. */
void coordinators_stop(struct shard *shard, struct task *stopped);
void coordinators_free(struct shard *shard);

/* shard.c */
struct shard *shard_create(struct broker *broker, int index, const struct recovery *recovery,
                           struct error *error);
void shard_destroy(struct shard *shard);

/* partition.c */
void partitions_init(struct shard *shard);
/* `found` is NULL for a partition that has nothing stored. */
void partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                    const struct recovered_log *found);
void partition_reconfigure(struct partition *partition, const struct topic_config *config);
void partition_remove(struct partition *partition, struct log_removal *removal);
void partitions_free(struct shard *shard);
