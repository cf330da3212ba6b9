/*
 * Brings the simulated cluster to cases that random faults seldom reach. A script waits for
 * conditions and not for times, so it reaches its case whatever the broker's timing. It returns
 * whether it did, and the usual audit follows. tests/guards.toml names the guard that each needs.
 *
 * MILLRACE_SCENARIO runs one scenario alone, MILLRACE_SEEDS says for how many seeds, and
 * MILLRACE_SEED runs one seed and prints what happens in it.
 */
#include "broker/control/internal.h"
#include "broker/coordinator/internal.h"
#include "broker/partition/internal.h"
#include "ledger.h"
#include "millrace/storage/read.h"
#include "millrace/storage/transactions.h"
#include "script.h"
#include "storage/internal.h"
#include "txn_workload.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { DEFAULT_SEEDS = 10 };

/* The three brokers' nodes. A script leaves the controller alone unless that is its subject. */
struct brokers {
    int controller;
    int first;
    int second;
};

static struct log_offsets offsets_on(const struct world *world, int node)
{
    return log_offsets(host_partition(world, node, 0)->log);
}

static int64_t high_watermark_on(const struct world *world, int node)
{
    return host_partition(world, node, 0)->high_watermark;
}

static bool knows_topic(const struct world *world, int node)
{
    const struct broker *broker = world->hosts[node].process->broker;

    return image_find(broker->control->image, slice_of_text(TOPIC)) != NULL;
}

/* Returns true once offsets have been committed for a topic that the first broker does not know. */
static bool hide_topic(struct world *world, struct brokers brokers)
{
    etcd_faults(world)->skipped_key[brokers.first] = TOPICS_PREFIX TOPIC;
    /* It would notice the gap if a client had it create the topic. */
    script_cut(world, CLIENTS, brokers.first);
    if (!script_assign(world, OFFSETS_TOPIC, 0, NODES_OF(brokers.second)))
        return false;
    AWAIT(world, world->ledger->groups > 0);
    script_heal(world, CLIENTS, brokers.first);
    return !knows_topic(world, brokers.first);
}

/*
 * The topic's key is never written again, so the broker can learn of its replica only by listing
 * the store.
 */
static bool a_watch_skips_a_topic(struct world *world, struct brokers brokers)
{
    return hide_topic(world, brokers);
}

/* The new coordinator must not take the topic for deleted, and forget its committed offsets. */
static bool a_new_coordinator_has_not_heard_of_a_topic(struct world *world, struct brokers brokers)
{
    if (!hide_topic(world, brokers) ||
        !script_assign(world, OFFSETS_TOPIC, 0, NODES_OF(brokers.first)))
        return false;
    AWAIT(world,
          partition_coordinator(host_replica(world, brokers.first, OFFSETS_TOPIC, 0))->state ==
              COORDINATOR_READY);
    return true;
}

/*
 * A broker whose watch lags is removed from a partition and added again. It deletes its copy when
 * it finally learns of the removal, so it must not have joined the ISR by then.
 */
static bool a_lagging_broker_is_dropped_and_added_again(struct world *world, struct brokers brokers)
{
    int leader = brokers.first, laggard = brokers.second;
    struct node_list all = NODES_OF(leader, brokers.controller, laggard);
    int64_t *last_revision = &etcd_faults(world)->last_revision[laggard];

    if (!script_assign(world, TOPIC, 0, all))
        return false;
    AWAIT(world, high_watermark_on(world, leader) > 0);
    *last_revision = etcd_revision(world);
    script_move(world, TOPIC, 0, NODES_OF(leader, brokers.controller));
    AWAIT(world, partition_entry(etcd_partition(world, TOPIC, 0), laggard + 1) == NULL);

    int64_t dropped_revision = etcd_revision(world);

    script_move(world, TOPIC, 0, all);
    AWAIT(world, partition_entry(etcd_partition(world, TOPIC, 0), laggard + 1) != NULL);
    (void)WORLD_WAIT_UNTIL(world, script_is_in_sync(world, laggard, TOPIC, 0), SECONDS(3));
    if (host_partition(world, laggard, 0) == NULL)
        return false;
    *last_revision = dropped_revision;
    AWAIT(world, host_partition(world, laggard, 0) == NULL);
    return true;
}

/*
 * A follower has records that the next leader lacks, and below them committed ones that it does not
 * know to be committed. It stays in sync, so it must truncate the former alone.
 */
static bool a_follower_diverges_above_its_high_watermark(struct world *world,
                                                         struct brokers brokers)
{
    int leader = brokers.first, successor = brokers.second, follower = brokers.controller;

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, successor, follower)))
        return false;

    /* The successor takes records that it cannot acknowledge, and so it is sent no more. */
    AWAIT(world, offsets_on(world, successor).end > offsets_on(world, successor).durable);
    script_cut(world, successor, leader);

    int64_t shared_end = offsets_on(world, successor).end;

    AWAIT(world, offsets_on(world, follower).durable > shared_end);
    script_cut(world, leader, follower);
    script_cut(world, leader, successor);
    script_heal(world, successor, leader);
    AWAIT(world, high_watermark_on(world, leader) >= shared_end);
    script_kill(world, leader);
    AWAIT(world, script_leads(world, successor, TOPIC, 0));
    return high_watermark_on(world, follower) < shared_end;
}

static bool has_waiting_retry(const struct partition *partition)
{
    const struct partition_append *append;

    TAILQ_FOREACH(append, &appends_of(partition)->awaiting_followers, queue_link)
        if (append->result.status == APPEND_DUPLICATE)
            return true;
    return false;
}

/* The retry finds its batch in the leader's log, but no follower has it, and the leader is lost. */
static bool a_batch_is_retried_before_it_is_replicated(struct world *world, struct brokers brokers)
{
    int leader = brokers.first;

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, brokers.second, brokers.controller)))
        return false;
    script_cut(world, leader, brokers.second);
    script_cut(world, leader, brokers.controller);
    /* Without the store, the ISR cannot shrink, which would refuse the retry. */
    etcd_faults(world)->down_until_ns = INT64_MAX;

    bool has_retried =
        WORLD_WAIT_UNTIL(world, has_waiting_retry(host_partition(world, leader, 0)), SECONDS(10));

    script_kill(world, leader);
    etcd_faults(world)->down_until_ns = 0;
    AWAIT(world, etcd_partition(world, TOPIC, 0)->leader != leader + 1);
    return has_retried;
}

static bool is_known_to_be_down(const struct control *control, int node)
{
    return !roster_find(control->image->roster, node + 1)->alive;
}

/* The controller learns that a leader is down, but not that its own lease has ended since. */
static bool a_deposed_controller_elects_a_leader(struct world *world, struct brokers brokers)
{
    int leader = brokers.first;
    const struct control *control = world->hosts[brokers.controller].process->broker->control;
    int64_t *last_revision = &etcd_faults(world)->last_revision[brokers.controller];

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, brokers.second)))
        return false;
    /* A controller that has only just got its lease deposes no one. */
    AWAIT(world, !timer_is_running(&control->controller.grace_period));
    *last_revision = etcd_revision(world);
    script_kill(world, leader);
    AWAIT(world, etcd_get(world, key_format(PRESENCE_PREFIX "%d", leader + 1).text).data == NULL);

    int64_t down_revision = etcd_revision(world);

    etcd_expire_all(world);
    AWAIT(world, etcd_controller(world) != brokers.controller);
    *last_revision = down_revision;
    AWAIT(world, is_known_to_be_down(control, leader));

    bool believes_it_is_controller = control->controller.is_controller;

    AWAIT(world, etcd_partition(world, TOPIC, 0)->leader != leader + 1 ||
                     !control->controller.is_controller);
    return believes_it_is_controller;
}

static bool has_open_transaction(const struct world *world, int node, int32_t index)
{
    return log_first_open_offset(host_replica(world, node, TXN_DATA_TOPIC, index)->log) !=
           INT64_MAX;
}

/* A transaction that this broker, as coordinator, has decided and not yet completed, or NULL. */
static const struct txn *ending_transaction(const struct world *world, int node)
{
    const struct partition *partition = host_replica(world, node, TRANSACTIONS_TOPIC, 0);

    if (partition == NULL || partition_coordinator(partition) == NULL)
        return NULL;
    for (const struct txn_entry *each = partition_coordinator(partition)->txns; each != NULL;
         each = each->hh.next)
        if (each->marker_sender != NULL)
            return each->txn;
    return NULL;
}

static bool is_committing(const struct txn *txn)
{
    return txn != NULL && txn_marker(txn).commits;
}

/*
 * The coordinator decides to commit, and is lost before its follower has the decision. That one
 * aborts the transaction, so no partition may have been told to commit it.
 */
static bool a_decision_is_lost_with_its_coordinator(struct world *world, struct brokers brokers)
{
    int coordinator = brokers.first, successor = brokers.second;

    /* The coordinator's markers will be able to reach one partition, and not the other. */
    if (!script_assign(world, TXN_DATA_TOPIC, 0, NODES_OF(brokers.controller)) ||
        !script_assign(world, TXN_DATA_TOPIC, 1, NODES_OF(successor)) ||
        !script_assign(world, TRANSACTIONS_TOPIC, 0, NODES_OF(coordinator, successor)))
        return false;
    AWAIT(world, ending_transaction(world, coordinator) == NULL);
    AWAIT(world,
          is_committing(ending_transaction(world, coordinator)) &&
              log_offsets(host_replica(world, successor, TRANSACTIONS_TOPIC, 0)->log).end <
                  log_offsets(host_replica(world, coordinator, TRANSACTIONS_TOPIC, 0)->log).end);
    script_cut(world, coordinator, successor);
    /* The producer must not ask the successor to commit. */
    script_cut_clients(world);
    /* This is time enough for a marker, and too little for the ISR to shrink. */
    world_wait(world, 500 * NS_PER_MS);
    script_kill(world, coordinator);
    AWAIT(world, ending_transaction(world, successor) != NULL);

    bool aborts = !is_committing(ending_transaction(world, successor));

    AWAIT(world, !has_open_transaction(world, successor, 1));
    return aborts;
}

/* Whether a producer that has a marker in the partition has since begun another transaction. */
static bool has_later_transaction(const struct world *world, int node)
{
    active_producer_vector producers = {0};
    bool found = false;

    log_list_producers(host_replica(world, node, TXN_DATA_TOPIC, 0)->log, &producers);
    VECTOR_EACH(producer, &producers)
        found = found || (producer->last_serial >= 0 && producer->open_offset >= 0);
    VECTOR_FREE(&producers);
    return found;
}

/*
 * A leader that has not heard of the coordinator's restart refuses its marker. When that is sent
 * again, it must not pass for a repeat of the producer's earlier marker.
 */
static bool a_marker_comes_from_an_unknown_run(struct world *world, struct brokers brokers)
{
    int coordinator = brokers.first, leader = brokers.second;

    if (!script_assign(world, TXN_DATA_TOPIC, 0, NODES_OF(leader)) ||
        !script_assign(world, TXN_DATA_TOPIC, 1, NODES_OF(brokers.controller)) ||
        !script_assign(world, TRANSACTIONS_TOPIC, 0, NODES_OF(coordinator)))
        return false;
    AWAIT(world,
          has_later_transaction(world, leader) && ending_transaction(world, coordinator) == NULL);
    /* The transaction is left to time out, and no later one's marker can end it. */
    script_cut_clients(world);
    etcd_faults(world)->last_revision[leader] = etcd_revision(world);
    script_kill(world, coordinator);
    script_restart(world, coordinator);
    AWAIT(world, ending_transaction(world, coordinator) != NULL);

    bool is_refused =
        !WORLD_WAIT_UNTIL(world, !has_open_transaction(world, leader, 0), SECONDS(2)) &&
        ending_transaction(world, coordinator) != NULL;

    etcd_faults(world)->last_revision[leader] = 0;
    if (!WORLD_WAIT_UNTIL(world, !has_open_transaction(world, leader, 0), SECONDS(30)))
        world_fail(world, "a transaction is still open, long after its marker was refused");
    return is_refused;
}

static void hang_briefly(struct world *world, int node)
{
    health_fault_start(world->hosts[node].process, FAULT_HUNG_WRITES, world->now_ns + SECONDS(3));
    world_wait(world, SECONDS(3) + 500 * NS_PER_MS);
}

/* Each disk hangs as soon as its broker leads, and recovers once that has handed over. */
static bool every_disk_is_too_slow_to_lead(struct world *world, struct brokers brokers)
{
    enum { ROUNDS = 40 };
    int changes = 0;

    if (!script_assign(world, TOPIC, 0,
                       NODES_OF(brokers.first, brokers.second, brokers.controller)))
        return false;
    for (int round = 0; round < ROUNDS; round++) {
        int32_t leader = etcd_partition(world, TOPIC, 0)->leader;

        hang_briefly(world, leader - 1);
        changes += round >= ROUNDS / 2 && etcd_partition(world, TOPIC, 0)->leader != leader;
    }
    if (changes > ROUNDS / 5)
        world_fail(world, "the leader still changes in %d of the last %d rounds", changes,
                   ROUNDS / 2);
    return etcd_partition(world, TOPIC, 0)->leader_epoch > world->plan.host_count;
}

/*
 * Waits for the next append to the first partition, and measures how long the high watermark takes
 * to pass it. Returns false if there was none, or if it was never committed.
 */
static bool time_a_commit(struct world *world, int leader, int64_t *duration_ns)
{
    int64_t end = offsets_on(world, leader).end;

    AWAIT(world, offsets_on(world, leader).end > end);
    end = offsets_on(world, leader).end;

    int64_t appended_ns = world->now_ns;

    AWAIT(world, high_watermark_on(world, leader) >= end);
    *duration_ns = world->now_ns - appended_ns;
    return true;
}

/*
 * An append may have to wait for a flush that is under way, so only the quickest one shows how many
 * it needs. That would be two if the followers could read only what the leader has flushed.
 */
static bool every_flush_is_slow(struct world *world, struct brokers brokers)
{
    enum { FLUSH_NS = 100 * NS_PER_MS, COMMITS = 30, WAKINGS = 5 };
    int leader = brokers.first;
    int64_t quickest_ns = INT64_MAX, duration_ns;

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, brokers.second, brokers.controller)))
        return false;
    for (int node = 0; node < world->plan.host_count; node++)
        world->hosts[node].process->flush_ns = FLUSH_NS;
    for (int i = 0; i < COMMITS; i++) {
        if (!time_a_commit(world, leader, &duration_ns))
            return false;
        quickest_ns = MIN(quickest_ns, duration_ns);
    }
    /* A follower that has caught up is woken by the append, and not by the leader's flush. */
    for (int i = 0; i < WAKINGS; i++) {
        AWAIT(world, high_watermark_on(world, leader) == offsets_on(world, leader).end);

        int64_t end = offsets_on(world, leader).end;

        AWAIT(world, offsets_on(world, leader).end > end);
        if (!WORLD_WAIT_UNTIL(world, offsets_on(world, brokers.second).end > end, FLUSH_NS * 3 / 4))
            world_fail(world, "a waiting follower is not sent a new record");
    }
    world_note(world, "the quickest commit took %.2f flushes", (double)quickest_ns / FLUSH_NS);
    if (quickest_ns < FLUSH_NS || quickest_ns > FLUSH_NS * 3 / 2)
        world_fail(world, "the quickest commit took %.2f flushes", (double)quickest_ns / FLUSH_NS);
    return true;
}

static bool followers_have_flushed_first(const struct world *world, int leader)
{
    struct log_offsets offsets = offsets_on(world, leader);

    VECTOR_EACH(follower, host_partition(world, leader, 0)->leader)
        if (follower->end_offset < offsets.end)
            return false;
    return offsets.durable < offsets.end;
}

/*
 * Makes the first broker the leader, and holds its writes back until its follower has acknowledged
 * records that it has not flushed. The fault is still there when it returns true.
 */
static bool let_follower_flush_first(struct world *world, struct brokers brokers)
{
    int leader = brokers.first;

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, brokers.second)))
        return false;
    AWAIT(world, high_watermark_on(world, leader) > 0);
    AWAIT(world, offsets_on(world, leader).end > offsets_on(world, leader).durable);
    health_fault_start(world->hosts[leader].process, FAULT_HUNG_WRITES, INT64_MAX);
    if (!WORLD_WAIT_UNTIL(world, followers_have_flushed_first(world, leader), 500 * NS_PER_MS))
        return false;
    if (high_watermark_on(world, leader) > offsets_on(world, leader).durable)
        world_fail(world, "the high watermark has not waited for the leader's flush");
    return true;
}

/*
 * The leader loses records that its follower has, and is elected again. It puts other records at
 * the same offsets, so the follower has to truncate although its leader is the same broker.
 */
static bool a_leader_returns_with_less_than_its_follower(struct world *world,
                                                         struct brokers brokers)
{
    int leader = brokers.first;

    if (!let_follower_flush_first(world, brokers))
        return false;

    /* The write in flight may survive the power loss, but an append behind it cannot. */
    int64_t written_end = offsets_on(world, leader).end;

    (void)WORLD_WAIT_UNTIL(world, offsets_on(world, brokers.second).durable > written_end,
                           500 * NS_PER_MS);

    int64_t lost_end = offsets_on(world, brokers.second).durable;

    /* The follower is down too, so that it cannot be elected. */
    script_kill(world, brokers.second);
    host_crash(world->hosts[leader].process, true);
    script_restart(world, leader);
    AWAIT(world, script_leads(world, leader, TOPIC, 0));

    bool is_shorter = host_partition(world, leader, 0)->leader->epoch_start_offset < lost_end;

    /* The follower returns only when its offset alone would not show that the logs differ. */
    AWAIT(world, offsets_on(world, leader).end >= lost_end);
    script_restart(world, brokers.second);
    return is_shorter;
}

/* A follower then leads with records that were never durable on the broker that appended them. */
static bool a_leaders_flush_fails_after_its_follower_has_flushed(struct world *world,
                                                                 struct brokers brokers)
{
    int leader = brokers.first;
    struct process *process = world->hosts[leader].process;

    if (!let_follower_flush_first(world, brokers))
        return false;

    int64_t lost_end = offsets_on(world, leader).end;

    process->machine.faults.failed_flush_chances = 1;
    health_fault_end(process);
    world->hosts[leader].start_ns = INT64_MAX;
    AWAIT(world, world->hosts[leader].process == NULL);
    AWAIT(world, script_leads(world, brokers.second, TOPIC, 0));
    return host_partition(world, brokers.second, 0)->leader->epoch_start_offset >= lost_end;
}

static bool is_handing_over(const struct partition *partition)
{
    const struct leader *leader = partition->leader;

    return leader == NULL ||
           (leader->proposal != NULL && leader->proposal->leader != leader->state->leader);
}

/* The handover must wait for the leader's flush, so that its appends are answered, and no longer.
 */
static bool a_handover_begins_before_the_leader_has_flushed(struct world *world,
                                                            struct brokers brokers)
{
    int leader = brokers.first;
    struct process *process = world->hosts[leader].process;

    if (!let_follower_flush_first(world, brokers))
        return false;

    const struct partition *partition = host_partition(world, leader, 0);

    /* Unlike a reassignment, a clean stop leaves the replica open until the handover has ended. */
    host_stop(process);
    AWAIT(world, partition->leader->handover_ms >= 0);
    AWAIT(world, is_handing_over(partition) || followers_have_flushed_first(world, leader));
    if (broker_has_hung_disk(process->broker))
        return false;
    if (is_handing_over(partition))
        world_fail(world, "the leader hands over while appends wait for its disk");
    health_fault_end(process);
    AWAIT(world, offsets_on(world, leader).durable == offsets_on(world, leader).end);
    if (!is_handing_over(partition))
        world_fail(world, "the leader does not hand over when its flush ends");
    return true;
}

/* Evicts all that the cache may, and returns whether that included a batch that is not durable. */
static bool evict_unflushed_batch(const struct log *log)
{
    const struct segment *segment = log_find_segment(log, log->durable_offset);

    cache_trim(&log->shard_folder->storage->cache, INT64_MAX);
    return segment != NULL &&
           tail_find(&segment->tail, log->durable_offset - segment->summary.base_offset) < 0;
}

/* A large batch may leave the cache once it is written. Its follower then waits for the flush. */
static bool a_batch_is_evicted_before_it_is_flushed(struct world *world, struct brokers brokers)
{
    enum { BATCHES = 5 };
    int leader = brokers.first;

    if (!script_assign(world, TOPIC, 0, NODES_OF(leader, brokers.second)))
        return false;
    world->has_large_batches = true;
    world->hosts[leader].process->flush_ns = 100 * NS_PER_MS;

    const struct log *log = host_partition(world, leader, 0)->log;

    for (int i = 0; i < BATCHES; i++) {
        AWAIT(world, evict_unflushed_batch(log));

        int64_t offset = log->durable_offset;

        if (log_backlog(log, offset, MIB, ISOLATION_FOLLOWER).readable_bytes > 0)
            world_fail(world, "a follower is offered a batch that is neither cached nor durable");
        AWAIT(world, high_watermark_on(world, leader) > offset);
    }
    world->has_large_batches = false;
    return true;
}

static bool lead_both_partitions(struct world *world, struct brokers brokers)
{
    struct node_list all = NODES_OF(brokers.first, brokers.second, brokers.controller);

    return script_assign(world, TOPIC, 0, all) && script_assign(world, TOPIC, 1, all);
}

static bool check_commits_are_prompt(struct world *world, int leader)
{
    enum { COMMITS = 15 };
    int64_t duration_ns;

    for (int i = 0; i < COMMITS; i++) {
        if (!time_a_commit(world, leader, &duration_ns))
            return false;
        if (duration_ns > SLOW_FOLDER_NS / 2)
            world_fail(world, "a commit took %" PRId64 " ms beside a slow partition",
                       duration_ns / NS_PER_MS);
    }
    return true;
}

static bool is_storing(const struct partition *partition)
{
    return log_offsets(partition->log).durable < log_offsets(partition->log).end;
}

static bool has_acknowledged(const struct world *world, int leader, const struct partition *replica,
                             int64_t offset)
{
    VECTOR_EACH(follower, host_partition(world, leader, replica->id.partition)->leader)
        if (follower->id == replica->shard->node->id)
            return follower->end_offset >= offset;
    return false;
}

/* Large batches go straight to their segment, so only the second partition waits for its folder. */
static bool one_partition_of_a_follower_is_slow(struct world *world, struct brokers brokers)
{
    if (!lead_both_partitions(world, brokers))
        return false;
    world->has_large_batches = true;
    world->hosts[brokers.second].process->slow_folder = "/simulated/" TOPIC "-1";

    const struct partition *slow = host_partition(world, brokers.second, 1);

    /* It is slow once it has been storing for longer than any ordinary write takes. */
    do
        AWAIT(world, is_storing(slow));
    while (WORLD_WAIT_UNTIL(world, !is_storing(slow), SLOW_FOLDER_NS / 4));

    bool has_committed = check_commits_are_prompt(world, brokers.first);

    /* The leader must hear of its flush at once, even if the other partition has no records. */
    AWAIT(world, is_storing(slow));
    script_cut_clients(world);
    AWAIT(world, !is_storing(slow));

    int64_t durable = log_offsets(slow->log).durable;

    if (!WORLD_WAIT_UNTIL(world, has_acknowledged(world, brokers.first, slow, durable),
                          50 * NS_PER_MS))
        world_fail(world, "a slow partition's acknowledgement waits for a fetch to time out");
    world->has_large_batches = false;
    world->hosts[brokers.second].process->slow_folder = NULL;
    return has_committed;
}

/* The log waits for a checkpoint that does not come, as one in a slow log folder would. */
static bool one_partition_of_a_follower_has_no_room(struct world *world, struct brokers brokers)
{
    if (!lead_both_partitions(world, brokers))
        return false;

    struct log *log = host_partition(world, brokers.second, 1)->log;

    log->unsynced_lap = INT64_MAX;

    bool has_committed = check_commits_are_prompt(world, brokers.first);

    log->unsynced_lap = -1;
    return has_committed &&
           log_offsets(log).end < log_offsets(host_partition(world, brokers.first, 1)->log).end;
}

struct scenario {
    const char *name;
    bool (*script)(struct world *world, struct brokers brokers);
    bool has_transactions;
    bool has_two_partitions; /* which share a shard */
};

#define SCENARIO(function, ...)                            \
    {                                                      \
        .name = #function, .script = function, __VA_ARGS__ \
    }

static struct scenario scenarios[] = {
    SCENARIO(a_watch_skips_a_topic),
    SCENARIO(a_new_coordinator_has_not_heard_of_a_topic),
    SCENARIO(a_lagging_broker_is_dropped_and_added_again),
    SCENARIO(a_follower_diverges_above_its_high_watermark),
    SCENARIO(a_batch_is_retried_before_it_is_replicated),
    SCENARIO(a_deposed_controller_elects_a_leader),
    SCENARIO(every_disk_is_too_slow_to_lead),
    SCENARIO(every_flush_is_slow),
    SCENARIO(a_leader_returns_with_less_than_its_follower),
    SCENARIO(a_leaders_flush_fails_after_its_follower_has_flushed),
    SCENARIO(a_handover_begins_before_the_leader_has_flushed),
    SCENARIO(a_batch_is_evicted_before_it_is_flushed),
    SCENARIO(one_partition_of_a_follower_is_slow, .has_two_partitions = true),
    SCENARIO(one_partition_of_a_follower_has_no_room, .has_two_partitions = true),
    SCENARIO(a_decision_is_lost_with_its_coordinator, .has_transactions = true),
    SCENARIO(a_marker_comes_from_an_unknown_run, .has_transactions = true),
};

static const struct scenario *playing;
static uint64_t reached_count;

static void play(struct world *world)
{
    if (!WORLD_WAIT_UNTIL(world, etcd_controller(world) >= 0, SECONDS(15)))
        return;

    int controller = etcd_controller(world), count = world->plan.host_count;

    reached_count += playing->script(world, (struct brokers){.controller = controller,
                                                             .first = (controller + 1) % count,
                                                             .second = (controller + 2) % count});
}

static void run_scenario(void **state)
{
    playing = *state;
    reached_count = 0;

    struct plan plan = {.host_count = 3,
                        .partition_count = playing->has_two_partitions ? 2 : 1,
                        .has_one_shard = playing->has_two_partitions,
                        .replication_factor = 3,
                        .has_transactions = playing->has_transactions};
    uint64_t first = number_from("MILLRACE_SEED", 1);
    uint64_t count = is_verbose ? 1 : number_from("MILLRACE_SEEDS", DEFAULT_SEEDS);
    int failures = 0;
    char problem[512];

    for (uint64_t seed = first; seed < first + count; seed++) {
        world_run_script(seed, plan, play, problem);
        if (problem[0] != '\0')
            print_message("MILLRACE_SEED=%" PRIu64 " MILLRACE_SCENARIO=%s: %s\n", seed,
                          playing->name, problem);
        failures += problem[0] != '\0';
    }
    print_message("%" PRIu64 " of %" PRIu64 " seeds reached the case\n", reached_count, count);
    assert_int_equal(failures, 0);
    /* A script that no longer leads to its case shows nothing, and has to be mended. */
    assert_true(2 * reached_count >= count);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(scenarios)];

    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        tests[i] = (struct CMUnitTest){
            .name = scenarios[i].name, .test_func = run_scenario, .initial_state = &scenarios[i]};
    if (getenv("MILLRACE_SCENARIO") != NULL)
        cmocka_set_test_filter(getenv("MILLRACE_SCENARIO"));
    worlds_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
