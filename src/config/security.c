/*
 * Resolves each listener's TLS and SASL, how this broker connects to the others, and the
 * authorizer's settings.
 *
 * As in Kafka, a key with the prefix listener.name.NAME. applies to that listener alone, and takes
 * precedence over the key without it.
 */
#include "loader.h"
#include "millrace/config/jaas.h"
#include "value.h"

#include <ctype.h>

#define JAAS_KEY "sasl.jaas.config"

enum { FILE_USERS_MAX = 256 };

static const char *const mechanism_names[] = {[MECHANISM_NONE] = "",
                                              [MECHANISM_SCRAM_256] = "SCRAM-SHA-256",
                                              [MECHANISM_SCRAM_512] = "SCRAM-SHA-512",
                                              [MECHANISM_PLAIN] = "PLAIN",
                                              [MECHANISM_END] = NULL};

const char *mechanism_name(enum mechanism mechanism)
{
    return mechanism_names[mechanism];
}

enum mechanism mechanism_named(struct slice name)
{
    int64_t found;

    return value_find_choice(mechanism_names, name, &found) ? (enum mechanism)found
                                                            : MECHANISM_NONE;
}

const struct setting *listener_setting_find(const char *key)
{
    if (strncmp(key, LISTENER_PREFIX, strlen(LISTENER_PREFIX)) != 0)
        return NULL;
    for (const char *dot = key + strlen(LISTENER_PREFIX); (dot = strchr(dot, '.')) != NULL;) {
        const struct setting *setting = setting_find(slice_of_text(++dot), LEVEL_BROKER);

        if (setting != NULL && setting->per_listener)
            return setting;
    }
    return NULL;
}

struct listener_scope {
    struct loader *loader;
    struct listener_config *listener;
};

static const char *to_lower(struct slice text)
{
    for (char *each = (char *)text.data; *each != '\0'; each++)
        *each = (char)tolower((uint8_t)*each);
    return (const char *)text.data;
}

/*
 * Returns listener.name.NAME.[infix.]name if that key was given, and otherwise NULL. It marks the
 * key as taken, so that check_prefixes accepts it.
 */
static const char *own_key(struct listener_scope scope, const char *infix, const char *name)
{
    const char *key =
        to_lower(arena_format(&scope.loader->arena, LISTENER_PREFIX "%s.%s%s%s",
                              scope.listener->name, infix, infix[0] ? "." : "", name));
    struct loader_entry *entry = loader_find(scope.loader, key);

    if (entry == NULL)
        return NULL;
    entry->is_taken = true;
    return key;
}

/* The key that gives this listener a setting: its own if there is one, or else the plain one. */
static const char *key_of(struct listener_scope scope, const char *name)
{
    return own_key(scope, "", name) ?: name;
}

static const char *text_of(struct listener_scope scope, const char *name)
{
    return loader_keep_value(scope.loader, key_of(scope, name));
}

/*
 * The value of a choice, or the bits of a list of choices. An invalid one gives 0, and has been
 * rejected already.
 */
static int64_t number_of(struct listener_scope scope, const char *name)
{
    struct error error;
    int64_t value;

    return value_parse(setting_find(slice_of_text(name), LEVEL_BROKER), text_of(scope, name) ?: "",
                       &value, &error)
               ? value
               : 0;
}

/*
 * Certificates and keys may be given as a file or as text. The text takes precedence, unless only
 * the file was given for this listener in particular.
 */
static struct pem pem_of(struct listener_scope scope, const char *file_name, const char *text_name)
{
    struct pem pem = {.path = text_of(scope, file_name), .text = text_of(scope, text_name)};

    if (pem.text != NULL && (own_key(scope, "", text_name) || !own_key(scope, "", file_name)))
        return (struct pem){.text = pem.text};
    return (struct pem){.path = pem.path};
}

static void resolve_tls(struct listener_scope scope, struct tls_config *tls)
{
    enum { TLS_1_2 = 1, TLS_1_3 = 2 };
    int64_t protocols = number_of(scope, "ssl.enabled.protocols");
    /* As in Kafka, a SASL_SSL listener ignores an ssl.client.auth that lacks its prefix. */
    bool uses_client_auth =
        scope.listener->security.mechanisms == 0 || own_key(scope, "", "ssl.client.auth");

    /* Many files still list older versions, which Java has disabled too. */
    protocols &= TLS_1_2 | TLS_1_3;
    if (protocols == 0 && text_of(scope, "ssl.enabled.protocols") != NULL)
        loader_reject(scope.loader, key_of(scope, "ssl.enabled.protocols"),
                      "versions before TLSv1.2 are not safe; add TLSv1.2 or TLSv1.3");
    *tls = (struct tls_config){
        .chain = pem_of(scope, "ssl.keystore.location", "ssl.keystore.certificate.chain"),
        .key = pem_of(scope, "ssl.key.location", "ssl.keystore.key"),
        .trust = pem_of(scope, "ssl.truststore.location", "ssl.truststore.certificates"),
        .key_password = text_of(scope, "ssl.key.password"),
        .keystore_password = text_of(scope, "ssl.keystore.password"),
        .truststore_password = text_of(scope, "ssl.truststore.password"),
        .refuses_1_2 = protocols == TLS_1_3,
        .refuses_1_3 = protocols == TLS_1_2,
        .cipher_suites = text_of(scope, "ssl.cipher.suites"),
        .client_auth = uses_client_auth ? number_of(scope, "ssl.client.auth") : CLIENT_AUTH_NONE,
        .principal_rules = text_of(scope, "ssl.principal.mapping.rules"),
        .skips_host_check = text_of(scope, "ssl.endpoint.identification.algorithm") == NULL,
    };
    /* A file's contents tell its type, so these are merely marked as taken. */
    own_key(scope, "", "ssl.keystore.type");
    own_key(scope, "", "ssl.truststore.type");
    /*
     * The key is in the keystore unless it was given apart. A key that was given for all listeners
     * does not go with one listener's own keystore.
     */
    if (!pem_is_given(tls->key) ||
        (own_key(scope, "", "ssl.keystore.location") && !own_key(scope, "", "ssl.key.location") &&
         !own_key(scope, "", "ssl.keystore.key")))
        tls->key = tls->chain;
    if (!pem_is_given(tls->chain))
        loader_reject(scope.loader, "listeners", "%s uses TLS, so it needs ssl.keystore.location",
                      scope.listener->name);
    /*
     * With the system's authorities, anyone who can buy a certificate would be accepted as a
     * client.
     */
    if (tls->client_auth != CLIENT_AUTH_NONE && !pem_is_given(tls->trust))
        loader_reject(scope.loader, key_of(scope, "ssl.client.auth"),
                      "needs ssl.truststore.location too");
}

static unsigned resolve_mechanisms(struct listener_scope scope)
{
    const char *key = key_of(scope, "sasl.enabled.mechanisms");
    struct text_list names = loader_split(scope.loader, loader_text(scope.loader, key));
    /* An empty list and an unknown name both set the bit of MECHANISM_NONE. */
    unsigned mechanisms = names.count == 0;

    for (size_t i = 0; i < names.count; i++)
        mechanisms |= 1U << mechanism_named(slice_of_text(names.items[i]));
    if (mechanisms & 1U << MECHANISM_NONE)
        loader_reject(scope.loader, key,
                      "use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or several with commas");
    return mechanisms;
}

static void read_jaas(struct loader *loader, const char *key, struct jaas *jaas)
{
    const char *text = key != NULL ? loader_text(loader, key) : NULL;
    struct error error;

    if (text != NULL && text[0] != '\0' &&
        !jaas_parse(text, &loader->config->arena, jaas, &error)) {
        loader_reject(loader, key, "%s", error.text);
        *jaas = (struct jaas){.users = jaas->users};
        jaas->users.count = 0;
    }
}

static enum mechanism choose_peer_mechanism(struct listener_scope scope)
{
    static const char key[] = "sasl.mechanism.inter.broker.protocol";
    unsigned enabled = scope.listener->security.mechanisms;
    const char *name = loader_keep_value(scope.loader, key);

    if (name == NULL) {
        if (enabled & 1U << MECHANISM_SCRAM_512)
            return MECHANISM_SCRAM_512;
        return enabled & 1U << MECHANISM_SCRAM_256 ? MECHANISM_SCRAM_256 : MECHANISM_PLAIN;
    }

    enum mechanism mechanism = mechanism_named(slice_of_text(name));

    if (!(enabled & 1U << mechanism))
        loader_reject(scope.loader, key, "is not among the mechanisms of listener %s",
                      scope.listener->name);
    return mechanism;
}

static void keep_users(struct listener_scope scope, const struct jaas *jaas)
{
    struct listener_security_config *security = &scope.listener->security;

    if (jaas->users.count > FILE_USERS_MAX)
        loader_reject(scope.loader, "listeners",
                      "%s has more than %d users; add the rest with `millrace users`",
                      scope.listener->name, FILE_USERS_MAX);
    security->users.items =
        ARENA_NEW(&scope.loader->config->arena, struct login, jaas->users.count);
    VECTOR_EACH(user, &jaas->users) {
        if (user->user[0] == '\0' || user->password[0] == '\0')
            loader_reject(scope.loader, "listeners", "a user of %s has an empty name or password",
                          scope.listener->name);
        security->users.items[security->users.count++] = *user;
    }
}

/* As in Kafka, a section that is named after the listener takes the place of KafkaServer. */
static void read_jaas_file(struct listener_scope scope, unsigned mechanisms, struct jaas *jaas)
{
    static const char key[] = "sasl.jaas.file";
    struct loader *loader = scope.loader;
    const char *path = loader_keep_value(loader, key);
    const char *prefix = to_lower(arena_format(&loader->arena, "%s.", scope.listener->name));
    struct jaas_section section = {.mechanisms = mechanisms};
    struct error error;

    if (path == NULL || mechanisms == 0)
        return;
    for (int i = 0; i < 2 && !section.is_found; i++) {
        section.name =
            (const char *)arena_format(&loader->arena, "%sKafkaServer", i == 0 ? prefix : "").data;
        if (!jaas_read_section(path, &section, &loader->config->arena, jaas, &error)) {
            loader_reject(loader, key, "%s", error.text);
            return;
        }
    }
    if (!section.is_found)
        loader_warn(loader, key, "the file has no section KafkaServer, so it gives %s no users",
                    scope.listener->name);
}

/*
 * Collects the listener's users from all of its JAAS entries, and returns this broker's own login.
 * That login counts as a user too, so that the brokers of a new cluster can log in to each other
 * before any user has been created.
 */
static struct login resolve_users(struct listener_scope scope, enum mechanism peer_mechanism)
{
    struct jaas jaas = {0};
    /* The JAAS file serves only the mechanisms that no setting does. */
    unsigned unserved = text_of(scope, JAAS_KEY) == NULL ? scope.listener->security.mechanisms : 0;

    for (enum mechanism each = MECHANISM_NONE + 1; each < MECHANISM_END; each++)
        if (own_key(scope, mechanism_name(each), JAAS_KEY) != NULL)
            unserved &= ~(1U << each);
    read_jaas_file(scope, unserved, &jaas);
    read_jaas(scope.loader, key_of(scope, JAAS_KEY), &jaas);

    struct login own = jaas.own;

    for (enum mechanism each = MECHANISM_NONE + 1; each < MECHANISM_END; each++) {
        jaas.own = (struct login){0};
        read_jaas(scope.loader, own_key(scope, mechanism_name(each), JAAS_KEY), &jaas);
        if (each == peer_mechanism && jaas.own.user != NULL)
            own = jaas.own;
    }
    if (own.user != NULL)
        VECTOR_PUSH(&jaas.users, own);
    keep_users(scope, &jaas);
    VECTOR_FREE(&jaas.users);
    return own;
}

static void resolve_listener(struct listener_scope scope, bool is_for_peers)
{
    struct listener_security_config *security = &scope.listener->security;
    struct client_config client = {.uses_tls = security->uses_tls};

    if (security->uses_tls)
        resolve_tls(scope, &security->tls);
    client.tls = security->tls;
    if (security->mechanisms != 0) {
        security->mechanisms = resolve_mechanisms(scope);
        client.mechanism = is_for_peers ? choose_peer_mechanism(scope) : MECHANISM_NONE;
        client.login = resolve_users(scope, client.mechanism);
    }
    if (!is_for_peers || scope.loader->config->etcd.endpoint_count == 0)
        return;
    if (client.mechanism != MECHANISM_NONE && client.login.user == NULL)
        loader_reject(scope.loader, "listeners",
                      "brokers log in to each other on %s, so " JAAS_KEY
                      " or the JAAS file needs a username and a password",
                      scope.listener->name);
    scope.loader->config->peer_client = client;
}

/*
 * Rejects each listener.name.* key that no listener has taken. A misspelt name must not leave the
 * intended listener unprotected.
 */
static void check_prefixes(struct loader *loader)
{
    for (const struct loader_entry *entry = loader->entries; entry != NULL;
         entry = entry->hh.next) {
        const char *key = entry->property.key;

        if (!entry->is_taken && listener_setting_find(key) != NULL)
            loader_reject(
                loader, key,
                "no listener of that name, in small letters, has a protocol that takes this key%s",
                entry->origin == ORIGIN_VARIABLE ? "; write an underscore in its name as two" : "");
    }
}

/*
 * Warns of a security setting that no listener uses, since the operator believes that it protects
 * something.
 */
static void check_in_use(struct loader *loader, const char *key, bool is_used,
                         const char *protocols)
{
    if (!is_used && loader_keep_value(loader, key) != NULL)
        loader_warn(loader, key, "has no effect, as no listener is %s", protocols);
}

static void resolve_authorizer(struct loader *loader, struct authorizer_config *authorizer)
{
    const char *name = loader_keep_value(loader, "authorizer.class.name");
    char *users = (char *)loader_keep_value(loader, "super.users"), *user;

    authorizer->enabled = name != NULL;
    if (name != NULL &&
        strcmp(name, "org.apache.kafka.metadata.authorizer.StandardAuthorizer") != 0 &&
        strcmp(name, "kafka.security.authorizer.AclAuthorizer") != 0)
        loader_reject(loader, "authorizer.class.name",
                      "Millrace cannot run Java classes; for Kafka's ACLs, use "
                      "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    if (users == NULL)
        return;
    loader_check_needs(loader, "super.users", "authorizer.class.name");
    authorizer->super_users = ARENA_NEW(&loader->config->arena, const char *, strlen(users));
    while ((user = strsep(&users, ";")) != NULL) {
        user =
            (char *)arena_copy(&loader->config->arena, properties_trim(slice_of_text(user))).data;
        if (strstr(user, ",User:") != NULL || strstr(user, ", User:") != NULL)
            loader_warn(loader, "super.users",
                        "a comma is part of a name; put semicolons between users");
        if (user[0] != '\0' && strncmp(user, "User:", strlen("User:")) != 0)
            loader_reject(loader, "super.users",
                          "write each as User:NAME, with semicolons between");
        authorizer->super_users[authorizer->super_user_count++] = user;
    }
}

void loader_resolve_security(struct loader *loader)
{
    struct config *config = loader->config;
    bool has_tls = false, has_sasl = false;

    resolve_authorizer(loader, &config->authorizer);
    if (config->listener_count == 0)
        return;
    for (size_t i = 0; i < config->listener_count; i++) {
        resolve_listener(
            (struct listener_scope){.loader = loader, .listener = &config->listeners[i]},
            i == config->peer_listener);
        has_tls |= config->listeners[i].security.uses_tls;
        has_sasl |= config->listeners[i].security.mechanisms != 0;
    }
    check_prefixes(loader);
    check_in_use(loader, "ssl.keystore.location", has_tls, "SSL or SASL_SSL");
    check_in_use(loader, JAAS_KEY, has_sasl, "SASL_PLAINTEXT or SASL_SSL");
}
