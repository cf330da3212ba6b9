#include "client_security.h"

#include "client.h"

#include <strings.h>

#define AT(field) offsetof(struct identity, field)

/* By librdkafka's names, into which Java's have been turned. */
static const struct {
    const char *name;
    size_t field;
} texts[] = {
    {"bootstrap.servers", AT(servers)},
    {"client.id", AT(client_id)},
    {"sasl.password", AT(config.login.password)},
    {"sasl.username", AT(config.login.user)},
    {"ssl.ca.location", AT(config.tls.trust.path)},
    {"ssl.ca.pem", AT(config.tls.trust.text)},
    {"ssl.certificate.location", AT(config.tls.chain.path)},
    {"ssl.certificate.pem", AT(config.tls.chain.text)},
    {"ssl.cipher.suites", AT(config.tls.cipher_suites)},
    {"ssl.key.location", AT(config.tls.key.path)},
    {"ssl.key.password", AT(config.tls.key_password)},
    {"ssl.key.pem", AT(config.tls.key.text)},
};

/* One file serves every tool, so what else it has is for the others, unless it is about security.
 */
static bool take_property(struct identity *identity, const char *name, const char *value,
                          struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcmp(name, texts[i].name) == 0) {
            *(const char **)((char *)identity + texts[i].field) = value;
            return true;
        }
    }
    if (strcmp(name, "ssl.endpoint.identification.algorithm") == 0)
        identity->config.tls.skips_host_check = strcasecmp(value, "none") == 0;
    else if (strncmp(name, "ssl.", strlen("ssl.")) == 0)
        return error_set(error, "this command cannot use client property %s; it reads only PEM",
                         name);
    return true;
}

static bool choose_mechanism(struct identity *identity, struct error *error)
{
    struct client_config *config = &identity->config;
    const char *name = text_at(identity->properties, "sasl.mechanism")
                           ?: text_at(identity->properties, "sasl.mechanisms");

    config->mechanism = mechanism_named(slice_of_text(name ?: ""));
    if (config->mechanism == MECHANISM_NONE)
        return error_set(
            error, "client property sasl.mechanism must be SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN");
    return (config->login.user != NULL && config->login.password != NULL) ||
           error_set(error, "SASL needs sasl.username and sasl.password, or sasl.jaas.config");
}

static bool choose_protocol(struct identity *identity, struct error *error)
{
    const char *protocol = text_at(identity->properties, "security.protocol") ?: "PLAINTEXT";
    bool has_sasl = strncasecmp(protocol, "SASL_", strlen("SASL_")) == 0;
    const char *carrier = protocol + (has_sasl ? strlen("SASL_") : 0);

    identity->config.uses_tls = strcasecmp(carrier, "SSL") == 0;
    if (!identity->config.uses_tls && strcasecmp(carrier, "PLAINTEXT") != 0)
        return error_set(
            error,
            "client property security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL");
    return !has_sasl || choose_mechanism(identity, error);
}

bool identity_open(struct identity *identity, const struct common_options *options,
                   struct error *error)
{
    const char *name;
    json_t *value;

    *identity = (struct identity){{&identity->config}, .properties = json_object()};
    if (!client_read_properties(identity->properties, options, error))
        return false;
    json_object_foreach(identity->properties, name, value)
        if (!take_property(identity, name, json_string_value(value), error))
            return false;
    if (!choose_protocol(identity, error))
        return false;
    return !identity->config.uses_tls ||
           (identity->credentials.tls =
                tls_create(&identity->config.tls, TLS_CLIENT, "this client", error)) != NULL;
}

void identity_close(struct identity *identity)
{
    tls_destroy(identity->credentials.tls);
    json_decref(identity->properties);
}
