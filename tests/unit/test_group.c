/* The timing of groups, which a test with real clocks could only approximate. */
#include "group_fixture.h"

static void settle_alone(struct client *client)
{
    join(client);
    pass(DELAY_MS);
    assert_int_equal(synchronise(client), KAFKA_NONE);
    assert_state("Stable");
}

static void keep_alive(struct client *client, int64_t duration_ms)
{
    for (int64_t i = 0; i < duration_ms / 1000; i++) {
        pass(1000);
        heartbeat(client);
    }
}

static void the_first_rebalance_waits_while_members_come(void **state)
{
    struct client a = {0}, b = {0};

    (void)state;
    join(&a);
    pass(DELAY_MS - 1);
    join(&b);
    pass(DELAY_MS);
    assert_true(a.waiting && b.waiting);
    pass(1);
    assert_int_equal(a.joined.members.count, 2);
    assert_int_equal(b.joined.members.count, 0);
    assert_int_equal(b.generation, 1);
}

static void a_session_ends_exactly_when_it_should(void **state)
{
    struct client a = {0};

    (void)state;
    settle_alone(&a);
    pass(SESSION_MS - 1);
    assert_int_equal(heartbeat(&a), KAFKA_NONE);
    pass(SESSION_MS - 1);
    assert_state("Stable");
    pass(1);
    assert_state("Empty");
    assert_int_equal(heartbeat(&a), KAFKA_UNKNOWN_MEMBER_ID);
}

static void one_who_only_heartbeats_is_dropped_at_the_rebalance_timeout(void **state)
{
    struct client a = {0}, b = {0};

    (void)state;
    settle_alone(&a);
    join(&b);
    keep_alive(&a, REBALANCE_MS - 1000);
    assert_true(b.waiting);
    pass(1000);
    assert_int_equal(b.joined.members.count, 1);

    /* The same goes for a leader that never assigns. */
    keep_alive(&b, REBALANCE_MS - 1000);
    assert_state("CompletingRebalance");
    pass(1000);
    assert_state("Empty");
}

static void offsets_outlast_their_readers_by_the_retention(void **state)
{
    struct client a = {0};

    (void)state;
    settle_alone(&a);
    assert_int_equal(commit(&a, 0, 7), KAFKA_NONE);
    keep_alive(&a, 3 * (int64_t)RETENTION_MS);
    leave(&a);
    pass(RETENTION_MS - 1);
    restart();
    assert_int_equal(committed(0), 7);

    /* A consumer that assigns its own partitions keeps what it commits. */
    assert_int_equal(commit(&a, 1, 8), KAFKA_NONE);
    pass(CHECK_MS);
    assert_int_equal(committed(0), -1);
    assert_int_equal(committed(1), 8);
    pass(RETENTION_MS);
    assert_state("Dead");
    restart();
    assert_state("Dead");
}

static void a_topic_made_again_during_a_crash_inherits_nothing(void **state)
{
    struct client a = {0};

    (void)state;
    commit(&a, 0, 7);
    commit(&a, 1, 7);
    make_topic(2);
    commit(&a, 1, 8);
    restart();
    assert_int_equal(committed(0), -1);
    assert_int_equal(committed(1), 8);
}

static void without_room_a_group_carries_on_but_does_not_grow(void **state)
{
    struct client a = {0}, b = {0};

    (void)state;
    settle_alone(&a);
    commit(&a, 0, 7);
    world.room_bytes = -1;
    assert_int_equal(join(&b), KAFKA_COORDINATOR_NOT_AVAILABLE);
    assert_int_equal(commit(&a, 1, 7), KAFKA_COORDINATOR_NOT_AVAILABLE);
    assert_int_equal(commit(&a, 0, 8), KAFKA_NONE);
    assert_int_equal(join(&a), KAFKA_NONE);
    assert_int_equal(synchronise(&a), KAFKA_NONE);
    assert_int_equal(a.generation, 2);
}

/* Repeats the client's last join, as a request does that has started over. */
static enum kafka_error repeat_join(struct client *client)
{
    client->allowance_bytes = 0;
    client->join.member_id = slice_of_text("");
    client->joined = join_group_response_defaults();
    return call(client, (struct group_call){.kind = GROUP_JOIN, .join = &client->joining});
}

static void a_first_join_that_is_repeated_for_its_allowance_adds_one_member(void **state)
{
    struct client a = {.instance_id = "a", .allowance_bytes = 1};

    (void)state;
    join(&a);
    pass(DELAY_MS);
    assert_true(a.needed_bytes > a.allowance_bytes);
    assert_int_equal(a.joined.members.count, 0);

    assert_int_equal(repeat_join(&a), KAFKA_NONE);
    assert_false(a.waiting);
    assert_int_equal(a.generation, 1);
    assert_int_equal(a.joined.members.count, 1);
}

static void no_membership_is_stored_without_the_allowance_for_it(void **state)
{
    struct client a = {.instance_id = "a"}, restarted = {.instance_id = "a", .allowance_bytes = 1};

    (void)state;
    join(&a);
    pass(DELAY_MS);
    a.allowance_bytes = 1;
    synchronise(&a);
    assert_true(a.needed_bytes > a.allowance_bytes);
    assert_int_equal(batch_queue_size(&world.log), 0);
    assert_state("CompletingRebalance");
    a.allowance_bytes = a.needed_bytes;
    assert_int_equal(synchronise(&a), KAFKA_NONE);

    size_t stored_bytes = batch_queue_size(&world.log);

    join(&restarted);
    assert_int_equal(batch_queue_size(&world.log), stored_bytes);
    assert_int_equal(heartbeat(&a), KAFKA_NONE);
    /* The second repeat stands for one whose answer did not fit. Neither starts a rebalance. */
    for (int i = 0; i < 2; i++) {
        assert_int_equal(repeat_join(&restarted), KAFKA_NONE);
        assert_true(restarted.joined.skip_assignment);
        assert_state("Stable");
    }
    assert_int_equal(heartbeat(&a), KAFKA_FENCED_INSTANCE_ID);
}

static void a_group_is_placed_by_javas_hash(void **state)
{
    const struct {
        const char *id;
        int32_t partition;
    } cases[] = {
        {"", 0},
        {"console-consumer-12345", 6},
        {"grüße", 23},
        {"日本語", 43},
        {"a\U0001f600b", 44},
        {"polygenelubricants", 0}, /* its hash is the least integer */
        {"my-group", 12},          /* a negative one */
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(group_partition(slice_of_text(cases[i].id), 50), cases[i].partition);
    assert_in_range(group_partition(slice_of_text("\xff\x80\xf0"), 50), 0, 49);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GROUP_TEST(the_first_rebalance_waits_while_members_come),
        GROUP_TEST(a_session_ends_exactly_when_it_should),
        GROUP_TEST(one_who_only_heartbeats_is_dropped_at_the_rebalance_timeout),
        GROUP_TEST(offsets_outlast_their_readers_by_the_retention),
        GROUP_TEST(a_topic_made_again_during_a_crash_inherits_nothing),
        GROUP_TEST(without_room_a_group_carries_on_but_does_not_grow),
        GROUP_TEST(a_first_join_that_is_repeated_for_its_allowance_adds_one_member),
        GROUP_TEST(no_membership_is_stored_without_the_allowance_for_it),
        cmocka_unit_test(a_group_is_placed_by_javas_hash),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
