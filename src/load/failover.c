/*
 * Carries a load through a change of leader.
 *
 * A client stalls when its connection fails or its broker answers with a retriable error. The main
 * thread then asks for metadata until every partition has a leader that serves it. Each stalled
 * client is replaced by one successor for each broker that now leads some of its partitions. A
 * successor inherits their offsets, their unanswered batches and their schedule. The other clients
 * are never disturbed.
 *
 * A client counts as paused from its first stall until it, or each of its successors, is answered.
 */
#include "internal.h"

enum { ATTEMPT_INTERVAL_MS = 25, MAX_PAUSES = 1000 };

bool load_client_refused(struct load_client *client, int code, struct slice message,
                         struct error *error)
{
    /* Kafka counts a corrupt batch as retriable, but a benchmark must not hide one. */
    client->may_retry = kafka_error_is_retriable(code) && code != KAFKA_CORRUPT_MESSAGE;
    return broker_refused(error, code, message);
}

static void start_pause(struct load_client *client)
{
    client->is_paused = true;
    client->worker->paused_count++;
    client->worker->load->failover.paused_count++;
}

void failover_end_pause(struct load_client *client)
{
    struct load_worker *worker = client->worker;

    if (!client->is_paused)
        return;
    client->is_paused = false;
    worker->load->failover.paused_count--;
    if (--worker->paused_count == 0)
        VECTOR_LAST(&worker->pauses).end_ns = worker_now_ns(worker);
}

bool failover_stall(struct load_client *client, const struct error *cause)
{
    struct load_worker *worker = client->worker;
    struct load *load = worker->load;

    if (!load->failover.is_enabled || !client->may_retry || worker->pauses.count == MAX_PAUSES)
        return false;
    if (worker->paused_count == 0) {
        int64_t start_ns = worker_now_ns(worker);

        /* A broker that has gone silent is noticed only after the timeout. */
        if (client_connection_has_timed_out(client->connection))
            start_ns -= load->plan->timeout_ms * NS_PER_MS;
        VECTOR_PUSH(&worker->pauses, (struct load_pause){.start_ns = start_ns, .cause = *cause});
    }
    if (!client->is_paused)
        start_pause(client);
    client->state = CLIENT_STALLED;
    worker->latest_stall =
        (struct load_stall){.broker = client->leader->remote.address, .cause = *cause};
    load->failover.stalled_count++;
    return true;
}

static void add_successor(const struct load_client *stalled, const struct client_leader *leader)
{
    struct load_client *successor = stalled->succeed(stalled, leader);

    worker_add(stalled->worker, successor);
    start_pause(successor);
}

static void add_successors(const struct load_client *stalled)
{
    const struct client_topic *topic = &stalled->worker->load->topic;

    if (stalled->role == COMMITTERS) {
        add_successor(stalled, NULL);
        return;
    }
    for (size_t i = 0; i < topic->leaders.count; i++) {
        struct client_leader share = {.node_id = topic->leaders.items[i].node_id,
                                      .remote = topic->leaders.items[i].remote};

        VECTOR_EACH(partition, &stalled->leader->partitions)
            if (topic->partitions.items[*partition].leader == i)
                VECTOR_PUSH(&share.partitions, *partition);
        if (share.partitions.count > 0)
            add_successor(stalled, &share);
        VECTOR_FREE(&share.partitions);
    }
}

/* The main thread waits meanwhile, so the worker may read the topic's leaders. */
static void replace_stalled(struct load_worker *worker, void *unused)
{
    struct load *load = worker->load;
    VECTOR(struct load_client *) stalled = {0};
    size_t kept_count = 0;

    (void)unused;
    VECTOR_EACH(client, &worker->clients) {
        if ((*client)->state == CLIENT_STALLED)
            VECTOR_PUSH(&stalled, *client);
        else
            worker->clients.items[kept_count++] = *client;
    }
    worker->clients.count = kept_count;
    worker->connected_count -= stalled.count;
    VECTOR_EACH(client, &stalled) {
        /* The successors are counted first, so that neither the role nor the pause seems over. */
        add_successors(*client);
        load_client_finish(*client);
        load_client_free(*client);
        load->failover.stalled_count--;
    }
    VECTOR_FREE(&stalled);
    worker_start_connecting(worker, NULL);
}

/* Metadata names a dead leader until the cluster notices, so each leader is asked for offsets. */
static bool find_new_leaders(struct load *load, struct error *error)
{
    bool ok = load_list_ends(load, error) != NULL && groups_find_coordinators(&load->groups, error);

    arena_free(&load->admin.arena);
    return ok;
}

static void copy_stall(struct load_worker *worker, void *stall)
{
    if (worker->paused_count > 0)
        *(struct load_stall *)stall = worker->latest_stall;
}

/* `obstacle` is why no leaders were found, or NULL if they were and the clients stalled again. */
static bool give_up(struct load *load, const struct error *cause, const struct error *obstacle,
                    struct error *error)
{
    load->admin.retries_connections = false;
    return error_set(error, "%s; gave up after retrying for %g s%s%s", cause->text,
                     (double)load->plan->timeout_ms / 1000, obstacle != NULL ? ": " : "",
                     obstacle != NULL ? obstacle->text : "");
}

bool failover_advance(struct load *load, struct error *error)
{
    struct load_failover *failover = &load->failover;
    struct load_stall stall = {0};
    struct error obstacle;

    if (failover->paused_count == 0) {
        failover->give_up_ns = 0;
        failover->is_last_try = false;
        return true;
    }
    if (failover->give_up_ns == 0)
        failover->give_up_ns = loop_now_ns(load->loop) + load->plan->timeout_ms * NS_PER_MS;
    if (loop_now_ns(load->loop) < failover_due_ns(load))
        return true;
    VECTOR_EACH(worker, &load->workers)
        worker_call(worker, copy_stall, &stall);
    /* A broker that has gone silent would hold up the request for metadata too. */
    load->topic.suspect = stall.broker;

    bool has_leaders = find_new_leaders(load, &obstacle);

    if (loop_now_ns(load->loop) >= failover->give_up_ns && (!has_leaders || failover->is_last_try))
        return give_up(load, &stall.cause, has_leaders ? NULL : &obstacle, error);
    /* Finding the leaders may itself take the whole timeout, if a broker has gone silent. */
    failover->is_last_try = loop_now_ns(load->loop) >= failover->give_up_ns;
    failover->next_attempt_ns = loop_now_ns(load->loop) + ATTEMPT_INTERVAL_MS * NS_PER_MS;
    if (has_leaders)
        VECTOR_EACH(worker, &load->workers)
            worker_call(worker, replace_stalled, NULL);
    return true;
}

int64_t failover_due_ns(const struct load *load)
{
    return load->failover.stalled_count > 0 ? load->failover.next_attempt_ns : INT64_MAX;
}

static int compare_starts(const void *a, const void *b)
{
    int64_t left = ((const struct load_pause *)a)->start_ns;
    int64_t right = ((const struct load_pause *)b)->start_ns;

    return (left > right) - (left < right);
}

void failover_collect_pauses(struct load *load)
{
    load_pause_vector all = {0}, *merged = &load->result.pauses;

    VECTOR_EACH(worker, &load->workers) {
        load->result.resent_batches += worker->resent_batches;
        VECTOR_EACH(pause, &worker->pauses)
            VECTOR_PUSH(&all, *pause);
    }
    if (all.count > 0)
        qsort(all.items, all.count, sizeof(*all.items), compare_starts);
    VECTOR_EACH(pause, &all) {
        pause->start_ns -= load->measure_from_ns;
        pause->end_ns -= load->measure_from_ns;
        if (merged->count > 0 && pause->start_ns <= VECTOR_LAST(merged).end_ns)
            VECTOR_LAST(merged).end_ns = MAX(VECTOR_LAST(merged).end_ns, pause->end_ns);
        else
            VECTOR_PUSH(merged, *pause);
    }
    VECTOR_FREE(&all);
}
