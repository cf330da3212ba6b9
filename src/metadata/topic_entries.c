/* The JSON of the entries that describe topics, their partitions, and settings. */
#include "json.h"

static const char *const status_names[] = {"out", "eligible", "isr", NULL};
static const char *const move_names[] = {"staying", "adding", "removing", NULL};

static json_t *pack_overrides(struct overrides overrides)
{
    json_t *config = json_object();

    VECTOR_EACH(each, &overrides)
        json_object_setn_new(config, (const char *)each->name.data, each->name.size,
                             json_stringn((const char *)each->value.data, each->value.size));
    return config;
}

static struct overrides unpack_overrides(json_t *object, struct arena *arena)
{
    struct overrides overrides = {.items =
                                      ARENA_NEW(arena, struct override, json_object_size(object))};
    const char *name;
    json_t *setting;

    json_object_foreach(object, name, setting)
        overrides.items[overrides.count++] =
            (struct override){.name = json_keep_string(arena, name),
                              .value = json_keep_string(arena, json_string_value(setting))};
    return overrides;
}

json_t *json_pack_ids(const int32_t *ids, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_integer(ids[i]));
    return array;
}

int32_t *json_unpack_ids(const json_t *array, struct arena *arena, size_t *count)
{
    int32_t *ids = ARENA_NEW(arena, int32_t, *count = json_array_size(array));

    for (size_t i = 0; i < *count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(array, i));
    return ids;
}

struct slice encode_settings(struct arena *arena, const char *layer, struct overrides overrides)
{
    return json_to_text(arena, json_pack("{s:o}", layer, pack_overrides(overrides)));
}

bool decode_settings(struct slice value, const char *layer, struct arena *arena,
                     struct overrides *overrides)
{
    json_t *json = json_of_text(value);
    bool ok = json_is_object(json);

    *overrides = unpack_overrides(json_object_get(json, layer), arena);
    json_decref(json);
    return ok;
}

static json_t *pack_name(struct slice name, struct uuid id, int32_t partition_count)
{
    return json_pack("{s:s%, s:s, s:i}", "name", name.data, name.size, "id", uuid_format(id).text,
                     "partitions", partition_count);
}

static bool unpack_name(json_t *json, struct arena *arena, struct slice *name, struct uuid *id,
                        int32_t *partition_count)
{
    const char *name_text, *id_text;

    if (json_unpack(json, "{s:s, s:s, s:i}", "name", &name_text, "id", &id_text, "partitions",
                    partition_count) != 0)
        return false;
    *name = json_keep_string(arena, name_text);
    return json_parse_id(id_text, id) && topic_name_problem(*name) == NULL &&
           *partition_count >= 1 && *partition_count <= TOPIC_MAX_PARTITIONS;
}

struct slice encode_topic(struct arena *arena, const struct topic_definition *topic)
{
    const struct placement *placement = &topic->placement;
    json_t *json = pack_name(topic->name, topic->id, topic->partition_count);

    json_object_update_new(json,
                           json_pack("{s:o, s:i, s:b}", "config", pack_overrides(topic->overrides),
                                     "factor", placement->factor, "grows", placement->grows));
    if (topic->is_recreated)
        json_object_set_new(json, "recreated", json_true());
    if (placement->id_count > 0)
        json_object_update_new(json, json_pack("{s:i, s:o}", "assigned_from", placement->first,
                                               "assigned",
                                               json_pack_ids(placement->ids, placement->id_count)));
    return json_to_text(arena, json);
}

bool decode_topic(struct slice value, struct arena *arena, struct topic_definition *topic)
{
    json_t *json = json_of_text(value);
    struct placement *placement = &topic->placement;
    int grows = true;

    /* Format 1 did not record a factor, so its topics are like those that named none. */
    *topic = (struct topic_definition){.placement.factor = DEFAULT_REPLICAS};

    bool ok = unpack_name(json, arena, &topic->name, &topic->id, &topic->partition_count) &&
              json_unpack(json, "{s?i, s?b, s?i}", "factor", &placement->factor, "grows", &grows,
                          "assigned_from", &placement->first) == 0;

    topic->is_recreated = json_is_true(json_object_get(json, "recreated"));
    placement->grows = grows;
    placement->ids =
        json_unpack_ids(json_object_get(json, "assigned"), arena, &placement->id_count);
    topic->overrides = unpack_overrides(json_object_get(json, "config"), arena);
    json_decref(json);
    return ok && placement->factor >= 1 && placement->factor <= REPLICAS_MAX &&
           placement->first >= 0;
}

bool deleted_topic_is_done_by(const struct deleted_topic *deleted, int32_t id)
{
    for (size_t i = 0; i < deleted->done_count; i++)
        if (deleted->done_by[i] == id)
            return true;
    return false;
}

struct slice encode_deleted_topic(struct arena *arena, const struct deleted_topic *deleted)
{
    json_t *json = pack_name(deleted->name, deleted->id, deleted->partition_count);

    json_object_set_new(json, "done_by", json_pack_ids(deleted->done_by, deleted->done_count));
    return json_to_text(arena, json);
}

bool decode_deleted_topic(struct slice value, struct arena *arena, struct deleted_topic *deleted)
{
    json_t *json = json_of_text(value);
    bool ok = unpack_name(json, arena, &deleted->name, &deleted->id, &deleted->partition_count);

    deleted->done_by =
        json_unpack_ids(json_object_get(json, "done_by"), arena, &deleted->done_count);
    json_decref(json);
    return ok;
}

/* What is at its default is left out, since there is one of these for every replica. */
static json_t *pack_replica(const struct replica_entry *entry)
{
    json_t *json = json_pack("{s:i, s:s}", "id", entry->id, "status", status_names[entry->status]);

    if (entry->status != REPLICA_OUT)
        json_object_set_new(json, "by",
                            json_pack("[I, I, b]", (json_int_t)entry->earned_by.run,
                                      (json_int_t)entry->earned_by.disk, entry->synced));
    if (entry->move != REPLICA_STAYING)
        json_object_set_new(json, "move", json_string(move_names[entry->move]));
    if (entry->disowned)
        json_object_set_new(json, "disowned", json_true());
    if (entry->is_successor)
        json_object_set_new(json, "successor", json_true());
    if (entry->report.run != 0)
        json_object_set_new(json, "report",
                            json_pack("[I, i, I]", (json_int_t)entry->report.run,
                                      entry->report.epoch, (json_int_t)entry->report.offset));
    return json;
}

struct slice encode_partition(struct arena *arena, const struct partition_state *state)
{
    json_t *replicas = json_array();

    VECTOR_EACH(entry, state)
        json_array_append_new(replicas, pack_replica(entry));

    json_t *json = json_pack("{s:i, s:i, s:i, s:i, s:o}", "leader", state->leader, "epoch",
                             state->leader_epoch, "min_isr", state->min_isr, "goal", state->goal,
                             "replicas", replicas);

    if (state->wants_reports)
        json_object_set_new(json, "wants_reports", json_true());
    if (state->allows_loss)
        json_object_set_new(json, "allows_loss", json_true());
    return json_to_text(arena, json);
}

static bool unpack_replica(json_t *json, struct replica_entry *entry)
{
    const char *status = "", *move = move_names[REPLICA_STAYING];
    json_int_t run = 0, disk = 0, report_run = 0, offset = 0;
    int id = 0, synced = 0, disowned = 0, epoch = 0;
    bool ok = json_unpack(json, "{s:i, s:s, s?[I, I, b], s?s, s?b, s?[I, i, I]}", "id", &id,
                          "status", &status, "by", &run, &disk, &synced, "move", &move, "disowned",
                          &disowned, "report", &report_run, &epoch, &offset) == 0;
    int status_number = json_find_name(status_names, status);
    int move_number = json_find_name(move_names, move);

    *entry = (struct replica_entry){
        .id = id,
        .status = MAX(status_number, 0),
        .move = MAX(move_number, 0),
        .synced = synced,
        .disowned = disowned,
        .earned_by = {.run = run, .disk = disk},
        .report = {.run = report_run, .offset = offset, .epoch = epoch},
        .is_successor = json_is_true(json_object_get(json, "successor")),
    };
    return ok && id >= 0 && status_number >= 0 && move_number >= 0;
}

bool decode_partition(struct slice value, struct partition_draft *draft)
{
    struct partition_state *state = partition_draft(draft, &(struct partition_state){0});
    json_t *json = json_of_text(value), *replicas = NULL;
    bool ok = json_unpack(json, "{s:i, s:i, s:i, s:i, s:o}", "leader", &state->leader, "epoch",
                          &state->leader_epoch, "min_isr", &state->min_isr, "goal", &state->goal,
                          "replicas", &replicas) == 0 &&
              json_array_size(replicas) <= ENTRIES_MAX;

    for (; ok && state->count < json_array_size(replicas); state->count++)
        ok = unpack_replica(json_array_get(replicas, state->count), &state->items[state->count]) &&
             partition_entry(state, state->items[state->count].id) == NULL;
    state->wants_reports = json_is_true(json_object_get(json, "wants_reports"));
    state->allows_loss = json_is_true(json_object_get(json, "allows_loss"));
    json_decref(json);

    const struct replica_entry *leader = partition_entry(state, state->leader);

    return ok && state->count > 0 && state->leader_epoch >= 0 && state->min_isr >= 1 &&
           state->goal >= 0 && state->goal <= REPLICAS_MAX &&
           (leader != NULL ? leader->status == REPLICA_IN_SYNC : state->leader == NO_BROKER);
}
