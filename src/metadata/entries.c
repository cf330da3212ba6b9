/* Keys, and the JSON of the entries that describe the cluster and its brokers. */
#include "json.h"

#include <stdarg.h>
#include <stdio.h>

enum { UUID_CHARACTERS = sizeof(struct uuid_text) - 1, PARTITION_DIGITS = 5 };

static const char *const disk_condition_names[] = {
    [DISK_HEALTHY] = "healthy", [DISK_FULL] = "full", [DISK_HUNG] = "hung", NULL};

struct key key_format(const char *format, ...)
{
    struct key key;
    va_list arguments;

    va_start(arguments, format);
    CHECK(vsnprintf(key.text, sizeof(key.text), format, arguments) < (int)sizeof(key.text));
    va_end(arguments);
    return key;
}

/* The number has a fixed width, so that no partition's key is a prefix of another's. */
struct key key_of_partition(struct uuid topic_id, int32_t partition)
{
    return key_format(PARTITIONS_PREFIX "%s/%0*d", uuid_format(topic_id).text, PARTITION_DIGITS,
                      partition);
}

bool key_parse_partition(const char *key, struct uuid *topic_id, int32_t *partition)
{
    const char *id = key + strlen(PARTITIONS_PREFIX);

    if (strlen(id) != UUID_CHARACTERS + 1 + PARTITION_DIGITS)
        return false;
    *partition = (int32_t)strtol(id + UUID_CHARACTERS + 1, NULL, 10);
    return uuid_parse(slice_of(id, UUID_CHARACTERS), topic_id);
}

struct slice json_to_text(struct arena *arena, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);

    CHECK(text != NULL);

    struct slice copy = arena_copy(arena, slice_of_text(text));

    free(text);
    json_decref(value);
    return copy;
}

int json_find_name(const char *const *names, const char *name)
{
    for (int i = 0; names[i] != NULL; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    return -1;
}

struct slice encode_cluster(struct arena *arena, const struct cluster_entry *cluster)
{
    return json_to_text(arena,
                        json_pack("{s:i, s:s, s:i}", "version", cluster->version, "id",
                                  uuid_format(cluster->id).text, "node_id", cluster->node_id));
}

bool decode_cluster(struct slice value, struct cluster_entry *cluster)
{
    json_t *json = json_of_text(value);
    const char *id;
    bool ok = json_unpack(json, "{s:i}", "version", &cluster->version) == 0 &&
              (cluster->version > METADATA_FORMAT ||
               (json_unpack(json, "{s:s, s:i}", "id", &id, "node_id", &cluster->node_id) == 0 &&
                json_parse_id(id, &cluster->id)));

    json_decref(json);
    return ok;
}

struct slice encode_presence(struct arena *arena, const struct presence *presence)
{
    return json_to_text(arena,
                        json_pack("{s:i, s:I, s:I, s:b, s:s}", "id", presence->id, "run",
                                  (json_int_t)presence->run, "lease", (json_int_t)presence->lease,
                                  "stopping", presence->stopping, "disk",
                                  disk_condition_names[presence->disk_condition]));
}

bool decode_presence(struct slice value, struct presence *presence)
{
    json_t *json = json_of_text(value);
    json_int_t run = 0, lease = 0;
    int id = 0, stopping = 0;
    const char *disk = disk_condition_names[DISK_HEALTHY];
    bool ok = json_unpack(json, "{s:i, s:I, s:I, s:b, s?s}", "id", &id, "run", &run, "lease",
                          &lease, "stopping", &stopping, "disk", &disk) == 0;

    *presence = (struct presence){
        .id = id,
        .run = run,
        .lease = lease,
        .stopping = stopping,
        .disk_condition = MAX(json_find_name(disk_condition_names, disk), DISK_HEALTHY)};
    json_decref(json);
    return ok;
}

struct slice encode_member(struct arena *arena, const struct cluster_member *member)
{
    json_t *endpoints = json_array();

    for (const struct endpoint *each = member->endpoints;
         each < member->endpoints + member->endpoint_count; each++)
        json_array_append_new(endpoints,
                              json_pack("{s:s%, s:s%, s:i}", "listener", each->listener.data,
                                        each->listener.size, "host", each->host.data,
                                        each->host.size, "port", each->port));
    return json_to_text(
        arena,
        json_pack("{s:i, s:I, s:I, s:I, s:b, s:b, s:b, s:s, s:s?, s:o, s:i, s:s*}", "id",
                  member->id, "run", (json_int_t)member->identity.run, "disk",
                  (json_int_t)member->identity.disk, "clean_since_run",
                  (json_int_t)member->clean_since_run, "stopped_cleanly", member->stopped_cleanly,
                  "syncs_by_default", member->syncs_by_default, "leaving", member->leaving,
                  "secret", uuid_format(member->secret).text, "rack", member->rack.data,
                  "endpoints", endpoints, "peer_endpoint", (int)member->peer_endpoint, "file_users",
                  member->file_users.size > 0 ? member->file_users.data : NULL));
}

static bool decode_endpoints(json_t *endpoints, struct arena *arena, struct cluster_member *member)
{
    member->endpoint_count = json_array_size(endpoints);
    member->endpoints = ARENA_NEW(arena, struct endpoint, member->endpoint_count);
    for (size_t i = 0; i < member->endpoint_count; i++) {
        const char *listener, *host;
        int port;

        if (json_unpack(json_array_get(endpoints, i), "{s:s, s:s, s:i}", "listener", &listener,
                        "host", &host, "port", &port) != 0)
            return false;
        member->endpoints[i] = (struct endpoint){.listener = json_keep_string(arena, listener),
                                                 .host = json_keep_string(arena, host),
                                                 .port = port};
    }
    return member->peer_endpoint < MAX(member->endpoint_count, 1U);
}

bool decode_member(struct slice value, struct arena *arena, struct cluster_member *member)
{
    json_t *json = json_of_text(value), *endpoints = NULL;
    json_int_t run = 0, disk = 0, clean_since_run = 0;
    int id = 0, stopped_cleanly = 0, syncs = 0, leaving = 0, peer_endpoint = 0;
    const char *secret;
    bool ok =
        json_unpack(json, "{s:i, s:I, s:I, s:I, s:b, s:b, s:b, s:s, s:o, s:i}", "id", &id, "run",
                    &run, "disk", &disk, "clean_since_run", &clean_since_run, "stopped_cleanly",
                    &stopped_cleanly, "syncs_by_default", &syncs, "leaving", &leaving, "secret",
                    &secret, "endpoints", &endpoints, "peer_endpoint", &peer_endpoint) == 0;

    *member = (struct cluster_member){
        .id = id,
        .identity = {.run = run, .disk = disk},
        .clean_since_run = clean_since_run,
        .stopped_cleanly = stopped_cleanly,
        .syncs_by_default = syncs,
        .leaving = leaving,
        .rack = json_keep_string(arena, json_string_value(json_object_get(json, "rack"))),
        .peer_endpoint = (size_t)peer_endpoint,
        .file_users =
            json_keep_string(arena, json_string_value(json_object_get(json, "file_users"))),
    };
    ok = ok && id >= 0 && uuid_parse(slice_of_text(secret), &member->secret) &&
         decode_endpoints(endpoints, arena, member);
    json_decref(json);
    return ok;
}

struct slice encode_producer_ids(struct arena *arena, int64_t next)
{
    return json_to_text(arena, json_pack("{s:I}", "next", (json_int_t)next));
}

bool decode_producer_ids(struct slice value, int64_t *next)
{
    json_t *json = json_of_text(value);

    *next = json_integer_value(json_object_get(json, "next"));
    json_decref(json);
    return *next > 0 && *next < INT64_MAX / 2;
}
