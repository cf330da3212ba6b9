/* How many connections each address has open, on all shards together. Any thread may call it. */
#pragma once

#include "millrace/config/config.h"
#include "millrace/net/address.h"

struct hosts;

/* Blocks, to resolve the names in max.connections.per.ip.overrides. */
struct hosts *hosts_create(const struct config *config);
/* Takes NULL too. */
void hosts_destroy(struct hosts *hosts);

/* Counts a connection, unless its address has `limit` already. An override replaces the limit. */
MUST_CHECK bool hosts_enter(struct hosts *hosts, union address address, int64_t *limit);
void hosts_leave(struct hosts *hosts, union address address);
