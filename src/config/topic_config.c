#include "millrace/config/topic_config.h"

#include "properties.h"
#include "spelling.h"
#include "value.h"

#include <stdio.h>

static size_t offset_in_topic(const struct setting *setting)
{
    return setting->offset - offsetof(struct config, topic);
}

static bool refuse_unknown(struct slice name, struct error *error)
{
    struct spelling spelling = spelling_start(name);

    spelling_offer_settings(&spelling, LEVEL_TOPIC);
    if (spelling.suggestion == NULL)
        return error_set(error, "unknown topic setting \"%s\"", value_show(name).text);
    return error_set(error, "unknown topic setting \"%s\"; did you mean %s?", value_show(name).text,
                     spelling.suggestion);
}

static bool parse(const struct setting *setting, struct slice text, int64_t *value,
                  struct error *error)
{
    if (text.data == NULL)
        return error_set(error, "a value is needed");

    /* Escaping spoils no valid number or word, and nothing keeps free text. */
    struct value_text copy = value_show(properties_trim(text));

    if (setting->type != SETTING_TEXT && strlen(copy.text) < properties_trim(text).size)
        return error_set(error, "the value is too long; use %s", value_describe(setting).text);
    return value_parse(setting, copy.text, value, error) &&
           value_check_served(setting, copy.text, error);
}

/* A topic that asks for flushes gets one before every acknowledgement, which meets any interval. */
static bool honour_flushes(struct topic_config *topic, struct error *error)
{
    uint32_t durability = setting_topic_bit(setting_find(slice_of_text("durability"), LEVEL_TOPIC));

    if (!topic->flush_requested || topic->durability == DURABILITY_SYNC)
        return true;
    if (topic->set_by_topic & durability)
        return error_set(error, "flush.messages and flush.ms need durability=sync; remove them, "
                                "or durability=written");
    topic->durability = DURABILITY_SYNC;
    topic->set_by_topic |= durability;
    return true;
}

bool topic_config_set(struct topic_config *topic, struct slice name, struct slice value,
                      struct error *error)
{
    const struct setting *setting = setting_find(name, LEVEL_TOPIC);
    struct topic_config changed = *topic;
    int64_t number;

    if (setting == NULL)
        return refuse_unknown(name, error);
    if (!parse(setting, value, &number, error))
        return error_wrap(error, "%s", setting->topic_name);
    if (setting->size > 0)
        setting_store(setting, (char *)&changed + offset_in_topic(setting), number);
    changed.set_by_topic |= setting_topic_bit(setting);
    if (strncmp(setting->topic_name, "flush.", strlen("flush.")) == 0 && number != INT64_MAX)
        changed.flush_requested = true;
    if (!honour_flushes(&changed, error))
        return false;
    *topic = changed;
    return true;
}

static bool is_reported(const struct setting *setting)
{
    return setting_topic_bit(setting) != 0 && setting->type != SETTING_FLAGS &&
           setting->type != SETTING_RATIO;
}

size_t topic_config_count(void)
{
    size_t count = 0;

    for (size_t i = 0; i < setting_count; i++)
        count += is_reported(&settings[i]);
    return count;
}

static const struct setting *reported_setting(size_t index)
{
    const struct setting *setting = settings;

    CHECK(index < topic_config_count());
    while (!is_reported(setting) || index-- > 0)
        setting++;
    return setting;
}

struct topic_setting topic_config_get(const struct topic_config *topic, size_t index)
{
    const struct setting *setting = reported_setting(index);
    struct topic_setting out = {.name = setting->topic_name, .source = TOPIC_SETTING_FROM_DEFAULT};

    if (topic->set_by_topic & setting_topic_bit(setting))
        out.source = TOPIC_SETTING_FROM_TOPIC;
    else if (topic->set_by_broker & setting_topic_bit(setting))
        out.source = TOPIC_SETTING_FROM_BROKER_FILE;

    if (setting->size == 0) {
        snprintf(out.value, sizeof(out.value), "%s", setting->default_value);
        return out;
    }

    int64_t value = setting_fetch(setting, (const char *)topic + offset_in_topic(setting));

    if (setting->type == SETTING_CHOICE)
        snprintf(out.value, sizeof(out.value), "%s", setting->choices[value]);
    else
        snprintf(out.value, sizeof(out.value), "%" PRId64, value);
    return out;
}
