/*
 * The phases of a load, as the main thread runs them: prepare, produce, wait for the consumers and
 * the committers, and clean up. The consumers' hooks near the top run on the workers.
 */
#include "internal.h"

#include "millrace/client/coordinator.h"

#include <stdio.h>

enum {
    HISTORY_OFFSETS = 1 << 25, /* at 8 bytes each, 256 MiB */
    SAMPLE_MS = 250,
    SAMPLES_PER_PROGRESS = 4,
    REMOVE_TIMEOUT_MS = 10000,
};

struct load *load_create(const struct load_plan *plan, const struct load_controls *controls,
                         struct loop *loop, struct loop *const *workers, size_t worker_count)
{
    struct load *load = NEW(struct load);
    struct io *io = loop_io(loop);
    uint64_t random;

    load->plan = plan;
    load->controls = controls;
    load->loop = loop;
    io->random(io, &random, sizeof(random));
    snprintf(load->temporary_name, sizeof(load->temporary_name), "millrace-bench-%016" PRIx64,
             random);
    load->result.topic = plan->topic != NULL ? plan->topic : load->temporary_name;
    sync_client_init(&load->admin,
                     (struct client_context){.loop = loop,
                                             .timeout_ms = plan->timeout_ms,
                                             .credentials = plan->credentials,
                                             .client_id = plan->client_id},
                     &controls->interrupted);
    load->topic = (struct client_topic){
        .client = &load->admin,
        .name = slice_of_text(load->result.topic),
        .bootstrap_servers = plan->bootstrap,
        .bootstrap_count = plan->bootstrap_count,
    };
    load->groups.topic = &load->topic;
    for (size_t i = 0; i < worker_count; i++)
        VECTOR_PUSH(&load->workers, worker_of(load, workers[i]));
    return load;
}

static bool is_measuring(const struct load_worker *worker)
{
    return loop_now_ns(worker->context.loop) >= worker->load->measure_from_ns;
}

static bool count_batch(struct load_worker *worker, int32_t partition,
                        const struct batch_header *header, struct slice batch, struct error *error)
{
    const struct load *load = worker->load;
    struct load_tally *tally = &worker->tallies.fetched;
    int32_t producer = producer_find(load, header->producer_id);

    (void)error;
    if (!is_measuring(worker) || batch_is_control(header))
        return true;
    tally->records += header->record_count;
    tally->batch_bytes += (int64_t)batch.size;
    if (producer >= 0)
        histogram_add(&tally->latency_ns,
                      worker_now_ns(worker) -
                          producer_scheduled_ns(load, producer, partition, header));
    return true;
}

static void count_skipped(struct load_worker *worker, int32_t partition, int64_t from, int64_t to)
{
    int64_t *expired = &worker->tallies.fetched.expired_records;

    (void)partition;
    *expired = wrapping_add(*expired, to - from);
}

static void count_fetch(struct load_worker *worker, int64_t asked_ns)
{
    if (!is_measuring(worker))
        return;
    worker->tallies.fetched.requests++;
    if (worker->load->plan->mode == LOAD_FETCH)
        histogram_add(&worker->tallies.fetched.latency_ns, worker_now_ns(worker) - asked_ns);
}

static int compare_ids(const void *a, const void *b)
{
    int64_t left = ((const struct batch_producer *)a)->id;
    int64_t right = ((const struct batch_producer *)b)->id;

    return (left > right) - (left < right);
}

struct producer_id_attempt {
    struct load *load;
    struct batch_producer *producer;
};

static bool init_producer_id(void *argument, struct error *error)
{
    struct producer_id_attempt *attempt = argument;

    return client_init_producer_id(&attempt->load->admin, &attempt->load->topic.bootstrap,
                                   attempt->producer, error);
}

static bool prepare_producing(struct load *load, struct error *error)
{
    const struct load_plan *plan = load->plan;

    if (plan->producers * load->result.partitions > LOAD_MAX_PRODUCER_PARTITIONS)
        return error_set(error, "producers times partitions may be at most %d",
                         LOAD_MAX_PRODUCER_PARTITIONS);
    load->producers = NEW_ARRAY(struct batch_producer, plan->producers);
    for (int64_t i = 0; i < plan->producers; i++) {
        struct producer_id_attempt attempt = {.load = load, .producer = &load->producers[i]};

        if (!sync_client_retry(&load->admin, init_producer_id, &attempt, error))
            return error_wrap(error, "cannot get a producer id");
    }
    /* producer_find searches them by id. */
    qsort(load->producers, plan->producers, sizeof(*load->producers), compare_ids);

    load->batches = batches_build(plan);
    load->result.records_per_batch = load->batches.records_per_batch;
    VECTOR_EACH(leader, &load->topic.leaders)
        load->result.batches_per_request =
            clamp((int64_t)leader->partitions.count, load->result.batches_per_request,
                  plan->batches_per_request);
    load->batches_left = howmany(plan->records, load->batches.records_per_batch);
    load->history = ack_history_create((int32_t)plan->producers, load->result.partitions,
                                       load->batches.records_per_batch, HISTORY_OFFSETS);
    if (plan->consumers > 0)
        producer_keep_send_times(load);
    return true;
}

/* Spreads the clients over the workers. All connections of one producer go to the same worker. */
static void add_clients(struct load *load)
{
    static const struct consumer_hooks hooks = {
        .batch = count_batch, .skipped = count_skipped, .answered = count_fetch};
    const struct load_plan *plan = load->plan;

    for (int32_t i = 0; i < plan->producers + plan->consumers; i++) {
        struct load_worker *worker = &load->workers.items[i % load->workers.count];

        VECTOR_EACH(leader, &load->topic.leaders)
            worker_add(worker, i < plan->producers ? producer_create(worker, leader, i)
                                                   : consumer_create(worker, leader, &hooks));
    }
    for (size_t i = 0; i < load->groups.all.count; i++) {
        struct load_worker *worker = &load->workers.items[i % load->workers.count];

        worker_add(worker, committer_create(worker, i));
    }
}

bool load_prepare(struct load *load, struct error *error)
{
    if (!load_open_topic(load, error))
        return false;
    load->result.partitions = (int32_t)load->topic.partitions.count;
    load->result.topic_existed = !load->may_have_created_topic;
    if (load->plan->producers > 0 && !prepare_producing(load, error))
        return false;
    if (!groups_open(&load->groups, load->temporary_name, (size_t)load->plan->groups, error))
        return false;
    load->ends_are_known = load->plan->mode == LOAD_FETCH;
    add_clients(load);
    return workers_connect(load, error);
}

const struct client_topic *load_topic(const struct load *load)
{
    return &load->topic;
}

void load_on_measuring(struct load *load, void (*notify)(void *argument), void *argument)
{
    load->notify_measuring = notify;
    load->notify_argument = argument;
}

static void notify_measuring(struct load *load)
{
    if (load->notify_measuring != NULL)
        load->notify_measuring(load->notify_argument);
    load->notify_measuring = NULL;
}

static void add_tally(struct load_tally *sum, const struct load_tally *part)
{
    sum->requests += part->requests;
    sum->records += part->records;
    sum->batch_bytes += part->batch_bytes;
    sum->expired_records = wrapping_add(sum->expired_records, part->expired_records);
    histogram_merge(&sum->latency_ns, &part->latency_ns);
}

static void add_tallies(struct load_tallies *sum, const struct load_tallies *part)
{
    add_tally(&sum->produced, &part->produced);
    add_tally(&sum->fetched, &part->fetched);
    add_tally(&sum->committed, &part->committed);
}

static void move_tallies(struct load_worker *worker, void *sum)
{
    add_tallies(sum, &worker->tallies);
    memset(&worker->tallies, 0, sizeof(worker->tallies));
}

/* How far a run has come. */
struct run_progress {
    load_progress *progress;
    struct load_tallies *unreported; /* since `reported_ns` */
    int64_t reported_ns, sample_count;
    int64_t sample_ns; /* when the next sample is due */
    int64_t stop_ns;
};

static void add_sample(struct series *series, int64_t end_ns, const struct load_tally *tally)
{
    series_add(series,
               (struct series_sample){.end_ns = end_ns,
                                      .records = tally->records,
                                      .batch_bytes = tally->batch_bytes,
                                      .p50_ns = histogram_percentile(&tally->latency_ns, 500),
                                      .p99_ns = histogram_percentile(&tally->latency_ns, 990),
                                      .max_ns = tally->latency_ns.maximum});
}

/* Adds the workers' latest tallies to the result's totals and to its series. */
static void collect(struct load *load, struct run_progress *run)
{
    struct load_tallies *latest = NEW(struct load_tallies);

    VECTOR_EACH(worker, &load->workers)
        worker_call(worker, move_tallies, latest);
    add_tallies(&load->result.tallies, latest);
    add_tallies(run->unreported, latest);

    int64_t elapsed_ns = loop_now_ns(load->loop) - load->measure_from_ns;

    if (elapsed_ns > 0) {
        add_sample(&load->result.produced_series, elapsed_ns, &latest->produced);
        add_sample(&load->result.fetched_series, elapsed_ns, &latest->fetched);
    }
    free(latest);
}

static void report_progress(const struct load *load, struct run_progress *run)
{
    struct load_tallies *latest = run->unreported;
    int64_t now_ns = loop_now_ns(load->loop);

    latest->produced.elapsed_ns = now_ns - MAX(run->reported_ns, load->measure_from_ns);
    latest->fetched.elapsed_ns = latest->produced.elapsed_ns;
    latest->committed.elapsed_ns = latest->produced.elapsed_ns;
    run->progress(load->plan, (now_ns - load->measure_from_ns) / NS_PER_MS, latest);
    run->reported_ns = now_ns;
    memset(latest, 0, sizeof(*latest));
}

/* Nothing is counted during the warm-up, whose end restarts the rhythm of samples and progress. */
static void take_sample(struct load *load, struct run_progress *run)
{
    if (run->sample_ns > load->measure_from_ns)
        collect(load, run);
    if (run->sample_ns == load->measure_from_ns) {
        notify_measuring(load);
        run->sample_count = 0;
    } else if (++run->sample_count % SAMPLES_PER_PROGRESS == 0 && run->progress != NULL) {
        report_progress(load, run);
    }

    /* If the main thread was held up, it skips the samples that it missed. */
    int64_t next_ns = MAX(run->sample_ns + SAMPLE_MS * NS_PER_MS,
                          loop_now_ns(load->loop) + SAMPLE_MS * NS_PER_MS / 2);

    run->sample_ns =
        run->sample_ns < load->measure_from_ns ? MIN(next_ns, load->measure_from_ns) : next_ns;
}

static void advance_workers(struct load *load)
{
    VECTOR_EACH(worker, &load->workers)
        worker_advance(worker);
}

/*
 * Waits until every client of the role has finished. Meanwhile it reports progress, and stops the
 * load when its time is up.
 */
static bool await_role(struct load *load, struct run_progress *run, enum client_role role,
                       struct load_tally *total, struct error *error)
{
    bool ok = true;

    while (ok && load->unfinished_count[role] > 0) {
        int64_t now_ns = loop_now_ns(load->loop);

        if (!load->is_stopping && (now_ns >= run->stop_ns || load->controls->time_is_up)) {
            load->is_stopping = true;
            run->stop_ns = INT64_MAX;
            advance_workers(load);
        } else if (now_ns >= run->sample_ns) {
            take_sample(load, run);
        } else {
            ok = workers_wait(load, MIN(run->sample_ns, run->stop_ns), error);
        }
    }
    /* With acks=0, only the log's end offset shows that the broker has the records. */
    if (ok && load->plan->acks == 0)
        ok = load_find_ends(load, error);
    loop_turn(load->loop, false);
    total->elapsed_ns = MAX(loop_now_ns(load->loop) - load->measure_from_ns, 0);
    return ok;
}

static bool await_consumers(struct load *load, struct run_progress *run, struct error *error)
{
    if (load->plan->consumers == 0)
        return true;
    if (!load_find_ends(load, error))
        return false;
    advance_workers(load);
    return await_role(load, run, CONSUMERS, &load->result.tallies.fetched, error);
}

/* A commit that is still in flight must be answered before the check can know what to expect. */
static bool await_committers(struct load *load, struct error *error)
{
    advance_workers(load);
    while (load->unfinished_count[COMMITTERS] > 0)
        if (!workers_wait(load, INT64_MAX, error))
            return false;
    return true;
}

static void close_workers(struct load *load)
{
    VECTOR_EACH(worker, &load->workers)
        worker_close(worker);
}

bool load_run(struct load *load, load_progress *progress, struct error *error)
{
    const struct load_plan *plan = load->plan;
    struct load_tallies *totals = &load->result.tallies;

    CHECK(!plan->retries || plan->acks != 0);
    if (plan->warm_up_ms == 0)
        notify_measuring(load);
    loop_turn(load->loop, false);
    load->start_ns = loop_now_ns(load->loop);
    load->start_wall_ms = loop_wall_ms(load->loop);
    load->measure_from_ns = load->start_ns + plan->warm_up_ms * NS_PER_MS;

    struct run_progress run = {.progress = progress,
                               .unreported = NEW(struct load_tallies),
                               .reported_ns = load->start_ns,
                               .sample_ns = load->start_ns + SAMPLE_MS * NS_PER_MS,
                               .stop_ns = INT64_MAX};

    if (plan->warm_up_ms > 0)
        run.sample_ns = MIN(run.sample_ns, load->measure_from_ns);
    if (plan->duration_ms > 0)
        run.stop_ns = load->measure_from_ns + plan->duration_ms * NS_PER_MS;
    load->admin.retries_connections = plan->retries;
    load->failover.is_enabled = plan->retries;
    load->has_started = true;
    advance_workers(load);

    bool ok = await_role(load, &run, PRODUCERS, &totals->produced, error);

    totals->fetched.elapsed_ns = totals->produced.elapsed_ns;
    totals->committed.elapsed_ns = totals->produced.elapsed_ns;
    ok = ok && await_consumers(load, &run, error) && await_committers(load, error);
    close_workers(load);
    collect(load, &run);
    series_finish(&load->result.produced_series);
    series_finish(&load->result.fetched_series);
    failover_collect_pauses(load);
    free(run.unreported);
    return ok;
}

/*
 * Cleaning up must work after Ctrl-C too, so it cannot be interrupted, and has a shorter timeout.
 */
static void prepare_removal(struct load *load)
{
    close_workers(load);
    /* In a cluster, another broker may soon take over from one that has died. */
    load->admin.retries_connections =
        !load->controls->interrupted &&
        (load->admin.retries_connections || load->topic.brokers.count > 1);
    load->admin.interrupted = NULL;
    load->admin.context.timeout_ms = MIN(load->plan->timeout_ms, REMOVE_TIMEOUT_MS);
}

bool load_remove_groups(struct load *load, struct error *error)
{
    prepare_removal(load);
    return groups_delete(&load->groups, error) ||
           error_wrap(error, "groups %s-* may be left behind", load->temporary_name);
}

/* The controller may have changed since it created the topic. */
static bool delete_topic(void *topic, struct error *error)
{
    struct metadata_response metadata;

    return client_topic_fetch_metadata(topic, &metadata, error) &&
           client_topic_find_controller(topic, &metadata, error) &&
           client_topic_delete(topic, error);
}

bool load_remove_topic(struct load *load, struct error *error)
{
    if (load->plan->topic != NULL || !load->may_have_created_topic)
        return true;
    prepare_removal(load);
    return sync_client_retry(&load->admin, delete_topic, &load->topic, error) ||
           error_wrap(error, "topic %s may be left behind", load->result.topic);
}

const struct load_result *load_result(const struct load *load)
{
    return &load->result;
}

void load_destroy(struct load *load)
{
    close_workers(load);
    VECTOR_EACH(worker, &load->workers)
        VECTOR_FREE(&worker->pauses);
    VECTOR_FREE(&load->workers);
    VECTOR_FREE(&load->result.pauses);
    sync_client_free(&load->admin);
    groups_free(&load->groups);
    client_topic_free(&load->topic);
    free(load->ranges);
    batches_free(&load->batches);
    ack_history_free(&load->history);
    free(load->send_times.microseconds);
    free(load->producers);
    free(load);
}
