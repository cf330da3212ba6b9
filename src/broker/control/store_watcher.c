/* Keeps the catalog up with the store: by a watch and, since that is only a hint, by lists. */
#include "broker/control/internal.h"
#include "millrace/base/logger.h"

enum {
    PAUSE_MS = 250,
    /* A list is made this often, or for a large cluster once in a millisecond for each key. */
    REFRESH_MS = 30 * 1000,
};

static void read_store(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, store_watcher.job);
    struct store_watcher *store_watcher = &control->store_watcher;
    struct store *store = control->store;

    (void)loop;
    store_watcher->succeeded =
        store_watcher->is_list
            ? store->list(store, "", &store_watcher->entries, &store_watcher->error)
            : store->watch(store, store_watcher->revision, &store_watcher->entries,
                           &store_watcher->error);
}

static void schedule_refresh(struct control *control)
{
    if (control->store->is_shared)
        timer_start(control->loop, &control->store_watcher.refresh,
                    MAX(REFRESH_MS, (int64_t)HASH_COUNT(control->catalog.entries)));
}

static void take_list(struct control *control)
{
    struct store_watcher *store_watcher = &control->store_watcher;

    store_watcher->succeeded =
        catalog_take_list(&control->catalog, &store_watcher->entries, &store_watcher->error);
    if (store_watcher->succeeded) {
        store_watcher->lists_taken = store_watcher->lists_begun;
        schedule_refresh(control);
        return;
    }
    /* Writing to such a store would make matters worse. */
    logger_error("%s: %s", control->store->name, store_watcher->error.text);
    control->membership.is_displaced = true;
    control->broker->options.failed(control->broker->options.argument);
}

/* Logs the first failure of a run of lists or of watches, and the success that ends the run. */
static void note_outcome(struct control *control)
{
    struct store_watcher *store_watcher = &control->store_watcher;
    struct error *problem =
        store_watcher->is_list ? &store_watcher->list_problem : &store_watcher->watch_problem;
    const char *verb = store_watcher->is_list ? "read" : "watch";
    bool was_failing = problem->text[0] != '\0';

    if (store_watcher->succeeded) {
        if (was_failing)
            logger_info("can %s the metadata again", verb);
        problem->text[0] = '\0';
        return;
    }
    *problem = store_watcher->error;
    error_prefix(problem, "cannot %s the metadata", verb);
    if (!was_failing)
        logger_warn("%s", problem->text);
}

static void on_read(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, store_watcher.job);
    struct store_watcher *store_watcher = &control->store_watcher;

    store_watcher->busy = false;
    note_outcome(control);
    if (store_watcher->succeeded && store_watcher->is_list)
        take_list(control);
    else if (store_watcher->succeeded)
        store_watcher->succeeded =
            catalog_take_changes(&control->catalog, &store_watcher->entries, &store_watcher->error);
    store_entries_free(&store_watcher->entries);
    if (!store_watcher->succeeded) {
        store_watcher->wants_list = true;
        timer_start(control->loop, &store_watcher->pause, PAUSE_MS);
    }
    control_wake(control);
}

void store_watcher_advance(struct control *control)
{
    struct store_watcher *store_watcher = &control->store_watcher;

    atomic_store(&control->has_store_problem, control_store_problem(control) != NULL);
    store_watcher->lists_published = store_watcher->lists_taken;
    store_watcher->wants_list =
        store_watcher->wants_list || store_watcher->list_asked_for > store_watcher->lists_begun;
    if (store_watcher->busy || timer_is_running(&store_watcher->pause) ||
        control->membership.is_displaced ||
        !(control->store->is_shared || store_watcher->wants_list || store_watcher->wants_watch))
        return;
    store_watcher->busy = true;
    store_watcher->is_list = store_watcher->wants_list;
    store_watcher->lists_begun += store_watcher->is_list;
    store_watcher->wants_list = store_watcher->wants_watch = false;
    store_watcher->revision = control->catalog.revision;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_READS],
                   &store_watcher->job);
}

/* The control loop is not woken, since its watch returns several times a second. */
bool control_has_reloaded(struct control *control, int64_t *ticket)
{
    struct store_watcher *store_watcher = &control->store_watcher;

    if (!control->store->is_shared)
        return true;
    if (*ticket == 0)
        *ticket = store_watcher->lists_begun + 1;
    if (store_watcher->lists_published >= *ticket)
        return true;
    if (store_watcher->list_asked_for < *ticket)
        store_watcher->list_asked_for = *ticket;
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
    control->store_watcher = (struct store_watcher){
        {read_store, on_read}, .pause.fire = on_pause_over, .refresh.fire = on_refresh_due};
    schedule_refresh(control);
}
