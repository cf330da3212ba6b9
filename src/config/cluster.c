/* Resolves the settings by which a broker finds etcd, and by which other brokers find it. */
#include "loader.h"

#include <ctype.h>
#include <strings.h>

enum { ENDPOINTS_MAX = 32, PREFIX_MAX_BYTES = 256 };

static bool is_plain(const char *text, const char *forbidden)
{
    for (; *text != '\0'; text++)
        if (!isascii(*text) || !isgraph(*text) || strchr(forbidden, *text) != NULL)
            return false;
    return true;
}

/* Returns the URL without its trailing slashes, or NULL if it is not http(s)://host[:port]. */
static const char *parse_url(struct loader *loader, char *url)
{
    size_t scheme = 0;

    if (strncasecmp(url, "http://", strlen("http://")) == 0)
        scheme = strlen("http://");
    else if (strncasecmp(url, "https://", strlen("https://")) == 0)
        scheme = strlen("https://");
    for (size_t end = strlen(url); end > scheme && url[end - 1] == '/'; end--)
        url[end - 1] = '\0';
    return scheme > 0 && url[scheme] != '\0' && is_plain(url + scheme, "/@?#")
               ? loader_keep(loader, url)
               : NULL;
}

static void resolve_endpoints(struct loader *loader, struct etcd_config *etcd)
{
    struct text_list urls = loader_split(loader, loader_text(loader, "etcd.endpoints"));

    if (urls.count > ENDPOINTS_MAX)
        loader_reject(loader, "etcd.endpoints", "has more than %d URLs", ENDPOINTS_MAX);
    etcd->endpoints = ARENA_NEW(&loader->config->arena, const char *, urls.count);
    for (size_t i = 0; i < urls.count; i++) {
        const char *url = parse_url(loader, urls.items[i]);

        /* The message does not quote the URL, which may be invalid because it holds a password. */
        if (url == NULL)
            loader_reject(loader, "etcd.endpoints",
                          "item %zu is not like http://host:2379 or https://host:2379", i + 1);
        else if (strncasecmp(url, "http:", 5) == 0 && (etcd->ca_path || etcd->certificate_path))
            loader_reject(loader, "etcd.endpoints",
                          "item %zu would not use TLS, though etcd.ssl keys are set; use https://",
                          i + 1);
        else
            etcd->endpoints[etcd->endpoint_count++] = url;
    }
}

static void resolve_prefix(struct loader *loader, struct etcd_config *etcd)
{
    const char *prefix = loader_text(loader, "etcd.prefix") ?: "";
    size_t length = strlen(prefix);

    if (length > PREFIX_MAX_BYTES || !is_plain(prefix, ""))
        loader_reject(loader, "etcd.prefix", "must be up to %d ASCII characters, with no spaces",
                      PREFIX_MAX_BYTES);
    while (length > 0 && prefix[length - 1] == '/')
        length--;
    etcd->prefix =
        (const char *)arena_format(&loader->config->arena, "%.*s/", (int)length, prefix).data;
}

void loader_resolve_etcd(struct loader *loader)
{
    struct etcd_config *etcd = &loader->config->etcd;

    etcd->username = loader_keep_value(loader, "etcd.username");
    etcd->password = loader_keep_value(loader, "etcd.password");
    etcd->ca_path = loader_keep_value(loader, "etcd.ssl.ca.location");
    etcd->certificate_path = loader_keep_value(loader, "etcd.ssl.certificate.location");
    etcd->key_path = loader_keep_value(loader, "etcd.ssl.key.location");
    resolve_endpoints(loader, etcd);
    resolve_prefix(loader, etcd);
    loader_check_needs(loader, "etcd.username", "etcd.password");
    loader_check_needs(loader, "etcd.password", "etcd.username");
    loader_check_needs(loader, "etcd.ssl.certificate.location", "etcd.ssl.key.location");
    loader_check_needs(loader, "etcd.ssl.key.location", "etcd.ssl.certificate.location");
    /* Without the endpoints, a broker that was meant for a cluster would start on its own. */
    loader_check_needs(loader, "etcd.prefix", "etcd.endpoints");
    loader_check_needs(loader, "etcd.username", "etcd.endpoints");
    loader_check_needs(loader, "etcd.ssl.ca.location", "etcd.endpoints");
}

void loader_resolve_peer_listener(struct loader *loader)
{
    struct config *config = loader->config;
    const char *key = loader_keep_value(loader, "inter.broker.listener.name") != NULL
                          ? "inter.broker.listener.name"
                          : "security.inter.broker.protocol";
    const char *name = loader_text(loader, key);

    if (name == NULL || name[0] == '\0' || config->etcd.endpoint_count == 0)
        return;
    for (; config->peer_listener < config->listener_count; config->peer_listener++)
        if (strcasecmp(config->listeners[config->peer_listener].name, name) == 0)
            return;
    config->peer_listener = 0;
    loader_reject(loader, key, "names none of the listeners");
}
