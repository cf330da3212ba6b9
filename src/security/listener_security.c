/*
 * The passwords in sasl.jaas.config are hashed into SCRAM credentials at start-up, so that a login
 * checks them in the same way as stored ones.
 */
#include "millrace/security/listener_security.h"

#include "millrace/base/vector.h"
#include "millrace/security/file_users.h"

#include <sodium.h>
#include <stdio.h>

typedef VECTOR(struct rule *) rule_vector;

static void add_user(rule_vector *rules, struct login login, enum mechanism mechanism)
{
    struct uuid salt;
    struct rule rule = {.kind = RULE_USER,
                        .user = {.user = slice_of_text(login.user),
                                 .salt = slice_of(&salt, sizeof(salt)),
                                 .mechanism = mechanism,
                                 .iterations = SCRAM_MIN_ITERATIONS}};

    /* If a user is listed twice, the first password counts. */
    VECTOR_EACH(other, rules)
        if (rule_compare(*other, &rule) == 0)
            return;
    randombytes_buf(&salt, sizeof(salt));

    struct scram_key salted = scram_salt_password(&rule.user, slice_of_text(login.password));

    credential_set_keys(&rule.user, &salted);
    VECTOR_PUSH(rules, rule_copy(&rule));
}

static struct rules *hash_users(const struct listener_security_config *config)
{
    rule_vector added = {0};

    VECTOR_EACH(login, &config->users) {
        /* This one is always needed, because PLAIN logins are checked against it too. */
        add_user(&added, *login, MECHANISM_SCRAM_256);
        if (config->mechanisms & 1U << MECHANISM_SCRAM_512)
            add_user(&added, *login, MECHANISM_SCRAM_512);
    }

    struct rules *users = rules_change(NULL, NULL, 0, added.items, added.count);

    VECTOR_FREE(&added);
    return users;
}

static bool open_listener(struct listener_security *security,
                          const struct listener_config *listener, struct error *error)
{
    const struct listener_security_config *config = &listener->security;
    char label[64];

    snprintf(label, sizeof(label), "listener %s", listener->name);
    security->mechanisms = config->mechanisms;
    security->users = hash_users(config);
    return !config->uses_tls ||
           (security->tls = tls_create(&config->tls, TLS_SERVER, label, error)) != NULL;
}

bool broker_security_open(struct broker_security *security, const struct config *config,
                          struct error *error)
{
    *security = (struct broker_security){.peers = {.config = &config->peer_client},
                                         .file_users = file_users_list(config)};
    for (size_t i = 0; i < config->listener_count; i++)
        if (!open_listener(&security->listeners[i], &config->listeners[i], error))
            return false;
    return !config->peer_client.uses_tls ||
           (security->peers.tls = tls_create(&config->peer_client.tls, TLS_CLIENT,
                                             "the client of other brokers", error)) != NULL;
}

void broker_security_refresh(const struct broker_security *security)
{
    for (size_t i = 0; i < CONFIG_MAX_LISTENERS; i++)
        if (security->listeners[i].tls != NULL)
            tls_refresh(security->listeners[i].tls);
    if (security->peers.tls != NULL)
        tls_refresh(security->peers.tls);
}

void broker_security_close(struct broker_security *security)
{
    for (struct listener_security *listener = security->listeners;
         listener < security->listeners + CONFIG_MAX_LISTENERS; listener++) {
        for (size_t i = 0; listener->users != NULL && i < listener->users->count; i++)
            free((void *)listener->users->items[i]);
        free(listener->users);
        tls_destroy(listener->tls);
    }
    tls_destroy(security->peers.tls);
    free(security->file_users);
}
