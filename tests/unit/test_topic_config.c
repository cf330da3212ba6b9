#include "config_fixture.h"

static struct error error;

static bool set(const char *name, const char *value)
{
    return topic_config_set(&config.topic, slice_of_text(name), slice_of_text(value), &error);
}

static void assert_reported(const char *name, const char *value, enum topic_setting_source source)
{
    size_t index = 0;

    while (strcmp(topic_config_get(&config.topic, index).name, name) != 0)
        index++;

    struct topic_setting setting = topic_config_get(&config.topic, index);

    assert_string_equal(setting.value, value);
    assert_int_equal(setting.source, source);
}

static void a_topic_overrides_the_broker(void **state)
{
    (void)state;
    assert_loads("log.retention.hours=1\nlog.segment.bytes=4096");
    assert_true(set("segment.bytes", " 2048 "));
    assert_true(set("message.timestamp.type", "LogAppendTime"));
    assert_int_equal(config.topic.segment_bytes, 2048);
    assert_int_equal(config.topic.timestamp_type, TOPIC_LOG_APPEND_TIME);
    assert_reported("segment.bytes", "2048", TOPIC_SETTING_FROM_TOPIC);
    assert_reported("message.timestamp.type", "LogAppendTime", TOPIC_SETTING_FROM_TOPIC);
    assert_reported("retention.ms", "3600000", TOPIC_SETTING_FROM_BROKER_FILE);
    assert_reported("durability", "sync", TOPIC_SETTING_FROM_DEFAULT);
}

static void what_is_reported_can_be_set(void **state)
{
    (void)state;
    assert_loads("");
    for (size_t i = 0; i < topic_config_count(); i++) {
        struct topic_setting setting = topic_config_get(&config.topic, i);

        assert_int_equal(setting.source, TOPIC_SETTING_FROM_DEFAULT);
        assert_true(set(setting.name, setting.value));
        assert_reported(setting.name, setting.value, TOPIC_SETTING_FROM_TOPIC);
    }
}

static void hints_and_refusals_change_nothing(void **state)
{
    const char *const cases[][3] = {
        {"cleanup.policy", "compact,purge", "delete or compact"},
        {"compression.type", "gzip", "use producer"},
        {"remote.storage.enable", "true", "no remote storage"},
        {"retention.ms", "7d", "write 604800000"},
        {"retention.ms", NULL, "retention.ms: a value is needed"},
        {"min.cleanable.dirty.ratio", "nan", "from 0 to 1"},
        {"retension.ms", "1", "did you mean retention.ms?"},
        {"log.retention.hours", "1", "did you mean retention.ms?"},
        {"message.max.bytes", "1", "did you mean max.message.bytes?"},
        {"listeners\n", "x", "unknown topic setting \"listeners\\x0a\""},
        {NULL, NULL, "unknown topic setting"},
    };
    struct topic_config before;
    char zeroes[300] = "";

    (void)state;
    assert_loads("");
    memcpy(&before, &config.topic, sizeof(before));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(set(cases[i][0], cases[i][1]));
        if (strstr(error.text, cases[i][2]) == NULL)
            fail_msg("expected \"%s\" in: %s", cases[i][2], error.text);
    }
    assert_false(set("retention.ms", memset(zeroes, '0', sizeof(zeroes) - 1)));
    assert_false(topic_config_set(&config.topic, slice_of_text("retention.ms"), slice_of("1\0x", 3),
                                  &error));
    assert_true(set("file.delete.delay.ms", "0"));
    assert_memory_equal(&before, &config.topic, offsetof(struct topic_config, flush_requested));
}

static void asking_for_flushes_means_sync(void **state)
{
    (void)state;
    assert_loads("durability=written");
    assert_true(set("flush.ms", "9223372036854775807"));
    assert_int_equal(config.topic.durability, DURABILITY_WRITTEN);
    assert_true(set("flush.messages", "1"));
    assert_int_equal(config.topic.durability, DURABILITY_SYNC);
    assert_false(set("durability", "written"));

    assert_loads("");
    assert_true(set("durability", "written"));
    assert_false(set("flush.ms", "0"));
    assert_int_equal(config.topic.durability, DURABILITY_WRITTEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(a_topic_overrides_the_broker),
        CONFIG_TEST(what_is_reported_can_be_set),
        CONFIG_TEST(hints_and_refusals_change_nothing),
        CONFIG_TEST(asking_for_flushes_means_sync),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
