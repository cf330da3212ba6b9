/*
 * The life cycle of a shard's replicas. The control thread has a replica opened before any image
 * names this shard as its owner, and removed only after none does.
 */
#include "broker/stats.h"
#include "internal.h"
#include "millrace/base/bytes.h"
#include "millrace/storage/replication.h"

static struct partition *partition_or_null(struct partition_private *private)
{
    return private != NULL ? &private->partition : NULL;
}

/* A topic's partitions have neighbouring places, since requests name them together. */
static struct partition **shortcut_of(const struct shard_partitions *partitions, struct log_id id)
{
    uint64_t mixed = (uint64_t)(load_i64(id.topic_id.bytes) ^ load_i64(id.topic_id.bytes + 8)) *
                     0x9e3779b97f4a7c15;

    return &partitions->shortcuts[((mixed >> 32) + (uint32_t)id.partition) &
                                  (partitions->shortcut_count - 1)];
}

static void resize_shortcuts(struct shard_partitions *partitions)
{
    enum { SHORTCUTS_PER_PARTITION = 8 };
    size_t count = MAX(partitions->shortcut_count, 1U);

    while (count < SHORTCUTS_PER_PARTITION * (size_t)HASH_COUNT(partitions->by_id))
        count *= 2;
    if (count == partitions->shortcut_count)
        return;
    free(partitions->shortcuts);
    partitions->shortcuts = NEW_ARRAY(struct partition *, count);
    partitions->shortcut_count = count;
}

/*
 * This runs for every partition of every request, and each step along a chain of the hash table
 * misses the processor's cache. So a sparse array remembers what was found last for each place.
 */
struct partition *partition_find(const struct shard *shard, struct log_id id)
{
    const struct shard_partitions *partitions = partitions_of(shard);
    struct partition_private *found;

    CHECK(loop_is_current(shard->loop));
    if (partitions->by_id == NULL)
        return NULL;

    struct partition **shortcut = shortcut_of(partitions, id);

    if (*shortcut != NULL && memcmp(&(*shortcut)->id, &id, sizeof(id)) == 0)
        return *shortcut;
    HASH_FIND(hh, partitions->by_id, &id, sizeof(id), found);
    if (found != NULL)
        *shortcut = &found->partition;
    return partition_or_null(found);
}

struct partition *partitions_first(const struct shard *shard)
{
    return partition_or_null(partitions_of(shard)->by_id);
}

struct partition *partitions_next(const struct partition *partition)
{
    return partition_or_null(private_of(partition)->hh.next);
}

int64_t partitions_count(const struct shard *shard)
{
    return HASH_COUNT(partitions_of(shard)->by_id);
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

struct coordinator *partition_coordinator(const struct partition *partition)
{
    return private_of(partition)->coordinator;
}

void partition_set_coordinator(struct partition *partition, struct coordinator *coordinator)
{
    CHECK(partition->leader != NULL);
    private_of(partition)->coordinator = coordinator;
}

int64_t partition_opening_start_offset(const struct partition *partition)
{
    return private_of(partition)->opening_start_offset;
}

void partition_watch(struct partition *partition, struct partition_watch *watch)
{
    CHECK(loop_is_current(partition->shard->loop));
    watch->partition = partition;
    TAILQ_INSERT_TAIL(&private_of(partition)->watches, watch, link);
}

void partition_unwatch(struct partition_watch *watch)
{
    if (watch->partition == NULL)
        return;
    CHECK(loop_is_current(watch->partition->shard->loop));
    TAILQ_REMOVE(&private_of(watch->partition)->watches, watch, link);
    watch->partition = NULL;
}

void partition_notify(struct partition *partition)
{
    partition->version = ++partitions_of(partition->shard)->last_version;
    for (struct partition_watch *watch = TAILQ_FIRST(&private_of(partition)->watches), *next;
         watch != NULL; watch = next) {
        next = TAILQ_NEXT(watch, link);
        watch->changed(watch);
    }
}

void partition_move_to_list(struct partition *partition, struct partition_list *list)
{
    struct partition_private *private = private_of(partition);

    if (private->list != NULL)
        TAILQ_REMOVE(private->list, private, link);
    if (list != NULL)
        TAILQ_INSERT_TAIL(list, private, link);
    private->list = list;
}

void partition_set_bounds(struct partition *partition)
{
    size_t replica_count = partition->state != NULL ? partition->state->count : 0;
    /* With no other replica, a tombstone has no one to wait for. */
    bool is_alone = replica_count == 1 && partition->leader != NULL;

    log_set_bounds(partition->log,
                   (struct log_bounds){
                       .high_watermark = partition->high_watermark,
                       .tombstone_offset = is_alone ? INT64_MAX : partition->tombstone_offset,
                       .kept_offset = private_of(partition)->kept_offset,
                       .has_peers = replica_count > 1,
                   });
}

static void find_kept_offset(struct partition_private *private)
{
    private->kept_offset =
        lag_table_lowest_offset(&private->partition, slice_of_text(private->protected_groups));
}

void partition_update_protection(struct partition *partition)
{
    if (private_of(partition)->protected_groups == NULL)
        return;
    find_kept_offset(private_of(partition));
    partition_set_bounds(partition);
}

static void on_log_changed(void *owner)
{
    struct partition *partition = owner;
    const struct log *log = partition->log;

    if (partition->leader != NULL)
        partition_leader_take_log_change(partition);
    else if (fetch_state_of(partition)->fetcher != NULL)
        partition_follower_take_log_change(partition);
    /* A change of role may discard or free the log, which must not happen inside its callback. */
    if (role_of(partition)->waits_for_log || log_is_offline(log) || log_is_incomplete(log) ||
        log_damaged_offset(log) >= 0)
        loop_defer(partition->shard->loop, &role_of(partition)->update);
}

static void on_update_role(struct task *task)
{
    partition_update_role(&CONTAINER_OF(task, struct partition_private, role.update)->partition);
}

static void take_settings(struct partition *partition, const struct topic *topic)
{
    struct partition_private *private = private_of(partition);
    int32_t index = partition->id.partition, id = partition->shard->node->id;
    struct slice groups = overrides_find(topic->overrides, "retention.protected.groups");

    partition->config = topic->config;
    private->is_recreated = topic->is_recreated;
    free(private->protected_groups);
    private->protected_groups = groups.size > 0 ? memory_format("%.*s", SLICE_PRINT(groups)) : NULL;
    find_kept_offset(private);
    private->is_throttled_as_leader = replica_list_has(
        overrides_find(topic->overrides, "leader.replication.throttled.replicas"), index, id);
    private->is_throttled_as_follower = replica_list_has(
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
    /*
     * A replica that is being added may have records from an earlier assignment. The others have
     * not kept tombstones for it since then, so a compacted log could bring deleted keys back.
     */
    if (is_being_added(state, id) && !is_being_added(partition->state, id) &&
        (partition->config.cleanup_policy & CLEANUP_COMPACT) && log_offsets(partition->log).end > 0)
        role_of(partition)->needs_new_copy = true;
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
    partition_update_role(partition);
}

struct partition *partition_open(struct shard *shard, const struct topic *topic, int32_t index,
                                 const struct recovered_log *found)
{
    struct partition_private *private = memory_zeroed(1, sizeof(*private) + topic->name.size + 1);
    struct partition *partition = &private->partition;
    struct recovered_log stored = {
        .id = {topic->id, index}, .topic = (const char *)topic->name.data, .folder = -1};

    CHECK(partition_find(shard, stored.id) == NULL);
    if (found != NULL)
        stored = *found;
    partition->id = stored.id;
    partition->topic =
        slice_of(memcpy(private + 1, topic->name.data, topic->name.size), topic->name.size);
    partition->shard = shard;
    partition->leader_epoch = -1;
    partition->missed_offset = INT64_MAX;
    private->role = (struct partition_role){.update.run = on_update_role, .unfit_epoch = -1};
    TAILQ_INIT(&private->appends.awaiting_handover);
    TAILQ_INIT(&private->appends.awaiting_disk);
    TAILQ_INIT(&private->appends.awaiting_followers);
    TAILQ_INIT(&private->watches);
    take_settings(partition, topic);

    stored.config = &partition->config;
    partition->log = log_open(shard->storage, &(struct log_options){
                                                  .found = &stored,
                                                  .changed = on_log_changed,
                                                  .owner = partition,
                                                  .essential = topic_name_is_internal(topic->name),
                                              });
    partition->high_watermark = log_stored_high_watermark(partition->log);
    private->opening_start_offset = log_offsets(partition->log).start;
    private->fetch.stored_start_offset = private->opening_start_offset;

    HASH_ADD(hh, partitions_of(shard)->by_id, partition.id, sizeof(partition->id), private);
    resize_shortcuts(partitions_of(shard));
    lag_table_note_opening(partition);
    take_state(partition, topic->partitions[index].state);
    partition_set_bounds(partition);
    /* At start-up the shard's thread is not running yet, so the role waits for its first turn. */
    if (found != NULL)
        loop_defer(shard->loop, &private->role.update);
    else
        partition_update_role(partition);
    return partition;
}

static void partition_free(struct partition_private *private)
{
    loop_cancel(private->partition.shard->loop, &private->role.update);
    partition_move_to_list(&private->partition, NULL);
    free(private->protected_groups);
    free(private->partition.state);
    free(private);
}

void partition_continue_removal(struct partition *partition)
{
    struct partition_role *role = role_of(partition);
    struct log *log = partition->log;
    bool may_discard = !log_is_offline(log) || log_is_incomplete(log);

    if (role->needs_new_copy && may_discard && !log_is_truncating(log)) {
        role->needs_new_copy = false;
        if (log_offsets(log).end > 0 || log_is_offline(log))
            log_discard(log, 0);
    }
    /* on_log_changed brings us back here when the truncation or the discard has ended. */
    if (role->waits_for_log && may_discard && log_is_truncating(log))
        return;
    log_remove(log, private_of(partition)->removal);
    partition_free(private_of(partition));
}

void partition_remove(struct partition *partition, struct log_removal *removal, bool may_return)
{
    struct shard_partitions *partitions = partitions_of(partition->shard);
    struct partition_private *private = private_of(partition);
    struct partition_watch *watch;

    CHECK(loop_is_current(partition->shard->loop) && private->removal == NULL);
    HASH_DEL(partitions->by_id, private);
    *shortcut_of(partitions, partition->id) = NULL;
    partition_end_role(partition, may_return ? KAFKA_NOT_LEADER_OR_FOLLOWER
                                             : KAFKA_UNKNOWN_TOPIC_OR_PARTITION);
    CHECK(!appends_are_waiting(partition));
    while ((watch = TAILQ_FIRST(&private->watches)) != NULL) {
        partition_unwatch(watch);
        watch->changed(watch);
    }
    private->removal = removal;
    /*
     * A replica that returns has the same id. So its log is discarded before it is removed, or
     * recovery could replay its old records from the journal into the new log.
     */
    private->role.needs_new_copy = private->role.waits_for_log = may_return;
    partition_move_to_list(partition, &partitions->removed);
    partition_continue_removal(partition);
}

struct shard_partitions *partitions_create(struct shard *shard)
{
    struct shard_partitions *partitions = NEW(struct shard_partitions);

    partitions->shard = shard;
    appends_init(&partitions->appends);
    partition_leaders_init(partitions);
    TAILQ_INIT(&partitions->removed);
    TAILQ_INIT(&partitions->fetchers);
    return partitions;
}

void partitions_take_roster(struct shard *shard)
{
    struct partition_private *each;

    /* A follower may have been kept out of the ISR only because it was not known to be alive. */
    TAILQ_FOREACH(each, &partitions_of(shard)->replicated, link)
        partition_notify(&each->partition);
    /* A leader may have restarted, or have a new address. */
    fetchers_wake(shard);
}

void partitions_take_room(struct shard *shard)
{
    fetchers_wake(shard);
    appends_run_queue(shard);
}

void partitions_end_roles(struct shard *shard)
{
    CHECK(shard_is_quiescing(shard));
    for (struct partition *each = partitions_first(shard); each != NULL;
         each = partitions_next(each))
        partition_update_role(each);
}

bool partitions_stop(struct shard *shard)
{
    return repair_stop(shard) && TAILQ_EMPTY(&partitions_of(shard)->fetchers);
}

void partitions_destroy(struct shard *shard)
{
    struct shard_partitions *partitions = partitions_of(shard);
    struct partition_private *each = partitions->by_id, *next;

    HASH_CLEAR(hh, partitions->by_id);
    for (; each != NULL; each = next) {
        next = each->hh.next;
        partition_free(each);
    }
    for (each = TAILQ_FIRST(&partitions->removed); each != NULL; each = next) {
        next = TAILQ_NEXT(each, link);
        partition_free(each);
    }
    /* The loop's heap of timers outlives them, and is reordered when another timer stops. */
    timer_stop(shard->loop, &partitions->isr_check);
    timer_stop(shard->loop, &partitions->appends.deadline_check);
    timer_stop(shard->loop, &partitions->appends.linger);
    free(partitions->shortcuts);
    free(partitions->resumptions);
    free(partitions);
}
