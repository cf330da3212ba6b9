/*
 * Makes the next image from the catalog's changed entries. Only the topics that those
 * find_or_rebuild are decoded and copied, and the new image shares all others with the old one.
 */
#include "catalog_internal.h"
#include "millrace/base/keyed_tables.h"

/* A topic that differs from the old image. These are in a hash table, by id. */
struct revised_topic {
    struct uuid id;
    struct topic *topic; /* NULL if it is deleted */
    UT_hash_handle hh;
};

struct image_builder {
    struct catalog *catalog;
    const struct image *old;
    const struct live_settings *settings;
    struct revised_topic *revised;
    struct arena arena;
    struct error *error;
    bool failed;
};

static void note_damage(struct image_builder *builder, const char *key, const struct error *cause)
{
    if (!builder->failed)
        error_describe(builder->error, 0, "entry %s: %s", key, cause ? cause->text : "damaged");
    builder->failed = true;
}

static struct overrides layer_of(struct image_builder *builder, const char *key, const char *layer)
{
    struct slice value = catalog_get(builder->catalog, key).value;
    struct overrides overrides = {0};

    if (value.data != NULL && !decode_settings(value, layer, &builder->arena, &overrides))
        note_damage(builder, key, NULL);
    return overrides;
}

/* If the stored settings are not valid, the old ones stay or, at first, the configured ones. */
static const struct live_settings *make_settings(struct image_builder *builder)
{
    const struct config *config = builder->catalog->config;
    struct key own = key_format(BROKER_SETTINGS_PREFIX "%d", builder->catalog->node_id);
    struct error error;
    struct live_settings *settings =
        live_settings_create(config, layer_of(builder, own.text, "broker"),
                             layer_of(builder, SETTINGS_KEY, "cluster"), &error);

    if (settings != NULL)
        return settings;
    note_damage(builder, SETTINGS_KEY, &error);
    return builder->old->settings
               ?: live_settings_create(config, (struct overrides){0}, (struct overrides){0},
                                       &error);
}

static bool find_presence(struct image_builder *builder, struct store_entry entry,
                          struct presence *presence)
{
    bool found = entry.value.data != NULL && decode_presence(entry.value, presence);

    if (!found && entry.value.data != NULL)
        note_damage(builder, entry.key, NULL);
    return found;
}

static void add_member(struct image_builder *builder, const struct store_entry *entry,
                       struct roster *roster)
{
    struct cluster_member *member = &roster->items[roster->count];
    struct presence presence;

    if (!decode_member(entry->value, &roster->arena, member)) {
        note_damage(builder, entry->key, NULL);
        return;
    }

    struct key key = key_format(PRESENCE_PREFIX "%d", member->id);

    member->revision = entry->revision;
    /* A leased key of an earlier run may not have expired yet, and says nothing about this run. */
    member->alive = find_presence(builder, catalog_get(builder->catalog, key.text), &presence) &&
                    presence.run == member->identity.run;
    member->stopping = member->alive && presence.stopping;
    member->disk_condition = member->alive ? presence.disk_condition : DISK_HEALTHY;
    member->lease = member->alive ? presence.lease : 0;
    roster->count++;
}

static int compare_members(const void *a, const void *b)
{
    return ((const struct cluster_member *)a)->id - ((const struct cluster_member *)b)->id;
}

static const struct roster *make_roster(struct image_builder *builder)
{
    const struct catalog *catalog = builder->catalog;
    struct store_entry entry = catalog_get(catalog, CONTROLLER_KEY);
    struct roster *roster = NEW(struct roster);
    struct presence controller;

    roster->items = ARENA_NEW(&roster->arena, struct cluster_member, catalog->members.count + 1);
    VECTOR_EACH(each, &catalog->members)
        if ((*each)->stored.value.data != NULL)
            add_member(builder, &(*each)->stored, roster);
    qsort(roster->items, roster->count, sizeof(struct cluster_member), compare_members);
    if (!find_presence(builder, entry, &controller))
        controller = (struct presence){.id = NO_BROKER};
    roster->controller_id = controller.id;
    roster->controller_run = controller.run;
    roster->controller_revision = entry.revision;
    return roster;
}

static struct revised_topic *find_revised(const struct image_builder *builder, struct uuid id)
{
    struct revised_topic *revised;

    HASH_FIND(hh, builder->revised, &id, sizeof(id), revised);
    return revised;
}

static void set_revised(struct image_builder *builder, struct uuid id, struct topic *topic)
{
    struct revised_topic *revised = find_revised(builder, id);

    if (revised == NULL) {
        revised = ARENA_NEW(&builder->arena, struct revised_topic, 1);
        revised->id = id;
        HASH_ADD(hh, builder->revised, id, sizeof(id), revised);
    }
    topic_destroy(revised->topic);
    revised->topic = topic;
}

static void take_state(struct image_builder *builder, struct topic *topic, int32_t index,
                       struct store_entry entry)
{
    const struct partition_state *old = topic->partitions[index].state;
    struct partition_draft draft;

    if (entry.value.data == NULL || (old != NULL && old->revision == entry.revision))
        return;
    if (!decode_partition(entry.value, &draft)) {
        note_damage(builder, entry.key, NULL);
        return;
    }
    draft.state.revision = entry.revision;
    topic_set_state(topic, index, partition_state_copy(&draft.state));
}

/* Makes the next image's version of a topic. It starts with the old version's partition states. */
static struct topic *rebuild_topic(struct image_builder *builder,
                                   const struct topic_definition *definition)
{
    const struct topic *old = image_find_id(builder->old, definition->id);
    struct error error;
    struct topic *topic = topic_create(definition, &builder->settings->topic, old, &error);

    if (topic == NULL) {
        note_damage(builder, key_format(TOPICS_PREFIX "%s", definition->name.data).text, &error);
        return NULL;
    }
    for (int32_t i = old != NULL ? old->partition_count : 0; i < topic->partition_count; i++)
        take_state(builder, topic, i,
                   catalog_get(builder->catalog, key_of_partition(topic->id, i).text));
    set_revised(builder, topic->id, topic);
    return topic;
}

/* The next image's own copy of a topic, which may be changed. NULL if there is no such topic. */
static struct topic *find_or_rebuild(struct image_builder *builder, struct uuid id)
{
    const struct revised_topic *revised = find_revised(builder, id);
    const struct topic *old = revised == NULL ? image_find_id(builder->old, id) : NULL;

    if (old == NULL)
        return revised != NULL ? revised->topic : NULL;

    struct topic_definition definition = topic_definition(old);

    return rebuild_topic(builder, &definition);
}

static void take_topic(struct image_builder *builder, const struct store_entry *entry)
{
    struct topic_definition definition;

    if (!decode_topic(entry->value, &builder->arena, &definition) ||
        !slice_equal(definition.name, slice_of_text(entry->key + strlen(TOPICS_PREFIX)))) {
        note_damage(builder, entry->key, NULL);
        return;
    }

    const struct topic *same_name = image_find(builder->old, definition.name);

    /*
     * If the name had another id, that topic was deleted, even if the catalog missed the deletion.
     */
    definition.revision = entry->revision;
    if (rebuild_topic(builder, &definition) != NULL && same_name != NULL &&
        !uuid_equal(same_name->id, definition.id))
        set_revised(builder, same_name->id, NULL);
}

static void take_deleted_topic(struct image_builder *builder, const struct store_entry *entry)
{
    const struct deleted_topic *deleted = catalog_note_deleted_topic(builder->catalog, entry);

    if (deleted != NULL)
        set_revised(builder, deleted->id, NULL);
    else if (entry->value.data != NULL)
        note_damage(builder, entry->key, NULL);
}

static void take_partition(struct image_builder *builder, const struct store_entry *entry)
{
    struct uuid id;
    int32_t index;
    struct topic *topic =
        key_parse_partition(entry->key, &id, &index) ? find_or_rebuild(builder, id) : NULL;

    if (topic_has_partition(topic, index))
        take_state(builder, topic, index, *entry);
}

static void take_each(struct image_builder *builder, const char *prefix, bool if_removed,
                      void (*take)(struct image_builder *, const struct store_entry *))
{
    VECTOR_EACH(entry, &builder->catalog->changed)
        if (key_has_prefix((*entry)->stored.key, prefix) &&
            (if_removed || (*entry)->stored.value.data != NULL))
            take(builder, &(*entry)->stored);
}

static bool has_changed(const struct catalog *catalog, const char *prefix)
{
    VECTOR_EACH(entry, &catalog->changed)
        if (key_has_prefix((*entry)->stored.key, prefix))
            return true;
    return false;
}

static void revise_topics(struct image_builder *builder)
{
    take_each(builder, TOPICS_PREFIX, false, take_topic);
    take_each(builder, DELETED_PREFIX, true, take_deleted_topic);
    take_each(builder, PARTITIONS_PREFIX, false, take_partition);
    VECTOR_EACH(id, &builder->catalog->touched_topics)
        find_or_rebuild(builder, *id);
    /* Every topic holds a copy of the settings in force, so new defaults change them all. */
    for (size_t i = 0; builder->settings != builder->old->settings && i < builder->old->topic_count;
         i++)
        find_or_rebuild(builder, builder->old->by_name[i]->id);
}

static const struct rules *make_rules(struct image_builder *builder, struct image_change *change)
{
    VECTOR(struct rule *) added = {0};

    VECTOR_EACH(each, &builder->catalog->changed) {
        struct catalog_entry *entry = *each;
        bool is_removed = entry->stored.value.data == NULL;
        struct rule rule;

        if (!key_has_prefix(entry->stored.key, RULES_PREFIX))
            continue;
        if (!is_removed && (!decode_rule(entry->stored.value, &builder->arena, &rule) ||
                            strcmp(key_of_rule(&rule).text, entry->stored.key) != 0)) {
            note_damage(builder, entry->stored.key, NULL);
            continue;
        }
        if (entry->rule != NULL)
            VECTOR_PUSH(&change->dropped_rules, entry->rule);
        entry->rule = is_removed ? NULL : rule_copy(&rule);
        if (!is_removed)
            VECTOR_PUSH(&added, entry->rule);
    }

    struct rules *rules = rules_change(builder->old->rules, change->dropped_rules.items,
                                       change->dropped_rules.count, added.items, added.count);

    VECTOR_FREE(&added);
    return rules;
}

static struct image *assemble_image(struct image_builder *builder, struct image_change *change)
{
    struct catalog *catalog = builder->catalog;
    size_t slot_count = builder->old->slot_count;
    topic_vector gone = {0};

    for (const struct revised_topic *each = builder->revised; each != NULL; each = each->hh.next) {
        struct topic *old = (struct topic *)image_find_id(builder->old, each->id);

        if (old != NULL)
            VECTOR_PUSH(&gone, old);
        else if (each->topic != NULL && catalog->free_slots.count > 0)
            each->topic->slot = catalog->free_slots.items[--catalog->free_slots.count];
        else if (each->topic != NULL)
            each->topic->slot = (int32_t)slot_count++;
        if (each->topic != NULL)
            VECTOR_PUSH(&change->topics, each->topic);
        else if (old != NULL)
            VECTOR_PUSH(&change->deleted, old);
    }

    /* These are freed only now, so that no slot has different topics in successive images. */
    VECTOR_EACH(topic, &change->deleted)
        VECTOR_PUSH(&catalog->free_slots, (*topic)->slot);

    struct image *others = image_without(builder->old, gone.items, gone.count);
    struct image *image = image_with(others, change->topics.items, change->topics.count);

    image->slot_count = slot_count;
    image_free(others);
    VECTOR_FREE(&gone);
    return image;
}

bool catalog_make_image(struct catalog *catalog, const struct image *old,
                        struct image_change *change, struct error *error)
{
    struct image_builder builder = {
        .catalog = catalog, .old = old ?: &(struct image){0}, .error = error};
    bool has_new_roster = old == NULL || has_changed(catalog, MEMBERS_PREFIX) ||
                          has_changed(catalog, PRESENCE_PREFIX) ||
                          has_changed(catalog, CONTROLLER_KEY);

    builder.settings =
        old == NULL || has_changed(catalog, SETTINGS_KEY) ? make_settings(&builder) : old->settings;
    revise_topics(&builder);
    *change = (struct image_change){.old = old};
    change->image = assemble_image(&builder, change);
    change->image->settings = builder.settings;
    if (has_new_roster)
        change->image->roster = make_roster(&builder);
    if (old == NULL || has_changed(catalog, RULES_PREFIX))
        change->image->rules = make_rules(&builder, change);
    HASH_CLEAR(hh, builder.revised);
    arena_free(&builder.arena);
    catalog_clear_changes(catalog);
    return !builder.failed;
}

void image_change_finish(struct image_change *change)
{
    const struct image *old = change->old;

    if (old != NULL) {
        VECTOR_EACH(topic, &change->topics)
            VECTOR_PUSH(&change->deleted, (struct topic *)image_find_id(old, (*topic)->id));
        VECTOR_EACH(topic, &change->deleted)
            topic_destroy(*topic);
        if (old->settings != change->image->settings)
            free((void *)old->settings);
        if (old->roster != change->image->roster)
            roster_free((struct roster *)old->roster);
        if (old->rules != change->image->rules)
            free((void *)old->rules);
        image_free((struct image *)old);
    }
    VECTOR_EACH(rule, &change->dropped_rules)
        free(*rule);
    VECTOR_FREE(&change->dropped_rules);
    VECTOR_FREE(&change->topics);
    VECTOR_FREE(&change->deleted);
    *change = (struct image_change){0};
}

void image_free_whole(struct image *image)
{
    if (image == NULL)
        return;
    for (size_t i = 0; i < image->topic_count; i++)
        topic_destroy((struct topic *)image->by_name[i]);
    VECTOR_EACH(rule, image->rules)
        free((void *)*rule);
    free((void *)image->rules);
    free((void *)image->settings);
    roster_free((struct roster *)image->roster);
    image_free(image);
}
