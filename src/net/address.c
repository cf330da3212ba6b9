#include "millrace/net/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

bool address_resolve(const char *host, int port, union address *address, struct error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    struct addrinfo *found;
    char service[16];

    snprintf(service, sizeof(service), "%d", port);

    int result = getaddrinfo(host[0] ? host : NULL, service, &hints, &found);

    if (result != 0)
        return error_set(error, "cannot resolve \"%s\": %s", host, gai_strerror(result));

    CHECK(found != NULL);

    const struct addrinfo *best = found;

    for (const struct addrinfo *each = found; each != NULL; each = each->ai_next)
        if (each->ai_family == AF_INET && best->ai_family != AF_INET)
            best = each;
    *address = (union address){0};
    memcpy(address, best->ai_addr, MIN(best->ai_addrlen, sizeof(*address)));
    freeaddrinfo(found);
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

bool address_is_loopback(union address address)
{
    const struct in6_addr *v6 = &address.v6.sin6_addr;

    if (address.any.sa_family == AF_INET)
        return ntohl(address.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}
