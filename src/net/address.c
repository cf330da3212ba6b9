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

struct address_text address_format(union address address)
{
    struct address_text out;
    char host[INET6_ADDRSTRLEN] = "";

    if (address.any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof(host));
        snprintf(out.text, sizeof(out.text), "[%s]:%hu", host, ntohs(address.v6.sin6_port));
    } else {
        inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof(host));
        snprintf(out.text, sizeof(out.text), "%s:%hu", host, ntohs(address.v4.sin_port));
    }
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

/* Takes HOST, HOST:PORT or [IPV6]:PORT, and cuts it up. */
static bool resolve_server(char *server, union address *address, struct error *error)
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
    return address_resolve(*server != '\0' ? server : "localhost", (int)port, address, error);
}

bool address_resolve_list(const char *list, address_vector *addresses, struct error *error)
{
    char *copy = memory_format("%s", list), *rest = copy;

    for (char *server; (server = strsep(&rest, ",")) != NULL;) {
        union address address = {0};

        if (resolve_server(server, &address, error))
            VECTOR_PUSH(addresses, address);
    }
    free(copy);
    return addresses->count > 0;
}
