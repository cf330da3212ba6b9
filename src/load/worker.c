#include "run.h"

/* Kafka's listen backlog is 50, and a connection that overflows it stalls for seconds. */
enum { CONNECTS_AT_ONCE = 32 };

struct worker_job {
    struct job job;
    struct worker *worker;
    void (*work)(struct worker *worker, void *argument);
    void *argument;
    bool is_done;
};

static void run_job(struct job *job, struct loop *loop)
{
    struct worker_job *call = CONTAINER_OF(job, struct worker_job, job);

    (void)loop;
    call->work(call->worker, call->argument);
}

static void end_job(struct job *job)
{
    CONTAINER_OF(job, struct worker_job, job)->is_done = true;
}

void worker_call(struct worker *worker, void (*work)(struct worker *, void *), void *argument)
{
    struct worker_job call = {{run_job, end_job}, worker, work, argument};

    loop_start_job(worker->load->loop, worker->links.loop, &call.job);
    while (!call.is_done)
        loop_turn(worker->load->loop, true);
}

static void free_message(struct message *message, struct loop *loop)
{
    (void)loop;
    free(message);
}

static void wake_main_thread(struct worker *worker)
{
    struct message *message = NEW(struct message);

    message->run = free_message;
    loop_send(worker->links.loop, worker->load->loop, message);
}

bool workers_wait(struct load *load, int64_t deadline_ns, struct error *error)
{
    if (!caller_wait(&load->caller, deadline_ns, error))
        return false;
    if (load->failure == NULL)
        return true;
    *error = *load->failure;
    return false;
}

static void connect_next(struct worker *worker)
{
    if (worker->connected_count == worker->clients.count)
        return;

    struct client *client = worker->clients.items[worker->connected_count++];

    client->link = link_open(&worker->links, &client->leader->remote, &client->owner);
}

static void on_opened(struct link_owner *owner)
{
    struct worker *worker = CONTAINER_OF(owner, struct client, owner)->worker;

    connect_next(worker);
    if (--worker->load->unopened_count == 0)
        wake_main_thread(worker);
}

static void on_failed(struct link_owner *owner, const struct error *error)
{
    struct client *client = CONTAINER_OF(owner, struct client, owner);
    struct worker *worker = client->worker;

    /* The first failure is the cause, and the main thread may be reading it. */
    if (client->has_finished || worker->load->failure != NULL)
        return;
    worker->failure = *error;
    worker->load->failure = &worker->failure;
    wake_main_thread(worker);
}

void client_finish(struct client *client)
{
    if (client->has_finished)
        return;
    client->has_finished = true;
    if (--client->worker->load->unfinished_count[client->role] == 0)
        wake_main_thread(client->worker);
}

struct worker worker_of(struct load *load, struct loop *loop)
{
    return (struct worker){
        load, {loop, load->plan->timeout_ms, load->plan->credentials, load->plan->client_id}};
}

void worker_add(struct worker *worker, struct client *client)
{
    client->owner.opened = on_opened;
    client->owner.failed = on_failed;
    VECTOR_PUSH(&worker->clients, client);
    worker->load->unopened_count++;
    worker->load->unfinished_count[client->role]++;
}

static void start_connecting(struct worker *worker, void *worker_count)
{
    for (size_t i = 0; i < MAX(CONNECTS_AT_ONCE / *(size_t *)worker_count, 1U); i++)
        connect_next(worker);
}

bool workers_connect(struct load *load, struct worker *workers, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        worker_call(&workers[i], start_connecting, &count);
    while (load->unopened_count > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

static void advance_clients(struct worker *worker, void *unused)
{
    (void)unused;
    VECTOR_EACH(client, &worker->clients)
        (*client)->advance(*client);
}

void worker_advance(struct worker *worker)
{
    worker_call(worker, advance_clients, NULL);
}

static void close_clients(struct worker *worker, void *open_count)
{
    VECTOR_EACH(client, &worker->clients) {
        link_close((*client)->link);
        (*client)->free(*client);
    }
    VECTOR_FREE(&worker->clients);
    wire_writer_free(&worker->links.scratch);
    worker->links.scratch = (struct wire_writer){0};
    *(size_t *)open_count = worker->links.open_count;
}

void worker_close(struct worker *worker)
{
    size_t open_count;

    /* I/O on a stream that is shut down ends within a few turns. */
    do
        worker_call(worker, close_clients, &open_count);
    while (open_count > 0);
}
