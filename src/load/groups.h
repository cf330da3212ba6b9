/* The groups that commit offsets beside the load: finding, checking and deleting them. */
#pragma once

#include "topic.h"

/* A group commits for this many of the topic's first partitions, at most. */
enum { GROUP_MAX_PARTITIONS = 16 };

struct group {
    struct slice id;
    size_t coordinator;   /* an index in `coordinators` */
    int64_t commit_count; /* of those acknowledged; its committer's to change during the load */
};

struct groups {
    struct topic *topic;
    VECTOR(struct group) all;
    /* A coordinator leads a partition of __consumer_offsets. Their `partitions` stay empty. */
    VECTOR(struct leader) coordinators;
    struct arena ids;
};

/* Names the plan's groups after `prefix`, and waits until their coordinators serve them. */
MUST_CHECK bool groups_open(struct groups *groups, const char *prefix, struct error *error);

/* The group's next commit. No two offsets in a run are alike, so a mix-up shows. */
struct offset_commit_request groups_next_commit(const struct groups *groups,
                                                const struct group *group, struct arena *arena);

/* Fails unless every group has the offsets of its last acknowledged commit. */
MUST_CHECK bool groups_check(struct groups *groups, struct error *error);

MUST_CHECK bool groups_delete(struct groups *groups, struct error *error);
void groups_free(struct groups *groups);

static inline size_t groups_partition_count(const struct groups *groups)
{
    return MIN(groups->topic->partitions.count, (size_t)GROUP_MAX_PARTITIONS);
}
