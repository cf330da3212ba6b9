/*
 * Keeps the catalog up to date with the store. The control thread has one read in flight at a time,
 * as a job. Usually that is a watch, which gives the latest changes. A watch can miss changes
 * without saying so, and therefore the whole store is also listed: periodically, after any failure,
 * and on request.
 */
#include "internal.h"
#include "millrace/base/logger.h"

enum {
    RETRY_MS = 250,
    /* A list is made this often. A store with more keys than this gets a millisecond for each. */
    REFRESH_MS = 30 * 1000,
};

/* Runs on the store's thread for reads. */
static void read_store(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, store_watcher.job);
    struct store_watcher *watcher = &control->store_watcher;
    struct store *store = control->store;

    (void)loop;
    watcher->succeeded =
        watcher->is_list
            ? store->list(store, "", &watcher->entries, &watcher->error)
            : store->watch(store, watcher->revision, &watcher->entries, &watcher->error);
}

static void schedule_refresh(struct control *control)
{
    if (control->store->is_shared)
        timer_start(control->loop, &control->store_watcher.refresh,
                    MAX(REFRESH_MS, (int64_t)HASH_COUNT(control->catalog.entries)));
}

static void take_list(struct control *control)
{
    struct store_watcher *watcher = &control->store_watcher;

    watcher->succeeded = catalog_take_list(&control->catalog, &watcher->entries, &watcher->error);
    if (watcher->succeeded) {
        watcher->lists_taken = watcher->lists_begun;
        schedule_refresh(control);
        return;
    }
    /* The store has lost data or is being restored. Writing to it would make matters worse. */
    logger_error("%s: %s", control->store->name, watcher->error.text);
    control_set_displaced(control);
}

/* Logs the first failure of a run of lists or of watches, and the success that ends the run. */
static void note_outcome(struct control *control)
{
    struct store_watcher *watcher = &control->store_watcher;
    struct error *problem = watcher->is_list ? &watcher->list_problem : &watcher->watch_problem;
    const char *verb = watcher->is_list ? "read" : "watch";
    bool was_failing = problem->text[0] != '\0';

    if (watcher->succeeded) {
        if (was_failing)
            logger_info("can %s the metadata again", verb);
        problem->text[0] = '\0';
        return;
    }
    *problem = watcher->error;
    error_prefix(problem, "cannot %s the metadata", verb);
    if (!was_failing)
        logger_warn("%s", problem->text);
}

static void on_read(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, store_watcher.job);
    struct store_watcher *watcher = &control->store_watcher;

    watcher->busy = false;
    note_outcome(control);
    if (watcher->succeeded && watcher->is_list)
        take_list(control);
    else if (watcher->succeeded)
        watcher->succeeded =
            catalog_take_changes(&control->catalog, &watcher->entries, &watcher->error);
    store_entries_free(&watcher->entries);
    if (!watcher->succeeded) {
        watcher->wants_list = true;
        timer_start(control->loop, &watcher->pause, RETRY_MS);
    }
    control_wake(control);
}

void store_watcher_advance(struct control *control)
{
    struct store_watcher *watcher = &control->store_watcher;

    /* No publication is in flight here, so the shards have all that the catalog has. */
    watcher->lists_published = watcher->lists_taken;
    watcher->wants_list = watcher->wants_list || watcher->list_asked_for > watcher->lists_begun;
    if (watcher->busy || timer_is_running(&watcher->pause) || control->is_displaced ||
        !(control->store->is_shared || watcher->wants_list || watcher->wants_watch))
        return;
    watcher->busy = true;
    watcher->is_list = watcher->wants_list;
    watcher->lists_begun += watcher->is_list;
    watcher->wants_list = watcher->wants_watch = false;
    watcher->revision = control->catalog.revision;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_READS], &watcher->job);
}

/*
 * Runs on any thread. A list that has already begun may have missed a change, so the ticket is the
 * number of the next. The control loop need not be woken, since its watch returns several times a
 * second.
 */
bool control_has_reloaded(struct control *control, int64_t *ticket)
{
    struct store_watcher *watcher = &control->store_watcher;

    if (!control->store->is_shared)
        return true;
    if (*ticket == 0)
        *ticket = watcher->lists_begun + 1;
    if (watcher->lists_published >= *ticket)
        return true;
    if (watcher->list_asked_for < *ticket)
        watcher->list_asked_for = *ticket;
    return false;
}

static void on_pause_over(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, store_watcher.pause));
}

static void on_refresh_due(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, store_watcher.refresh);

    control->store_watcher.wants_list = true;
    control_wake(control);
}

void store_watcher_init(struct control *control)
{
    control->store_watcher = (struct store_watcher){.job = {.work = read_store, .done = on_read},
                                                    .pause.fire = on_pause_over,
                                                    .refresh.fire = on_refresh_due};
    schedule_refresh(control);
}
