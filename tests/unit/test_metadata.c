/* Tests the metadata store's commits and upgrades, and the images that are made from it. */
#include "millrace/metadata/catalog.h"
#include "millrace/metadata/migration.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static const struct config defaults = {.topic.retention_ms = 1000};
static struct error error;

static int open_store(void **state)
{
    *state = sqlite_store_open(":memory:", &error);
    return *state == NULL;
}

static int close_store(void **state)
{
    ((struct store *)*state)->close(*state);
    return 0;
}

static void assert_entries(struct store_entries *entries, const char *expected)
{
    char text[512] = "";

    VECTOR_EACH(entry, &entries->all)
        snprintf(text + strlen(text), 128, "%s=%.*s ", entry->key, SLICE_PRINT(entry->value));
    assert_string_equal(text, expected);
    store_entries_free(entries);
}

static void assert_holds(struct store *store, const char *prefix, const char *expected)
{
    struct store_entries entries = {0};

    assert_true(store->list(store, prefix, &entries, &error));
    assert_entries(&entries, expected);
}

static void put(struct store *store, const char *key, const char *value)
{
    struct catalog catalog = {0};

    assert_true(catalog_load(&catalog, store, &error));
    assert_true(store->commit(store,
                              &(struct store_change){key, slice_of_text(value),
                                                     catalog_get(&catalog, key).revision},
                              1, &error) > 0);
    catalog_free(&catalog);
}

/* Replaces the image with one of the store as it is now. False if an entry is damaged. */
static bool refresh(struct catalog *catalog, struct store *store, struct image **image)
{
    struct image_change change;

    assert_true(catalog_load(catalog, store, &error));

    bool sound = catalog_make_image(catalog, *image, &change, &error);

    *image = change.image;
    image_change_finish(&change);
    return sound;
}

static void a_commit_with_one_stale_revision_changes_nothing(void **state)
{
    struct store *store = *state;
    struct slice one = slice_of_text("1"), two = slice_of_text("2");
    struct store_entries changes = {0};
    int64_t revision = store->commit(
        store, (struct store_change[]){{"a/x", one}, {"a/y", one}, {"b", one}}, 3, &error);

    assert_true(revision > 0);
    assert_int_equal(
        store->commit(store,
                      (struct store_change[]){{"a/x", two, revision}, {"b", two, STORE_ABSENT}}, 2,
                      &error),
        STORE_CONFLICT);
    assert_int_equal(
        store->commit(store,
                      (struct store_change[]){{"a/x", two, revision}, {"b", .only_checks = true}},
                      2, &error),
        STORE_CONFLICT);
    assert_holds(store, "a/", "a/x=1 a/y=1 ");
    assert_true(store->commit(
                    store, (struct store_change[]){{"a/x", two, revision}, {"a/y", {0}, revision}},
                    2, &error) > revision);
    assert_holds(store, "", "a/x=2 b=1 ");
    assert_true(store->watch(store, revision, &changes, &error));
    assert_entries(&changes, "a/x=2 a/y= ");
}

#define TOPIC_ID "AQAAAAAAAAAAAAAAAAAAAA"
#define TOPIC                               \
    "{\"name\":\"logs\",\"id\":\"" TOPIC_ID \
    "\",\"partitions\":3,\"config\":{\"retention.ms\":\"-1\"}}"

static void a_topic_leaves_the_image_only_by_a_deletion_entry(void **state)
{
    struct catalog catalog = {&defaults};
    struct image *image = NULL;

    put(*state, "topics/logs", TOPIC);
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(image->by_name[0]->partition_count, 3);
    assert_int_equal(image->by_name[0]->config.retention_ms, -1);

    put(*state, "topics/logs", "{\"name\":");
    assert_false(refresh(&catalog, *state, &image));
    assert_string_equal(error.text, "entry topics/logs: damaged");
    put(*state, "topics/logs", NULL);
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(image->topic_count, 1);

    put(*state, "deleted-topics/" TOPIC_ID, TOPIC);
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(image->topic_count, 0);
    image_free_whole(image);
    catalog_free(&catalog);
}

#define NAMED(name, id, partitions) \
    "{\"name\":\"" name "\",\"id\":\"" id "AAAAAAAAAAAAAAAAAAAA\",\"partitions\":" #partitions "}"

static int32_t slot_of(const struct image *image, const char *name)
{
    return image_find(image, slice_of_text(name))->slot;
}

static void a_topic_keeps_its_slot_and_a_later_one_reuses_it(void **state)
{
    struct catalog catalog = {.config = &defaults};
    struct image *image = NULL;

    put(*state, "topics/a", NAMED("a", "AQ", 1));
    put(*state, "topics/b", NAMED("b", "Ag", 1));
    assert_true(refresh(&catalog, *state, &image));

    int32_t a = slot_of(image, "a"), b = slot_of(image, "b");

    assert_int_equal(image->slot_count, 2);
    assert_int_equal(a + b, 1);

    /* In one image, a is recreated with another id and b grows. */
    put(*state, "topics/a", NAMED("a", "Aw", 1));
    put(*state, "topics/b", NAMED("b", "Ag", 2));
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(slot_of(image, "a"), 2);
    assert_int_equal(slot_of(image, "b"), b);

    put(*state, "topics/c", NAMED("c", "BA", 1));
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(slot_of(image, "c"), a);
    assert_int_equal(image->slot_count, 3);
    image_free_whole(image);
    catalog_free(&catalog);
}

static void a_partitions_state_survives_its_encoding(void **state)
{
    struct replica_entry replicas[] = {
        {7, REPLICA_IN_SYNC, REPLICA_STAYING, true, false, {3, (int64_t)1 << 52}},
        {0, REPLICA_ELIGIBLE, REPLICA_REMOVING, false, true, {1, 2}, {4, INT64_MAX / 8, -1}},
        {9, REPLICA_OUT, REPLICA_ADDING},
    };
    struct partition_state before = {replicas, 3, 7, 12, 2, 3, true, true};
    struct partition_draft after;
    struct arena arena = {0};

    (void)state;
    assert_true(decode_partition(encode_partition(&arena, &before), &after));
    assert_true(partition_state_equal(&before, &after.state));
    before.leader = 9; /* which is not in sync */
    assert_false(decode_partition(encode_partition(&arena, &before), &after));
    arena_free(&arena);
}

static void format_1_is_upgraded_and_a_newer_one_is_refused(void **state)
{
    struct catalog catalog = {&defaults, 4};
    struct image *image = NULL;

    put(*state, "cluster", "{\"version\":1,\"id\":\"" TOPIC_ID "\",\"node_id\":4}");
    put(*state, "topics/logs", TOPIC);
    put(*state, "folders/" TOPIC_ID, "/data");
    put(*state, "settings",
        "{\"broker\":{\"max.connections\":\"7\"},\"cluster\":{\"log.retention.ms\":\"8\"}}");
    assert_true(store_upgrade(*state, &error));
    assert_true(store_upgrade(*state, &error));
    assert_true(refresh(&catalog, *state, &image));
    assert_int_equal(image->by_name[0]->partitions[2].state->items[0].id, 4);
    assert_int_equal(image->settings->max_connections, 7);
    assert_int_equal(image->settings->topic.retention_ms, 8);
    assert_holds(*state, "folders/", "folders/4/" TOPIC_ID "=/data ");

    put(*state, "cluster", "{\"version\":3}");
    assert_false(store_upgrade(*state, &error));
    assert_non_null(strstr(error.text, "newer Millrace"));
    image_free_whole(image);
    catalog_free(&catalog);
}

static void an_image_finds_exactly_its_topics(void **state)
{
    struct topic *topics[9];

    (void)state;
    for (int i = 0; i < 9; i++)
        topics[i] = topic_create(
            &(struct topic_definition){slice_of(&"gcaeibhdf"[i], 1), {{i * 5 % 9 + 1}}, 1},
            &defaults.topic, NULL, &error);

    struct image *first = image_with(NULL, topics, 4), *all = image_with(first, topics + 4, 5);
    struct image *rest = image_without(all, topics + 2, 4);

    assert_int_equal(rest->topic_count, 5);
    for (int i = 0; i < 9; i++) {
        const struct topic *kept = i < 2 || i >= 6 ? topics[i] : NULL;

        assert_ptr_equal(image_find(all, topics[i]->name), topics[i]);
        assert_ptr_equal(image_find(rest, topics[i]->name), kept);
        assert_ptr_equal(image_find_id(rest, topics[i]->id), kept);
    }
    image_free(first);
    image_free(all);
    image_free(rest);
    for (int i = 0; i < 9; i++)
        topic_destroy(topics[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_commit_with_one_stale_revision_changes_nothing,
                                        open_store, close_store),
        cmocka_unit_test_setup_teardown(a_topic_leaves_the_image_only_by_a_deletion_entry,
                                        open_store, close_store),
        cmocka_unit_test_setup_teardown(a_topic_keeps_its_slot_and_a_later_one_reuses_it,
                                        open_store, close_store),
        cmocka_unit_test(a_partitions_state_survives_its_encoding),
        cmocka_unit_test_setup_teardown(format_1_is_upgraded_and_a_newer_one_is_refused, open_store,
                                        close_store),
        cmocka_unit_test(an_image_finds_exactly_its_topics),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
