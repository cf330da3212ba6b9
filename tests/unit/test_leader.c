/* Broker 1 leads. Brokers 2 and 3 follow, in their first runs. */
#include "millrace/replica/leader.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { LAG_MS = 1000 };

static struct leader *leader;
static struct cluster_member members[4];
static int64_t now_ms;

/* `in_sync` counts the replicas in the ISR, from broker 1 up. */
static void lead(int in_sync, struct leader_start start)
{
    struct replica_entry entries[3];

    for (int id = 1; id <= 3; id++) {
        members[id] = (struct cluster_member){id, {1, id}, .alive = true};
        entries[id - 1] = (struct replica_entry){id, id <= in_sync ? REPLICA_IN_SYNC : REPLICA_OUT,
                                                 .earned_by = members[id].identity};
    }
    leader = leader_create(&(struct partition_state){entries, 3, 1, .min_isr = 2, .revision = 1},
                           start, now_ms);
}

static int stop_leading(void **state)
{
    (void)state;
    leader_destroy(leader);
    leader = NULL;
    return 0;
}

/* True if it proposes a new ISR. */
static bool fetch_in_run(int32_t id, int64_t run, int64_t offset)
{
    return leader_take_fetch(leader, &(struct follower_fetch){&members[id], run, true, offset},
                             now_ms);
}

static bool fetch(int32_t id, int64_t offset)
{
    return fetch_in_run(id, members[id].identity.run, offset);
}

static bool drop_laggards(void)
{
    return leader_shrink_isr(leader, (struct lag_rules){&(struct roster){members + 1, 3}, LAG_MS},
                             now_ms);
}

static void store(const struct partition_state *state, int64_t revision)
{
    struct partition_draft draft;

    partition_draft(&draft, state)->revision = revision;
    leader_take_state(leader, &draft.state, now_ms);
}

static void the_high_watermark_is_the_least_durable_end(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    fetch(2, 12);
    assert_int_equal(leader->high_watermark, 0);
    fetch(3, 4);
    assert_int_equal(leader->high_watermark, 4);
    fetch(3, 12);
    assert_int_equal(leader->high_watermark, 10);
    fetch(3, 2);
    assert_int_equal(leader->high_watermark, 10);
}

static void a_proposed_member_counts_until_the_revision_moves(void **state)
{
    (void)state;
    lead(2, (struct leader_start){0, 10});
    assert_true(fetch(3, 5));
    fetch(2, 10);
    assert_int_equal(leader->high_watermark, 5);
    store(leader->state, 1);
    assert_int_equal(leader->high_watermark, 5);
    store(leader->state, 2);
    assert_int_equal(leader->high_watermark, 10);
}

static void a_laggard_counts_until_its_removal_is_stored(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    fetch(3, 5);
    now_ms += LAG_MS;
    fetch(2, 10);
    assert_false(drop_laggards());
    now_ms++;
    assert_true(drop_laggards());
    fetch(2, 10);
    assert_int_equal(leader->high_watermark, 5);
    store(leader->proposal, 2);
    assert_int_equal(leader->high_watermark, 10);
}

static void a_follower_is_no_laggard_while_idle_or_one_fetch_behind(void **state)
{
    (void)state;
    lead(2, (struct leader_start){0});
    fetch(2, 0);
    now_ms += 10 * LAG_MS;
    for (int64_t end = 1; end < 10; end++, now_ms += LAG_MS / 4) {
        leader_take_durable_offset(leader, end, now_ms);
        assert_false(drop_laggards());
        fetch(2, end - 1);
    }
}

static void the_high_watermark_stands_below_the_minimum(void **state)
{
    (void)state;
    lead(1, (struct leader_start){0, 10, 3});
    assert_true(fetch(2, 10));
    assert_int_equal(leader->high_watermark, 3);
    store(leader->proposal, 2);
    assert_int_equal(leader->high_watermark, 10);
}

static void a_follower_joins_at_the_high_watermark(void **state)
{
    (void)state;
    lead(2, (struct leader_start){2, 10, 6});
    assert_false(fetch(3, 5));
    assert_true(fetch(3, 6));
}

static void a_follower_joins_at_the_epochs_start(void **state)
{
    (void)state;
    lead(2, (struct leader_start){8, 10, 6});
    assert_false(leader_knows_high_watermark(leader));
    assert_false(fetch(3, 7));
    assert_true(fetch(3, 8));
}

static void a_follower_joins_only_in_its_present_run(void **state)
{
    (void)state;
    lead(2, (struct leader_start){0, 10});
    members[3].identity.run = 2;
    assert_false(fetch_in_run(3, 1, 10));
    assert_true(fetch_in_run(3, 2, 10));
}

static void a_later_run_cannot_acknowledge_for_an_earlier_one(void **state)
{
    (void)state;
    lead(2, (struct leader_start){0, 10});
    members[2].identity.run = 2;
    assert_true(fetch(2, 10));
    assert_int_equal(leader->high_watermark, 0);
}

static void name_successor(int32_t id)
{
    struct partition_draft draft;

    partition_draft(&draft, leader->state);
    partition_set_successor(&draft.state, partition_entry(&draft.state, id));
    store(&draft.state, leader->state->revision + 1);
}

static bool hand_over(int64_t appended_offset, bool is_disk_hung)
{
    return leader_hand_over(leader, (struct handover){appended_offset, is_disk_hung}, now_ms);
}

static void a_handover_waits_until_the_isr_has_the_whole_log(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    fetch(2, 10);
    fetch(3, 9);
    assert_false(hand_over(9, false));
    name_successor(2);
    assert_true(leader_holds_appends(leader, now_ms));
    assert_false(hand_over(10, false));
    fetch(3, 10);
    assert_false(hand_over(12, false));
    assert_true(hand_over(10, false));
    assert_int_equal(leader->proposal->leader, 2);
    assert_int_equal(leader->proposal->leader_epoch, 1);
    assert_null(partition_successor(leader->proposal));
}

static void a_handover_waits_for_the_leaders_own_flush(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    name_successor(2);
    fetch(2, 12);
    fetch(3, 12);
    assert_false(hand_over(12, false));
    leader_take_durable_offset(leader, 12, now_ms);
    assert_int_equal(leader->high_watermark, 12);
    assert_true(hand_over(12, false));
}

static void a_slow_handover_lets_appends_in_but_waits_for_what_was_acknowledged(void **state)
{
    (void)state;
    lead(2, (struct leader_start){10, 8});
    name_successor(2);
    now_ms += 60 * 1000;
    assert_false(leader_holds_appends(leader, now_ms));
    fetch(2, 7);
    assert_false(hand_over(12, false));
    fetch(2, 8);
    assert_true(hand_over(12, false));
}

static void a_hung_disk_holds_a_handover_up_only_briefly(void **state)
{
    (void)state;
    lead(2, (struct leader_start){8, 10});
    name_successor(2);
    fetch(2, 7);
    assert_false(hand_over(12, true));
    now_ms += 60 * 1000;
    assert_true(hand_over(12, true));
}

static void a_stopping_leader_disqualifies_replicas_that_lack_acknowledged_records(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0});
    leader_take_durable_offset(leader, 10, now_ms);
    fetch(2, 8);
    fetch(3, 5);
    assert_false(leader_disqualify_incomplete(leader));
    leader->acknowledged_offset = 8;
    assert_true(leader_disqualify_incomplete(leader));
    assert_int_equal(partition_entry(leader->proposal, 2)->status, REPLICA_IN_SYNC);
    assert_int_equal(partition_entry(leader->proposal, 3)->status, REPLICA_OUT);
    store(leader->proposal, 2);
    leader->acknowledged_offset = 9;
    assert_true(leader_disqualify_incomplete(leader));
    assert_int_equal(partition_entry(leader->proposal, 2)->status, REPLICA_ELIGIBLE);
    assert_true(partition_entry(leader->proposal, 2)->disowned);
}

static void sick_followers_are_dropped_early_but_not_below_the_minimum(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    members[2].disk_condition = members[3].disk_condition = DISK_HUNG;
    now_ms += LAG_MS;
    assert_true(drop_laggards());
    assert_int_equal(partition_count_status(leader->proposal, REPLICA_IN_SYNC), 2);
    store(leader->proposal, 2);
    assert_false(drop_laggards());
    assert_false(fetch(2, 10));
    members[2].disk_condition = DISK_FULL;
    assert_false(fetch(2, 9));
    assert_true(fetch(2, 10));
}

static void a_leader_is_isolated_only_when_its_whole_isr_has_stopped_fetching(void **state)
{
    (void)state;
    lead(3, (struct leader_start){0, 10});
    now_ms += 100;
    fetch(3, 10);
    assert_false(leader_is_isolated(leader, now_ms));
    assert_true(leader_is_isolated(leader, now_ms + 1));
    leader_destroy(leader);
    lead(1, (struct leader_start){0, 10});
    assert_false(leader_is_isolated(leader, now_ms + 1));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, stop_leading)
    const struct CMUnitTest tests[] = {
        TEST(the_high_watermark_is_the_least_durable_end),
        TEST(a_proposed_member_counts_until_the_revision_moves),
        TEST(a_laggard_counts_until_its_removal_is_stored),
        TEST(a_follower_is_no_laggard_while_idle_or_one_fetch_behind),
        TEST(the_high_watermark_stands_below_the_minimum),
        TEST(a_follower_joins_at_the_high_watermark),
        TEST(a_follower_joins_at_the_epochs_start),
        TEST(a_follower_joins_only_in_its_present_run),
        TEST(a_later_run_cannot_acknowledge_for_an_earlier_one),
        TEST(a_handover_waits_until_the_isr_has_the_whole_log),
        TEST(a_handover_waits_for_the_leaders_own_flush),
        TEST(a_slow_handover_lets_appends_in_but_waits_for_what_was_acknowledged),
        TEST(a_hung_disk_holds_a_handover_up_only_briefly),
        TEST(a_stopping_leader_disqualifies_replicas_that_lack_acknowledged_records),
        TEST(sick_followers_are_dropped_early_but_not_below_the_minimum),
        TEST(a_leader_is_isolated_only_when_its_whole_isr_has_stopped_fetching),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
