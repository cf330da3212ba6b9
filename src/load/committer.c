/*
 * One group's connection to its coordinator, on its worker's thread. It commits once a second for
 * as long as the producers run, as a consumer that assigns partitions to itself would.
 */
#include "internal.h"

enum { COMMIT_INTERVAL_NS = 1000 * NS_PER_MS };

struct load_committer {
    struct load_client client;
    struct load_group *group;
    /*
     * When in each second it commits. The groups are spread out, so that they do not all commit at
     * once.
     */
    int64_t phase_ns;
    struct timer send_timer;
    bool is_waiting;
};

/* When the commit in flight was due, or else when the next one is. */
static int64_t scheduled_ns(const struct load_committer *committer)
{
    return committer->client.worker->load->start_ns + committer->phase_ns +
           committer->group->commit_count * COMMIT_INTERVAL_NS;
}

static void send_commit(struct load_committer *committer)
{
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    struct offset_commit_request request =
        groups_next_commit(&committer->client.worker->load->groups, committer->group, &arena);

    committer->is_waiting = true;
    committer->group->sent_count = committer->group->commit_count + 1;
    client_connection_send(committer->client.connection, API_OFFSET_COMMIT, &request, true);
    arena_free(&arena);
}

static void advance(struct load_client *client)
{
    struct load_committer *committer = (struct load_committer *)client;
    struct load_worker *worker = client->worker;

    if (committer->is_waiting || client->has_finished)
        return;
    if (worker->load->is_stopping || worker->load->unfinished_count[PRODUCERS] == 0)
        load_client_finish(client);
    else if (scheduled_ns(committer) > worker_now_ns(worker))
        timer_start_at(worker->context.loop, &committer->send_timer, scheduled_ns(committer));
    else
        send_commit(committer);
}

static void on_send_timer(struct timer *timer)
{
    load_client_advance(&CONTAINER_OF(timer, struct load_committer, send_timer)->client);
}

/* Only a coordinator's own trouble is retried. A topic that it does not know will stay unknown. */
static bool refuse(struct load_committer *committer, int code, struct error *error)
{
    if (code == KAFKA_UNKNOWN_TOPIC_OR_PARTITION)
        return broker_refused(error, code, (struct slice){0});
    return load_client_refused(&committer->client, code, (struct slice){0}, error);
}

static bool take_response(struct load_committer *committer,
                          const struct offset_commit_response *response, struct error *error)
{
    size_t answer_count = 0;
    size_t sent_count = committer->client.worker->load->groups.partition_count;

    VECTOR_EACH(topic, &response->topics) {
        answer_count += topic->partitions.count;
        VECTOR_EACH(answer, &topic->partitions)
            if (answer->error_code != KAFKA_NONE)
                return refuse(committer, answer->error_code, error);
    }
    return answer_count == sent_count ||
           error_set(error, "it answered for %zu offsets of %zu", answer_count, sent_count);
}

static bool on_replied(struct load_client *client, struct slice frame, struct error *error)
{
    struct load_committer *committer = (struct load_committer *)client;
    struct load_worker *worker = committer->client.worker;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct offset_commit_response response;
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    bool ok =
        client_connection_decode(committer->client.connection, frame, &arena, &response, error) &&
        take_response(committer, &response, error);

    arena_free(&arena);
    if (!ok)
        return error_wrap(error, "group %.*s cannot commit", SLICE_PRINT(committer->group->id));
    if (scheduled_ns(committer) >= worker->load->measure_from_ns) {
        worker->tallies.committed.requests++;
        histogram_add(&worker->tallies.committed.latency_ns,
                      worker_now_ns(worker) - scheduled_ns(committer));
    }
    committer->group->commit_count++;
    committer->is_waiting = false;
    advance(&committer->client);
    return true;
}

static void free_committer(struct load_client *client)
{
    struct load_committer *committer = (struct load_committer *)client;

    timer_stop(client->worker->context.loop, &committer->send_timer);
    free(committer);
}

/* A commit that was not answered has not been counted, so the successor sends the same one. */
static struct load_client *succeed(const struct load_client *stalled,
                                   const struct client_leader *unused)
{
    const struct load_group *group = ((const struct load_committer *)stalled)->group;

    (void)unused;
    return committer_create(stalled->worker, group - stalled->worker->load->groups.all.items);
}

struct load_client *committer_create(struct load_worker *worker, size_t index)
{
    const struct load_groups *groups = &worker->load->groups;
    struct load_group *group = &groups->all.items[index];
    const struct client_leader *coordinator = &groups->coordinators.items[group->coordinator];
    struct load_committer *committer = NEW(struct load_committer);

    *committer = (struct load_committer){
        .client = {.role = COMMITTERS,
                   .replied = on_replied,
                   .succeed = succeed,
                   .advance = advance,
                   .free = free_committer,
                   .worker = worker,
                   .leader = coordinator},
        .group = group,
        .phase_ns = (int64_t)(COMMIT_INTERVAL_NS * index / groups->all.count),
        .send_timer.fire = on_send_timer,
    };
    return &committer->client;
}
