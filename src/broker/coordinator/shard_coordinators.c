/* A shard's set of coordinators, and the view of their groups for stats/. That shard runs it. */
#include "internal.h"

struct shard_coordinators *coordinators_create(void)
{
    struct shard_coordinators *coordinators = NEW(struct shard_coordinators);

    TAILQ_INIT(&coordinators->all);
    return coordinators;
}

bool coordinators_stop(struct shard *shard)
{
    txn_rpc_senders_stop(shard);
    return TAILQ_EMPTY(&coordinators_of(shard)->all);
}

void coordinators_destroy(struct shard *shard)
{
    free(coordinators_of(shard));
}

const struct offset_changes *coordinator_offset_changes(const struct shard *shard, int32_t index,
                                                        uint64_t *series)
{
    struct coordinator *coordinator = coordinator_of_groups(shard, index);
    struct io *io = loop_io(shard->loop);

    if (coordinator == NULL)
        return NULL;
    /* It is random so that it differs from that of any earlier coordinator, on any broker. */
    if (coordinator->first_series == 0) {
        io->random(io, &coordinator->first_series, sizeof(coordinator->first_series));
        coordinator->first_series = coordinator->first_series / 2 + 1;
    }
    *series = coordinator->first_series + (uint64_t)coordinator->changes.generation;
    return &coordinator->changes;
}

const struct group_entry *coordinator_first_group(const struct shard *shard, int32_t index)
{
    const struct coordinator *coordinator = coordinator_of_groups(shard, index);

    return coordinator != NULL ? coordinator->groups : NULL;
}

struct group_entry_stats group_entry_stats(const struct group_entry *entry)
{
    return (struct group_entry_stats){.id = group_id(entry->group),
                                      .member_count = (int64_t)group_member_count(entry->group),
                                      .next = entry->hh.next};
}
