#include "coordinating.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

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
    HASH_ADD_KEYPTR(hh, coordinator->groups, group_id(hosted->group).data, id.size, hosted);
    return hosted;
}

static void drop(struct hosted_group *hosted)
{
    struct coordinator *coordinator = hosted->coordinator;

    CHECK(coordinator->groups != NULL);
    HASH_DEL(coordinator->groups, hosted);
    timer_stop(coordinator->shard->loop, &hosted->timer);
    coordinator->shard->group_bytes -= hosted->size_bytes;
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
    shard->group_bytes += size_bytes - hosted->size_bytes;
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
        .room_bytes = budget_bytes - shard->group_bytes,
        .slack_bytes = budget_bytes / SLACK_FRACTION,
        .records = &coordinator->writer.queued,
    };
    TAILQ_INIT(&turn->answered);
}

void coordinator_answer(struct group_call_list *calls, enum kafka_error error)
{
    struct group_call *call;

    while ((call = TAILQ_FIRST(calls)) != NULL) {
        TAILQ_REMOVE(calls, call, link);
        if (error != KAFKA_NONE)
            call->error = error;
        coordinator_call_of(call)->queued_in = NULL;
        coordinator_call_of(call)->done(coordinator_call_of(call));
    }
}

/* An answer can be far larger than its request, so it is counted until that has collected it. */
static void end_turn(struct coordinator *coordinator, struct group_turn *turn)
{
    struct group_call *call;

    TAILQ_FOREACH(call, &turn->answered, link) {
        if (call->arena.heap_bytes > 0) {
            coordinator_call_of(call)->charged_to = &coordinator->shard->broker->group_answer_bytes;
            atomic_fetch_add(coordinator_call_of(call)->charged_to,
                             (int64_t)call->arena.heap_bytes);
        }
    }
    offsets_writer_hold(coordinator, &turn->answered);
}

void coordinator_collect(struct coordinator_call *call, struct arena *arena)
{
    if (call->charged_to != NULL)
        atomic_fetch_sub(call->charged_to, (int64_t)call->call.arena.heap_bytes);
    arena_adopt(arena, &call->call.arena);
}

static void on_timer(struct timer *timer)
{
    struct hosted_group *hosted = CONTAINER_OF(timer, struct hosted_group, timer);
    struct coordinator *coordinator = hosted->coordinator;
    struct group_turn turn;

    begin_turn(coordinator, &turn);
    group_tick(hosted->group, &turn);
    settle(hosted);
    end_turn(coordinator, &turn);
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
    end_turn(coordinator, &turn);
}

static void serve_now(struct coordinator *coordinator, struct coordinator_call *call)
{
    struct group_turn turn;

    begin_turn(coordinator, &turn);
    if (call->call.group_id.data == NULL) {
        for (struct hosted_group *each = coordinator->groups; each != NULL; each = each->hh.next)
            call->call.serve(each->group, &call->call, &turn);
        TAILQ_INSERT_TAIL(&turn.answered, &call->call, link);
    } else {
        struct hosted_group *hosted = find_or_add(coordinator, call->call.group_id);

        group_serve(hosted->group, &call->call, &turn);
        settle(hosted);
    }
    if (call->needs_no_disk)
        coordinator_answer(&turn.answered, KAFKA_NONE);
    end_turn(coordinator, &turn);
}

static void refuse(struct coordinator_call *call, enum kafka_error error, const char *problem)
{
    call->call.error = error;
    call->call.problem = problem;
    call->done(call);
}

static void serve_or_refuse(struct coordinator *coordinator, struct coordinator_call *call)
{
    const struct broker *broker = coordinator->shard->broker;

    if (coordinator->state == COORDINATOR_CLOSED || log_is_offline(coordinator->partition->log))
        refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE,
               "its partition of " OFFSETS_TOPIC " is offline");
    else if (!call->needs_no_disk && coordinator->writer.failing)
        refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE, OFFSETS_TOPIC " cannot be written");
    else if (!call->needs_no_disk && atomic_load(&broker->group_answer_bytes) >
                                         broker->options.config->queued_max_reply_bytes)
        refuse(call, KAFKA_COORDINATOR_LOAD_IN_PROGRESS,
               "answers about groups fill queued.max.reply.bytes");
    else
        serve_now(coordinator, call);
}

static bool is_behind(const struct coordinator *coordinator)
{
    return coordinator->state == COORDINATOR_LOADING ||
           (offsets_writer_is_crowded(&coordinator->writer) && !coordinator->writer.failing);
}

void coordinator_serve(struct shard *shard, struct log_id id, struct coordinator_call *call)
{
    const struct partition *partition = partition_find(shard, id);
    struct coordinator *coordinator = partition != NULL ? partition->coordinator : NULL;

    if (coordinator == NULL || !leader_knows_high_watermark(partition->leader)) {
        refuse(call,
               coordinator == NULL ? KAFKA_NOT_COORDINATOR : KAFKA_COORDINATOR_LOAD_IN_PROGRESS,
               NULL);
        return;
    }

    bool must_wait = call->needs_no_disk
                         ? coordinator->state == COORDINATOR_LOADING
                         : is_behind(coordinator) || !TAILQ_EMPTY(&coordinator->waiting);

    if (must_wait) {
        call->queued_in = coordinator;
        TAILQ_INSERT_TAIL(&coordinator->waiting, &call->call, link);
    } else {
        serve_or_refuse(coordinator, call);
    }
}

void coordinator_catch_up(struct coordinator *coordinator)
{
    struct group_call *call;

    while (!is_behind(coordinator) && (call = TAILQ_FIRST(&coordinator->waiting)) != NULL) {
        TAILQ_REMOVE(&coordinator->waiting, call, link);
        coordinator_call_of(call)->queued_in = NULL;
        serve_or_refuse(coordinator, coordinator_call_of(call));
    }
}

void coordinator_withdraw(struct coordinator_call *call)
{
    if (call->queued_in != NULL)
        TAILQ_REMOVE(&call->queued_in->waiting, &call->call, link);
    else if (!group_withdraw(&call->call))
        return;
    call->queued_in = NULL;
    refuse(call, KAFKA_COORDINATOR_NOT_AVAILABLE, NULL);
}

void coordinator_restore(struct coordinator *coordinator, const struct group_record *record)
{
    struct hosted_group *hosted = find_or_add(coordinator, record->group_id);

    group_restore(hosted->group, record);
    settle(hosted);
}

static void drop_all(struct coordinator *coordinator)
{
    struct hosted_group *hosted, *next;

    HASH_ITER(hh, coordinator->groups, hosted, next)
        drop(hosted);
}

void coordinator_finish_loading(struct coordinator *coordinator, bool loaded)
{
    coordinator->state = loaded ? COORDINATOR_READY : COORDINATOR_CLOSED;
    if (loaded)
        visit_groups(coordinator, group_resume);
    else
        drop_all(coordinator);
    coordinator_catch_up(coordinator);
}

/* Deferred by whatever ends an operation of a coordinator that has been closed. */
static void free_if_idle(struct task *task)
{
    struct coordinator *coordinator = CONTAINER_OF(task, struct coordinator, free);
    struct loop *loop = coordinator->shard->loop;

    if (coordinator->writer.busy || coordinator->loader.busy)
        return;
    timer_stop(loop, &coordinator->loader.next);
    timer_stop(loop, &coordinator->writer.retry);
    loop_cancel(loop, &coordinator->writer.advance);
    offsets_writer_free(&coordinator->writer);
    TAILQ_REMOVE(&coordinator->shard->coordinators, coordinator, link);
    free(coordinator);
}

void coordinator_open(struct partition *partition)
{
    struct coordinator *coordinator = partition->coordinator = NEW(struct coordinator);

    coordinator->shard = partition->shard;
    coordinator->partition = partition;
    coordinator->id = partition->id;
    coordinator->free.run = free_if_idle;
    TAILQ_INIT(&coordinator->waiting);
    TAILQ_INSERT_TAIL(&partition->shard->coordinators, coordinator, link);
    offsets_writer_init(&coordinator->writer);
    offsets_loader_start(coordinator);
}

void coordinators_forget_deleted_topics(struct shard *shard)
{
    struct coordinator *coordinator;

    TAILQ_FOREACH(coordinator, &shard->coordinators, link)
        if (coordinator->state == COORDINATOR_READY)
            visit_groups(coordinator, group_forget_deleted_topics);
}

/* Whatever is not written yet was promised to no one. */
void coordinator_close(struct partition *partition)
{
    struct coordinator *coordinator = partition->coordinator;

    for (struct hosted_group *each = coordinator->groups; each != NULL; each = each->hh.next)
        group_withdraw_all(each->group, &coordinator->waiting);
    TAILQ_CONCAT(&coordinator->waiting, &coordinator->writer.writing_calls, link);
    TAILQ_CONCAT(&coordinator->waiting, &coordinator->writer.queued_calls, link);
    coordinator_answer(&coordinator->waiting, KAFKA_NOT_COORDINATOR);
    drop_all(coordinator);
    coordinator->state = COORDINATOR_CLOSED;
    coordinator->partition = NULL;
    partition->coordinator = NULL;
    loop_defer(coordinator->shard->loop, &coordinator->free);
}
