/* One partition on brokers 1, 2 and 3, led by the first, in a cluster of four. */
#include "millrace/controller/controller.h"

#include "millrace/base/vector.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static struct cluster_member members[5]; /* by id */
static struct roster roster = {members + 1, 4};
static struct cluster_view view;
static struct topic topic;
static struct partition_draft draft;
static struct partition_state *const partition = &draft.state;

static void place(enum durability durability)
{
    static int32_t ids[] = {1, 2, 3};

    for (int32_t id = 1; id <= 4; id++)
        members[id] =
            (struct cluster_member){id, {1, id}, 1, .syncs_by_default = true, .alive = true};
    view = (struct cluster_view){&roster};
    topic = (struct topic){.placement = {.factor = 3, .ids = ids, .id_count = 3},
                           .config.durability = durability};
    assert_true(controller_place(&roster, &topic, 0, &draft));
    assert_int_equal(partition->leader, 1);
}

static int place_synced(void **state)
{
    (void)state;
    place(DURABILITY_SYNC);
    return 0;
}

/* Returns the leader. */
static int32_t review(void)
{
    controller_review(&view, &topic, 0, partition);
    return partition->leader;
}

static int32_t crash(int32_t id)
{
    members[id].alive = false;
    return review();
}

static int32_t restart(int32_t id)
{
    members[id].alive = true;
    members[id].clean_since_run = ++members[id].identity.run;
    return review();
}

static int32_t report(int32_t id, int32_t epoch, int64_t offset)
{
    assert_true(partition->wants_reports);
    partition_entry(partition, id)->report =
        (struct log_report){members[id].identity.run, offset, epoch};
    return review();
}

static int32_t successor(void)
{
    const struct replica_entry *entry = partition_successor(partition);

    return entry != NULL ? entry->id : NO_BROKER;
}

/* Does the leader's part of a handover, and returns the leader after the next review. */
static int32_t hand_over(void)
{
    assert_int_not_equal(successor(), NO_BROKER);
    partition->leader = successor();
    partition->leader_epoch++;
    partition_set_successor(partition, NULL);
    return review();
}

/* Leaves broker 3 out, and brokers 1 and 2 eligible. */
static void crash_all(void)
{
    crash(3);
    crash(2);
    assert_int_equal(crash(1), NO_BROKER);
}

static void an_in_sync_replica_takes_over_in_a_new_epoch(void **state)
{
    (void)state;
    assert_int_equal(crash(1), 2);
    assert_int_equal(partition->leader_epoch, 1);
    assert_int_equal(partition_entry(partition, 1)->status, REPLICA_OUT);
}

static void only_a_replica_dropped_below_the_minimum_may_lead(void **state)
{
    (void)state;
    crash_all();
    assert_int_equal(restart(3), NO_BROKER);
    assert_false(partition->wants_reports);
    assert_int_equal(restart(2), 2);
}

static void a_new_disk_inherits_no_claim(void **state)
{
    (void)state;
    view.is_in_grace_period = true;
    members[2].identity.disk++;
    restart(2);
    view.is_in_grace_period = false;
    assert_int_equal(crash(1), 3);
}

static void a_replica_that_has_lost_records_is_not_eligible(void **state)
{
    (void)state;
    crash_all();
    partition_disown(partition, 2);
    assert_int_equal(restart(2), NO_BROKER);
    assert_int_equal(restart(1), 1);
}

static void after_unflushed_crashes_the_longest_log_of_the_last_known_wins(void **state)
{
    (void)state;
    place(DURABILITY_WRITTEN);
    crash_all();
    assert_int_equal(restart(1), NO_BROKER);
    members[2].clean_since_run = ++members[2].identity.run; /* it has started, and failed again */
    review();
    assert_int_equal(report(1, 4, 900), NO_BROKER);
    restart(2);
    assert_int_equal(report(2, 5, 100), 2);
}

static void a_restarted_leader_needs_a_new_epoch(void **state)
{
    (void)state;
    assert_int_not_equal(restart(1), NO_BROKER);
    assert_int_equal(partition->leader_epoch, 1);
}

static void a_run_that_has_not_been_reviewed_is_not_handed_the_lead(void **state)
{
    (void)state;
    members[2].identity.run++;
    controller_move(partition, (int32_t[]){2, 1, 3}, 3);
    assert_int_equal(controller_elect_preferred(&roster, &topic, partition),
                     KAFKA_PREFERRED_LEADER_NOT_AVAILABLE);
}

static void lost_leases_change_nothing_while_the_controller_is_patient(void **state)
{
    (void)state;
    view.is_in_grace_period = true;
    crash(2);
    crash(3);
    assert_int_equal(crash(1), 1);
    assert_int_equal(partition_count_status(partition, REPLICA_IN_SYNC), 3);
}

static void an_unclean_election_does_not_wait_for_patience_to_end(void **state)
{
    (void)state;
    crash(3);
    assert_int_equal(controller_allow_loss(&roster, partition), KAFKA_ELECTION_NOT_NEEDED);
    view.is_in_grace_period = true;
    crash(2);
    crash(1);
    restart(3);
    assert_int_equal(controller_elect_preferred(&roster, &topic, partition),
                     KAFKA_PREFERRED_LEADER_NOT_AVAILABLE);
    assert_int_equal(controller_allow_loss(&roster, partition), KAFKA_NONE);
    review();
    assert_int_equal(report(3, 0, 0), 3);
    assert_false(partition->allows_loss);
}

static void a_move_grows_catches_up_and_then_shrinks(void **state)
{
    (void)state;
    controller_move(partition, (int32_t[]){4, 2, 3}, 3);
    assert_int_equal(review(), 1);
    assert_int_equal(partition->count, 4);
    partition_add_to_isr(partition, partition_entry(partition, 4), members[4].identity, true);
    assert_int_equal(review(), 1);
    assert_int_equal(partition->count, 4);
    assert_int_equal(hand_over(), 4);
    assert_null(partition_entry(partition, 1));
}

static void a_cancelled_move_does_not_drop_a_leader_before_it_hands_over(void **state)
{
    (void)state;
    controller_move(partition, (int32_t[]){4, 5, 2}, 3);
    partition_add_to_isr(partition, partition_entry(partition, 4), members[4].identity, true);
    assert_int_equal(crash(1), 4);
    assert_int_equal(controller_cancel_move(&roster, &topic, partition), KAFKA_NONE);
    assert_int_equal(review(), 4);
    assert_int_equal(hand_over(), 2);
    assert_int_equal(partition->count, 3);
    assert_null(partition_entry(partition, 4));
}

static void a_stopping_leader_is_asked_to_hand_over_and_then_dropped(void **state)
{
    (void)state;
    members[1].stopping = true;
    assert_int_equal(review(), 1);
    assert_int_equal(successor(), 2);
    assert_int_equal(crash(2), 1);
    assert_int_equal(successor(), 3);
    partition_add_to_isr(partition, partition_entry(partition, 2), members[2].identity, true);
    members[2].alive = true;
    assert_int_equal(hand_over(), 3);
    assert_int_equal(partition_entry(partition, 1)->status, REPLICA_OUT);
}

static void a_preferred_election_is_a_handover(void **state)
{
    (void)state;
    controller_move(partition, (int32_t[]){3, 2, 1}, 3);
    assert_int_equal(controller_elect_preferred(&roster, &topic, partition), KAFKA_NONE);
    assert_int_equal(review(), 1);
    assert_int_equal(hand_over(), 3);
}

static void a_sick_leader_hands_over_to_a_healthy_replica_and_gets_nothing_back(void **state)
{
    (void)state;
    members[1].disk_condition = DISK_HUNG;
    members[2].disk_condition = DISK_FULL;
    review();
    view.elects_preferred = true;
    assert_int_equal(hand_over(), 3);
    assert_int_equal(successor(), NO_BROKER);
    members[1].disk_condition = DISK_HEALTHY;
    review();
    assert_int_equal(hand_over(), 1);
}

static void leadership_stays_when_every_disk_is_sick(void **state)
{
    (void)state;
    controller_move(partition, (int32_t[]){2, 1, 3}, 3);
    members[1].disk_condition = DISK_FULL;
    review();
    members[2].disk_condition = members[3].disk_condition = DISK_FULL;
    assert_int_equal(review(), 1);
    assert_int_equal(successor(), NO_BROKER);
    members[1].stopping = true;
    review();
    assert_int_equal(hand_over(), 2);
}

static void a_sick_replica_is_elected_only_if_no_other_can_be(void **state)
{
    (void)state;
    members[2].disk_condition = DISK_FULL;
    assert_int_equal(crash(1), 3);
    assert_int_equal(crash(3), 2);
}

static void a_sick_broker_gets_no_new_replica_that_another_could_take(void **state)
{
    int32_t led[5] = {0};

    (void)state;
    topic.placement = (struct placement){.factor = 3};
    members[2].disk_condition = DISK_FULL;
    for (int32_t index = 0; index < 12; index++) {
        assert_true(controller_place(&roster, &topic, index, &draft));
        assert_null(partition_entry(partition, 2));
    }
    for (int32_t id = 1; id <= 4; id++)
        members[id].disk_condition = DISK_FULL;
    for (int32_t index = 0; index < 12; index++) {
        assert_true(controller_place(&roster, &topic, index, &draft));
        led[partition->leader]++;
    }
    assert_memory_equal(led, ((int32_t[]){0, 3, 3, 3, 3}), sizeof(led));
}

static void a_move_never_shrinks_the_isr_below_the_minimum(void **state)
{
    (void)state;
    crash(3);
    controller_move(partition, (int32_t[]){4, 3}, 2);
    topic.config.min_insync_replicas = 2;
    partition_add_to_isr(partition, partition_entry(partition, 4), members[4].identity, true);
    review();
    assert_int_equal(partition->count, 4);
    assert_int_equal(successor(), NO_BROKER);
}

static void a_dropped_replica_is_fenced_though_the_leader_stays(void **state)
{
    int32_t epoch = partition->leader_epoch;

    (void)state;
    controller_move(partition, (int32_t[]){1, 2, 4}, 3);
    assert_int_equal(partition->leader_epoch, epoch);
    controller_move(partition, (int32_t[]){1, 2}, 2);
    assert_int_equal(partition->leader_epoch, epoch + 1);
    assert_int_equal(review(), 1);
    assert_null(partition_entry(partition, 3));
    assert_int_equal(partition->leader_epoch, epoch + 2);
}

static void the_default_minimum_rises_only_with_the_isr(void **state)
{
    (void)state;
    controller_move(partition, (int32_t[]){1}, 1);
    review();
    partition->goal = 3;
    review();
    assert_int_equal(partition->count, 3);
    assert_int_equal(partition->min_isr, 1);
    VECTOR_EACH(entry, partition)
        partition_add_to_isr(partition, entry, members[entry->id].identity, true);
    review();
    assert_int_equal(partition->min_isr, 2);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup(name, place_synced)
    const struct CMUnitTest tests[] = {
        TEST(an_in_sync_replica_takes_over_in_a_new_epoch),
        TEST(only_a_replica_dropped_below_the_minimum_may_lead),
        TEST(a_new_disk_inherits_no_claim),
        TEST(a_replica_that_has_lost_records_is_not_eligible),
        TEST(after_unflushed_crashes_the_longest_log_of_the_last_known_wins),
        TEST(a_restarted_leader_needs_a_new_epoch),
        TEST(a_run_that_has_not_been_reviewed_is_not_handed_the_lead),
        TEST(lost_leases_change_nothing_while_the_controller_is_patient),
        TEST(an_unclean_election_does_not_wait_for_patience_to_end),
        TEST(a_move_grows_catches_up_and_then_shrinks),
        TEST(a_cancelled_move_does_not_drop_a_leader_before_it_hands_over),
        TEST(a_stopping_leader_is_asked_to_hand_over_and_then_dropped),
        TEST(a_preferred_election_is_a_handover),
        TEST(a_sick_leader_hands_over_to_a_healthy_replica_and_gets_nothing_back),
        TEST(leadership_stays_when_every_disk_is_sick),
        TEST(a_sick_replica_is_elected_only_if_no_other_can_be),
        TEST(a_sick_broker_gets_no_new_replica_that_another_could_take),
        TEST(a_move_never_shrinks_the_isr_below_the_minimum),
        TEST(a_dropped_replica_is_fenced_though_the_leader_stays),
        TEST(the_default_minimum_rises_only_with_the_isr),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
