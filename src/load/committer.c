/*
 * One group's connection to its coordinator. It commits once a second for as long as the producers
 * run, as a consumer that assigns partitions to itself would.
 */
#include "run.h"

enum { COMMIT_INTERVAL_NS = 1000 * NS_PER_MS };

struct committer {
    struct client client;
    struct group *group;
    int64_t phase_ns; /* its place in the second, so that the groups don't burst */
    struct timer pace;
    bool is_waiting;
};

/* Of the commit in flight, or else the next. */
static int64_t scheduled_ns(const struct committer *committer)
{
    return committer->client.worker->load->start_ns + committer->phase_ns +
           committer->group->commit_count * COMMIT_INTERVAL_NS;
}

static void send_commit(struct committer *committer)
{
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    struct offset_commit_request request =
        groups_next_commit(&committer->client.worker->load->groups, committer->group, &arena);

    committer->is_waiting = true;
    link_request(committer->client.link, API_OFFSET_COMMIT, &request, true);
    arena_free(&arena);
}

static void advance(struct client *client)
{
    struct committer *committer = (struct committer *)client;
    struct worker *worker = client->worker;

    if (committer->is_waiting || client->has_finished)
        return;
    if (worker->load->is_stopping || worker->load->unfinished_count[PRODUCERS] == 0)
        client_finish(client);
    else if (scheduled_ns(committer) > worker_now_ns(worker))
        timer_start_at(worker->links.loop, &committer->pace, scheduled_ns(committer));
    else
        send_commit(committer);
}

static void on_pace(struct timer *timer)
{
    advance(&CONTAINER_OF(timer, struct committer, pace)->client);
}

static bool take_response(const struct committer *committer,
                          const struct offset_commit_response *response, struct error *error)
{
    size_t answer_count = 0;
    size_t sent_count = groups_partition_count(&committer->client.worker->load->groups);

    VECTOR_EACH(topic, &response->topics) {
        answer_count += topic->partitions.count;
        VECTOR_EACH(answer, &topic->partitions)
            if (answer->error_code != KAFKA_NONE)
                return broker_refused(error, answer->error_code, (struct slice){0});
    }
    return answer_count == sent_count ||
           error_set(error, "it answered for %zu offsets of %zu", answer_count, sent_count);
}

static bool on_replied(struct link_owner *owner, struct slice frame, struct error *error)
{
    struct committer *committer = CONTAINER_OF(owner, struct committer, client.owner);
    struct worker *worker = committer->client.worker;
    _Alignas(16) uint8_t memory[CLIENT_ARENA_BYTES];
    struct offset_commit_response response;
    struct arena arena;

    arena_init(&arena, memory, sizeof(memory));

    bool ok = link_decode(committer->client.link, frame, &arena, &response, error) &&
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

static void free_committer(struct client *client)
{
    struct committer *committer = (struct committer *)client;

    timer_stop(client->worker->links.loop, &committer->pace);
    free(committer);
}

struct client *committer_create(struct worker *worker, size_t index)
{
    const struct groups *groups = &worker->load->groups;
    struct group *group = &groups->all.items[index];
    const struct leader *coordinator = &groups->coordinators.items[group->coordinator];
    struct committer *committer = NEW(struct committer);
    struct link_owner owner = {.replied = on_replied};

    *committer = (struct committer){
        .client = {owner, COMMITTERS, advance, free_committer, worker, coordinator},
        .group = group,
        .phase_ns = (int64_t)(COMMIT_INTERVAL_NS * index / groups->all.count),
        .pace.fire = on_pace,
    };
    return &committer->client;
}
