#include "broker/internal.h"
#include "millrace/storage/replication.h"

struct partition *partition_find(const struct shard *shard, struct log_id id)
{
    struct partition *partition;

    HASH_FIND(hh, shard->partitions, &id, sizeof(id), partition);
    return partition;
}

enum kafka_error partition_check_replica(const struct partition *partition, int32_t leader_epoch)
{
    if (partition == NULL)
        return KAFKA_UNKNOWN_TOPIC_OR_PARTITION;
    if (log_is_offline(partition->log))
        return KAFKA_STORAGE_ERROR;
    if (leader_epoch != -1 && leader_epoch != partition->leader_epoch)
        return leader_epoch < partition->leader_epoch ? KAFKA_FENCED_LEADER_EPOCH
                                                      : KAFKA_UNKNOWN_LEADER_EPOCH;
    return log_is_truncating(partition->log) ? KAFKA_NOT_LEADER_OR_FOLLOWER : KAFKA_NONE;
}

enum kafka_error partition_check(const struct partition *partition, int32_t leader_epoch)
{
    enum kafka_error error = partition_check_replica(partition, leader_epoch);

    return error == KAFKA_NONE && partition->leader == NULL ? KAFKA_NOT_LEADER_OR_FOLLOWER : error;
}

void partition_watch(struct partition *partition, struct partition_watch *watch)
{
    watch->partition = partition;
    TAILQ_INSERT_TAIL(&partition->watches, watch, link);
}

void partition_unwatch(struct partition_watch *watch)
{
    if (watch->partition != NULL)
        TAILQ_REMOVE(&watch->partition->watches, watch, link);
    watch->partition = NULL;
}

void partition_notify(struct partition *partition)
{
    partition->version = ++partition->shard->changes;
    for (struct partition_watch *watch = TAILQ_FIRST(&partition->watches), *next; watch != NULL;
         watch = next) {
        next = TAILQ_NEXT(watch, link);
        watch->changed(watch);
    }
}

void partition_enlist(struct partition *partition, struct partition_list *list)
{
    if (partition->list != NULL)
        TAILQ_REMOVE(partition->list, partition, link);
    if (list != NULL)
        TAILQ_INSERT_TAIL(list, partition, link);
    partition->list = list;
}

void partition_set_bounds(struct partition *partition)
{
    bool is_alone =
        partition->state != NULL && partition->state->count == 1 && partition->leader != NULL;

    log_set_bounds(partition->log,
                   (struct log_bounds){
                       partition->high_watermark,
                       is_alone ? INT64_MAX : partition->tombstone_offset, partition->kept_offset,
                       .has_peers = partition->state != NULL && partition->state->count > 1});
}

static void on_log_changed(void *owner)
{
    struct partition *partition = owner;
    const struct log *log = partition->log;

    if (partition->leader != NULL)
        leading_take_commit(partition);
    else if (partition->following.fetcher != NULL)
        following_take_commit(partition);
    /* Deferred, since the log is in the middle of something. */
    if (partition->waits_for_log || log_is_offline(log) || log_is_incomplete(log) ||
        log_damaged_offset(log) >= 0)
        loop_defer(partition->shard->loop, &partition->review);
}

static void on_review(struct task *task)
{
    partition_review(CONTAINER_OF(task, struct partition, review));
}

static void take_settings(struct partition *partition, const struct topic *topic)
{
    int32_t index = partition->id.partition, id = partition->shard->node->id;
    struct slice groups = overrides_find(topic->overrides, "retention.protected.groups");

    partition->config = topic->config;
    partition->is_recreated = topic->is_recreated;
    free(partition->protected_groups);
    partition->protected_groups =
        groups.size > 0 ? memory_format("%.*s", SLICE_PRINT(groups)) : NULL;
    readers_protect(partition);
    partition->is_listed_as_leader = replica_list_has(
        overrides_find(topic->overrides, "leader.replication.throttled.replicas"), index, id);
    partition->is_listed_as_follower = replica_list_has(
        overrides_find(topic->overrides, "follower.replication.throttled.replicas"), index, id);
}

static bool is_being_added(const struct partition_state *state, int32_t id)
{
    const struct replica_entry *entry = partition_entry(state, id);

    return entry != NULL && entry->move == REPLICA_ADDING && entry->status == REPLICA_OUT;
}

static void take_state(struct partition *partition, const struct partition_state *state)
{
    int32_t id = partition->shard->node->id;

    if (state == NULL ||
        (partition->state != NULL && partition->state->revision == state->revision))
        return;
    /* It may be left from an earlier stay, since when tombstones that it lacks may have gone. */
    if (is_being_added(state, id) && !is_being_added(partition->state, id) &&
        (partition->config.cleanup_policy & CLEANUP_COMPACT) && log_offsets(partition->log).end > 0)
        partition->needs_new_copy = true;
    free(partition->state);
    partition->state = partition_state_copy(state);
}

void partition_update(struct partition *partition, const struct topic *topic, bool reconfigure)
{
    if (reconfigure) {
        take_settings(partition, topic);
        partition_set_bounds(partition);
        log_reconfigure(partition->log);
    }
    take_state(partition, topic->partitions[partition->id.partition].state);
    partition_review(partition);
}

struct partition *partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                                 const struct recovered_log *found)
{
    struct partition *partition = memory_zeroed(1, sizeof(*partition) + topic->name.size + 1);
    struct recovered_log stored = found ? *found
                                        : (struct recovered_log){{topic->id, index},
                                                                 (const char *)topic->name.data,
                                                                 .folder = -1};

    partition->id = stored.id;
    partition->topic =
        slice_of(memcpy(partition + 1, topic->name.data, topic->name.size), topic->name.size);
    partition->leader_epoch = partition->unfit_epoch = -1;
    partition->shard = shard;
    partition->review.run = on_review;
    take_settings(partition, topic);
    stored.config = &partition->config;
    partition->log = log_open(
        shard->storage, &(struct log_options){&stored, on_log_changed, partition,
                                              .essential = topic_name_is_internal(topic->name)});
    partition->high_watermark = log_stored_high_watermark(partition->log);
    partition->opening_start_offset = log_offsets(partition->log).start;
    partition->following.stored_start_offset = partition->opening_start_offset;
    partition->missed_offset = INT64_MAX;
    TAILQ_INIT(&partition->awaiting_handover);
    TAILQ_INIT(&partition->awaiting_commit);
    TAILQ_INIT(&partition->awaiting_followers);
    TAILQ_INIT(&partition->watches);
    HASH_ADD(hh, shard->partitions, id, sizeof(partition->id), partition);
    readers_note_opening(partition);
    take_state(partition, topic->partitions[index].state);
    partition_set_bounds(partition);
    /* At start-up the shard's thread is not running yet. */
    if (found != NULL)
        loop_defer(shard->loop, &partition->review);
    else
        partition_review(partition);
    return partition;
}

static void partition_free(struct partition *partition)
{
    loop_cancel(partition->shard->loop, &partition->review);
    partition_enlist(partition, NULL);
    free(partition->protected_groups);
    free(partition->state);
    free(partition);
}

void partition_continue_removal(struct partition *partition)
{
    struct log *log = partition->log;
    bool may_discard = !log_is_offline(log) || log_is_incomplete(log);

    if (partition->needs_new_copy && may_discard && !log_is_truncating(log)) {
        partition->needs_new_copy = false;
        if (log_offsets(log).end > 0 || log_is_offline(log))
            log_discard(log, 0);
    }
    if (partition->waits_for_log && may_discard && log_is_truncating(log))
        return;
    log_remove(log, partition->removal);
    partition_free(partition);
}

/* One that may return is discarded first, or the journal could replay its records into the next. */
void partition_remove(struct partition *partition, struct log_removal *removal, bool may_return)
{
    struct partition_watch *watch;

    HASH_DEL(partition->shard->partitions, partition);
    partition_stand_aside(partition, may_return ? KAFKA_NOT_LEADER_OR_FOLLOWER
                                                : KAFKA_UNKNOWN_TOPIC_OR_PARTITION);
    while ((watch = TAILQ_FIRST(&partition->watches)) != NULL) {
        partition_unwatch(watch);
        watch->changed(watch);
    }
    partition->removal = removal;
    partition->needs_new_copy = partition->waits_for_log = may_return;
    partition_enlist(partition, &partition->shard->departing);
    partition_continue_removal(partition);
}

void partitions_free(struct shard *shard)
{
    struct partition *partition = shard->partitions, *next;

    HASH_CLEAR(hh, shard->partitions);
    for (; partition != NULL; partition = next) {
        next = partition->hh.next;
        partition_free(partition);
    }
    for (partition = TAILQ_FIRST(&shard->departing); partition != NULL; partition = next) {
        next = TAILQ_NEXT(partition, link);
        partition_free(partition);
    }
}
