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
    assert_false(leader_drop_laggards(leader, LAG_MS, now_ms));
    assert_true(leader_drop_laggards(leader, LAG_MS, ++now_ms));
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
        leader_take_commit(leader, end, now_ms);
        assert_false(leader_drop_laggards(leader, LAG_MS, now_ms));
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
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
