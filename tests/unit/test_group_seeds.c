/* Seeded clients that come, go, hang up and stall, around a broker that restarts. */
#include "../sim/rng.h"
#include "group_fixture.h"

enum { SEEDS = 500, STEPS = 400, CLIENTS = 6 };

static struct client clients[CLIENTS];
static int64_t offsets[PARTITIONS];

/* Takes a well-behaved client's next step, which its last answer decides. */
static void carry_on(struct client *client)
{
    enum kafka_error error = client->call.error;

    if (client->waiting)
        return;
    if (error == KAFKA_NONE && client->call.kind == GROUP_SYNC) {
        /* The assignment is the one that the leader of its own generation made. */
        assert_int_equal(client->synced.assignment.size, sizeof(client->generation));
        assert_memory_equal(client->synced.assignment.data, &client->generation,
                            sizeof(client->generation));
    }
    if (error == KAFKA_UNKNOWN_MEMBER_ID || error == KAFKA_FENCED_INSTANCE_ID)
        client->id[0] = '\0';
    if (error != KAFKA_NONE || client->id[0] == '\0')
        join(client);
    else if (client->call.kind == GROUP_JOIN)
        synchronise(client);
    else
        heartbeat(client);
}

static void hang_up(struct client *client)
{
    assert_int_equal(group_withdraw(&client->call), client->waiting);
    arena_adopt(&world.arena, &client->arena);
    client->waiting = false;
    client->call.error = KAFKA_COORDINATOR_NOT_AVAILABLE;
}

static bool is_member(const struct client *client)
{
    struct describe_groups_response_group group = describe();

    VECTOR_EACH(member, &group.members)
        if (slice_equal(member->member_id, slice_of_text(client->id)))
            return true;
    return false;
}

static void try_commit(const struct client *client, int32_t partition, int64_t offset)
{
    struct client twin = {client->instance_id, .generation = client->generation};

    memcpy(twin.id, client->id, sizeof(twin.id));
    if (commit(&twin, partition, offset) != KAFKA_NONE)
        return;
    assert_true(is_member(client) || describe().members.count == 0);
    offsets[partition] = offset;
}

static void disturb(struct rng *rng, struct client *client)
{
    int64_t choice = rng_between(rng, 0, 99);

    if (choice < 60) {
        carry_on(client);
    } else if (choice < 72) {
        try_commit(client, (int32_t)rng_between(rng, 0, PARTITIONS - 1), rng_between(rng, 0, 1000));
    } else if (choice < 86) {
        pass(rng_scaled(rng, 1, SESSION_MS));
    } else if (choice < 98) {
        hang_up(client);
        if (choice < 89)
            leave(client);
        else if (choice < 93)
            client->id[0] = '\0'; /* its process restarts */
    } else {
        for (size_t i = 0; i < CLIENTS; i++)
            hang_up(&clients[i]);
        restart();
    }
    for (int32_t i = 0; i < PARTITIONS; i++)
        assert_int_equal(committed(i), offsets[i]);
}

static void everyone_settles(void)
{
    for (int64_t waited_ms = 0; waited_ms < 4 * (int64_t)REBALANCE_MS; waited_ms += 1000) {
        for (size_t i = 0; i < CLIENTS; i++)
            carry_on(&clients[i]);
        pass(1000);
    }
    assert_state("Stable");
    assert_int_equal(describe().members.count, CLIENTS);
    restart();
    for (size_t i = 0; i < CLIENTS; i++)
        assert_int_equal(heartbeat(&clients[i]), KAFKA_NONE);
}

static void offsets_hold_and_groups_settle(void **state)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        struct rng rng = {seed};

        open_world(state);
        memset(clients, 0, sizeof(clients));
        memset(offsets, -1, sizeof(offsets));
        clients[0].instance_id = "first";
        clients[1].instance_id = "second";
        for (int step = 0; step < STEPS && world.now_ms < RETENTION_MS - SESSION_MS; step++)
            disturb(&rng, &clients[rng_between(&rng, 0, CLIENTS - 1)]);
        everyone_settles();
        pass(2 * (int64_t)RETENTION_MS);
        restart();
        assert_state("Dead");
        close_world(state);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(offsets_hold_and_groups_settle)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
