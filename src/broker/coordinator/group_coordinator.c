/*
 * The groups of one partition of __consumer_offsets. A group is created for any call that names it,
 * and freed as soon as an event leaves it Dead, so a group that does not exist needs no special
 * case.
 */
#include "broker/broker_state.h"
#include "broker/control.h"
#include "broker/stats.h"
#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"
#include "millrace/storage/transactions.h"

enum {
    /* One part in so many of group.max.memory.bytes is only for groups' present members. */
    RESERVED_FRACTION = 8,
    /* Stepping over one pending commit takes about as long as copying so many bytes. */
    PENDING_COMMIT_WORK_BYTES = 16,
};

static void on_timer(struct timer *timer);
static void tick(struct coordinator_operation *operation);

static struct group_entry *find(const struct coordinator *coordinator, struct slice id)
{
    struct group_entry *entry;

    HASH_FIND(hh, coordinator->groups, id.data, id.size, entry);
    return entry;
}

static struct group_entry *find_or_add(struct coordinator *coordinator, struct slice id)
{
    struct group_entry *entry = find(coordinator, id);

    if (entry != NULL)
        return entry;
    entry = NEW(struct group_entry);
    *entry = (struct group_entry){.coordinator = coordinator,
                                  .group = group_create(id),
                                  .timer.fire = on_timer,
                                  .tick.run = tick};
    group_track_offsets(entry->group, &coordinator->changes);
    HASH_ADD_KEYPTR(hh, coordinator->groups, group_id(entry->group).data, id.size, entry);
    return entry;
}

static void set_size(struct group_entry *entry, int64_t size_bytes)
{
    /* Most commits replace an offset, and so need not touch the cache line that shards share. */
    if (size_bytes != entry->size_bytes)
        atomic_fetch_add(&shard_broker(entry->coordinator->shard)->group_bytes,
                         size_bytes - entry->size_bytes);
    entry->coordinator->size_bytes += size_bytes - entry->size_bytes;
    entry->size_bytes = size_bytes;
}

static void drop(struct group_entry *entry)
{
    struct coordinator *coordinator = entry->coordinator;

    CHECK(coordinator->groups != NULL);
    stats_note_removal(coordinator->shard, entry, entry->hh.next);
    HASH_DEL(coordinator->groups, entry);
    timer_stop(coordinator->shard->loop, &entry->timer);
    operations_cancel(coordinator, &entry->tick);
    set_size(entry, 0);
    group_destroy(entry->group);
    free(entry);
}

static void log_rebalance(struct group_entry *entry)
{
    struct group_rebalance last = group_last_rebalance(entry->group);

    if (last.generation == 0 || last.generation == entry->logged_generation)
        return;
    entry->logged_generation = last.generation;
    logger_info_limited("group \"%.*s\" has %zu member%s in generation %d, since \"%s\" %s",
                        SLICE_PRINT(group_id(entry->group)), last.member_count,
                        last.member_count == 1 ? "" : "s", last.generation, last.member_id,
                        last.reason);
}

/* Follows every event of a group. It frees the entry if the group is now Dead. */
static void after_event(struct group_entry *entry)
{
    int64_t wake_ms = group_wake_ms(entry->group);

    log_rebalance(entry);
    set_size(entry, group_size_bytes(entry->group));
    if (group_is_dead(entry->group))
        drop(entry);
    else if (wake_ms != INT64_MAX)
        timer_start_at(entry->coordinator->shard->loop, &entry->timer, wake_ms * NS_PER_MS);
}

static void context_init(struct group_context *context, struct coordinator *coordinator)
{
    const struct shard *shard = coordinator->shard;
    const struct config *config = shard->node->config;
    int64_t budget_bytes = config->group_max_memory_bytes;

    CHECK(coordinator->is_busy);
    *context = (struct group_context){
        .config = config,
        .image = shard->image,
        .now_ms = loop_now_ms(shard->loop),
        .wall_ms = loop_wall_ms(shard->loop),
        .room_bytes = budget_bytes - atomic_load(&shard_broker(shard)->group_bytes),
        .reserved_bytes = budget_bytes / RESERVED_FRACTION,
        /* Nothing is deleted by age while the metadata may be an old snapshot. */
        .suspends_expiry = !broker_is_confirmed(shard_broker(shard)),
        .records = &coordinator->writer.queued,
    };
    TAILQ_INIT(&context->answered);
}

static void answer_all(struct coordinator *coordinator, struct group_call_list *calls)
{
    struct group_call *answered;

    TAILQ_FOREACH(answered, calls, link) {
        struct coordinator_call *call = CONTAINER_OF(answered, struct coordinator_call, group);

        call->error = answered->error;
        call->problem = answered->problem;
        coordinator_answer(coordinator, call);
    }
}

static void run_event(struct group_entry *entry,
                      void (*event)(struct group *group, struct group_context *context))
{
    struct coordinator *coordinator = entry->coordinator;
    struct group_context context;

    context_init(&context, coordinator);
    event(entry->group, &context);
    after_event(entry);
    answer_all(coordinator, &context.answered);
}

static void run_event_in_all(struct coordinator *coordinator,
                             void (*event)(struct group *group, struct group_context *context))
{
    struct group_entry *entry, *next;

    HASH_ITER(hh, coordinator->groups, entry, next) {
        run_event(entry, event);
        progress_report(200);
    }
}

static void tick(struct coordinator_operation *operation)
{
    struct group_entry *entry = CONTAINER_OF(operation, struct group_entry, tick);

    if (entry->coordinator->state == COORDINATOR_READY)
        run_event(entry, group_tick);
}

static void on_timer(struct timer *timer)
{
    struct group_entry *entry = CONTAINER_OF(timer, struct group_entry, timer);
    struct coordinator *coordinator = entry->coordinator;

    operations_run(coordinator, &entry->tick,
                   group_tick_work_bytes(entry->group, loop_now_ms(coordinator->shard->loop)));
}

static void note_pending_commit(struct coordinator *coordinator, int64_t producer_id,
                                struct slice id)
{
    VECTOR_EACH(each, &coordinator->pending_commits)
        if (each->producer_id == producer_id && slice_equal(each->group_id, id))
            return;

    void *copy = memcpy(memory_allocate(id.size + 1), id.data, id.size);

    VECTOR_PUSH(&coordinator->pending_commits,
                (struct pending_txn_commit){.producer_id = producer_id,
                                            .group_id = slice_of(copy, id.size)});
}

/* Gives the marker to each group in which its producer has offsets pending. */
static void end_transaction(struct coordinator *coordinator, const struct marker *marker)
{
    size_t kept = 0;

    VECTOR_EACH(each, &coordinator->pending_commits) {
        if (each->producer_id != marker->txn.producer_id) {
            coordinator->pending_commits.items[kept++] = *each;
            continue;
        }

        struct group_entry *entry = find_or_add(coordinator, each->group_id);

        group_end_transaction(entry->group, marker);
        /* A topic may have been deleted while its offsets were pending. A load checks at its end.
         */
        if (coordinator->state == COORDINATOR_READY)
            run_event(entry, group_forget_deleted_topics);
        else
            after_event(entry);
        free((void *)each->group_id.data);
    }
    coordinator->pending_commits.count = kept;
}

/*
 * Whether this partition has had the transaction's marker. The log alone cannot tell, because the
 * marker may still be with the writer. Markers that have since reached the log are forgotten here.
 */
static bool has_ended(struct coordinator *coordinator, struct txn_id txn)
{
    const struct log *log = coordinator->partition->log;
    bool is_over = log_has_ended(log, txn);
    size_t kept = 0;

    VECTOR_EACH(unwritten, &coordinator->unwritten_markers) {
        is_over = is_over || (unwritten->producer_id == txn.producer_id &&
                              serial_is_over(txn.serial, unwritten->serial));
        if (!state_writer_is_idle(&coordinator->writer) && !log_has_ended(log, *unwritten))
            coordinator->unwritten_markers.items[kept++] = *unwritten;
    }
    coordinator->unwritten_markers.count = kept;
    return is_over;
}

static void take_marker(struct coordinator *coordinator, const struct marker *marker)
{
    struct batch_queue *records = &coordinator->writer.queued;

    /* A marker that is sent again must not end the producer's next transaction. */
    if (has_ended(coordinator, marker->txn))
        return;
    VECTOR_PUSH(&coordinator->unwritten_markers, marker->txn);
    batch_queue_seal(records);
    marker_build(marker, loop_wall_ms(coordinator->shard->loop), &records->sealed);
    end_transaction(coordinator, marker);
}

static void list_groups(struct coordinator *coordinator, struct group_call *call)
{
    for (const struct group_entry *entry = coordinator->groups; entry != NULL;
         entry = entry->hh.next) {
        struct group_context context;

        context_init(&context, coordinator);
        group_serve(entry->group, call, &context);
    }
}

static void serve_in_group(struct coordinator *coordinator, struct coordinator_call *call,
                           const struct txn_id *txn)
{
    struct group_entry *entry = find_or_add(coordinator, call->group.group_id);
    struct group_context context;

    context_init(&context, coordinator);
    group_serve(entry->group, &call->group, &context);
    /* If it was withdrawn while it was queued, it must not be left waiting in the group. */
    if (call->is_withdrawn && group_withdraw(&call->group)) {
        call->error = KAFKA_COORDINATOR_NOT_AVAILABLE;
        coordinator_answer(coordinator, call);
    }
    if (txn != NULL && call->group.commit.has_stored)
        note_pending_commit(coordinator, txn->producer_id, call->group.group_id);
    after_event(entry);
    answer_all(coordinator, &context.answered);
}

static void serve(struct coordinator *coordinator, struct coordinator_call *call)
{
    if (call->kind == COORDINATOR_CALL_MARKER) {
        take_marker(coordinator, &call->marker);
        coordinator_answer(coordinator, call);
        return;
    }

    const struct txn_id *txn =
        call->group.kind == GROUP_COMMIT_OFFSETS ? call->group.commit.txn : NULL;

    call->group.arena = &call->arena;
    call->group.allowance_bytes = coordinator_call_allowance_bytes(call);
    if (call->group.kind == GROUP_LIST) {
        list_groups(coordinator, &call->group);
        coordinator_answer(coordinator, call);
    } else if (txn != NULL && has_ended(coordinator, *txn)) {
        /* The marker has overtaken this commit, and no other would come to end it. */
        call->error = KAFKA_INVALID_TXN_STATE;
        coordinator_answer(coordinator, call);
    } else {
        serve_in_group(coordinator, call, txn);
    }
}

static int64_t work_bytes(const struct coordinator *coordinator,
                          const struct coordinator_call *call)
{
    if (call->kind == COORDINATOR_CALL_MARKER) {
        int64_t size_bytes =
            (int64_t)coordinator->pending_commits.count * PENDING_COMMIT_WORK_BYTES;

        VECTOR_EACH(each, &coordinator->pending_commits) {
            const struct group_entry *entry = each->producer_id == call->marker.txn.producer_id
                                                  ? find(coordinator, each->group_id)
                                                  : NULL;

            if (entry != NULL)
                size_bytes += group_marker_work_bytes(entry->group);
        }
        return size_bytes;
    }
    if (call->group.kind == GROUP_LIST)
        return coordinator->size_bytes;

    const struct group_entry *entry = find(coordinator, call->group.group_id);

    return group_call_work_bytes(entry != NULL ? entry->group : NULL, &call->group);
}

static bool restore(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *stored)
{
    struct arena arena = {0};
    struct group_record record;
    bool is_understood = group_record_parse(stored, &arena, &record);

    if (is_understood) {
        struct group_entry *entry = find_or_add(coordinator, record.group_id);

        group_restore(entry->group, &record, batch->producer_id);
        if (batch_is_transactional(batch))
            note_pending_commit(coordinator, batch->producer_id, record.group_id);
        after_event(entry);
    }
    arena_free(&arena);
    return is_understood;
}

static bool has_unknown_topic(const struct coordinator *coordinator)
{
    for (const struct group_entry *each = coordinator->groups; each != NULL; each = each->hh.next)
        if (group_has_unknown_topic(each->group, coordinator->shard->image))
            return true;
    return false;
}

static void resume(struct coordinator *coordinator)
{
    run_event_in_all(coordinator, group_resume);
}

static void unload(struct coordinator *coordinator)
{
    struct group_call_list withdrawn = TAILQ_HEAD_INITIALIZER(withdrawn);
    struct group_entry *entry, *next;

    HASH_ITER(hh, coordinator->groups, entry, next) {
        group_withdraw_all(entry->group, &withdrawn);
        group_track_offsets(entry->group, NULL);
        drop(entry);
        progress_report(500);
    }
    answer_all(coordinator, &withdrawn);
    offset_changes_free(&coordinator->changes);
    VECTOR_EACH(each, &coordinator->pending_commits)
        free((void *)each->group_id.data);
    VECTOR_FREE(&coordinator->pending_commits);
    VECTOR_FREE(&coordinator->unwritten_markers);
}

const struct coordinator_kind group_coordinator_kind = {
    .topic = OFFSETS_TOPIC,
    .subjects = "groups",
    .work_bytes = work_bytes,
    .serve = serve,
    .restore = restore,
    .restore_marker = end_transaction,
    .has_unknown_topic = has_unknown_topic,
    .resume = resume,
    .unload = unload,
};

struct coordinator *coordinator_of_groups(const struct shard *shard, int32_t index)
{
    const struct topic *topic = image_find(shard->image, slice_of_text(OFFSETS_TOPIC));
    const struct partition *partition =
        topic != NULL
            ? partition_find(shard, (struct log_id){.topic_id = topic->id, .partition = index})
            : NULL;
    struct coordinator *coordinator = partition != NULL ? partition_coordinator(partition) : NULL;

    if (coordinator == NULL || partition->is_isolated || coordinator->state != COORDINATOR_READY ||
        log_is_offline(partition->log))
        return NULL;
    return coordinator;
}

static void forget_deleted_topics(struct coordinator_operation *operation)
{
    struct coordinator *coordinator =
        CONTAINER_OF(operation, struct coordinator, forget_deleted_topics);

    if (coordinator->state == COORDINATOR_READY)
        run_event_in_all(coordinator, group_forget_deleted_topics);
}

void coordinators_forget_deleted_topics(struct shard *shard)
{
    struct coordinator *coordinator;

    CHECK(loop_is_current(shard->loop));
    /* One that is still loading does this when it resumes its groups. */
    TAILQ_FOREACH(coordinator, &coordinators_of(shard)->all, link) {
        if (coordinator->state != COORDINATOR_READY || coordinator->groups == NULL)
            continue;
        coordinator->forget_deleted_topics.run = forget_deleted_topics;
        operations_run(coordinator, &coordinator->forget_deleted_topics, coordinator->size_bytes);
    }
}
