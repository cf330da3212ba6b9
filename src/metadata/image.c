/*
 * An image finds topics by bisecting sorted lists of pointers. A new image copies those lists, and
 * compares names and ids only at the places where topics are added or removed.
 */
#include "millrace/metadata/image.h"

#include "millrace/base/checksum.h"
#include "millrace/base/vector.h"

#include <ctype.h>

enum { HINTS_PER_TOPIC = 8 };

struct topic *topic_create(const struct topic_definition *definition,
                           const struct topic_config *defaults, const struct topic *older,
                           struct error *error)
{
    struct topic_config config = *defaults;

    if (!topic_config_apply(&config, definition->overrides, error))
        return NULL;

    /* Partitions are never taken away, whatever the store says. */
    int32_t count = MAX(definition->partition_count, older != NULL ? older->partition_count : 0);
    struct slice name = definition->name;
    /* The partitions, the assigned ids, the overrides and the name follow the struct, in that
     * order. */
    size_t ids_at = sizeof(struct topic) + count * sizeof(struct topic_partition);
    size_t overrides_at = roundup(ids_at + definition->placement.id_count * sizeof(int32_t),
                                  _Alignof(struct override));
    size_t name_at = overrides_at + overrides_size(definition->overrides);
    struct topic *topic = memory_zeroed(1, name_at + name.size + 1);

    topic->name = slice_of(memcpy((char *)topic + name_at, name.data, name.size), name.size);
    topic->id = definition->id;
    topic->revision = definition->revision;
    topic->is_recreated = definition->is_recreated;
    topic->overrides = overrides_copy((char *)topic + overrides_at, definition->overrides);
    topic->placement = definition->placement;
    topic->placement.ids = (int32_t *)((char *)topic + ids_at);
    for (size_t i = 0; i < definition->placement.id_count; i++)
        topic->placement.ids[i] = definition->placement.ids[i];
    topic->config = config;
    topic->slot = older != NULL ? older->slot : 0;
    topic->partition_count = count;
    for (int32_t i = 0; i < count; i++) {
        topic->partitions[i] = topic_has_partition(older, i)
                                   ? older->partitions[i]
                                   : (struct topic_partition){.state = NULL};
        if (topic->partitions[i].state != NULL)
            topic->partitions[i].state->references++;
    }
    return topic;
}

void topic_set_state(struct topic *topic, int32_t partition, struct partition_state *state)
{
    struct partition_state *old = topic->partitions[partition].state;

    if (old != NULL && --old->references == 0)
        free(old);
    topic->partitions[partition].state = state;
}

void topic_destroy(struct topic *topic)
{
    for (int32_t i = 0; topic != NULL && i < topic->partition_count; i++)
        topic_set_state(topic, i, NULL);
    free(topic);
}

struct topic_definition topic_definition(const struct topic *topic)
{
    return (struct topic_definition){.name = topic->name,
                                     .id = topic->id,
                                     .partition_count = topic->partition_count,
                                     .overrides = topic->overrides,
                                     .placement = topic->placement,
                                     .revision = topic->revision,
                                     .is_recreated = topic->is_recreated};
}

/* The config is worked out with this broker's default, and the other broker's may differ. */
bool topic_is_synced_on(const struct topic *topic, const struct cluster_member *member)
{
    return topic->config.durability == DURABILITY_SYNC &&
           (member->syncs_by_default ||
            overrides_find(topic->overrides, "durability").data != NULL);
}

const char *topic_name_problem(struct slice name)
{
    if (name.size == 0)
        return "a topic's name cannot be empty";
    if (slice_equal(name, slice_of_text(".")) || slice_equal(name, slice_of_text("..")))
        return "a topic's name cannot be \".\" or \"..\"";
    if (name.size > TOPIC_NAME_MAX_BYTES)
        return "a topic's name cannot be longer than 249 characters";
    for (const uint8_t *c = name.data; c < name.data + name.size; c++)
        if (!(isascii(*c) && isalnum(*c)) && *c != '.' && *c != '_' && *c != '-')
            return "a topic's name may hold only ASCII letters, digits, '.', '_' and '-'";
    return NULL;
}

static int compare_names(const void *a, const void *b)
{
    return slice_compare((*(const struct topic *const *)a)->name,
                         (*(const struct topic *const *)b)->name);
}

static int compare_folded(struct slice a, struct slice b)
{
    for (size_t i = 0; i < MIN(a.size, b.size); i++) {
        int order = (a.data[i] == '.' ? '_' : a.data[i]) - (b.data[i] == '.' ? '_' : b.data[i]);

        if (order != 0)
            return order;
    }
    return (a.size > b.size) - (a.size < b.size);
}

static int compare_folded_names(const void *a, const void *b)
{
    int order = compare_folded((*(const struct topic *const *)a)->name,
                               (*(const struct topic *const *)b)->name);

    return order ? order : compare_names(a, b);
}

static int compare_ids(const void *a, const void *b)
{
    return memcmp(&(*(const struct topic *const *)a)->id, &(*(const struct topic *const *)b)->id,
                  sizeof(struct uuid));
}

/* Copies a sorted list, with the changed topics either added or removed. */
static const struct topic **merge(const struct topic **old, size_t old_count,
                                  struct topic *const *changed, size_t count, bool add,
                                  int (*compare)(const void *, const void *))
{
    const size_t item_size = sizeof(const struct topic *);
    const struct topic **sorted = memory_zeroed(count, item_size);
    const struct topic **merged = memory_zeroed(old_count + count, item_size), **out = merged;

    for (size_t i = 0; i < count; i++)
        sorted[i] = changed[i];
    qsort(sorted, count, item_size, compare);
    for (size_t i = 0, from = 0; i <= count; i++) {
        size_t to =
            i < count ? FIRST_WHERE(at, old_count, compare(&old[at], &sorted[i]) >= 0) : old_count;

        while (from < to)
            *out++ = old[from++];
        if (add && i < count)
            *out++ = sorted[i];
        from += !add;
    }
    free(sorted);
    return merged;
}

static struct image *change(const struct image *image, struct topic *const *topics, size_t count,
                            bool add)
{
    struct image old = image ? *image : (struct image){0};
    struct image *changed = NEW(struct image);

    changed->settings = old.settings;
    changed->roster = old.roster;
    changed->rules = old.rules;
    changed->slot_count = old.slot_count;
    changed->topic_count = add ? old.topic_count + count : old.topic_count - count;
    changed->by_name = merge(old.by_name, old.topic_count, topics, count, add, compare_names);
    changed->by_id = merge(old.by_id, old.topic_count, topics, count, add, compare_ids);
    changed->by_folded_name =
        merge(old.by_folded_name, old.topic_count, topics, count, add, compare_folded_names);
    changed->name_hints = NEW_ARRAY(atomic_uint, changed->topic_count * HINTS_PER_TOPIC);
    return changed;
}

struct image *image_with(const struct image *image, struct topic *const *added, size_t count)
{
    return change(image, added, count, true);
}

struct image *image_without(const struct image *image, struct topic *const *removed, size_t count)
{
    return change(image, removed, count, false);
}

void image_free(struct image *image)
{
    free(image->by_name);
    free(image->by_id);
    free(image->by_folded_name);
    free(image->name_hints);
    free(image);
}

const struct topic *image_find(const struct image *image, struct slice name)
{
    if (image->topic_count == 0)
        return NULL;

    uint64_t hash = checksum_extend(0, name);
    atomic_uint *hint = &image->name_hints[hash * image->topic_count * HINTS_PER_TOPIC >> 32];
    unsigned hinted = atomic_load_explicit(hint, memory_order_relaxed);

    if (slice_equal(image->by_name[hinted]->name, name))
        return image->by_name[hinted];

    size_t found =
        FIRST_WHERE(i, image->topic_count, slice_compare(image->by_name[i]->name, name) >= 0);

    if (found == image->topic_count || !slice_equal(image->by_name[found]->name, name))
        return NULL;
    /* Names that share a hint do not take turns at it, or shards would fight for its cache line. */
    if (hinted == 0 && found != 0)
        atomic_store_explicit(hint, (unsigned)found, memory_order_relaxed);
    return image->by_name[found];
}

const struct topic *image_find_alike(const struct image *image, struct slice name)
{
    const struct topic **topics = image->by_folded_name;
    size_t found = FIRST_WHERE(i, image->topic_count, compare_folded(topics[i]->name, name) >= 0);

    return found < image->topic_count && compare_folded(topics[found]->name, name) == 0
               ? topics[found]
               : NULL;
}

const struct topic *image_find_id(const struct image *image, struct uuid id)
{
    size_t found =
        FIRST_WHERE(i, image->topic_count, memcmp(&image->by_id[i]->id, &id, sizeof(id)) >= 0);

    return found < image->topic_count && uuid_equal(image->by_id[found]->id, id)
               ? image->by_id[found]
               : NULL;
}
