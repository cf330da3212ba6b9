/* A hash table from IP address to connection count, under one lock. Any thread may run it. */
#include "millrace/net/hosts.h"

#include "millrace/base/keyed_tables.h"
#include "millrace/base/logger.h"

#include <pthread.h>

struct host_count {
    struct in6_addr key;
    int64_t connections;
    int64_t own_limit; /* or -1 */
    UT_hash_handle hh;
};

struct hosts {
    pthread_mutex_t lock; /* taken only as a connection opens or closes */
    struct host_count *table;
};

static struct host_count *find_or_add(struct hosts *hosts, union address address)
{
    struct slice key = address_host_bytes(&address);
    struct host_count *host;

    HASH_FIND(hh, hosts->table, key.data, key.size, host);
    if (host == NULL) {
        host = NEW(struct host_count);
        host->own_limit = -1;
        memcpy(&host->key, key.data, key.size);
        HASH_ADD(hh, hosts->table, key, key.size, host);
    }
    return host;
}

static void drop_if_unused(struct hosts *hosts, struct host_count *host)
{
    if (host->connections > 0 || host->own_limit >= 0)
        return;
    HASH_DEL(hosts->table, host);
    free(host);
}

struct hosts *hosts_create(const struct config *config)
{
    struct hosts *hosts = NEW(struct hosts);

    pthread_mutex_init(&hosts->lock, NULL);
    for (const struct host_limit *each = config->host_limits;
         each < config->host_limits + config->host_limit_count; each++) {
        struct addresses found = {0};
        struct error error;

        if (!address_resolve_both(each->host, 0, &found, &error))
            logger_warn("max.connections.per.ip.overrides: %s; it gets the usual limit",
                        error.text);
        for (size_t i = 0; i < found.count; i++)
            find_or_add(hosts, found.items[i])->own_limit = each->max_connections;
    }
    return hosts;
}

void hosts_destroy(struct hosts *hosts)
{
    struct host_count *host = hosts != NULL ? hosts->table : NULL, *next;

    if (host != NULL)
        HASH_CLEAR(hh, hosts->table);
    for (; host != NULL; host = next) {
        next = host->hh.next;
        free(host);
    }
    free(hosts);
}

bool hosts_enter(struct hosts *hosts, union address address, int64_t *limit)
{
    pthread_mutex_lock(&hosts->lock);

    struct host_count *host = find_or_add(hosts, address);

    *limit = host->own_limit >= 0 ? host->own_limit : *limit;

    bool has_room = host->connections < *limit;

    host->connections += has_room;
    drop_if_unused(hosts, host);
    pthread_mutex_unlock(&hosts->lock);
    return has_room;
}

void hosts_leave(struct hosts *hosts, union address address)
{
    pthread_mutex_lock(&hosts->lock);

    struct host_count *host = find_or_add(hosts, address);

    host->connections--;
    drop_if_unused(hosts, host);
    pthread_mutex_unlock(&hosts->lock);
}
