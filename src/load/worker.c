/*
 * How the main thread directs the workers. It runs a function on a worker's loop and waits for it.
 * Workers report back through the load's atomics, and send an empty message to wake the main
 * thread.
 */
#include "internal.h"

/* Kafka's listen backlog is 50, and a connection that overflows it stalls for seconds. */
enum { CONNECTS_AT_ONCE = 32 };

struct waited_call {
    struct job job;
    struct load_worker *worker;
    void (*work)(struct load_worker *worker, void *argument);
    void *argument;
    bool is_done;
};

static void run_job(struct job *job, struct loop *loop)
{
    struct waited_call *call = CONTAINER_OF(job, struct waited_call, job);

    CHECK(loop == call->worker->context.loop);
    call->work(call->worker, call->argument);
}

static void end_job(struct job *job)
{
    CONTAINER_OF(job, struct waited_call, job)->is_done = true;
}

void worker_call(struct load_worker *worker, void (*work)(struct load_worker *, void *),
                 void *argument)
{
    struct waited_call call = {.job = {.work = run_job, .done = end_job},
                               .worker = worker,
                               .work = work,
                               .argument = argument};

    loop_start_job(worker->load->loop, worker->context.loop, &call.job);
    while (!call.is_done)
        loop_turn(worker->load->loop, true);
}

static void free_message(struct message *message, struct loop *loop)
{
    (void)loop;
    free(message);
}

static void wake_main_thread(struct load_worker *worker)
{
    struct message *message = NEW(struct message);

    message->run = free_message;
    loop_send(worker->context.loop, worker->load->loop, message);
}

bool workers_wait(struct load *load, int64_t deadline_ns, struct error *error)
{
    if (!sync_client_wait(&load->admin, MIN(deadline_ns, failover_due_ns(load)), error))
        return false;
    if (load->failure == NULL)
        return failover_advance(load, error);
    *error = *load->failure;
    return false;
}

static void connect_next(struct load_worker *worker)
{
    if (worker->connected_count == worker->clients.count)
        return;

    struct load_client *client = worker->clients.items[worker->connected_count++];

    client->connection =
        client_connection_open(&worker->context, &client->leader->remote, &client->owner);
}

static void on_opened(struct client_connection_owner *owner)
{
    struct load_client *client = CONTAINER_OF(owner, struct load_client, owner);
    struct load_worker *worker = client->worker;

    client->state = CLIENT_OPEN;
    connect_next(worker);
    if (!worker->load->has_started) {
        if (--worker->load->unopened_count == 0)
            wake_main_thread(worker);
        return;
    }
    client->advance(client);
    /* A successor that has nothing to send yet is holding nothing up. */
    if (client->state == CLIENT_OPEN && !client_connection_is_waiting(client->connection))
        failover_end_pause(client);
}

static bool on_replied(struct client_connection_owner *owner, struct slice frame,
                       struct error *error)
{
    struct load_client *client = CONTAINER_OF(owner, struct load_client, owner);

    /* A broken connection is retried, but a wrong reply is not. */
    client->may_retry = false;
    if (!client->replied(client, frame, error))
        return false;
    client->may_retry = true;
    if (client->is_paused)
        failover_end_pause(client);
    return true;
}

static void on_failed(struct client_connection_owner *owner, const struct error *error)
{
    struct load_client *client = CONTAINER_OF(owner, struct load_client, owner);
    struct load_worker *worker = client->worker;
    bool was_connecting = client->state == CLIENT_CONNECTING;

    /*
     * Only the first failure is kept. It is the cause of the others, and the main thread may be
     * reading it.
     */
    if (client->has_finished || worker->load->failure != NULL)
        return;
    if (!failover_stall(client, error)) {
        worker->failure = *error;
        worker->load->failure = &worker->failure;
    } else if (was_connecting) {
        connect_next(worker);
    }
    wake_main_thread(worker);
}

void load_client_advance(struct load_client *client)
{
    if (client->state == CLIENT_OPEN)
        client->advance(client);
}

void load_client_free(struct load_client *client)
{
    failover_end_pause(client);
    client_connection_close(client->connection);
    VECTOR_FREE(&client->own_leader.partitions);
    client->free(client);
}

void load_client_finish(struct load_client *client)
{
    CHECK(loop_is_current(client->worker->context.loop));
    if (client->has_finished)
        return;
    client->has_finished = true;
    failover_end_pause(client);
    if (--client->worker->load->unfinished_count[client->role] == 0)
        wake_main_thread(client->worker);
}

struct load_worker worker_of(struct load *load, struct loop *loop)
{
    return (struct load_worker){.load = load,
                                .context = {.loop = loop,
                                            .timeout_ms = load->plan->timeout_ms,
                                            .credentials = load->plan->credentials,
                                            .client_id = load->plan->client_id}};
}

void worker_add(struct load_worker *worker, struct load_client *client)
{
    client->own_leader = (struct client_leader){.node_id = client->leader->node_id,
                                                .remote = client->leader->remote};
    VECTOR_EACH(partition, &client->leader->partitions)
        VECTOR_PUSH(&client->own_leader.partitions, *partition);
    client->leader = &client->own_leader;
    client->may_retry = true;
    client->owner.opened = on_opened;
    client->owner.replied = on_replied;
    client->owner.failed = on_failed;
    VECTOR_PUSH(&worker->clients, client);
    if (!worker->load->has_started)
        worker->load->unopened_count++;
    worker->load->unfinished_count[client->role]++;
}

void worker_start_connecting(struct load_worker *worker, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < MAX(CONNECTS_AT_ONCE / worker->load->workers.count, 1U); i++)
        connect_next(worker);
}

bool workers_connect(struct load *load, struct error *error)
{
    VECTOR_EACH(worker, &load->workers)
        worker_call(worker, worker_start_connecting, NULL);
    while (load->unopened_count > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

static void advance_clients(struct load_worker *worker, void *unused)
{
    (void)unused;
    VECTOR_EACH(client, &worker->clients)
        load_client_advance(*client);
}

void worker_advance(struct load_worker *worker)
{
    worker_call(worker, advance_clients, NULL);
}

static void close_clients(struct load_worker *worker, void *open_count)
{
    VECTOR_EACH(client, &worker->clients)
        load_client_free(*client);
    VECTOR_FREE(&worker->clients);
    worker->connected_count = 0;
    wire_writer_free(&worker->context.scratch);
    worker->context.scratch = (struct wire_writer){0};
    *(size_t *)open_count = worker->context.open_count;
}

void worker_close(struct load_worker *worker)
{
    size_t open_count;

    /* Closed connections are freed once their I/O has ended, which takes a few turns. */
    do
        worker_call(worker, close_clients, &open_count);
    while (open_count > 0);
}
