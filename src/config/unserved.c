/*
 * Decides what to do with a key that is not in the table of settings. It may be unsafe to ignore,
 * needed only by Kafka, misspelt, or simply unknown.
 */
#include "unserved.h"

#include "loader.h"
#include "spelling.h"

#include <fnmatch.h>

static const char no_such_security[] =
    "Millrace has TLS with PEM files, and SASL PLAIN and SCRAM, and none of them takes this key; "
    "remove it if that is acceptable";
static const char no_plugins[] = "Millrace cannot run Java classes, so this one would have no "
                                 "effect; remove the key if that is acceptable";
static const char no_zookeeper[] =
    "Millrace keeps its metadata itself or in etcd, and cannot "
    "join a Kafka cluster; remove the key, and give it empty log.dirs";
static const char no_remote_storage[] =
    "Millrace has no remote storage, so all records stay on "
    "local disks; remove the key, and set retention to fit them";
static const char use_listeners[] =
    "it is ignored, as it has been by Kafka since 3.0; use listeners and "
    "advertised.listeners";
static const char use_before_and_after[] =
    "it is ignored, as it has been by Kafka since 4.0; use "
    "log.message.timestamp.before.max.ms and log.message.timestamp.after.max.ms";
static const char use_max_connections[] =
    "it is not enforced; use max.connections and max.connections.per.ip";

const struct guarded_key guarded_keys[] = {
    {"zookeeper.connect", NULL, no_zookeeper},
    {"zookeeper.metadata.migration.enable", "false", no_zookeeper},
    {"security.protocol", "PLAINTEXT", no_such_security},
    {"security.providers", NULL, no_such_security},
    {"ssl.*", NULL, no_such_security},
    {"sasl.*", NULL, no_such_security},
    {"listener.name.*.ssl.*", NULL, no_such_security},
    {"listener.name.*.sasl.*", NULL, no_such_security},
    {"listener.name.*.connections.max.reauth.ms", "0", no_such_security},
    {"delegation.token.master.key", NULL, no_such_security},
    {"delegation.token.secret.key", NULL, no_such_security},
    {"principal.builder.class",
     "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", no_plugins},
    {"alter.config.policy.class.name", NULL, no_plugins},
    {"client.quota.callback.class", NULL, no_plugins},
    {"create.topic.policy.class.name", NULL, no_plugins},
    {"remote.log.storage.system.enable", "false", no_remote_storage},
    {"advertised.host.name", NULL, use_listeners, .only_warns = true},
    {"advertised.port", NULL, use_listeners, .only_warns = true},
    {"host.name", NULL, use_listeners, .only_warns = true},
    {"port", NULL, use_listeners, .only_warns = true},
    {"log.message.timestamp.difference.max.ms", "9223372036854775807", use_before_and_after,
     .only_warns = true},
    {"max.connection.creation.rate", "2147483647", use_max_connections, .only_warns = true},
};

const size_t guarded_key_count = COUNT_OF(guarded_keys);

static bool is_family(const char *pattern)
{
    return strchr(pattern, '*') != NULL;
}

static const struct guarded_key *find_guarded_key(const char *key)
{
    for (size_t i = 0; i < guarded_key_count; i++)
        if (fnmatch(guarded_keys[i].pattern, key, 0) == 0)
            return &guarded_keys[i];
    return NULL;
}

static bool is_unused(const char *key, bool by_family)
{
    for (size_t i = 0; i < unused_key_count; i++)
        if (is_family(unused_keys[i]) == by_family && fnmatch(unused_keys[i], key, 0) == 0)
            return true;
    return false;
}

static const char *suggest(const char *key)
{
    struct spelling spelling = spelling_start(slice_of_text(key));

    spelling_offer_settings(&spelling, LEVEL_BROKER);
    for (size_t i = 0; i < guarded_key_count; i++)
        if (!is_family(guarded_keys[i].pattern))
            spelling_offer(&spelling, guarded_keys[i].pattern);
    for (size_t i = 0; i < unused_key_count; i++)
        if (!is_family(unused_keys[i]))
            spelling_offer(&spelling, unused_keys[i]);
    return spelling.suggestion;
}

/* Adds a hint where the fault in a key would be hard to see. */
static const char *hint_for(const char *key)
{
    if (key[0] == ';' || strncmp(key, "//", 2) == 0)
        return " To make it a comment, start the line with #.";
    for (; *key != '\0'; key++)
        if ((uint8_t)*key > '~')
            return " It holds a character outside ASCII, which may be invisible.";
    return "";
}

/* Values are never shown here, since they may be passwords. */
void loader_check_unserved_key(struct loader *loader, const struct property *property)
{
    const char *key = property->key, *value = property->value;
    const struct guarded_key *guard = is_unused(key, false) ? NULL : find_guarded_key(key);

    if (guard && value[0] && !(guard->harmless && strcasecmp(value, guard->harmless) == 0)) {
        const char *likely = is_family(guard->pattern) ? suggest(key) : NULL;

        if (likely != NULL)
            loader_reject(loader, key, "unknown key; did you mean %s?", likely);
        else
            (guard->only_warns ? loader_warn : loader_reject)(loader, key, "%s", guard->advice);
        return;
    }

    bool known = guard != NULL || is_unused(key, false);
    const char *suggestion = known ? NULL : suggest(key);

    if (suggestion != NULL)
        loader_reject(loader, key, "unknown key; did you mean %s?%s", suggestion, hint_for(key));
    else if (known || is_unused(key, true))
        VECTOR_PUSH(&loader->unused_keys, key);
    else
        loader_warn(loader, key, "unknown key, ignored");
}
