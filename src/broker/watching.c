/* Keeps the catalog up with the store: by a watch and, since that is only a hint, by lists. */
#include "internal.h"
#include "millrace/base/logger.h"

enum {
    PAUSE_MS = 250,
    /* A list is made this often, or for a large cluster once in a millisecond for each key. */
    REFRESH_MS = 30 * 1000,
};

static void read_store(struct job *job, struct loop *loop)
{
    struct control *control = CONTAINER_OF(job, struct control, watching.job);
    struct watching *watching = &control->watching;
    struct store *store = control->store;

    (void)loop;
    watching->succeeded =
        watching->is_list
            ? store->list(store, "", &watching->entries, &watching->error)
            : store->watch(store, watching->revision, &watching->entries, &watching->error);
}

static void schedule_refresh(struct control *control)
{
    if (control->store->is_shared)
        timer_start(control->loop, &control->watching.refresh,
                    MAX(REFRESH_MS, (int64_t)HASH_COUNT(control->catalog.entries)));
}

static void take_list(struct control *control)
{
    struct watching *watching = &control->watching;

    watching->succeeded =
        catalog_take_list(&control->catalog, &watching->entries, &watching->error);
    if (watching->succeeded) {
        watching->lists_taken = watching->lists_begun;
        schedule_refresh(control);
        return;
    }
    /* Writing to such a store would make matters worse. */
    logger_error("%s: %s", control->store->name, watching->error.text);
    control->membership.is_displaced = true;
    control->broker->options.failed(control->broker->options.argument);
}

/* Logs the first failure of a run of lists or of watches, and the success that ends the run. */
static void note_outcome(struct control *control)
{
    struct watching *watching = &control->watching;
    struct error *problem = watching->is_list ? &watching->list_problem : &watching->watch_problem;
    const char *verb = watching->is_list ? "read" : "watch";
    bool was_failing = problem->text[0] != '\0';

    if (watching->succeeded) {
        if (was_failing)
            logger_info("can %s the metadata again", verb);
        problem->text[0] = '\0';
        return;
    }
    *problem = watching->error;
    error_prefix(problem, "cannot %s the metadata", verb);
    if (!was_failing)
        logger_warn("%s", problem->text);
}

static void on_read(struct job *job)
{
    struct control *control = CONTAINER_OF(job, struct control, watching.job);
    struct watching *watching = &control->watching;

    watching->busy = false;
    note_outcome(control);
    if (watching->succeeded && watching->is_list)
        take_list(control);
    else if (watching->succeeded)
        watching->succeeded =
            catalog_take_changes(&control->catalog, &watching->entries, &watching->error);
    store_entries_free(&watching->entries);
    if (!watching->succeeded) {
        watching->wants_list = true;
        timer_start(control->loop, &watching->pause, PAUSE_MS);
    }
    control_wake(control);
}

void watching_advance(struct control *control)
{
    struct watching *watching = &control->watching;

    atomic_store(&control->has_store_problem, control_store_problem(control) != NULL);
    watching->lists_published = watching->lists_taken;
    watching->wants_list = watching->wants_list || watching->list_asked_for > watching->lists_begun;
    if (watching->busy || timer_is_running(&watching->pause) || control->membership.is_displaced ||
        !(control->store->is_shared || watching->wants_list || watching->wants_watch))
        return;
    watching->busy = true;
    watching->is_list = watching->wants_list;
    watching->lists_begun += watching->is_list;
    watching->wants_list = watching->wants_watch = false;
    watching->revision = control->catalog.revision;
    loop_start_job(control->loop, control->broker->options.store_loops[STORE_READS],
                   &watching->job);
}

/* The control loop is not woken, since its watch returns several times a second. */
bool watching_has_listed(struct control *control, int64_t *ticket)
{
    struct watching *watching = &control->watching;

    if (!control->store->is_shared)
        return true;
    if (*ticket == 0)
        *ticket = watching->lists_begun + 1;
    if (watching->lists_published >= *ticket)
        return true;
    if (watching->list_asked_for < *ticket)
        watching->list_asked_for = *ticket;
    return false;
}

static void on_pause_over(struct timer *timer)
{
    control_wake(CONTAINER_OF(timer, struct control, watching.pause));
}

static void on_refresh_due(struct timer *timer)
{
    struct control *control = CONTAINER_OF(timer, struct control, watching.refresh);

    control->watching.wants_list = true;
    control_wake(control);
}

void watching_init(struct control *control)
{
    control->watching = (struct watching){
        {read_store, on_read}, .pause.fire = on_pause_over, .refresh.fire = on_refresh_due};
    schedule_refresh(control);
}
