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
    struct arena arena;
    int64_t allowance_bytes; /* 0 for no limit */
    int64_t needed_bytes;    /* by its last call */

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
    struct group_context context;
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

static inline struct group_context *begin_event(void)
{
    world.context = (struct group_context){.config = &config,
                                           .image = world.image,
                                           .now_ms = world.now_ms,
                                           .wall_ms = world.now_ms,
                                           .room_bytes = world.room_bytes,
                                           .records = &world.log};
    TAILQ_INIT(&world.context.answered);
    return &world.context;
}

static inline void take_answer(struct client *client)
{
    struct slice id = client->joined.member_id;

    assert_true(client->waiting);
    client->waiting = false;
    client->needed_bytes = group_call_needed_bytes(&client->call);
    arena_adopt(&world.arena, &client->arena);
    if (client->call.kind != GROUP_JOIN || id.size == 0)
        return;
    memcpy(client->id, id.data, id.size + 1);
    client->generation = client->joined.generation_id;
}

static inline void end_event(void)
{
    struct group_call *call;

    TAILQ_FOREACH(call, &world.context.answered, link)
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
        group_tick(world.group, begin_event());
        end_event();
    }
    world.now_ms = end_ms;
}

/* Returns the error, which means nothing while the client is waiting. */
static inline enum kafka_error call(struct client *client, struct group_call asked)
{
    assert_false(client->waiting);
    client->call = asked;
    client->call.arena = &client->arena;
    client->call.allowance_bytes = client->allowance_bytes ?: INT64_MAX;
    client->waiting = true;
    group_serve(world.group, &client->call, begin_event());
    end_event();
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
    client->joining = (struct group_join){.request = &client->join,
                                          .response = &client->joined,
                                          .client_id = slice_of_text("c"),
                                          .client_host = slice_of_text("/::1"),
                                          .knows_member_id_required = true,
                                          .knows_skip_assignment = true};
    world.ids++;
    memcpy(&client->joining.member_uuid, &world.ids, sizeof(world.ids));
    client->joined = join_group_response_defaults();
    return call(client, (struct group_call){.kind = GROUP_JOIN, .join = &client->joining});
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
    return call(client,
                (struct group_call){.kind = GROUP_SYNC, .sync = {&client->sync, &client->synced}});
}

static inline enum kafka_error heartbeat(struct client *client)
{
    struct heartbeat_request in = {.generation_id = client->generation,
                                   slice_of_text(client->id),
                                   slice_of_text(client->instance_id)};

    return call(client, (struct group_call){.kind = GROUP_HEARTBEAT, .heartbeat = &in});
}

static inline enum kafka_error leave(struct client *client)
{
    struct leave_group_response_member member = {slice_of_text(client->id),
                                                 slice_of_text(client->instance_id)};

    call(client, (struct group_call){.kind = GROUP_LEAVE, .leave = {&member, 1}});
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

    struct offset_commit_response out = {.topics = {&results, 1}};

    return call(client, (struct group_call){.kind = GROUP_COMMIT_OFFSETS, .commit = {&in, &out}});
}

static inline int64_t committed(int32_t partition)
{
    struct offset_fetch_response_partition result = {partition, -1};
    struct offset_fetch_response_topic topic = {slice_of_text("t"), {&result, 1}};
    struct offset_fetch_response_topic_array topics = {&topic, 1};

    call(&(struct client){0},
         (struct group_call){.kind = GROUP_FETCH_OFFSETS, .fetch_offsets.topics = &topics});
    return result.committed_offset;
}

static inline struct describe_groups_response_group describe(void)
{
    struct describe_groups_response_group out = {0};

    call(&(struct client){0}, (struct group_call){.kind = GROUP_DESCRIBE, .describe = &out});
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
    group_resume(world.group, begin_event());
    end_event();
}
