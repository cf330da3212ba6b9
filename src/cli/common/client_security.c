/* The config's text points into the JSON object of properties, which is kept until the close. */
#include "client_security.h"

#include "client_properties.h"

#include <strings.h>

#define AT(field) offsetof(struct client_security, field)

/*
 * The properties that are stored as they are. client_properties_read has already turned Java's
 * names into these.
 */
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

/*
 * One file of properties serves every command, so an unknown property is ignored. One that starts
 * with "ssl." is refused, since ignoring it could weaken the connection.
 */
static bool take_property(struct client_security *security, const char *name, const char *value,
                          struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcmp(name, texts[i].name) == 0) {
            *(const char **)((char *)security + texts[i].field) = value;
            return true;
        }
    }
    if (strcmp(name, "ssl.endpoint.identification.algorithm") == 0)
        security->config.tls.skips_host_check = strcasecmp(value, "none") == 0;
    else if (strncmp(name, "ssl.", strlen("ssl.")) == 0)
        return error_set(error, "this command cannot use client property %s", name);
    return true;
}

static bool choose_mechanism(struct client_security *security, struct error *error)
{
    struct client_config *config = &security->config;
    const char *name = text_at(security->properties, "sasl.mechanism")
                           ?: text_at(security->properties, "sasl.mechanisms");

    config->mechanism = mechanism_named(slice_of_text(name ?: ""));
    if (config->mechanism == MECHANISM_NONE)
        return error_set(
            error, "client property sasl.mechanism must be SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN");
    return (config->login.user != NULL && config->login.password != NULL) ||
           error_set(error, "SASL needs sasl.username and sasl.password, or sasl.jaas.config");
}

static bool choose_protocol(struct client_security *security, struct error *error)
{
    const char *protocol = text_at(security->properties, "security.protocol") ?: "PLAINTEXT";
    bool has_sasl = strncasecmp(protocol, "SASL_", strlen("SASL_")) == 0;
    const char *carrier = protocol + (has_sasl ? strlen("SASL_") : 0);

    security->config.uses_tls = strcasecmp(carrier, "SSL") == 0;
    if (!security->config.uses_tls && strcasecmp(carrier, "PLAINTEXT") != 0)
        return error_set(
            error,
            "client property security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL");
    return !has_sasl || choose_mechanism(security, error);
}

bool client_security_open(struct client_security *security, const struct common_options *options,
                          struct error *error)
{
    const char *name;
    json_t *value;

    *security = (struct client_security){.credentials = {.config = &security->config},
                                         .properties = json_object()};
    if (!client_properties_read(security->properties, options, error))
        return false;
    json_object_foreach(security->properties, name, value)
        if (!take_property(security, name, json_string_value(value), error))
            return false;
    if (!choose_protocol(security, error))
        return false;
    return !security->config.uses_tls ||
           (security->credentials.tls =
                tls_create(&security->config.tls, TLS_CLIENT, "this client", error)) != NULL;
}

void client_security_close(struct client_security *security)
{
    tls_destroy(security->credentials.tls);
    json_decref(security->properties);
}
