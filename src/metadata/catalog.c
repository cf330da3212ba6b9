/*
 * Keeps the catalog's entries. Whatever comes from the store is first compared with what is already
 * known, so that a store that has lost data is noticed before any of its older entries is taken.
 */
#include "millrace/metadata/catalog.h"

#include "catalog_internal.h"
#include "millrace/base/keyed_tables.h"
#include "millrace/metadata/restoring.h"

#include <errno.h>

static struct catalog_entry *find(const struct catalog *catalog, const char *key)
{
    struct catalog_entry *entry;

    HASH_FIND_STR(catalog->entries, key, entry);
    return entry;
}

struct store_entry catalog_get(const struct catalog *catalog, const char *key)
{
    const struct catalog_entry *entry = find(catalog, key);

    return entry != NULL && entry->stored.value.data != NULL ? entry->stored
                                                             : (struct store_entry){.key = key};
}

static struct catalog_entry *add(struct catalog *catalog, const char *key)
{
    struct catalog_entry *entry = memory_zeroed(1, sizeof(*entry) + strlen(key) + 1);

    entry->stored.key = memcpy(entry + 1, key, strlen(key) + 1);
    HASH_ADD_KEYPTR(hh, catalog->entries, entry->stored.key, strlen(key), entry);
    if (key_has_prefix(key, MEMBERS_PREFIX))
        VECTOR_PUSH(&catalog->members, entry);
    return entry;
}

/* Records one entry or removal, and lists it as changed unless it was already known. */
static struct catalog_entry *take(struct catalog *catalog, const struct store_entry *incoming)
{
    struct catalog_entry *entry = find(catalog, incoming->key) ?: add(catalog, incoming->key);
    struct slice *value = &entry->stored.value;

    if (incoming->revision == entry->stored.revision &&
        (value->data == NULL) == (incoming->value.data == NULL))
        return entry;
    free((void *)value->data);
    *value = incoming->value;
    if (value->data != NULL)
        value->data = memcpy(memory_allocate(value->size + 1), value->data, value->size);
    entry->stored.revision = incoming->revision;
    if (!entry->changed)
        VECTOR_PUSH(&catalog->changed, entry);
    entry->changed = true;
    catalog->has_new_offers |= key_has_prefix(incoming->key, OFFERS_PREFIX);
    return entry;
}

void catalog_set(struct catalog *catalog, const struct store_entry *entry)
{
    take(catalog, entry);
}

const struct catalog_entry *catalog_skip_to(const struct catalog_entry *from, const char *prefix)
{
    while (from != NULL &&
           (from->stored.value.data == NULL || !key_has_prefix(from->stored.key, prefix)))
        from = from->hh.next;
    return from;
}

int32_t key_node_id(const char *key)
{
    return (int32_t)strtol(strchr(key, '/') + 1, NULL, 10);
}

static bool is_never_removed(const char *key)
{
    return strcmp(key, CLUSTER_KEY) == 0 || strcmp(key, GENERATION_KEY) == 0 ||
           key_has_prefix(key, CHANGES_PREFIX);
}

/*
 * Comparing revisions is not enough. After a snapshot is restored, other users of etcd can move its
 * revision past the known one, and so can the restore itself.
 */
bool entry_has_gone_back(const struct store_entry *known, const struct store_entry *now)
{
    if (known->value.data == NULL)
        return false;
    if (now->value.data == NULL)
        return is_never_removed(known->key);
    if (now->revision == known->revision)
        return !slice_equal(now->value, known->value);
    return now->revision < known->revision || changes_exceed(known, now->value);
}

static bool refuse(struct error *error, const char *what)
{
    error_describe(error, 0, "%s. " RESTORE_ADVICE, what);
    error->code = ESTALE;
    return false;
}

static bool refuse_older_store(struct error *error)
{
    return refuse(error, "the store has lost what it held, as if it had been emptied or restored "
                         "from a snapshot");
}

static bool check_not_older(const struct catalog *catalog, const struct store_entries *incoming,
                            struct error *error)
{
    bool has_cluster = catalog_get(catalog, CLUSTER_KEY).value.data != NULL;

    VECTOR_EACH(entry, &incoming->all) {
        struct store_entry known = catalog_get(catalog, entry->key);
        bool identifies_history =
            strcmp(entry->key, CLUSTER_KEY) == 0 || strcmp(entry->key, GENERATION_KEY) == 0;

        if (entry->value.data != NULL && strcmp(entry->key, RESTORE_KEY) == 0)
            return refuse(error, "a broker has found that etcd must be restored");
        if (entry_has_gone_back(&known, entry))
            return refuse_older_store(error);
        /*
         * Another cluster id or generation means that this is not the history that the catalog
         * followed.
         */
        if (has_cluster && identifies_history && entry->value.data != NULL &&
            (known.value.data == NULL || !slice_equal(known.value, entry->value)))
            return refuse_older_store(error);
    }
    return true;
}

bool catalog_take_changes(struct catalog *catalog, const struct store_entries *changes,
                          struct error *error)
{
    if (!check_not_older(catalog, changes, error))
        return false;
    VECTOR_EACH(change, &changes->all)
        take(catalog, change);
    catalog->revision = MAX(catalog->revision, changes->revision);
    return true;
}

static bool lacks_permanent_keys(const struct catalog *catalog, const struct store_entries *list)
{
    size_t missing_count = 0;

    CATALOG_EACH(entry, catalog, "")
        missing_count += is_never_removed(entry->stored.key);
    VECTOR_EACH(entry, &list->all)
        missing_count -=
            is_never_removed(entry->key) && catalog_get(catalog, entry->key).value.data != NULL;
    return missing_count > 0;
}

bool catalog_take_list(struct catalog *catalog, const struct store_entries *list,
                       struct error *error)
{
    if (!check_not_older(catalog, list, error))
        return false;
    if (list->revision < catalog->revision || lacks_permanent_keys(catalog, list))
        return refuse_older_store(error);
    VECTOR_EACH(entry, &list->all)
        take(catalog, entry)->listed = true;
    /* A key that the list lacks has been removed. */
    for (struct catalog_entry *entry = catalog->entries; entry != NULL; entry = entry->hh.next) {
        if (!entry->listed && entry->stored.value.data != NULL)
            take(catalog,
                 &(struct store_entry){.key = entry->stored.key, .revision = list->revision});
        entry->listed = false;
    }
    catalog->revision = list->revision;
    return true;
}

bool catalog_load(struct catalog *catalog, struct store *store, struct error *error)
{
    struct store_entries list = {0};
    bool ok = store->list(store, "", &list, error) && catalog_take_list(catalog, &list, error);

    store_entries_free(&list);
    return ok;
}

void catalog_touch_topic(struct catalog *catalog, struct uuid id)
{
    VECTOR_PUSH(&catalog->touched_topics, id);
}

void catalog_clear_changes(struct catalog *catalog)
{
    size_t kept = 0;

    VECTOR_EACH(entry, &catalog->members)
        if ((*entry)->stored.value.data != NULL)
            catalog->members.items[kept++] = *entry;
    catalog->members.count = kept;
    VECTOR_EACH(entry, &catalog->changed) {
        (*entry)->changed = false;
        if ((*entry)->stored.value.data != NULL)
            continue;
        CHECK(catalog->entries != NULL);
        HASH_DEL(catalog->entries, *entry);
        free(*entry);
    }
    VECTOR_FREE(&catalog->changed);
    VECTOR_FREE(&catalog->touched_topics);
}

static void drop_deleted_topic(struct catalog *catalog, struct catalog_deleted_topic *known)
{
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a deletion moves the head
    HASH_DEL(catalog->deleted_topics, known);
    arena_free(&known->arena);
    free(known);
}

const struct deleted_topic *catalog_note_deleted_topic(struct catalog *catalog,
                                                       const struct store_entry *entry)
{
    struct catalog_deleted_topic *known;
    struct uuid id;

    if (!uuid_parse(slice_of_text(entry->key + strlen(DELETED_PREFIX)), &id))
        return NULL;
    HASH_FIND(hh, catalog->deleted_topics, &id, sizeof(id), known);
    if (known != NULL)
        drop_deleted_topic(catalog, known);
    known = NEW(struct catalog_deleted_topic);

    bool ok = entry->value.data != NULL &&
              decode_deleted_topic(entry->value, &known->arena, &known->topic) &&
              uuid_equal(known->topic.id, id);

    known->topic.revision = entry->revision;
    HASH_ADD(hh, catalog->deleted_topics, topic.id, sizeof(id), known);
    if (ok)
        return &known->topic;
    drop_deleted_topic(catalog, known);
    return NULL;
}

void catalog_free(struct catalog *catalog)
{
    struct catalog_entry *entry = catalog->entries, *next;
    struct catalog_deleted_topic *deleted, *next_deleted;

    HASH_CLEAR(hh, catalog->entries);
    for (; entry != NULL; entry = next) {
        next = entry->hh.next;
        free((void *)entry->stored.value.data);
        free(entry);
    }
    HASH_ITER(hh, catalog->deleted_topics, deleted, next_deleted)
        drop_deleted_topic(catalog, deleted);
    VECTOR_FREE(&catalog->changed);
    VECTOR_FREE(&catalog->members);
    VECTOR_FREE(&catalog->free_slots);
    VECTOR_FREE(&catalog->touched_topics);
}
