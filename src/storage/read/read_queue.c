/*
 * A load is one asynchronous read. A commit's write and flush wait at the disk behind whatever is
 * being read, so the loads in flight are limited, and the others wait here. Small and large loads
 * have separate limits, so that a consumer which drains a backlog does not delay lookups either.
 *
 * The kernel's own read-ahead would escape the limit, by several megabytes for each partition. So
 * large ranges are loaded without it, and the queue reads ahead itself when it has room.
 *
 * Anything unusual, such as an error or damage, makes a lookup start again on the real disk, where
 * it may wait. So only that path decides what a failure means.
 *
 * Everything here runs on the helper for reads, except where noted.
 */
#include "read_queue.h"

#include "storage/files.h"

enum {
    LARGE_MIN_BYTES = 256 * KIB,
    SMALL_LOADS_MAX = 32,
    /* For all shards together, though each may always have one large load in flight. */
    FOLDER_LARGE_MAX_BYTES = 6 * MIB,
    READ_AHEAD_LOADS_MAX = 64,
    /* Each attempt repeats the work of the last, so a lookup that needs more goes on by waiting. */
    JOB_LOADS_MAX = 12,
};

enum load_size { LOAD_SMALL, LOAD_LARGE, LOAD_SIZES };

struct disk_load {
    struct disk_operation operation;
    struct read_queue *queue;
    struct read_job *job; /* NULL for read-ahead */
    struct miss miss;
    struct buffer *buffer;
    struct iovec part;
    int64_t number;
    TAILQ_ENTRY(disk_load) link;
};

TAILQ_HEAD(load_list, disk_load);
TAILQ_HEAD(read_job_list, read_job);

struct read_queue {
    struct storage *storage;
    struct folder *folder;
    struct loop *loop;
    struct disk *disk;
    struct read_job_list waiting[LOAD_SIZES]; /* for room to start a load */
    struct load_list in_flight;               /* oldest first */
    int in_flight_counts[LOAD_SIZES];
    int64_t started_loads;
    struct load_list read_ahead; /* not started yet */
    int read_ahead_count;

    /* The shard reads these. */
    atomic_bool
        is_busy; /* the helper may touch the queue again, even if it has returned every job */
    atomic_llong oldest_number; /* of the loads in flight, or 0 */
};

static struct read_queue *queue_of(const struct read_job *job)
{
    return job->log->shard_folder->reads;
}

static enum load_size size_of(const struct miss *miss)
{
    return miss->kind == MISS_RANGE || miss->size_bytes >= LARGE_MIN_BYTES ? LOAD_LARGE
                                                                           : LOAD_SMALL;
}

/* How much a large load has at the disk at any moment. */
static int64_t bytes_at_disk(const struct miss *miss)
{
    return miss->kind == MISS_RANGE ? DISK_LOAD_STEP_BYTES : miss->size_bytes;
}

/* It is true whenever no load of that size is in flight, so what waits always has one to wait for.
 */
static bool has_room(const struct read_queue *queue, enum load_size size)
{
    if (size == LOAD_SMALL)
        return queue->in_flight_counts[size] < SMALL_LOADS_MAX;
    return queue->in_flight_counts[size] == 0 ||
           atomic_load(&queue->folder->loading_bytes) < FOLDER_LARGE_MAX_BYTES;
}

/* Counts a descriptor that a load keeps open, unless that would exceed a limit. */
static bool take_descriptor(struct read_queue *queue, int64_t limit)
{
    if (atomic_load(&queue->storage->reading_descriptors) >= limit)
        return false;
    atomic_fetch_add(&queue->storage->reading_descriptors, 1);
    return true;
}

static void close_missed_file(struct read_queue *queue, const struct miss *miss)
{
    if (miss->must_close_file)
        queue->disk->close(queue->disk, miss->file);
}

/*
 * Gives a range a descriptor of its own. The kernel keeps its read-ahead state with a descriptor,
 * and would go on from this range when a lookup or a splice next used the same one.
 */
static bool open_range(struct read_queue *queue, const struct segment_view *view, struct miss *miss)
{
    struct path path = segment_path(view->log_path, view->summary.base_offset, "log");

    CHECK(view->sealed);
    miss->file = queue->disk->open(queue->disk, path.text, DISK_READ);
    miss->must_close_file = miss->file >= 0;
    return miss->must_close_file;
}

static void on_loaded(struct disk_operation *operation, int64_t result);

/* Takes over the miss's file. Returns NULL if too many descriptors are in use. */
static struct disk_load *create_load(struct read_queue *queue, const struct segment_view *view,
                                     struct miss miss, int64_t descriptor_limit)
{
    if (!take_descriptor(queue, descriptor_limit)) {
        close_missed_file(queue, &miss);
        return NULL;
    }
    if (miss.kind == MISS_RANGE && !open_range(queue, view, &miss)) {
        atomic_fetch_sub(&queue->storage->reading_descriptors, 1);
        return NULL;
    }

    struct disk_load *load = NEW(struct disk_load);

    *load = (struct disk_load){.operation = {.action = DISK_ACTION_LOAD,
                                             .file = miss.file,
                                             .position = miss.position,
                                             .size_bytes = miss.size_bytes,
                                             .done = on_loaded},
                               .queue = queue,
                               .miss = miss};
    if (miss.kind != MISS_RANGE) {
        load->buffer = buffer_create_aligned(DISK_BLOCK_BYTES, block_ceiling(miss.size_bytes));
        load->part = (struct iovec){load->buffer->data, miss.size_bytes};
        load->operation.action = DISK_ACTION_READ;
        load->operation.parts = &load->part;
        load->operation.part_count = 1;
    }
    return load;
}

static void destroy_load(struct disk_load *load)
{
    close_missed_file(load->queue, &load->miss);
    atomic_fetch_sub(&load->queue->storage->reading_descriptors, 1);
    buffer_release(load->buffer);
    free(load);
}

/* Counts a load that has just been put on the list of those in flight (1), or taken off it (-1). */
static void count_load(const struct disk_load *load, int change)
{
    struct read_queue *queue = load->queue;
    const struct disk_load *oldest = TAILQ_FIRST(&queue->in_flight);

    queue->in_flight_counts[size_of(&load->miss)] += change;
    if (size_of(&load->miss) == LOAD_LARGE)
        atomic_fetch_add(&queue->folder->loading_bytes, change * bytes_at_disk(&load->miss));
    atomic_store(&queue->oldest_number, oldest != NULL ? oldest->number : 0);
}

static void start_load(struct disk_load *load)
{
    struct read_queue *queue = load->queue;

    load->number = ++queue->started_loads;
    TAILQ_INSERT_TAIL(&queue->in_flight, load, link);
    count_load(load, 1);
    queue->disk->start(queue->disk, &load->operation);
}

/*
 * After a large splice, keeps the page cache one such read and one step ahead of the reader. Unless
 * this read had to wait, the reads before it have asked for the first step already.
 */
static void plan_read_ahead(struct read_queue *queue, const struct read_job *job)
{
    if (job->read == NULL || job->read->bytes.size_bytes < DISK_LOAD_MIN_BYTES)
        return;

    const struct piece *piece = &job->read->bytes.pieces.items[0];
    int64_t next = piece->position + piece->size_bytes;
    int64_t start =
        roundup(next, DISK_LOAD_STEP_BYTES) + (job->load_count > 0 ? 0 : DISK_LOAD_STEP_BYTES);
    int64_t end =
        MIN(roundup(next + piece->size_bytes, DISK_LOAD_STEP_BYTES) + DISK_LOAD_STEP_BYTES,
            job->view.file_bytes);

    if (piece->buffer != NULL || start >= end || queue->read_ahead_count >= READ_AHEAD_LOADS_MAX ||
        queue->disk->is_cached(queue->disk, piece->file, end - start, start))
        return;

    /* A quarter of the descriptors are left for the reads that a client is waiting for. */
    struct disk_load *load =
        create_load(queue, &job->view,
                    (struct miss){.kind = MISS_RANGE, .position = start, .size_bytes = end - start},
                    queue->storage->options.max_reading_descriptors / 4 * 3);

    if (load == NULL)
        return;
    queue->read_ahead_count++;
    TAILQ_INSERT_TAIL(&queue->read_ahead, load, link);
}

/* This one runs on the shard. */
static void on_returned(struct message *message, struct loop *loop)
{
    struct read_job *job = CONTAINER_OF(message, struct read_job, message);

    CHECK(loop == queue_of(job)->storage->loop);
    queue_of(job)->storage->in_flight--;
    job->done(job);
}

static void return_job(struct read_job *job)
{
    struct read_queue *queue = queue_of(job);

    attempt_free(&job->attempt);
    job->message.run = on_returned;
    loop_send(queue->loop, queue->storage->loop, &job->message);
}

static enum read_status look_up(struct read_job *job, struct disk *disk)
{
    if (job->read != NULL) {
        lookup_read(&job->view, disk, job->offset, job->read);
        return job->read->status;
    }
    if (job->view.log_path != NULL)
        lookup_time(&job->view, disk, job->later_max_timestamp, job->search);
    return job->search->status;
}

static void finish_by_waiting(struct read_job *job)
{
    look_up(job, queue_of(job)->disk);
    job->is_finished = true;
}

/* Returns whether the job has its answer. If not, nothing that the attempt found is kept. */
static bool make_attempt(struct read_job *job)
{
    int64_t durable_bytes = job->view.durable_bytes;

    attempt_begin(&job->attempt, queue_of(job)->disk);
    job->view.attempt = &job->attempt;

    enum read_status status = look_up(job, &job->attempt.disk);

    job->view.attempt = NULL;
    if (!attempt_has_missed(&job->attempt) && (status == READ_OK || status == READ_UNFINISHED))
        return true;
    attempt_give_up(&job->attempt);
    job->view.durable_bytes = durable_bytes;
    job->view.exhausted = false;
    if (job->read != NULL) {
        pieces_release(&job->read->bytes.pieces);
        job->read->bytes.size_bytes = 0;
    } else {
        log_search_drop_batch(job->search);
        job->search->found_offset = job->search->found_timestamp = job->search->leader_epoch = -1;
    }
    return false;
}

/* A miss of what was just loaded means that the file is short, or that the page cache is no help.
 */
static bool is_worth_loading(const struct read_job *job, const struct miss *miss)
{
    const struct miss *last = &job->last_miss;

    return miss->kind != MISS_MUST_WAIT && job->load_count < JOB_LOADS_MAX &&
           !(miss->kind == last->kind && miss->read_number == last->read_number &&
             miss->position == last->position && miss->size_bytes == last->size_bytes);
}

/* Returns false if the job has to go on by waiting. */
static bool load_miss(struct read_job *job, bool may_overtake)
{
    struct read_queue *queue = queue_of(job);
    const struct miss *miss = &job->attempt.miss;
    enum load_size size = size_of(miss);

    if (!is_worth_loading(job, miss)) {
        close_missed_file(queue, miss);
        return false;
    }
    /* A job that waits for room keeps no file open. In its turn it makes another attempt. */
    if (!has_room(queue, size) || (!may_overtake && !TAILQ_EMPTY(&queue->waiting[size]))) {
        close_missed_file(queue, miss);
        TAILQ_INSERT_TAIL(&queue->waiting[size], job, link);
        return true;
    }

    struct disk_load *load =
        create_load(queue, &job->view, *miss, queue->storage->options.max_reading_descriptors);

    if (load == NULL)
        return false;
    load->job = job;
    job->last_miss = *miss;
    job->load_count++;
    start_load(load);
    return true;
}

static void advance(struct read_job *job, bool may_overtake)
{
    const struct storage *storage = queue_of(job)->storage;

    /* With no descriptor to spare for a load, an attempt that missed would be wasted. */
    if (atomic_load(&storage->reading_descriptors) >= storage->options.max_reading_descriptors) {
        finish_by_waiting(job);
    } else if (!make_attempt(job)) {
        if (load_miss(job, may_overtake))
            return;
        finish_by_waiting(job);
    }
    plan_read_ahead(queue_of(job), job);
    return_job(job);
}

static struct read_job *take_next_job(struct read_queue *queue)
{
    for (enum load_size size = 0; size < LOAD_SIZES; size++) {
        struct read_job *job = TAILQ_FIRST(&queue->waiting[size]);

        if (job != NULL && has_room(queue, size)) {
            TAILQ_REMOVE(&queue->waiting[size], job, link);
            return job;
        }
    }
    return NULL;
}

/* Starts what there is room for. A stopping shard may free the queue as soon as this returns. */
static void use_room(struct read_queue *queue)
{
    struct read_job *job;

    while ((job = take_next_job(queue)) != NULL)
        advance(job, true);
    for (struct disk_load *load = TAILQ_FIRST(&queue->read_ahead), *next;
         load != NULL && has_room(queue, LOAD_LARGE); load = next) {
        next = TAILQ_NEXT(load, link);
        TAILQ_REMOVE(&queue->read_ahead, load, link);
        queue->read_ahead_count--;
        if (queue->disk->is_cached(queue->disk, load->miss.file, load->miss.size_bytes,
                                   load->miss.position))
            destroy_load(load);
        else
            start_load(load);
    }
    atomic_store(&queue->is_busy, !TAILQ_EMPTY(&queue->in_flight));
}

static void on_loaded(struct disk_operation *operation, int64_t result)
{
    struct disk_load *load = CONTAINER_OF(operation, struct disk_load, operation);
    struct read_queue *queue = load->queue;
    struct read_job *job = load->job;

    TAILQ_REMOVE(&queue->in_flight, load, link);
    count_load(load, -1);
    if (load->miss.kind == MISS_BYTES && result > 0)
        attempt_add_bytes(&job->attempt,
                          (struct loaded_bytes){.position = load->miss.position,
                                                .size_bytes = result,
                                                .buffer = buffer_hold(load->buffer)});
    destroy_load(load);
    if (job != NULL && result < 0 && !job->is_finished)
        finish_by_waiting(job);
    if (job != NULL && job->is_finished)
        return_job(job);
    else if (job != NULL)
        advance(job, true);
    use_room(queue);
}

static void on_arrived(struct message *message, struct loop *loop)
{
    struct read_job *job = CONTAINER_OF(message, struct read_job, message);
    struct read_queue *queue = queue_of(job);

    CHECK(loop == queue->loop);
    atomic_store(&queue->is_busy, true);
    advance(job, false);
    use_room(queue);
}

void read_queue_finish_log(const struct log *log)
{
    struct read_queue *queue = log->shard_folder->reads;
    struct disk_load *load;

    CHECK(loop_is_current(queue->loop));
    TAILQ_FOREACH(load, &queue->in_flight, link)
        if (load->job != NULL && load->job->log == log && !load->job->is_finished)
            finish_by_waiting(load->job);
    for (enum load_size size = 0; size < LOAD_SIZES; size++) {
        for (struct read_job *job = TAILQ_FIRST(&queue->waiting[size]), *next; job != NULL;
             job = next) {
            next = TAILQ_NEXT(job, link);
            if (job->log != log)
                continue;
            TAILQ_REMOVE(&queue->waiting[size], job, link);
            finish_by_waiting(job);
            return_job(job);
        }
    }
}

/* The rest runs on the shard. */

void read_queue_add(struct read_job *job)
{
    struct read_queue *queue = queue_of(job);

    queue->storage->in_flight++;
    job->message.run = on_arrived;
    loop_send(queue->storage->loop, queue->loop, &job->message);
}

bool read_queue_is_idle(const struct read_queue *queue)
{
    return !atomic_load(&queue->is_busy);
}

int64_t read_queue_oldest_load(const struct read_queue *queue)
{
    return atomic_load(&queue->oldest_number);
}

struct read_queue *read_queue_create(const struct shard_folder *shard_folder)
{
    struct read_queue *queue = NEW(struct read_queue);

    queue->storage = shard_folder->storage;
    queue->folder = shard_folder->folder;
    queue->loop = queue->storage->options.helpers[HELPER_READS];
    queue->disk = loop_io(queue->loop)->disk;
    for (enum load_size size = 0; size < LOAD_SIZES; size++)
        TAILQ_INIT(&queue->waiting[size]);
    TAILQ_INIT(&queue->in_flight);
    TAILQ_INIT(&queue->read_ahead);
    return queue;
}

void read_queue_destroy(struct read_queue *queue)
{
    CHECK(read_queue_is_idle(queue) && TAILQ_EMPTY(&queue->in_flight));
    free(queue);
}
