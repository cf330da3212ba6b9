/* Tests the settings that change at run time: their precedence, their edits and their reports. */
#include "config_fixture.h"
#include "millrace/config/live.h"

static struct error error;
static struct arena arena;
static struct live_settings *live;
static struct overrides topic_overrides;
static struct topic_config topic;

static struct setting_scope scope_of(enum setting_layer layer)
{
    return (struct setting_scope){layer, &config, live, topic_overrides, 7};
}

static int release(void **state)
{
    free(live);
    live = NULL;
    topic_overrides = (struct overrides){0};
    arena_free(&arena);
    return reset(state);
}

static void start(const char *file)
{
    release(NULL);
    assert_loads(file);
    live = live_settings_create(&config, topic_overrides, topic_overrides, &error);
    topic = live->topic;
}

static bool edit(enum setting_layer layer, struct setting_edit change)
{
    struct setting_scope scope = scope_of(layer);
    struct overrides layers[] = {{0}, topic_overrides, live->broker, live->cluster};

    if (scope_edit(&scope, (struct setting_edits){&change, 1}, &arena, &layers[layer], &error) !=
        EDIT_MADE)
        return false;

    struct live_settings *next =
        live_settings_create(&config, layers[LAYER_BROKER], layers[LAYER_CLUSTER], &error);

    if (next == NULL)
        return false;
    free(live);
    live = next;

    struct topic_config changed = live->topic;

    if (!topic_config_apply(&changed, layers[LAYER_TOPIC], &error))
        return false;
    topic = changed;
    topic_overrides = layers[LAYER_TOPIC];
    return true;
}

static bool set_at(enum setting_layer layer, const char *name, const char *value)
{
    return edit(layer, (struct setting_edit){slice_of_text(name), slice_of_text(value)});
}

static bool set(const char *name, const char *value)
{
    return set_at(LAYER_TOPIC, name, value);
}

static struct setting_report assert_reported(enum setting_layer from, const char *name,
                                             const char *value, enum setting_layer layer)
{
    struct setting_scope scope = scope_of(from);
    struct setting_report report;
    size_t cursor = 0;

    do {
        assert_true(scope_report(&scope, &cursor, &arena, &report));
    } while (strcmp(report.in_force.name, name) != 0);
    if (value == NULL)
        assert_null(report.in_force.value.data);
    else
        assert_string_equal(arena_copy(&arena, report.in_force.value).data, value);
    assert_int_equal(report.in_force.layer, layer);
    return report;
}

static void the_strongest_layer_wins(void **state)
{
    (void)state;
    start("log.retention.hours=1");
    assert_reported(LAYER_TOPIC, "retention.ms", "3600000", LAYER_FILE);
    assert_reported(LAYER_TOPIC, "segment.ms", "604800000", LAYER_DEFAULT);
    assert_reported(LAYER_BROKER, "log.retention.hours", "1", LAYER_FILE);
    assert_reported(LAYER_BROKER, "log.retention.ms", NULL, LAYER_DEFAULT);
    assert_true(set_at(LAYER_CLUSTER, "log.retention.ms", "3"));
    assert_int_equal(topic.retention_ms, 3);
    assert_true(set_at(LAYER_BROKER, "log.retention.ms", "2"));
    assert_int_equal(topic.retention_ms, 2);
    assert_true(set("retention.ms", " +1 "));
    assert_int_equal(topic.retention_ms, 1);

    struct setting_report report = assert_reported(LAYER_TOPIC, "retention.ms", "1", LAYER_TOPIC);

    assert_int_equal(report.source_count, 5);
    for (size_t i = 0; i < 5; i++)
        assert_int_equal(report.sources[i].layer, LAYER_TOPIC + i);
    assert_true(edit(LAYER_TOPIC,
                     (struct setting_edit){slice_of_text("retention.ms"), .action = EDIT_DELETE}));
    assert_reported(LAYER_TOPIC, "retention.ms", "2", LAYER_BROKER);
    assert_reported(LAYER_CLUSTER, "log.retention.ms", "3", LAYER_CLUSTER);
}

static void the_broker_reports_what_it_chose(void **state)
{
    (void)state;
    start("");
    assert_reported(LAYER_BROKER, "broker.id", "7", LAYER_DEFAULT);
    assert_reported(LAYER_BROKER, "shard.count", "6", LAYER_DEFAULT);
    assert_true(assert_reported(LAYER_BROKER, "log.dirs", "/home/a/data/millrace", LAYER_DEFAULT)
                    .read_only);
}

static void what_is_reported_can_be_set_and_changes_nothing(void **state)
{
    struct setting_report report;
    struct topic_config before;

    (void)state;
    start("");
    memcpy(&before, &topic, sizeof(before));

    struct setting_scope scope = scope_of(LAYER_TOPIC);

    for (size_t cursor = 0; scope_report(&scope, &cursor, &arena, &report);
         scope = scope_of(LAYER_TOPIC)) {
        const char *value = (const char *)arena_copy(&arena, report.in_force.value).data;

        assert_int_equal(report.in_force.layer, LAYER_DEFAULT);
        assert_true(set(report.in_force.name, value));
        assert_reported(LAYER_TOPIC, report.in_force.name, value, LAYER_TOPIC);
    }
    assert_true(topic_overrides.count > 30);
    before.min_insync_replicas = 1; /* which "not set" comes to, with one replica */
    assert_memory_equal(&before, &topic, offsetof(struct topic_config, preallocate));
}

static void a_list_is_edited_as_it_stands_in_force(void **state)
{
    struct setting_edit change = {slice_of_text("cleanup.policy"),
                                  slice_of_text("delete, compact,delete"), EDIT_APPEND};

    (void)state;
    start("log.cleanup.policy=compact");
    assert_true(edit(LAYER_TOPIC, change));
    assert_reported(LAYER_TOPIC, "cleanup.policy", "compact,delete", LAYER_TOPIC);
    assert_int_equal(topic.cleanup_policy, CLEANUP_COMPACT | CLEANUP_DELETE);
    change = (struct setting_edit){change.name, slice_of_text("other,compact"), EDIT_SUBTRACT};
    assert_true(edit(LAYER_TOPIC, change));
    assert_int_equal(topic.cleanup_policy, CLEANUP_DELETE);
    change.name = slice_of_text("retention.ms");
    assert_false(edit(LAYER_TOPIC, change));
}

static void refusals_name_the_fix(void **state)
{
    const struct {
        enum setting_layer layer;
        const char *name, *value, *expected;
    } cases[] = {
        {LAYER_TOPIC, "cleanup.policy", "compact,purge", "delete or compact"},
        {LAYER_TOPIC, "compression.type", "brotli", "use producer"},
        {LAYER_TOPIC, "remote.storage.enable", "true", "no remote storage"},
        {LAYER_TOPIC, "retention.ms", "7d", "write 604800000"},
        {LAYER_TOPIC, "retention.ms", NULL, "retention.ms: a value is needed"},
        {LAYER_TOPIC, "min.cleanable.dirty.ratio", "nan", "from 0 to 1"},
        {LAYER_TOPIC, "leader.replication.throttled.replicas", "\xff", "not plain text"},
        {LAYER_TOPIC, "leader.replication.throttled.replicas", "0:1,x", "PARTITION:BROKER"},
        {LAYER_TOPIC, "leader.replication.throttled.replicas", "0:1,*", "PARTITION:BROKER"},
        {LAYER_TOPIC, "retension.ms", "1", "did you mean retention.ms?"},
        {LAYER_TOPIC, "log.retention.hours", "1", "did you mean retention.ms?"},
        {LAYER_TOPIC, "message.max.bytes", "1", "did you mean max.message.bytes?"},
        {LAYER_TOPIC, "listeners\n", "x", "unknown topic setting \"listeners\\x0a\""},
        {LAYER_TOPIC, NULL, NULL, "unknown topic setting"},
        {LAYER_BROKER, "retention.ms", "1", "did you mean log.retention.ms?"},
        {LAYER_BROKER, "log.retention.hours", "1", "change log.retention.ms"},
        {LAYER_BROKER, "shard.count", "1", "restart"},
        {LAYER_CLUSTER, "log.retention.ms", "0", "use -1"},
    };
    char zeroes[300] = "";

    (void)state;
    start("");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(set_at(cases[i].layer, cases[i].name, cases[i].value));
        if (strstr(error.text, cases[i].expected) == NULL)
            fail_msg("expected \"%s\" in: %s", cases[i].expected, error.text);
    }
    assert_false(set("retention.ms", memset(zeroes, '0', sizeof(zeroes) - 1)));
    assert_false(edit(LAYER_TOPIC,
                      (struct setting_edit){slice_of_text("retention.ms"), slice_of("1\0x", 3)}));
}

static void asking_for_flushes_means_sync(void **state)
{
    (void)state;
    start("durability=written");
    assert_true(set("flush.ms", "9223372036854775807"));
    assert_int_equal(topic.durability, DURABILITY_WRITTEN);
    assert_true(set("flush.messages", "1"));
    assert_int_equal(topic.durability, DURABILITY_SYNC);
    assert_reported(LAYER_TOPIC, "durability", "sync", LAYER_FILE);
    assert_false(set("durability", "written"));

    start("durability=written");
    assert_true(set_at(LAYER_BROKER, "log.flush.interval.ms", "1000"));
    assert_int_equal(topic.durability, DURABILITY_SYNC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_strongest_layer_wins, release),
        cmocka_unit_test_teardown(the_broker_reports_what_it_chose, release),
        cmocka_unit_test_teardown(what_is_reported_can_be_set_and_changes_nothing, release),
        cmocka_unit_test_teardown(a_list_is_edited_as_it_stands_in_force, release),
        cmocka_unit_test_teardown(refusals_name_the_fix, release),
        cmocka_unit_test_teardown(asking_for_flushes_means_sync, release),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
