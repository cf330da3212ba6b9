/* This runs once the metadata is loaded, since stored users and ACLs count too. */
#include "millrace/security/lockout.h"

#include "millrace/base/logger.h"

/* On a listener with neither SASL nor client certificates, every client is User:ANONYMOUS. */
static bool can_be_super_user(const struct config *config)
{
    bool has_names = false;

    for (size_t i = 0; i < config->listener_count; i++)
        has_names |= config->listeners[i].security.mechanisms != 0 ||
                     config->listeners[i].security.tls.client_auth != CLIENT_AUTH_NONE;
    for (size_t i = 0; i < config->authorizer.super_user_count; i++)
        if (has_names || strcmp(config->authorizer.super_users[i], "User:ANONYMOUS") == 0)
            return true;
    return false;
}

void lockout_warn(const struct config *config, const struct rules *stored)
{
    const struct authorizer_config *authorizer = &config->authorizer;

    for (size_t i = 0; i < config->listener_count; i++) {
        const struct listener_security_config *security = &config->listeners[i].security;

        if (security->mechanisms != 0 && security->users.count == 0 &&
            rules_of_kind(stored, RULE_USER).count == 0)
            logger_warn(
                "nobody can log in on listener %s, because its sasl.enabled.mechanisms have no "
                "users; name one in sasl.jaas.config, or run `millrace users` on another listener",
                config->listeners[i].name);
    }
    if (authorizer->enabled && !authorizer->allows_without_acl && !can_be_super_user(config) &&
        rules_of_kind(stored, RULE_ACL).count == 0)
        logger_warn("nobody may do anything, not even add an ACL, because there are no ACLs and no "
                    "client can be one of super.users");
    if (config->max_connections_per_host == 0 && config->host_limit_count == 0)
        logger_warn("nobody can connect, because max.connections.per.ip is 0; raise it, or name "
                    "the hosts that may in max.connections.per.ip.overrides");
}
