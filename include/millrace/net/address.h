/* Between socket addresses and their text. */
#pragma once

#include "millrace/io/stream.h"

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* Blocks. Prefers IPv4, as Java does. An empty host means every interface. */
MUST_CHECK bool address_resolve(const char *host, int port, union address *address,
                                struct error *error);

struct address_text address_format(union address address);
int address_port(union address address);
bool address_is_loopback(union address address);
