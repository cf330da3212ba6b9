/*
 * Decides whether this broker can do its job. Each shard checks its disks once a second, which is
 * its heartbeat too. In a cluster the control thread reads those results, and acts on two of them:
 *
 * - While a shard makes no progress, the lease is not renewed. The broker then counts as dead, so
 *   its partitions and the controller's role go to others.
 * - While a disk is full or hung, the broker's leased key says so. The controller then has its
 *   partitions handed over to brokers whose keys do not.
 */
#include "millrace/broker/health.h"

#include "internal.h"
#include "millrace/base/logger.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    REVIEW_MS = 500,
    /* A sign of being cut off counts for this long. While it holds, it is reported again sooner. */
    CUT_OFF_MS = 2000,
    /*
     * A disk that has recovered still counts as sick for twice log.dir.io.timeout.ms. That time
     * doubles with each relapse, so that leadership does not keep circling among brokers whose
     * disks are slow now and then.
     */
    PROBATION_TIMEOUTS = 2,
    PROBATION_DOUBLINGS_MAX = 5,
    RELAPSES_FORGOTTEN_MS = 10 * 60 * 1000,
};

struct shard_health {
    /* The shard's own. */
    struct shard *shard;
    struct timer check;
    /* The shard writes these, and any thread reads them. */
    atomic_llong heartbeats;
    atomic_llong offline_partitions;
    _Atomic enum disk_condition disk_condition;
    const struct folder *_Atomic folder; /* The one that is in that condition, if it is known. */
    /* The control thread's own. */
    int64_t seen_heartbeats;
    int64_t silent_ms;
};

struct health_monitor {
    struct broker *broker;
    struct shard_health *shards;
    /* Any shard writes these. */
    atomic_int hung_shards;
    atomic_bool has_warned_of_stop;
    atomic_llong cut_off_until_ms[CUT_OFF_SURELY + 1]; /* When each kind of sign stops counting. */
    /* The control thread writes these, and any thread reads them. */
    atomic_int stuck_shard; /* NO_SHARD if all make progress. */
    _Atomic enum disk_condition announced;
    atomic_bool has_healthy_peer;
    pthread_mutex_t lock;
    struct error store_problem; /* Under the lock. The text is empty while the store works. */
    /* The control thread's own. */
    struct timer review;
    int64_t sick_ms; /* When a disk was last full or hung, or -1. */
    int relapses;
};

/* Runs on each shard. All shards use the same disks, so a hang is logged only once. */
static void check_shard(struct timer *timer)
{
    struct shard_health *health = CONTAINER_OF(timer, struct shard_health, check);
    struct shard *shard = health->shard;
    struct health_monitor *whole = shard_broker(shard)->health;
    const struct folder *folder;
    enum disk_condition condition = storage_check_condition(shard->storage, &folder);
    bool was_hung = atomic_load(&health->disk_condition) == DISK_HUNG;

    atomic_store(&health->folder, folder);
    atomic_store(&health->disk_condition, condition);
    atomic_store(&health->offline_partitions, storage_count_offline_logs(shard->storage));
    atomic_fetch_add(&health->heartbeats, 1);
    if (condition == DISK_HUNG && !was_hung && atomic_fetch_add(&whole->hung_shards, 1) == 0)
        logger_error("%s%s is hung: a call to its disk has taken more than log.dir.io.timeout.ms",
                     folder != NULL ? "log folder " : "a log folder",
                     folder != NULL ? folder->path : "");
    if (condition != DISK_HUNG && was_hung && atomic_fetch_sub(&whole->hung_shards, 1) == 1)
        logger_info("the disk answers again");
    if (condition == DISK_HUNG && shard->give_up_ms != INT64_MAX &&
        !atomic_exchange(&whole->has_warned_of_stop, true))
        logger_warn(
            "the stop is waiting for the hung disk; SIGKILL is safe, and counts as a crash");
    timer_start(shard->loop, timer, STORAGE_CHECK_MS);
}

void health_watch_shard(struct shard *shard)
{
    struct shard_health *health = &shard_broker(shard)->health->shards[shard->index];

    health->shard = shard;
    health->check.fire = check_shard;
    timer_start(shard->loop, &health->check, STORAGE_CHECK_MS);
}

/* Returns the worst condition that any shard has found, and the folder if that shard knows it. */
static enum disk_condition find_worst(const struct broker *broker, const struct folder **folder)
{
    enum disk_condition worst = DISK_HEALTHY;

    *folder = NULL;
    for (int64_t i = 0; i < broker->options.config->shard_count; i++) {
        enum disk_condition condition = atomic_load(&broker->health->shards[i].disk_condition);

        if (condition > worst) {
            worst = condition;
            *folder = atomic_load(&broker->health->shards[i].folder);
        }
    }
    return worst;
}

/*
 * Looks for a shard whose heartbeat has stopped for a session. Silence is counted in reviews and
 * not by the clock, so that a pause of the whole process is not blamed on a shard.
 */
static void review_shards(struct broker *broker)
{
    const struct config *config = broker->options.config;
    struct health_monitor *health = broker->health;
    int stuck = NO_SHARD;

    for (int i = 0; i < config->shard_count; i++) {
        struct shard_health *shard = &health->shards[i];
        int64_t heartbeats = atomic_load(&shard->heartbeats);

        shard->silent_ms = heartbeats == shard->seen_heartbeats ? shard->silent_ms + REVIEW_MS : 0;
        shard->seen_heartbeats = heartbeats;
        if (shard->silent_ms >=
            STORAGE_CHECK_MS + MAX(config->session_timeout_ms, STORAGE_CHECK_MS))
            stuck = i;
    }

    int was_stuck = atomic_exchange(&health->stuck_shard, stuck);

    if (stuck != NO_SHARD && was_stuck == NO_SHARD)
        logger_error("shard %d is stuck; letting the lease expire, so that other brokers take over",
                     stuck);
    if (stuck == NO_SHARD && was_stuck != NO_SHARD)
        logger_info("shard %d runs again", was_stuck);
}

/* Announces a full or hung disk at once, and its recovery only after a probation period. */
static void review_disks(struct broker *broker, int64_t now_ms)
{
    struct health_monitor *health = broker->health;
    const struct folder *folder;
    enum disk_condition found = find_worst(broker, &folder);
    enum disk_condition was = atomic_load(&health->announced);
    int64_t probation_ms = PROBATION_TIMEOUTS * broker->options.config->log_dir_io_timeout_ms
                           << health->relapses;

    if (found != DISK_HEALTHY && was == DISK_HEALTHY) {
        bool is_relapse = health->sick_ms >= 0 && now_ms - health->sick_ms < RELAPSES_FORGOTTEN_MS;

        health->relapses = is_relapse ? MIN(health->relapses + 1, PROBATION_DOUBLINGS_MAX) : 0;
        logger_warn("a disk is %s; handing partitions over to any healthy replicas",
                    found == DISK_HUNG ? "hung" : "full");
    }
    if (found != DISK_HEALTHY)
        health->sick_ms = now_ms;
    else if (was == DISK_HEALTHY || now_ms - health->sick_ms < probation_ms)
        return;
    else
        logger_info("the disks have been healthy for %" PRId64 " s, so this broker may lead again",
                    probation_ms / 1000);
    if (atomic_exchange(&health->announced, found) != found)
        control_wake(broker->control);
}

static bool has_healthy_peer(const struct broker *broker)
{
    VECTOR_EACH(member, control_image(broker->control)->roster)
        if (member->id != broker->node.id && member->alive && !member_is_sick(member))
            return true;
    return false;
}

static void review(struct timer *timer)
{
    struct health_monitor *health = CONTAINER_OF(timer, struct health_monitor, review);
    struct broker *broker = health->broker;

    review_shards(broker);
    review_disks(broker, loop_now_ms(broker->options.control));
    atomic_store(&health->has_healthy_peer, has_healthy_peer(broker));
    timer_start(broker->options.control, timer, REVIEW_MS);
}

void health_set_store_problem(struct broker *broker, const char *problem)
{
    struct health_monitor *health = broker->health;

    CHECK(loop_is_current(broker->options.control));
    /* This is the only thread that writes it, so it may compare without the lock. */
    if (strcmp(health->store_problem.text, problem ?: "") == 0)
        return;
    pthread_mutex_lock(&health->lock);
    error_describe(&health->store_problem, 0, "%s", problem ?: "");
    pthread_mutex_unlock(&health->lock);
}

static struct error read_store_problem(struct health_monitor *health)
{
    pthread_mutex_lock(&health->lock);

    struct error problem = health->store_problem;

    pthread_mutex_unlock(&health->lock);
    return problem;
}

bool health_has_store_problem(const struct broker *broker)
{
    struct error problem = read_store_problem(broker->health);

    return problem.text[0] != '\0';
}

bool health_has_stuck_shard(const struct broker *broker)
{
    return atomic_load(&broker->health->stuck_shard) != NO_SHARD;
}

bool broker_has_hung_disk(const struct broker *broker)
{
    return atomic_load(&broker->health->hung_shards) > 0;
}

enum disk_condition health_announced_condition(const struct broker *broker)
{
    return atomic_load(&broker->health->announced);
}

void health_note_cut_off(const struct shard *shard, enum cut_off sign)
{
    struct broker *broker = shard_broker(shard);
    int64_t now_ms = loop_now_ms(shard->loop);

    /* A broker that has only just started is not cut off. It has yet to get its first lease. */
    if (atomic_load(&broker->lease_until_ms) == 0 || broker_has_lease(broker, now_ms))
        return;
    if (atomic_exchange(&broker->health->cut_off_until_ms[sign], now_ms + CUT_OFF_MS) <= now_ms)
        logger_warn(
            "this broker has no lease, and others %s taken its place; sending its clients to them",
            sign == CUT_OFF_SURELY ? "have" : "may have");
}

enum cut_off health_cut_off(const struct node *node, int64_t now_ms)
{
    const struct broker *broker = CONTAINER_OF(node, struct broker, node);

    if (broker_has_lease(broker, now_ms))
        return CUT_OFF_NO;
    if (now_ms < atomic_load(&broker->health->cut_off_until_ms[CUT_OFF_SURELY]))
        return CUT_OFF_SURELY;
    return now_ms < atomic_load(&broker->health->cut_off_until_ms[CUT_OFF_MAYBE]) ? CUT_OFF_MAYBE
                                                                                  : CUT_OFF_NO;
}

PRINTF_LIKE(2) static void add_problem(struct health_report *report, const char *format, ...)
{
    size_t size = strlen(report->problems);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(report->problems + size, sizeof(report->problems) - size, format, arguments);
    va_end(arguments);
}

static void report_disks(const struct broker *broker, struct health_report *report)
{
    const struct folder *folder;
    enum disk_condition condition = report->disk_condition = find_worst(broker, &folder);

    if (condition != DISK_HEALTHY && folder != NULL)
        add_problem(report, "log folder %s is %s\n", folder->path,
                    condition == DISK_HUNG ? "hung" : "full");
    else if (condition == DISK_HUNG)
        add_problem(report, "a log folder is hung\n");
    else if (condition == DISK_FULL)
        add_problem(report, "log.disk.budget.bytes is full\n");
    else if (report->is_sick)
        add_problem(report, "a disk has just recovered, so others lead for a while yet\n");
    /* With no healthy peer, a full broker stays ready, so that clients can read and free space. */
    if (condition == DISK_HUNG ||
        (condition == DISK_FULL && atomic_load(&broker->health->has_healthy_peer)))
        report->is_ready = false;
    for (size_t i = 0; i < broker->options.config->log_dir_count; i++) {
        if (atomic_load(&broker->options.folders[i].offline)) {
            add_problem(report, "log folder %s is offline\n", broker->options.folders[i].path);
            report->is_ready = false;
        }
    }
}

/* Offline partitions leave the broker ready, since clients need it for its other partitions. */
static void report_partitions(const struct broker *broker, struct health_report *report)
{
    for (int64_t i = 0; i < broker->options.config->shard_count; i++)
        report->offline_partitions += atomic_load(&broker->health->shards[i].offline_partitions);
    if (report->offline_partitions == 1)
        add_problem(report, "1 partition is offline; the log says why\n");
    else if (report->offline_partitions > 1)
        add_problem(report, "%" PRId64 " partitions are offline; the log says why\n",
                    report->offline_partitions);
}

void health_report(const struct node *node, int64_t now_ms, struct health_report *report)
{
    struct broker *broker = CONTAINER_OF(node, struct broker, node);
    struct health_monitor *health = broker->health;
    struct error store_problem = read_store_problem(health);
    int stuck = atomic_load(&health->stuck_shard);
    bool is_cut_off = health_cut_off(node, now_ms) == CUT_OFF_SURELY;

    *report = (struct health_report){.is_ready = stuck == NO_SHARD && !is_cut_off,
                                     .is_sick = atomic_load(&health->announced) != DISK_HEALTHY,
                                     .lacks_lease = broker->options.store->is_shared &&
                                                    !broker_has_lease(broker, now_ms)};
    if (stuck != NO_SHARD)
        add_problem(report, "shard %d is stuck\n", stuck);
    if (is_cut_off)
        add_problem(report, "it has no lease in etcd, and is sending its clients to others\n");
    if (store_problem.text[0] != '\0')
        add_problem(report, "%s\n", store_problem.text);
    report_disks(broker, report);
    report_partitions(broker, report);
}

struct health_monitor *health_create(struct broker *broker)
{
    struct health_monitor *health = NEW(struct health_monitor);

    *health = (struct health_monitor){
        .broker = broker,
        .shards = NEW_ARRAY(struct shard_health, broker->options.config->shard_count),
        .review.fire = review,
        .stuck_shard = NO_SHARD,
        .sick_ms = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return health;
}

void health_start(struct broker *broker)
{
    if (broker->options.store->is_shared)
        timer_start(broker->options.control, &broker->health->review, REVIEW_MS);
}

void health_destroy(struct health_monitor *health)
{
    free(health->shards);
    free(health);
}
