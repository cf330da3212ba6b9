/* Between socket addresses and their text. */
#pragma once

#include "millrace/base/slice.h"
#include "millrace/base/vector.h"
#include "millrace/io/stream.h"

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* The first IPv4 address of a host, and its first IPv6 one, in that order. It has one or both. */
struct addresses {
    union address items[2];
    size_t count;
};

/* Blocks. An empty host means every interface. */
MUST_CHECK bool address_resolve_both(const char *host, int port, struct addresses *addresses,
                                     struct error *error);
/* The first of those. */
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

/* Adds those of a list such as "a,b:9093,[::1]:9092" that resolve. Fails if none does. */
MUST_CHECK bool remote_resolve_list(const char *list, remote_vector *remotes, struct error *error);

struct address_text address_format(union address address);
/* Without the port or brackets. */
struct address_text address_format_host(union address address);
/* Its 4 or 16 bytes. */
struct slice address_host_bytes(const union address *address);
int address_port(union address address);
void address_set_port(union address *address, int port);
bool address_is_loopback(union address address);
