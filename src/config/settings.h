/*
 * The table of every setting that Millrace serves, for the broker and for topics. Parsing,
 * DescribeConfigs and the reference in docs/settings.md all come from it.
 */
#pragma once

#include "millrace/config/config.h"

enum setting_type {
    SETTING_INTEGER,
    SETTING_BOOLEAN,
    SETTING_CHOICE,
    SETTING_FLAGS, /* a list of choices, stored as a bit each */
    SETTING_RATIO, /* stored in parts per million */
    SETTING_RATE,  /* a double in Kafka, stored as a whole number */
    SETTING_REPLICAS,
    SETTING_NAMES, /* a list of names that clients chose, such as groups */
    SETTING_TEXT,
};

enum setting_unit { UNIT_NONE, UNIT_BYTES, UNIT_MS, UNIT_MINUTES, UNIT_HOURS };
enum setting_level { LEVEL_BROKER, LEVEL_TOPIC };

/*
 * Adjacent rows with the same field are synonyms, and the first one that is set wins.
 * A topic can override a row that has a topic name, and a running broker can change its default.
 */
struct setting {
    const char *name;       /* the broker's key; NULL if only a topic has the setting */
    const char *topic_name; /* a topic's key, or NULL */
    enum setting_type type;
    enum setting_unit unit; /* times are stored in milliseconds */
    size_t offset;          /* in struct config */
    /* This is 0 if there is no field. Code that needs the value then looks up its text by name. */
    size_t size;
    int64_t min, max;
    const char *negative;       /* what -1 means, where negative values are allowed */
    const char *const *choices; /* in the order of the field's enum, then NULL */
    const char *default_value;
    const char *default_doc;  /* describes a default that is worked out */
    const char *only_default; /* why no other value can be served */
    bool live;                /* a running broker can change it, though no topic can */
    bool secret;              /* its value is never reported */
    bool per_listener;        /* `listener.name.NAME.` may precede it */
    bool unused; /* It is checked and reported but has no effect, and `doc` says why. */
    /* For operators, in Markdown. A synonym without one is described by the first of its rows. */
    const char *doc;
};

extern const struct setting settings[];
extern const size_t setting_count;

static inline const char *setting_name(const struct setting *setting, enum setting_level level)
{
    return level == LEVEL_BROKER ? setting->name : setting->topic_name;
}

/* NULL if there is none. */
const struct setting *setting_find(struct slice name, enum setting_level level);

/* The first of a setting's synonyms, which has the highest precedence and the topic's name. */
const struct setting *setting_primary(const struct setting *setting);

static inline bool setting_is_live(const struct setting *setting)
{
    return setting->live || setting->topic_name != NULL;
}

static inline bool setting_is_list(const struct setting *setting)
{
    return setting->type == SETTING_FLAGS || setting->type == SETTING_REPLICAS ||
           setting->type == SETTING_NAMES;
}

/* Booleans and choices pass as numbers. A setting without a field stores nothing. */
void setting_store(const struct setting *setting, struct config *config, int64_t value);

/* Reads back the field of an integer setting. */
int64_t setting_fetch(const struct setting *setting, const struct config *config);

#define ZERO_RETENTION_ADVICE \
    "0 would delete every topic's records at once; use -1 to keep them for ever"
