/*
 * How the main thread directs the workers. It runs a function on a worker's loop and waits for it.
 * Workers report back through the load's atomics, and send an empty message to wake the main
 * thread.
 */
#include "internal.h"

/* Kafka's listen backlog is 50, and a connection that overflows it stalls for seconds. */
enum { CONNECTS_AT_ONCE = 32 };

struct worker_job {
    struct job job;
    struct load_worker *worker;
    void (*work)(struct load_worker *worker, void *argument);
    void *argument;
    bool is_done;
};

static void run_job(struct job *job, struct loop *loop)
{
    struct worker_job *call = CONTAINER_OF(job, struct worker_job, job);

    CHECK(loop == call->worker->context.loop);
    call->work(call->worker, call->argument);
}

static void end_job(struct job *job)
{
    CONTAINER_OF(job, struct worker_job, job)->is_done = true;
}

void worker_call(struct load_worker *worker, void (*work)(struct load_worker *, void *),
                 void *argument)
{
    struct worker_job call = {.job = {.work = run_job, .done = end_job},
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
    if (!sync_client_wait(&load->admin, deadline_ns, error))
        return false;
    if (load->failure == NULL)
        return true;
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
    struct load_worker *worker = CONTAINER_OF(owner, struct load_client, owner)->worker;

    connect_next(worker);
    if (--worker->load->unopened_count == 0)
        wake_main_thread(worker);
}

static void on_failed(struct client_connection_owner *owner, const struct error *error)
{
    struct load_client *client = CONTAINER_OF(owner, struct load_client, owner);
    struct load_worker *worker = client->worker;

    /*
     * Only the first failure is kept. It is the cause of the others, and the main thread may be
     * reading it.
     */
    if (client->has_finished || worker->load->failure != NULL)
        return;
    worker->failure = *error;
    worker->load->failure = &worker->failure;
    wake_main_thread(worker);
}

void load_client_finish(struct load_client *client)
{
    CHECK(loop_is_current(client->worker->context.loop));
    if (client->has_finished)
        return;
    client->has_finished = true;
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
    client->owner.opened = on_opened;
    client->owner.failed = on_failed;
    VECTOR_PUSH(&worker->clients, client);
    worker->load->unopened_count++;
    worker->load->unfinished_count[client->role]++;
}

static void start_connecting(struct load_worker *worker, void *worker_count)
{
    for (size_t i = 0; i < MAX(CONNECTS_AT_ONCE / *(size_t *)worker_count, 1U); i++)
        connect_next(worker);
}

bool workers_connect(struct load *load, struct load_worker *workers, size_t count,
                     struct error *error)
{
    for (size_t i = 0; i < count; i++)
        worker_call(&workers[i], start_connecting, &count);
    while (load->unopened_count > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

static void advance_clients(struct load_worker *worker, void *unused)
{
    (void)unused;
    VECTOR_EACH(client, &worker->clients)
        (*client)->advance(*client);
}

void worker_advance(struct load_worker *worker)
{
    worker_call(worker, advance_clients, NULL);
}

static void close_clients(struct load_worker *worker, void *open_count)
{
    VECTOR_EACH(client, &worker->clients) {
        client_connection_close((*client)->connection);
        (*client)->free(*client);
    }
    VECTOR_FREE(&worker->clients);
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
