/*
 * Resolves host names to socket addresses, and formats addresses. Any thread may call these, but a
 * shard must not call those that resolve, because they block.
 */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/base/vector.h"
#include "millrace/io/stream.h"

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* A host's first IPv4 address and its first IPv6 address, in that order. One may be missing. */
struct addresses {
    union address items[2];
    size_t count;
};

/* An empty host means every interface. */
MUST_CHECK bool address_resolve_both(const char *host, int port, struct addresses *addresses,
                                     struct error *error);
/* Gives the host's IPv4 address if it has one, and otherwise its IPv6 address. */
MUST_CHECK bool address_resolve(const char *host, int port, union address *address,
                                struct error *error);

/* A broker to connect to, and the name that its certificate must have. */
struct remote {
    union address address;
    char host[256];
};

MUST_CHECK bool remote_resolve(const char *host, int port, struct remote *remote,
                               struct error *error);

typedef VECTOR(struct remote) remote_vector;

/*
 * Takes a list such as "a,b:9093,[::1]:9092", and adds the servers that resolve. It fails only if
 * none does.
 */
MUST_CHECK bool remote_resolve_list(const char *list, remote_vector *remotes, struct error *error);

struct address_text address_format(union address address);
/* Formats the host alone, without the port or brackets. */
struct address_text address_format_host(union address address);
/* The 4 or 16 bytes of the IP address. */
struct slice address_host_bytes(const union address *address);
int address_port(union address address);
void address_set_port(union address *address, int port);
bool address_is_loopback(union address address);
