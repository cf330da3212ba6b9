#include "millrace/security/guards.h"

#include "millrace/base/vector.h"
#include "millrace/security/file_users.h"

#include <sodium.h>
#include <stdio.h>

typedef VECTOR(struct rule *) rule_vector;

static void add_user(rule_vector *rules, struct login login, enum mechanism mechanism)
{
    struct uuid salt;
    struct rule rule = {RULE_USER,
                        .user = {slice_of_text(login.user), slice_of(&salt, sizeof(salt)),
                                 mechanism, SCRAM_MIN_ITERATIONS}};

    VECTOR_EACH(other, rules)
        if (rule_compare(*other, &rule) == 0)
            return;
    randombytes_buf(&salt, sizeof(salt));

    struct scram_key salted = scram_salt_password(&rule.user, slice_of_text(login.password));

    credential_set_keys(&rule.user, &salted);
    VECTOR_PUSH(rules, rule_copy(&rule));
}

static struct rules *hash_users(const struct listener_security *security)
{
    rule_vector added = {0};

    VECTOR_EACH(login, &security->users) {
        add_user(&added, *login, MECHANISM_SCRAM_256);
        if (security->mechanisms & 1U << MECHANISM_SCRAM_512)
            add_user(&added, *login, MECHANISM_SCRAM_512);
    }

    struct rules *users = rules_change(NULL, NULL, 0, added.items, added.count);

    VECTOR_FREE(&added);
    return users;
}

static bool open_guard(struct guard *guard, const struct listener_config *listener,
                       struct error *error)
{
    const struct listener_security *security = &listener->security;
    char label[64];

    snprintf(label, sizeof(label), "listener %s", listener->name);
    guard->mechanisms = security->mechanisms;
    guard->users = hash_users(security);
    return !security->uses_tls ||
           (guard->tls = tls_create(&security->tls, TLS_SERVER, label, error)) != NULL;
}

bool guards_open(struct guards *guards, const struct config *config, struct error *error)
{
    *guards =
        (struct guards){.peers = {&config->peer_client}, .file_users = file_users_list(config)};
    for (size_t i = 0; i < config->listener_count; i++)
        if (!open_guard(&guards->listeners[i], &config->listeners[i], error))
            return false;
    return !config->peer_client.uses_tls ||
           (guards->peers.tls = tls_create(&config->peer_client.tls, TLS_CLIENT,
                                           "the client of other brokers", error)) != NULL;
}

void guards_refresh(const struct guards *guards)
{
    for (size_t i = 0; i < CONFIG_MAX_LISTENERS; i++)
        if (guards->listeners[i].tls != NULL)
            tls_refresh(guards->listeners[i].tls);
    if (guards->peers.tls != NULL)
        tls_refresh(guards->peers.tls);
}

void guards_close(struct guards *guards)
{
    for (struct guard *guard = guards->listeners; guard < guards->listeners + CONFIG_MAX_LISTENERS;
         guard++) {
        for (size_t i = 0; guard->users != NULL && i < guard->users->count; i++)
            free((void *)guard->users->items[i]);
        free(guard->users);
        tls_destroy(guard->tls);
    }
    tls_destroy(guards->peers.tls);
    free(guards->file_users);
}
