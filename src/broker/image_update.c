/*
 * Everything here runs on shards. One image can change any number of partitions, so the steps that
 * visit them give way to clients at the end of each time slice.
 */
#include "image_update.h"

#include "coordinators.h"
#include "internal.h"

/* Guesses at the time that a shard spends on one partition. */
enum { CHANGED_PARTITION_NS = 5000, SKIPPED_PARTITION_NS = 20 };

/* True if this work ended the time slice. The call is then queued again, and must return. */
static bool yields(struct broadcast_call *call, int64_t work_ns)
{
    if (!scheduler_slice_is_over(loop_scheduler(call->shard->loop), work_ns))
        return false;
    broadcast_call_continue(call);
    return true;
}

/* Returns whether the shard had anything to do for the partition. `old` may be NULL. */
static bool apply_partition(const struct broadcast_call *call, const struct topic *old,
                            const struct topic *topic, int32_t index, bool reconfigure)
{
    const struct image_update *update = call->argument;
    struct shard *shard = call->shard;

    if (shard_map_owner(update->map, topic, index) != shard->index)
        return false;

    bool was_open =
        topic_has_partition(old, index) && shard_map_owner(update->old_map, old, index) != NO_SHARD;

    /* Images share a state for as long as it does not change, so comparing pointers is enough. */
    if (was_open && !reconfigure && old->partitions[index].state == topic->partitions[index].state)
        return false;

    struct partition *partition =
        partition_find(shard, (struct log_id){.topic_id = topic->id, .partition = index});

    if (partition == NULL)
        partition_open(shard, topic, index, NULL);
    else
        partition_update(partition, topic, reconfigure);
    return true;
}

void image_update_apply_partitions(struct broadcast_call *call)
{
    const struct image_change *change = &((const struct image_update *)call->argument)->change;

    for (; call->topic_index < change->topics.count; call->topic_index++) {
        const struct topic *topic = change->topics.items[call->topic_index];
        const struct topic *old = image_find_id(change->old, topic->id);
        bool reconfigure = old != NULL && (old->revision != topic->revision ||
                                           change->old->settings != change->image->settings);

        while (call->partition_index < topic->partition_count) {
            bool was_changed =
                apply_partition(call, old, topic, call->partition_index++, reconfigure);

            if (yields(call, was_changed ? CHANGED_PARTITION_NS : SKIPPED_PARTITION_NS))
                return;
        }
        call->partition_index = 0;
    }
    broadcast_call_finish(call);
}

void image_update_switch(struct broadcast_call *call)
{
    const struct image_update *update = call->argument;
    const struct image *image = update->change.image;
    struct shard *shard = call->shard;
    bool has_new_roster = shard->image->roster != image->roster;
    bool has_new_rules = shard->image->rules->version != image->rules->version;

    /* A request is in the middle of a step, and is reading the old image. */
    if (loop_is_interleaving(shard->loop)) {
        broadcast_call_retry(call);
        return;
    }
    CHECK(shard->image == update->change.old && shard->shard_map == update->old_map);
    shard->image = image;
    shard->shard_map = update->map;
    if (has_new_rules)
        logins_review(shard);
    if (shard_private(shard)->acceptor != NULL)
        acceptor_set_limits(shard_private(shard)->acceptor,
                            broker_connection_limits(shard_broker(shard), image));
    /* Replication may have been waiting for a broker to be known or to be alive. */
    if (has_new_roster)
        partitions_take_roster(shard);
    broadcast_call_finish(call);
}

static void on_log_removed(struct log_removal *logs, bool removed)
{
    struct shard_removal *removal = CONTAINER_OF(logs, struct shard_removal, logs);

    removal->has_failed = removal->has_failed || !removed;
    if (--removal->unfinished == 0)
        loop_send(removal->shard->loop, shard_broker(removal->shard)->options.control,
                  &removal->done);
}

void image_update_remove_partitions(struct broadcast_call *call)
{
    const struct image_update *update = call->argument;
    struct shard *shard = call->shard;

    while (call->topic_index < update->removals.count) {
        struct shard_removal *removal = &update->removals.items[call->topic_index][shard->index];

        /*
         * This loop counts as one unfinished log, so that `done` is not sent before it has ended.
         */
        if (call->partition_index == 0) {
            removal->shard = shard;
            removal->logs = (struct log_removal){.done = on_log_removed};
            removal->unfinished = 1;
        }
        while ((size_t)call->partition_index < removal->partitions.count) {
            struct log_id id = {.topic_id = removal->topic_id,
                                .partition = removal->partitions.items[call->partition_index++]};

            removal->unfinished++;
            partition_remove(partition_find(shard, id), &removal->logs, !removal->topic_is_deleted);
            if (yields(call, CHANGED_PARTITION_NS))
                return;
        }
        on_log_removed(&removal->logs, true);
        call->topic_index++;
        call->partition_index = 0;
        if (yields(call, SKIPPED_PARTITION_NS))
            return;
    }
    if (update->deletes_a_topic)
        coordinators_forget_deleted_topics(shard);
    broadcast_call_finish(call);
}
