/* One group with a clock and a log of its own, and clients that call it. */
#pragma once

#include "millrace/base/memory.h"
#include "millrace/group/group.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
    SESSION_MS = 10000,
    REBALANCE_MS = 30000,
    DELAY_MS = 3000,
    RETENTION_MS = 600000,
    CHECK_MS = 60000,
    PARTITIONS = 4
};

static const struct config config = {
    .group_initial_rebalance_delay_ms = DELAY_MS,
    .group_max_session_timeout_ms = SESSION_MS,
    .group_max_size = 1000,
    .offset_metadata_max_bytes = 100,
    .offsets_retention_ms = RETENTION_MS,
    .offsets_retention_check_interval_ms = CHECK_MS,
};

/* A consumer's subscription to the topic "t". */
static const uint8_t reads_t[] = {0, 0, 0, 0, 0, 1, 0, 1, 't'};

struct client {
    const char *instance_id;
    char id[64];
    int32_t generation;
    bool waiting;
    struct group_call call;

    struct join_group_request_protocol protocol;
    struct join_group_request join;
    struct group_join joining;
    struct join_group_response joined;
    struct sync_group_request sync;
    struct sync_group_response synced;
};

static struct {
    struct group *group;
    struct topic *topic;
    struct image *image;
    struct batch_queue log;
    int64_t now_ms;
    int64_t room_bytes;
    int64_t ids;
    struct arena arena;
    struct group_turn turn;
} world;

static inline void make_topic(uint8_t id)
{
    struct error error;

    if (world.image != NULL)
        image_free(world.image);
    topic_destroy(world.topic);
    world.topic = topic_create(&(struct topic_definition){slice_of_text("t"), {{id}}, PARTITIONS},
                               &config.topic, NULL, &error);
    world.image = image_with(NULL, &world.topic, 1);
}

static inline int open_world(void **state)
{
    (void)state;
    memset(&world, 0, sizeof(world));
    world.group = group_create(slice_of_text("g"));
    world.room_bytes = GIB;
    make_topic(1);
    return 0;
}

static inline int close_world(void **state)
{
    (void)state;
    group_destroy(world.group);
    image_free(world.image);
    topic_destroy(world.topic);
    batch_queue_free(&world.log);
    arena_free(&world.arena);
    return 0;
}

#define GROUP_TEST(name) cmocka_unit_test_setup_teardown(name, open_world, close_world)

static inline struct group_turn *begin_turn(void)
{
    world.turn = (struct group_turn){&config,      world.image,      world.now_ms,
                                     world.now_ms, world.room_bytes, .records = &world.log};
    TAILQ_INIT(&world.turn.answered);
    return &world.turn;
}

static inline void take_answer(struct client *client)
{
    struct slice id = client->joined.member_id;

    assert_true(client->waiting);
    client->waiting = false;
    arena_adopt(&world.arena, &client->call.arena);
    if (client->call.serve != group_join || id.size == 0)
        return;
    memcpy(client->id, id.data, id.size + 1);
    client->generation = client->joined.generation_id;
}

static inline void end_turn(void)
{
    struct group_call *call;

    TAILQ_FOREACH(call, &world.turn.answered, link)
        take_answer(CONTAINER_OF(call, struct client, call));
    if (group_is_dead(world.group)) {
        group_destroy(world.group);
        world.group = group_create(slice_of_text("g"));
    }
}

static inline void pass(int64_t duration_ms)
{
    int64_t end_ms = world.now_ms + duration_ms;

    while (group_wake_ms(world.group) <= end_ms) {
        world.now_ms = MAX(world.now_ms, group_wake_ms(world.group));
        group_tick(world.group, begin_turn());
        end_turn();
    }
    world.now_ms = end_ms;
}

/* Returns the error, which means nothing while the client is waiting. */
static inline enum kafka_error call(struct client *client, group_service *serve, const void *in,
                                    void *out)
{
    assert_false(client->waiting);
    client->call = (struct group_call){serve, slice_of_text("g"), in, out};
    client->waiting = true;
    group_serve(world.group, &client->call, begin_turn());
    end_turn();
    return client->call.error;
}

static inline enum kafka_error join_once(struct client *client)
{
    client->protocol = (struct join_group_request_protocol){slice_of_text("range"),
                                                            slice_of(reads_t, sizeof(reads_t))};
    client->join = (struct join_group_request){
        .session_timeout_ms = SESSION_MS,
        .rebalance_timeout_ms = REBALANCE_MS,
        .member_id = slice_of_text(client->id),
        .group_instance_id = slice_of_text(client->instance_id),
        .protocol_type = slice_of_text("consumer"),
        .protocols = {&client->protocol, 1},
    };
    client->joining = (struct group_join){&client->join, slice_of_text("c"), slice_of_text("/::1"),
                                          .can_ask_again = true, .can_skip_assignment = true};
    world.ids++;
    memcpy(&client->joining.random, &world.ids, sizeof(world.ids));
    client->joined = join_group_response_defaults();
    return call(client, group_join, &client->joining, &client->joined);
}

static inline enum kafka_error join(struct client *client)
{
    enum kafka_error error = join_once(client);

    return error == KAFKA_MEMBER_ID_REQUIRED ? join_once(client) : error;
}

/* A leader assigns each member the generation's number. */
static inline enum kafka_error synchronise(struct client *client)
{
    client->sync = (struct sync_group_request){
        .generation_id = client->generation,
        .member_id = slice_of_text(client->id),
        .group_instance_id = slice_of_text(client->instance_id),
        .assignments =
            sync_group_request_assignment_array_create(&world.arena, client->joined.members.count),
    };
    for (size_t i = 0; i < client->sync.assignments.count; i++)
        client->sync.assignments.items[i] = (struct sync_group_request_assignment){
            client->joined.members.items[i].member_id,
            slice_of(&client->generation, sizeof(client->generation))};
    return call(client, group_sync, &client->sync, &client->synced);
}

static inline enum kafka_error heartbeat(struct client *client)
{
    struct heartbeat_request in = {.generation_id = client->generation,
                                   slice_of_text(client->id),
                                   slice_of_text(client->instance_id)};

    return call(client, group_heartbeat, &in, NULL);
}

static inline enum kafka_error leave(struct client *client)
{
    struct leave_group_response_member member = {slice_of_text(client->id),
                                                 slice_of_text(client->instance_id)};

    call(client, group_leave, NULL, &(struct leave_group_response){.members = {&member, 1}});
    client->id[0] = '\0';
    return member.error_code;
}

static inline enum kafka_error commit(struct client *client, int32_t partition, int64_t offset)
{
    struct offset_commit_request_partition asked = {partition, offset};
    struct offset_commit_request_topic topic = {slice_of_text("t"), {&asked, 1}};
    struct offset_commit_request in = {.generation_id = client->id[0] ? client->generation : -1,
                                       slice_of_text(client->id),
                                       slice_of_text(client->instance_id),
                                       -1,
                                       {&topic, 1}};
    struct offset_commit_response_partition result = {0};
    struct offset_commit_response_topic results = {.partitions = {&result, 1}};

    return call(client, group_commit, &in,
                &(struct offset_commit_response){.topics = {&results, 1}});
}

static inline int64_t committed(int32_t partition)
{
    struct offset_fetch_response_partition result = {partition, -1};
    struct offset_fetch_response_topic topic = {slice_of_text("t"), {&result, 1}};

    call(&(struct client){0}, group_fetch_offsets, NULL,
         &(struct offset_fetch_response_topic_array){&topic, 1});
    return result.committed_offset;
}

static inline struct describe_groups_response_group describe(void)
{
    struct describe_groups_response_group out = {0};

    call(&(struct client){0}, group_describe, NULL, &out);
    return out;
}

#define assert_state(name) assert_string_equal(describe().group_state.data, name)

static inline void restore_batch(struct slice batch)
{
    struct record_reader reader;
    struct record stored;
    struct group_record record;

    record_reader_open(&reader, NULL, batch, INT32_MAX);
    while (record_reader_next(&reader, &stored)) {
        assert_true(group_record_parse(&stored, &world.arena, &record));
        group_restore(world.group, &record, -1);
    }
    assert_null(reader.problem);
    record_reader_close(&reader);
}

/* No call may be waiting. */
static inline void restart(void)
{
    group_destroy(world.group);
    world.group = group_create(slice_of_text("g"));
    batch_queue_seal(&world.log);
    for (struct slice rest = packed(&world.log.sealed); rest.size > 0;
         rest = slice_skip(rest, (size_t)batch_header_read(rest.data).size_bytes))
        restore_batch(rest);
    group_resume(world.group, begin_turn());
    end_turn();
}
