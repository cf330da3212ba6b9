/*
 * Decides what to do with a key that is not in the table of settings. It may be unsafe to ignore,
 * needed only by Kafka, misspelt, or simply unknown.
 */
#include "unserved.h"

#include "loader.h"
#include "spelling.h"

#include <fnmatch.h>

static const char no_such_security[] =
    "Millrace has TLS, and SASL PLAIN and SCRAM, and none of them takes this key; remove it if "
    "that is acceptable";
static const char only_for_clients[] =
    "it is a client's key, and protects nothing here; a listener's protocol is in its name or in "
    "listener.security.protocol.map";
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
    {"security.providers", NULL, no_such_security},
    {"ssl.client.auth*", NULL, no_such_security},
    {"ssl.*.class", NULL, no_such_security},
    {"sasl.*.class", NULL, no_such_security},
    {"ssl.*", NULL, no_such_security, .may_be_a_clients = true},
    {"sasl.*", NULL, no_such_security, .may_be_a_clients = true},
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
    {"security.protocol", "PLAINTEXT", only_for_clients, .only_warns = true},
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

static struct spelling suggest(const char *key)
{
    struct spelling spelling = spelling_start(slice_of_text(key));

    spelling_offer_settings(&spelling, LEVEL_BROKER);
    for (size_t i = 0; i < guarded_key_count; i++)
        if (!is_family(guarded_keys[i].pattern))
            spelling_offer(&spelling, guarded_keys[i].pattern);
    for (size_t i = 0; i < unused_key_count; i++)
        if (!is_family(unused_keys[i]))
            spelling_offer(&spelling, unused_keys[i]);
    return spelling;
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

/* Whether it is an ssl.* or sasl.* key that is safe to ignore, with or without a listener's prefix.
 */
static bool is_unused_security_key(const char *key)
{
    if (strncmp(key, LISTENER_PREFIX, strlen(LISTENER_PREFIX)) == 0)
        key = (strstr(key, ".sasl.") ?: strstr(key, ".ssl.") ?: key) + 1;
    return (strncmp(key, "ssl.", 4) == 0 || strncmp(key, "sasl.", 5) == 0) &&
           (is_unused(key, false) || is_unused(key, true));
}

/*
 * Clients and scripts have KAFKA_* variables of their own. So a variable stops the start only if it
 * looks like a mistyped setting whose absence would expose records or lose them.
 */
static bool is_risky_typo(struct spelling spelling)
{
    static const char only_for_brokers[] =
        "@(authorizer.*|super.users|?(advertised.)listener*|etcd.endpoints|log.dir*|log.retention.*"
        "|log.cleanup.policy|min.insync.replicas)";
    const char *meant = spelling.suggestion;

    if (setting_find(slice_of_text(meant), LEVEL_BROKER) == NULL)
        return false;
    /* A client's variable, such as KAFKA_SSL_KEY, often differs from a setting by a whole word. */
    return fnmatch(only_for_brokers, meant, FNM_EXTMATCH) == 0 ||
           (spelling.distance < SPELLING_WORD_DISTANCE &&
            fnmatch("@(ssl|sasl|etcd).*", meant, FNM_EXTMATCH) == 0);
}

/* Values are never shown here, since they may be passwords. */
void loader_check_unserved_key(struct loader *loader, const struct loader_entry *entry)
{
    const char *key = entry->property.key, *value = entry->property.value;
    const struct guarded_key *guard = find_guarded_key(key);
    bool is_variable = entry->origin == ORIGIN_VARIABLE;

    /* providers.c reads these when a value refers to a provider. */
    if (strcmp(key, "config.providers") == 0 || fnmatch("config.providers.*.class", key, 0) == 0)
        return;
    if (is_unused(key, false) || is_unused_security_key(key) ||
        (guard && (!value[0] || (guard->harmless && strcasecmp(value, guard->harmless) == 0)))) {
        VECTOR_PUSH(&loader->unused_keys, key);
        return;
    }

    struct spelling spelling = suggest(key);

    if (spelling.suggestion != NULL && (guard == NULL || is_family(guard->pattern)))
        (!is_variable || is_risky_typo(spelling) ? loader_reject : loader_warn)(
            loader, key, "unknown key; did you mean %s?%s", spelling.suggestion, hint_for(key));
    else if (guard != NULL && !(is_variable && guard->may_be_a_clients))
        (guard->only_warns ? loader_warn : loader_reject)(loader, key, "%s", guard->advice);
    else if (is_unused(key, true))
        VECTOR_PUSH(&loader->unused_keys, key);
    else
        loader_warn(loader, key, "unknown key, ignored");
}
