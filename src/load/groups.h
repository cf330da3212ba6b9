/*
 * The consumer groups that commit offsets beside the load. The main thread finds their
 * coordinators, checks their offsets and deletes them. committer.c sends the commits.
 */
#pragma once

#include "millrace/client/topic.h"

/* A group commits offsets for at most this many of the topic's first partitions. */
enum { GROUP_MAX_PARTITIONS = 16 };

struct load_group {
    struct slice id;
    size_t coordinator; /* an index in `coordinators` */
    /* How many commits have been acknowledged. During the load, only its committer uses this. */
    int64_t commit_count;
    int64_t sent_count; /* one more than that while a commit is unacknowledged */
};

struct load_groups {
    struct client_topic *topic;
    size_t partition_count; /* how many partitions each group commits offsets for */
    VECTOR(struct load_group) all;
    /* A coordinator leads a partition of __consumer_offsets. Its `partitions` stay empty here. */
    VECTOR(struct client_leader) coordinators;
    struct arena ids;
};

/* Names `count` groups after `prefix`, and waits until their coordinators serve them. */
MUST_CHECK bool groups_open(struct load_groups *groups, const char *prefix, size_t count,
                            struct error *error);

/* Makes one attempt to find every group's present coordinator. */
MUST_CHECK bool groups_find_coordinators(struct load_groups *groups, struct error *error);

/*
 * Builds a group's next commit, on any thread. No two offsets in a run are equal, so the check
 * notices an offset that the broker stored for the wrong group or partition.
 */
struct offset_commit_request groups_next_commit(const struct load_groups *groups,
                                                const struct load_group *group,
                                                struct arena *arena);

/* Fails unless every group has the offsets of its last acknowledged commit. */
MUST_CHECK bool groups_check(struct load_groups *groups, struct error *error);

MUST_CHECK bool groups_delete(struct load_groups *groups, struct error *error);
void groups_free(struct load_groups *groups);
