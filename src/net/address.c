/* Wraps getaddrinfo and inet_ntop. It keeps no state, so any thread may run it. */
#include "millrace/net/address.h"

#include "millrace/base/memory.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_PORT = 9092 };

static void add_first(struct addresses *addresses, const struct addrinfo *found, int family)
{
    while (found != NULL && found->ai_family != family)
        found = found->ai_next;
    if (found != NULL)
        memcpy(&addresses->items[addresses->count++], found->ai_addr,
               MIN(found->ai_addrlen, sizeof(union address)));
}

bool address_resolve_both(const char *host, int port, struct addresses *addresses,
                          struct error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    struct addrinfo *found;
    char service[16];

    snprintf(service, sizeof(service), "%d", port);

    /* As in Java, "::" takes IPv4 connections too. */
    int result =
        getaddrinfo(host[0] && strcmp(host, "::") != 0 ? host : NULL, service, &hints, &found);

    if (result != 0)
        return error_set(error, "cannot resolve \"%s\": %s", host, gai_strerror(result));
    *addresses = (struct addresses){0};
    add_first(addresses, found, AF_INET);
    add_first(addresses, found, AF_INET6);
    freeaddrinfo(found);
    CHECK(addresses->count > 0);
    return true;
}

bool address_resolve(const char *host, int port, union address *address, struct error *error)
{
    struct addresses addresses;

    if (!address_resolve_both(host, port, &addresses, error))
        return false;
    *address = addresses.items[0];
    return true;
}

bool remote_resolve(const char *host, int port, struct remote *remote, struct error *error)
{
    *remote = (struct remote){0};
    snprintf(remote->host, sizeof(remote->host), "%s", host);
    return address_resolve(host, port, &remote->address, error);
}

struct slice address_host_bytes(const union address *address)
{
    return address->any.sa_family == AF_INET6
               ? slice_of(&address->v6.sin6_addr, sizeof(struct in6_addr))
               : slice_of(&address->v4.sin_addr, sizeof(struct in_addr));
}

struct address_text address_format_host(union address address)
{
    struct address_text out = {""};

    inet_ntop(address.any.sa_family, address_host_bytes(&address).data, out.text, sizeof(out.text));
    return out;
}

struct address_text address_format(union address address)
{
    struct address_text out;

    snprintf(out.text, sizeof(out.text),
             address.any.sa_family == AF_INET6 ? "[%.45s]:%hu" : "%.45s:%hu",
             address_format_host(address).text, (unsigned short)address_port(address));
    return out;
}

int address_port(union address address)
{
    return ntohs(address.any.sa_family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
}

void address_set_port(union address *address, int port)
{
    *(address->any.sa_family == AF_INET6 ? &address->v6.sin6_port : &address->v4.sin_port) =
        htons(port);
}

bool address_is_loopback(union address address)
{
    const struct in6_addr *v6 = &address.v6.sin6_addr;

    if (address.any.sa_family == AF_INET)
        return ntohl(address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

/* Takes HOST, HOST:PORT or [IPV6]:PORT, and overwrites the separators in it. */
static bool resolve_server(char *server, struct remote *remote, struct error *error)
{
    char *bracket = server[0] == '[' ? strchr(server, ']') : NULL;
    char *colon = strchr(bracket != NULL ? bracket : server, ':');
    long port = DEFAULT_PORT;

    if (colon != NULL) {
        char *end;

        port = strtol(colon + 1, &end, 10);
        if (*end != '\0' || port < 1 || port > UINT16_MAX)
            return error_set(error, "\"%s\" is not HOST:PORT", server);
        *colon = '\0';
    }
    if (bracket != NULL) {
        *bracket = '\0';
        server++;
    }
    return remote_resolve(*server != '\0' ? server : "localhost", (int)port, remote, error);
}

bool remote_resolve_list(const char *list, remote_vector *remotes, struct error *error)
{
    char *copy = memory_format("%s", list), *rest = copy;

    for (char *server; (server = strsep(&rest, ",")) != NULL;) {
        struct remote remote;

        if (resolve_server(server, &remote, error))
            VECTOR_PUSH(remotes, remote);
    }
    free(copy);
    return remotes->count > 0;
}
