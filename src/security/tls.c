/*
 * A reload builds a whole new SSL_CTX and then swaps it in. OpenSSL counts references to a context,
 * so sessions that began earlier keep the old one.
 */
#include "mapping.h"
#include "millrace/base/logger.h"
#include "millrace/base/memory.h"
#include "subject.h"
#include "tls_context.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>

enum { DAY_SECONDS = 24 * 3600, WARNING_DAYS = 14 };

/*
 * Identifies the contents of the chain, key and trust files. It changes when a file is rewritten or
 * replaced.
 */
struct file_versions {
    struct {
        int64_t inode, size, changed_ns;
    } files[3];
};

struct tls {
    const struct tls_config *config;
    enum tls_role role;
    char *label;
    struct mapping *mapping;
    struct file_versions versions;
    int64_t warned_seconds;

    /* Guards the two fields below. A shard holds it only while it creates a session. */
    pthread_mutex_t lock;
    SSL_CTX *context;
    struct tls_status status;
};

struct date_text {
    char text[32];
};

static struct date_text date_of(time_t seconds)
{
    struct date_text date = {""};
    struct tm calendar;

    if (gmtime_r(&seconds, &calendar) != NULL)
        strftime(date.text, sizeof(date.text), "%F %T UTC", &calendar);
    return date;
}

static struct file_versions read_file_versions(const struct tls_config *config)
{
    const char *paths[] = {config->chain.path, config->key.path, config->trust.path};
    struct file_versions versions = {0};
    struct stat file;

    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (paths[i] == NULL || stat(paths[i], &file) != 0)
            continue;
        versions.files[i].inode = (int64_t)file.st_ino;
        versions.files[i].size = file.st_size;
        versions.files[i].changed_ns = file.st_ctim.tv_sec * NS_PER_SECOND + file.st_ctim.tv_nsec;
    }
    return versions;
}

static void warn_of_expiry(struct tls *tls)
{
    int64_t now = time(NULL), expiry = tls->status.expiry_seconds;
    bool has_just_expired = now >= expiry && tls->warned_seconds < expiry;

    if (tls->role == TLS_CLIENT || expiry - now > (int64_t)WARNING_DAYS * DAY_SECONDS ||
        (now - tls->warned_seconds < DAY_SECONDS && !has_just_expired))
        return;
    tls->warned_seconds = now;
    if (now >= expiry)
        logger_error("%s: its certificate expired on %s, so clients will refuse it", tls->label,
                     date_of(expiry).text);
    else
        logger_warn("%s: its certificate expires on %s", tls->label, date_of(expiry).text);
}

struct tls *tls_create(const struct tls_config *config, enum tls_role role, const char *label,
                       struct error *error)
{
    struct tls *tls = NEW(struct tls);

    *tls = (struct tls){.config = config,
                        .role = role,
                        .label = memory_format("%s", label),
                        .versions = read_file_versions(config),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    tls->mapping = mapping_create(config->principal_rules ?: "DEFAULT", error);
    tls->context = tls->mapping != NULL ? tls_context_load(config, role, error) : NULL;
    if (tls->context == NULL) {
        error_prefix(error, "%s", label);
        tls_destroy(tls);
        return NULL;
    }
    tls->status.expiry_seconds = tls_context_expiry_seconds(tls->context);
    warn_of_expiry(tls);
    return tls;
}

void tls_destroy(struct tls *tls)
{
    if (tls == NULL)
        return;
    SSL_CTX_free(tls->context);
    mapping_destroy(tls->mapping);
    free(tls->label);
    free(tls);
}

static void reload(struct tls *tls)
{
    struct error error;
    SSL_CTX *context = tls_context_load(tls->config, tls->role, &error), *unused = context;
    int64_t expiry = context != NULL ? tls_context_expiry_seconds(context) : 0;
    bool ok =
        context != NULL && (expiry > time(NULL) ||
                            error_set(&error, "the new one expired on %s", date_of(expiry).text));

    pthread_mutex_lock(&tls->lock);
    tls->status.is_stale = !ok;
    if (ok) {
        unused = tls->context;
        tls->context = context;
        tls->status.expiry_seconds = expiry;
    }
    pthread_mutex_unlock(&tls->lock);
    SSL_CTX_free(unused);
    if (ok)
        logger_info("%s: reloaded its certificate, which expires on %s", tls->label,
                    date_of(expiry).text);
    else
        logger_error("%s: keeping the old certificate: %s", tls->label, error.text);
}

void tls_refresh(struct tls *tls)
{
    struct file_versions versions = read_file_versions(tls->config);

    if (memcmp(&versions, &tls->versions, sizeof(versions)) != 0)
        reload(tls);
    tls->versions = versions;
    warn_of_expiry(tls);
}

struct tls_status tls_status(struct tls *tls)
{
    pthread_mutex_lock(&tls->lock);

    struct tls_status status = tls->status;

    pthread_mutex_unlock(&tls->lock);
    return status;
}

static void expect_host(SSL *session, const char *host, bool checks)
{
    ASN1_OCTET_STRING *address = a2i_IPADDRESS(host);

    /* SNI may carry a host name, but not an IP address (RFC 6066 §3). */
    if (address == NULL)
        SSL_set_tlsext_host_name(session, host);
    /* An empty name would turn OpenSSL's check off, so it is replaced by one that cannot match. */
    if (checks)
        CHECK((address != NULL ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)
                               : X509_VERIFY_PARAM_set1_host(SSL_get0_param(session),
                                                             host[0] ? host : "?", 0)) == 1);
    ASN1_OCTET_STRING_free(address);
}

SSL *tls_begin(struct tls *tls, const char *host)
{
    pthread_mutex_lock(&tls->lock);

    SSL *session = SSL_new(tls->context);

    pthread_mutex_unlock(&tls->lock);
    CHECK(session != NULL);
    if (tls->role == TLS_SERVER) {
        SSL_set_accept_state(session);
        return session;
    }
    SSL_set_connect_state(session);
    expect_host(session, host, !tls->config->skips_host_check);
    return session;
}

char *certificate_subject(const X509 *certificate)
{
    return subject_spell(certificate, SPELLING_JAVA);
}

bool tls_find_user(const struct tls *tls, const SSL *session, char **principal,
                   struct aliases *aliases, struct error *error)
{
    const X509 *certificate = SSL_get0_peer_certificate(session);

    *principal = certificate != NULL ? mapping_apply(tls->mapping, certificate, aliases) : NULL;
    if (certificate == NULL || *principal != NULL)
        return true;

    char *subject = certificate_subject(certificate);

    error_describe(error, 0, "none of ssl.principal.mapping.rules gives \"%s\" a name", subject);
    free(subject);
    return false;
}
