#include "broker/stats.h"
#include "internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"
#include "millrace/storage/transactions.h"

enum { SLACK_FRACTION = 8 };

static void on_timer(struct timer *timer);

static struct hosted_group *find_or_add(struct coordinator *coordinator, struct slice id)
{
    struct hosted_group *hosted;

    HASH_FIND(hh, coordinator->groups, id.data, id.size, hosted);
    if (hosted != NULL)
        return hosted;
    hosted = NEW(struct hosted_group);
    *hosted = (struct hosted_group){coordinator, group_create(id), .timer.fire = on_timer};
    group_track_offsets(hosted->group, &coordinator->changes);
    HASH_ADD_KEYPTR(hh, coordinator->groups, group_id(hosted->group).data, id.size, hosted);
    return hosted;
}

static void drop(struct hosted_group *hosted)
{
    struct coordinator *coordinator = hosted->coordinator;

    CHECK(coordinator->groups != NULL);
    stats_note_removal(coordinator->shard, hosted, hosted->hh.next);
    HASH_DEL(coordinator->groups, hosted);
    timer_stop(coordinator->shard->loop, &hosted->timer);
    coordinators_of(coordinator->shard)->group_bytes -= hosted->size_bytes;
    group_destroy(hosted->group);
    free(hosted);
}

static void log_rebalance(struct hosted_group *hosted)
{
    struct group_outcome outcome = group_outcome(hosted->group);

    if (outcome.generation == 0 || outcome.generation == hosted->logged_generation)
        return;
    hosted->logged_generation = outcome.generation;
    logger_info_limited("group \"%.*s\" has %zu member%s in generation %d, since \"%s\" %s",
                        SLICE_PRINT(group_id(hosted->group)), outcome.member_count,
                        outcome.member_count == 1 ? "" : "s", outcome.generation, outcome.culprit,
                        outcome.cause);
}

/* After the group has had an event. It may be freed. */
static void settle(struct hosted_group *hosted)
{
    struct shard *shard = hosted->coordinator->shard;
    int64_t size_bytes = group_size_bytes(hosted->group), wake_ms = group_wake_ms(hosted->group);

    log_rebalance(hosted);
    coordinators_of(shard)->group_bytes += size_bytes - hosted->size_bytes;
    hosted->size_bytes = size_bytes;
    if (group_is_dead(hosted->group))
        drop(hosted);
    else if (wake_ms != INT64_MAX)
        timer_start_at(shard->loop, &hosted->timer, wake_ms * NS_PER_MS);
}

static void begin_turn(struct coordinator *coordinator, struct group_turn *turn)
{
    const struct shard *shard = coordinator->shard;
    const struct config *config = shard->node->config;
    int64_t budget_bytes = config->group_max_memory_bytes / config->shard_count;

    *turn = (struct group_turn){
        .config = config,
        .image = shard->image,
        .now_ms = loop_now_ms(shard->loop),
        .wall_ms = loop_wall_ms(shard->loop),
        .room_bytes = budget_bytes - coordinators_of(shard)->group_bytes,
        .slack_bytes = budget_bytes / SLACK_FRACTION,
        .keeps_offsets = !broker_is_confirmed(shard_broker(shard)),
        .records = &coordinator->writer.queued,
    };
    TAILQ_INIT(&turn->answered);
}

static void on_timer(struct timer *timer)
{
    struct hosted_group *hosted = CONTAINER_OF(timer, struct hosted_group, timer);
    struct coordinator *coordinator = hosted->coordinator;
    struct group_turn turn;

    begin_turn(coordinator, &turn);
    group_tick(hosted->group, &turn);
    settle(hosted);
    coordinator_answer_later(coordinator, &turn.answered);
}

static void visit_groups(struct coordinator *coordinator,
                         void (*visit)(struct group *, struct group_turn *))
{
    struct hosted_group *hosted, *next;
    struct group_turn turn;

    begin_turn(coordinator, &turn);
    HASH_ITER(hh, coordinator->groups, hosted, next) {
        visit(hosted->group, &turn);
        settle(hosted);
    }
    coordinator_answer_later(coordinator, &turn.answered);
}

static void note_pending(struct coordinator *coordinator, int64_t producer_id, struct slice id)
{
    VECTOR_EACH(each, &coordinator->enrolled)
        if (each->producer_id == producer_id && slice_equal(each->group_id, id))
            return;
    VECTOR_PUSH(&coordinator->enrolled,
                (struct enrolled_group){
                    producer_id,
                    slice_of(memcpy(memory_allocate(id.size + 1), id.data, id.size), id.size)});
}

/* `turn` is NULL during a load. */
static void end_transaction(struct coordinator *coordinator, const struct marker *marker,
                            struct group_turn *turn)
{
    size_t kept = 0;

    VECTOR_EACH(each, &coordinator->enrolled) {
        if (each->producer_id != marker->txn.producer_id) {
            coordinator->enrolled.items[kept++] = *each;
            continue;
        }

        struct hosted_group *hosted = find_or_add(coordinator, each->group_id);

        group_end_transaction(hosted->group, marker);
        if (turn != NULL)
            group_forget_deleted_topics(hosted->group, turn);
        settle(hosted);
        free((void *)each->group_id.data);
    }
    coordinator->enrolled.count = kept;
}

/* The groups are ahead of the log by what the writer has yet to append. */
static bool has_ended(struct coordinator *coordinator, struct txn_id txn)
{
    const struct log *log = coordinator->partition->log;
    bool is_over = log_has_ended(log, txn);
    size_t kept = 0;

    VECTOR_EACH(unwritten, &coordinator->unwritten_markers) {
        is_over = is_over || (unwritten->producer_id == txn.producer_id &&
                              serial_is_over(txn.serial, unwritten->serial));
        if (batch_queue_size(&coordinator->writer.queued) + coordinator->writer.writing.count > 0 &&
            !log_has_ended(log, *unwritten))
            coordinator->unwritten_markers.items[kept++] = *unwritten;
    }
    coordinator->unwritten_markers.count = kept;
    return is_over;
}

static void take_marker(struct coordinator *coordinator, const struct marker *marker,
                        struct group_turn *turn)
{
    if (has_ended(coordinator, marker->txn))
        return;
    VECTOR_PUSH(&coordinator->unwritten_markers, marker->txn);
    batch_queue_seal(turn->records);
    marker_build(marker, turn->wall_ms, &turn->records->sealed);
    end_transaction(coordinator, marker, turn);
}

static void serve_group(struct coordinator *coordinator, struct group_call *call,
                        struct group_turn *turn)
{
    struct hosted_group *hosted = find_or_add(coordinator, call->group_id);
    size_t queued_bytes = batch_queue_size(turn->records);

    group_serve(hosted->group, call, turn);
    if (call->txn != NULL && batch_queue_size(turn->records) > queued_bytes)
        note_pending(coordinator, call->txn->producer_id, call->group_id);
    settle(hosted);
}

static void serve(struct coordinator *coordinator, struct coordinator_call *call)
{
    struct group_turn turn;

    begin_turn(coordinator, &turn);
    if (call->marker != NULL) {
        take_marker(coordinator, call->marker, &turn);
        TAILQ_INSERT_TAIL(&turn.answered, &call->call, link);
    } else if (call->call.txn != NULL && has_ended(coordinator, *call->call.txn)) {
        call->call.error = KAFKA_INVALID_TXN_STATE;
        TAILQ_INSERT_TAIL(&turn.answered, &call->call, link);
    } else if (call->call.group_id.data == NULL) {
        for (struct hosted_group *each = coordinator->groups; each != NULL; each = each->hh.next)
            call->call.serve(each->group, &call->call, &turn);
        TAILQ_INSERT_TAIL(&turn.answered, &call->call, link);
    } else {
        serve_group(coordinator, &call->call, &turn);
    }
    if (call->needs_no_disk)
        coordinator_answer(&turn.answered, KAFKA_NONE);
    coordinator_answer_later(coordinator, &turn.answered);
}

static bool restore(struct coordinator *coordinator, const struct batch_header *batch,
                    const struct record *stored)
{
    struct arena arena = {0};
    struct group_record record;
    bool understood = group_record_parse(stored, &arena, &record);

    if (understood) {
        struct hosted_group *hosted = find_or_add(coordinator, record.group_id);

        group_restore(hosted->group, &record, batch->producer_id);
        if (batch_is_transactional(batch))
            note_pending(coordinator, batch->producer_id, record.group_id);
        settle(hosted);
    }
    arena_free(&arena);
    return understood;
}

static void restore_marker(struct coordinator *coordinator, const struct marker *marker)
{
    end_transaction(coordinator, marker, NULL);
}

static bool names_unknown(const struct coordinator *coordinator)
{
    for (const struct hosted_group *each = coordinator->groups; each != NULL; each = each->hh.next)
        if (group_has_unknown_topic(each->group, coordinator->shard->image))
            return true;
    return false;
}

static void resume(struct coordinator *coordinator)
{
    visit_groups(coordinator, group_resume);
}

static void drop_all(struct coordinator *coordinator)
{
    struct hosted_group *hosted, *next;

    HASH_ITER(hh, coordinator->groups, hosted, next) {
        group_withdraw_all(hosted->group, &coordinator->waiting);
        group_track_offsets(hosted->group, NULL);
        drop(hosted);
    }
    offset_changes_free(&coordinator->changes);
    VECTOR_EACH(each, &coordinator->enrolled)
        free((void *)each->group_id.data);
    VECTOR_FREE(&coordinator->enrolled);
    VECTOR_FREE(&coordinator->unwritten_markers);
}

const struct coordinator_kind group_kind = {OFFSETS_TOPIC,  "groups",      serve,  restore,
                                            restore_marker, names_unknown, resume, drop_all};

struct coordinator *coordinator_of_groups(const struct shard *shard, int32_t index)
{
    const struct topic *topic = image_find(shard->image, slice_of_text(OFFSETS_TOPIC));
    const struct partition *partition =
        topic != NULL ? partition_find(shard, (struct log_id){topic->id, index}) : NULL;

    if (partition == NULL || partition_coordinator(partition) == NULL || partition->is_isolated ||
        partition_coordinator(partition)->state != COORDINATOR_READY ||
        log_is_offline(partition->log))
        return NULL;
    return partition_coordinator(partition);
}

void coordinators_forget_deleted_topics(struct shard *shard)
{
    struct coordinator *coordinator;

    TAILQ_FOREACH(coordinator, &coordinators_of(shard)->all, link)
        if (coordinator->state == COORDINATOR_READY)
            visit_groups(coordinator, group_forget_deleted_topics);
}
