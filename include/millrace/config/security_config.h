/* The settings of TLS, SASL and ACLs, checked. Text that was not given is NULL. */
#pragma once

#include "millrace/base/slice.h"

/* The two SCRAM values are Kafka's. */
enum mechanism {
    MECHANISM_NONE,
    MECHANISM_SCRAM_256,
    MECHANISM_SCRAM_512,
    MECHANISM_PLAIN,
    MECHANISM_END
};

const char *mechanism_name(enum mechanism mechanism);
/* MECHANISM_NONE if it is unknown. */
enum mechanism mechanism_named(struct slice name);

/* Certificates or a key: a file in PEM, PKCS12 or JKS, or else PEM text. At most one is set. */
struct pem {
    const char *path;
    const char *text;
};

static inline bool pem_is_given(struct pem pem)
{
    return pem.path != NULL || pem.text != NULL;
}

enum client_auth { CLIENT_AUTH_NONE, CLIENT_AUTH_REQUESTED, CLIENT_AUTH_REQUIRED };

struct tls_config {
    struct pem chain;
    struct pem key;
    struct pem trust; /* if not given, the system's authorities */
    const char *key_password, *keystore_password, *truststore_password;
    bool refuses_1_2, refuses_1_3;
    const char *cipher_suites; /* IANA's names, with commas */
    enum client_auth client_auth;
    const char *principal_rules;
    bool skips_host_check;
};

struct login {
    const char *user;
    const char *password;
};

/* How a process connects to a broker. All zeroes means plain text, without a login. */
struct client_config {
    bool uses_tls;
    struct tls_config tls;
    enum mechanism mechanism;
    struct login login;
};

struct listener_security_config {
    bool uses_tls;
    struct tls_config tls;
    unsigned mechanisms; /* 1 << mechanism for each; 0 without SASL */
    struct {
        struct login *items;
        size_t count;
    } users; /* those that sasl.jaas.config or the JAAS file names */
};

struct authorizer_config {
    bool enabled;
    bool allows_without_acl;
    const char **super_users;
    size_t super_user_count;
};
