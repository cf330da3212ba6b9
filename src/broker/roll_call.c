#include "fetching.h"
#include "millrace/broker/commits.h"
#include "reading.h"

enum {
    INTERVAL_MS = 5000,
    OFFSETS_PER_MS = 20, /* with more than 100,000 offsets, the interval grows */
    FRESH_FRACTION = 10,
    PATIENCE_MS = 1000,
};

/* Another broker, and the connection that is kept to it. */
struct correspondent {
    struct roll_call *call;
    int32_t id;
    int64_t run;
    struct peer *peer;
    bool is_asked;
};

struct dealing {
    struct job job;
    struct roll_call *call;
    struct shard *shard;
    struct roll roll;
};

struct roll_call {
    struct shard *shard;
    struct timer next;
    int64_t round;
    int64_t interval_ms;
    int64_t fresh_until_ms;
    int64_t pending; /* answers, and then shards; 0 between rounds */
    bool is_stopping;

    struct commits own;
    VECTOR(struct correspondent *) others;
    byte_vector answers;
    byte_vector answered;
    struct dealing *dealings;

    TAILQ_HEAD(, roll_waiter) waiters;
    struct timer patience;
};

static void release_waiters(struct timer *timer)
{
    struct roll_call *call = CONTAINER_OF(timer, struct roll_call, patience);
    struct roll_waiter *waiter;

    timer_stop(call->shard->loop, timer);
    while ((waiter = TAILQ_FIRST(&call->waiters)) != NULL) {
        TAILQ_REMOVE(&call->waiters, waiter, link);
        waiter->done(waiter);
    }
}

static void end_round(struct roll_call *call)
{
    VECTOR_FREE(&call->answers);
    VECTOR_FREE(&call->answered);
    call->fresh_until_ms = loop_now_ms(call->shard->loop) + call->interval_ms / FRESH_FRACTION;
    release_waiters(&call->patience);
    timer_start(call->shard->loop, &call->next, call->interval_ms);
}

static void take_on_shard(struct job *job, struct loop *loop)
{
    struct dealing *dealing = CONTAINER_OF(job, struct dealing, job);

    (void)loop;
    readers_take_roll(dealing->shard, &dealing->roll);
}

static void on_taken(struct job *job)
{
    struct dealing *dealing = CONTAINER_OF(job, struct dealing, job);

    VECTOR_FREE(&dealing->roll.news);
    if (--dealing->call->pending == 0)
        end_round(dealing->call);
}

static void sort_groups(struct roll_call *call, int32_t coordinator, struct unpacker in)
{
    while (in.rest.size > 0 && !in.failed) {
        struct reader_news news = {.group = unpack_bytes(&in, (uint16_t)unpack_i16(&in)),
                                   coordinator};

        for (int32_t left = unpack_i32(&in); left > 0 && !in.failed; left--) {
            news.id.topic_id = unpack_uuid(&in);
            news.id.partition = unpack_i32(&in);
            news.offset = unpack_i64(&in);

            const struct topic *topic = image_find_id(call->shard->image, news.id.topic_id);

            if (!in.failed && topic_has_partition(topic, news.id.partition) &&
                topic->partitions[news.id.partition].shard != NO_SHARD)
                VECTOR_PUSH(&call->dealings[topic->partitions[news.id.partition].shard].roll.news,
                            news);
        }
    }
}

static void sort_answers(struct roll_call *call)
{
    const struct topic *offsets = image_find(call->shard->image, slice_of_text(OFFSETS_TOPIC));
    struct unpacker in = {packed(&call->answers)};

    memset(pack_room(&call->answered, offsets->partition_count), 0, offsets->partition_count);
    while (in.rest.size > 0 && !in.failed) {
        int32_t coordinator = unpack_i32(&in);
        struct slice groups = unpack_bytes(&in, (uint32_t)unpack_i32(&in));

        if (in.failed || !topic_has_partition(offsets, coordinator))
            break;
        call->answered.items[coordinator] = 1;
        sort_groups(call, coordinator, (struct unpacker){groups});
    }
}

static void note_answer(struct roll_call *call, struct slice commits)
{
    const struct node *node = call->shard->node;
    int64_t offset_count = 0;

    pack_bytes(&call->answers, commits);
    if (--call->pending > 0)
        return;
    call->round++;
    for (int64_t i = 0; i < node->config->shard_count; i++)
        call->dealings[i] = (struct dealing){{take_on_shard, on_taken},
                                             call,
                                             node->shards[i],
                                             {call->round, .answered = &call->answered}};
    sort_answers(call);
    for (; call->pending < node->config->shard_count; call->pending++) {
        struct dealing *dealing = &call->dealings[call->pending];

        offset_count += (int64_t)dealing->roll.news.count;
        loop_start_job(call->shard->loop, dealing->shard->loop, &dealing->job);
    }
    call->interval_ms = MAX(INTERVAL_MS, offset_count / OFFSETS_PER_MS);
}

static void hang_up(void *owner, const char *reason)
{
    struct correspondent *other = owner;
    bool was_asked = other->is_asked;

    (void)reason; /* the fetchers report what keeps brokers apart */
    peer_close(other->peer);
    other->peer = NULL;
    other->is_asked = false;
    if (was_asked)
        note_answer(other->call, slice_of(NULL, 0));
}

static void on_received(void *owner, struct slice frame)
{
    struct correspondent *other = owner;
    struct arena arena = {0};
    struct list_commits_response reply;
    bool ok = decode_peer_reply(frame, API_LIST_COMMITS, &arena, KIB, &reply);

    other->is_asked = false;
    note_answer(other->call, ok ? reply.commits : slice_of(NULL, 0));
    peer_next(other->peer);
    arena_free(&arena);
}

static void ask(struct roll_call *call, const struct cluster_member *member)
{
    const struct node *node = call->shard->node;
    struct correspondent *other = NULL;

    VECTOR_EACH(each, &call->others)
        other = (*each)->id == member->id ? *each : other;
    if (other == NULL) {
        other = NEW(struct correspondent);
        *other = (struct correspondent){call, member->id};
        VECTOR_PUSH(&call->others, other);
    }
    if (other->is_asked)
        return;
    if (other->run != member->identity.run)
        hang_up(other, NULL);
    other->run = member->identity.run;
    other->peer =
        other->peer
            ?: shard_open_peer(call->shard, member->id,
                               (struct peer_options){.owner = other, on_received, hang_up});
    if (other->peer == NULL)
        return;
    other->is_asked = true;
    call->pending++;
    shard_ask_peer(call->shard, other->peer, API_LIST_COMMITS,
                   &(struct list_commits_request){node->id, node->secret}, 0);
}

static void on_collected(struct commits *commits)
{
    note_answer(CONTAINER_OF(commits, struct roll_call, own), packed(&commits->packed));
    VECTOR_FREE(&commits->packed);
}

static void begin_round(struct timer *timer)
{
    struct roll_call *call = CONTAINER_OF(timer, struct roll_call, next);
    struct shard *shard = call->shard;
    const struct topic *offsets = image_find(shard->image, slice_of_text(OFFSETS_TOPIC));

    if (offsets == NULL || call->is_stopping) {
        end_round(call);
        call->fresh_until_ms = 0;
        return;
    }
    call->pending = 1;
    for (int32_t i = 0; i < offsets->partition_count; i++) {
        const struct partition_state *state = offsets->partitions[i].state;
        const struct cluster_member *leader =
            roster_find(shard->image->roster, state != NULL ? state->leader : NO_BROKER);

        if (leader != NULL && leader->alive && leader->id != shard->node->id)
            ask(call, leader);
    }
    call->own = (struct commits){shard, shard->node->id, on_collected};
    commits_collect(&call->own);
}

void roll_call_await(struct shard *first_shard, struct roll_waiter *waiter)
{
    struct roll_call *call = first_shard->roll_call;
    struct loop *loop = first_shard->loop;

    if (call->is_stopping || loop_now_ms(loop) < call->fresh_until_ms) {
        waiter->done(waiter);
        return;
    }
    TAILQ_INSERT_TAIL(&call->waiters, waiter, link);
    if (!timer_is_running(&call->patience))
        timer_start(loop, &call->patience, PATIENCE_MS);
    if (call->pending == 0)
        timer_start(loop, &call->next, 0);
}

struct roll_call *roll_call_create(struct shard *shard)
{
    struct roll_call *call = NEW(struct roll_call);

    *call =
        (struct roll_call){shard,
                           {begin_round},
                           .interval_ms = INTERVAL_MS,
                           .patience.fire = release_waiters,
                           .dealings = NEW_ARRAY(struct dealing, shard->node->config->shard_count)};
    TAILQ_INIT(&call->waiters);
    timer_start(shard->loop, &call->next, INTERVAL_MS);
    return call;
}

bool roll_call_stop(struct roll_call *call)
{
    if (call == NULL)
        return true;
    call->is_stopping = true;
    VECTOR_EACH(other, &call->others)
        hang_up(*other, NULL);
    release_waiters(&call->patience);
    return call->pending == 0;
}

void roll_call_free(struct roll_call *call)
{
    if (call == NULL)
        return;
    timer_stop(call->shard->loop, &call->next);
    VECTOR_EACH(other, &call->others)
        free(*other);
    VECTOR_FREE(&call->others);
    free(call->dealings);
    free(call);
}
