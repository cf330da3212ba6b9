#include "millrace/metadata/catalog.h"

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

static bool describe(void *text, const struct store_entry *entry, struct error *unused)
{
    (void)unused;
    snprintf((char *)text + strlen(text), 32, "%s=%.*s ", entry->key, SLICE_PRINT(entry->value));
    return true;
}

static void assert_holds(struct store *store, const char *prefix, const char *expected)
{
    char text[256] = "";

    assert_true(store->list(store, prefix, describe, text, &error));
    assert_string_equal(text, expected);
}

static void a_commit_with_one_stale_revision_changes_nothing(void **state)
{
    struct store *store = *state;
    struct slice one = slice_of_text("1"), two = slice_of_text("2");
    int64_t revision = store->commit(
        store, (struct store_entry[]){{"a/x", one}, {"a/y", one}, {"b", one}}, 3, &error);

    assert_true(revision > 0);
    assert_int_equal(
        store->commit(store,
                      (struct store_entry[]){{"a/x", two, revision}, {"b", two, STORE_ABSENT}}, 2,
                      &error),
        0);
    assert_int_equal(
        store->commit(store, (struct store_entry[]){{"a/x", {0}, revision + 1}}, 1, &error), 0);
    assert_holds(store, "a/", "a/x=1 a/y=1 ");
    assert_true(
        store->commit(store, (struct store_entry[]){{"a/x", two, revision}, {"a/y", {0}, revision}},
                      2, &error) > revision);
    assert_holds(store, "", "a/x=2 b=1 ");
}

static void a_topic_keeps_its_settings_and_leaves_a_tombstone(void **state)
{
    struct override forever = {slice_of_text("retention.ms"), slice_of_text("-1")};
    struct catalog catalog = {*state};

    VECTOR_PUSH(&catalog.topics,
                topic_create(slice_of_text("logs"), (struct uuid){{1}}, 3, &defaults.topic,
                             (struct overrides){&forever, 1}, &error));
    assert_true(catalog_set_topics(&catalog, &catalog.topics, &error));
    catalog_free(&catalog);
    assert_true(catalog_load(&catalog, *state, &defaults, &error));
    assert_int_equal(catalog.topics.count, 1);
    assert_int_equal(catalog.topics.items[0]->partition_count, 3);
    assert_int_equal(catalog.topics.items[0]->config.retention_ms, -1);

    assert_true(catalog_delete_topics(&catalog, &catalog.topics, &error));
    catalog_free(&catalog);
    assert_true(catalog_load(&catalog, *state, &defaults, &error));
    assert_int_equal(catalog.topics.count, 0);
    assert_string_equal(catalog.deleted_topics.items[0]->name.data, "logs");
    assert_true(catalog_forget_topics(&catalog, &catalog.deleted_topics, &error));
    assert_holds(*state, "", "");
    catalog_free(&catalog);
}

static void a_newer_or_damaged_store_is_refused(void **state)
{
    struct store *store = *state;
    struct catalog catalog;

    assert_true(store->commit(store, &(struct store_entry){"topics/t", slice_of_text("{\"name\":")},
                              1, &error));
    assert_false(catalog_load(&catalog, store, &defaults, &error));
    assert_string_equal(error.text, ":memory:, entry topics/t: damaged");
    catalog_free(&catalog);
    assert_true(store->commit(
        store, &(struct store_entry){"cluster", slice_of_text("{\"version\":2}")}, 1, &error));
    assert_false(catalog_load(&catalog, store, &defaults, &error));
    assert_non_null(strstr(error.text, "newer Millrace"));
    catalog_free(&catalog);
}

static void an_image_finds_exactly_its_topics(void **state)
{
    struct topic *topics[9];

    (void)state;
    for (int i = 0; i < 9; i++)
        topics[i] = topic_create(slice_of(&"gcaeibhdf"[i], 1), (struct uuid){{i * 5 % 9 + 1}}, 1,
                                 &defaults.topic, (struct overrides){0}, &error);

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
        free(topics[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_commit_with_one_stale_revision_changes_nothing,
                                        open_store, close_store),
        cmocka_unit_test_setup_teardown(a_topic_keeps_its_settings_and_leaves_a_tombstone,
                                        open_store, close_store),
        cmocka_unit_test_setup_teardown(a_newer_or_damaged_store_is_refused, open_store,
                                        close_store),
        cmocka_unit_test(an_image_finds_exactly_its_topics),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
