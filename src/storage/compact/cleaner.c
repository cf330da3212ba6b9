/*
 * Chooses the log to compact, and holds its pass (pass.h) to the rate limit. It runs on the shard,
 * which compacts one log at a time.
 */
#include "millrace/base/logger.h"
#include "pass.h"

enum {
    BACKOFF_MIN_MS = 10,
    /* A ranking looks at every compacted log, which is too much to do after each short pass. */
    RANKING_LIFE_MS = 1000,
    RETRY_MIN_MS = 1000,
    RETRY_MAX_MS = 15 * 60 * 1000,
};

struct cleaner {
    struct storage *storage;
    struct log_list logs; /* the shard's compacted logs */
    size_t due_count;     /* so many at the front were due at the last ranking, most urgent first */
    int64_t ranked_ms;
    struct pass *pass;  /* NULL between passes */
    struct timer timer; /* for the next look at the logs, or the pass's next slice */
    int64_t next_slice_ns;
};

struct ranked_log {
    struct log *log;
    double urgency;
    size_t number;
};

static void back_off(struct storage *storage)
{
    timer_start(storage->loop, &storage->cleaner->timer,
                MAX(storage->options.cleaner.backoff_ms, BACKOFF_MIN_MS));
}

static struct cleanable survey(const struct log *log)
{
    bool must_wait = log_is_offline(log) || log->shard_folder->stalled ||
                     log_keeps_everything(log) ||
                     loop_now_ms(log->shard_folder->storage->loop) < log->cleaning_retry_at_ms;

    return must_wait ? (struct cleanable){0} : cleanable_survey(log);
}

static int compare_ranked(const void *first, const void *second)
{
    const struct ranked_log *a = first, *b = second;

    /* Ties go by position in the list, so that the order never depends on how qsort works. */
    return (a->urgency > b->urgency) - (a->urgency < b->urgency)
               ?: (a->number < b->number) - (a->number > b->number);
}

/* Moves the logs that are due to the front, the most urgent first. */
static void rank_logs(struct storage *storage)
{
    struct cleaner *cleaner = storage->cleaner;
    VECTOR(struct ranked_log) due = {0};
    struct log *log;

    TAILQ_FOREACH(log, &cleaner->logs, cleaner_link) {
        struct cleanable found = survey(log);

        if (found.is_due)
            VECTOR_PUSH(&due, (struct ranked_log){
                                  .log = log, .urgency = found.urgency, .number = due.count});
        /* Only sealed segments are compacted, so max.compaction.lag.ms has to roll an idle log. */
        if (!log_is_offline(log) && cleanable_is_overdue(log, &log_active(log)->summary))
            log_roll(log);
    }
    if (due.count > 0)
        qsort(due.items, due.count, sizeof(struct ranked_log), compare_ranked);
    VECTOR_EACH(each, &due) {
        TAILQ_REMOVE(&cleaner->logs, each->log, cleaner_link);
        TAILQ_INSERT_HEAD(&cleaner->logs, each->log, cleaner_link);
    }
    cleaner->due_count = due.count;
    cleaner->ranked_ms = loop_now_ms(storage->loop);
    VECTOR_FREE(&due);
}

static struct pass *take_ranked(struct cleaner *cleaner)
{
    while (cleaner->due_count > 0 && !TAILQ_EMPTY(&cleaner->logs)) {
        struct log *log = TAILQ_FIRST(&cleaner->logs);
        struct cleanable found = survey(log);

        cleaner->due_count--;
        TAILQ_REMOVE(&cleaner->logs, log, cleaner_link);
        TAILQ_INSERT_TAIL(&cleaner->logs, log, cleaner_link);
        if (found.is_due)
            return pass_create(log, found);
    }
    return NULL;
}

static void wake(struct timer *timer)
{
    struct storage *storage = CONTAINER_OF(timer, struct cleaner, timer)->storage;
    struct cleaner *cleaner = storage->cleaner;

    if (cleaner->pass != NULL) {
        pass_advance(cleaner->pass);
        return;
    }
    if (loop_now_ms(storage->loop) - cleaner->ranked_ms < RANKING_LIFE_MS)
        cleaner->pass = take_ranked(cleaner);
    if (cleaner->pass == NULL) {
        rank_logs(storage);
        cleaner->pass = take_ranked(cleaner);
    }
    if (cleaner->pass != NULL)
        cleaner_pace(storage, loop_now_ns(storage->loop), 0);
    else if (!TAILQ_EMPTY(&cleaner->logs))
        back_off(storage);
}

struct cleaner *cleaner_create(struct storage *storage)
{
    struct cleaner *cleaner = NEW(struct cleaner);

    cleaner->storage = storage;
    cleaner->timer.fire = wake;
    TAILQ_INIT(&cleaner->logs);
    return cleaner;
}

bool cleaner_is_running(const struct cleaner *cleaner)
{
    return cleaner->pass != NULL;
}

void cleaner_destroy(struct cleaner *cleaner)
{
    CHECK(cleaner->pass == NULL && !timer_is_running(&cleaner->timer));
    free(cleaner);
}

/* Wakes a pass that is waiting for the rate limit, so that it sees at once if it should end. */
static void interrupt(struct storage *storage)
{
    if (storage->cleaner->pass != NULL && timer_is_running(&storage->cleaner->timer))
        timer_start(storage->loop, &storage->cleaner->timer, 0);
}

void cleaner_update(struct log *log)
{
    struct storage *storage = log->shard_folder->storage;
    struct cleaner *cleaner = storage->cleaner;
    bool compacted = log->removal == NULL && !log_is_truncating(log) &&
                     storage->options.cleaner.enabled &&
                     (log->config->cleanup_policy & CLEANUP_COMPACT);

    if (compacted == log->compacted)
        return;
    log->compacted = compacted;
    if (!compacted) {
        TAILQ_REMOVE(&cleaner->logs, log, cleaner_link);
        interrupt(storage);
        return;
    }
    TAILQ_INSERT_TAIL(&cleaner->logs, log, cleaner_link);
    if (cleaner->pass == NULL && !timer_is_running(&cleaner->timer) && storage->stopped == NULL)
        back_off(storage);
}

void cleaner_stop(struct storage *storage)
{
    if (storage->cleaner->pass != NULL)
        interrupt(storage);
    else
        timer_stop(storage->loop, &storage->cleaner->timer);
}

void cleaner_pace(struct storage *storage, int64_t began_ns, int64_t size_bytes)
{
    struct cleaner *cleaner = storage->cleaner;
    double seconds = (double)size_bytes / (double)storage->options.cleaner.max_bytes_per_second;

    cleaner->next_slice_ns =
        MAX(cleaner->next_slice_ns, began_ns) + (int64_t)(MIN(seconds, 1e6) * 1e9);
    if (cleaner->next_slice_ns > loop_now_ns(storage->loop) && pass_may_wait(cleaner->pass))
        timer_start_at(storage->loop, &cleaner->timer, cleaner->next_slice_ns);
    else
        pass_advance(cleaner->pass);
}

void cleaner_pass_ended(struct log *log, const struct error *failure)
{
    struct storage *storage = log->shard_folder->storage;

    if (failure != NULL && log->cleaning_retry_ms == 0)
        logger_error("cannot compact %s: %s. No record is lost, and it will be tried again",
                     log->path, failure->text);
    log->cleaning_retry_ms =
        failure != NULL ? clamp(2 * log->cleaning_retry_ms, RETRY_MIN_MS, RETRY_MAX_MS) : 0;
    log->cleaning_retry_at_ms = loop_now_ms(storage->loop) + log->cleaning_retry_ms;
    storage->cleaner->pass = NULL;
    if (log->removal == NULL)
        log->changed(log->owner);
    if (storage->stopped == NULL)
        timer_start(storage->loop, &storage->cleaner->timer, 0);
}
