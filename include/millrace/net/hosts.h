/*
 * Counts the connections that each IP address has open on all shards, for max.connections.per.ip.
 * Any thread may call it. It takes a lock, but only as a connection opens or closes.
 */
#pragma once

#include "millrace/config/config.h"
#include "millrace/net/address.h"

struct hosts;

/* Blocks, to resolve the names in max.connections.per.ip.overrides. */
struct hosts *hosts_create(const struct config *config);
/* Takes NULL too. */
void hosts_destroy(struct hosts *hosts);

/*
 * Counts a connection, unless its address has `limit` already. If the address has an override, that
 * is used instead, and is returned in `limit`.
 */
MUST_CHECK bool hosts_enter(struct hosts *hosts, union address address, int64_t *limit);
void hosts_leave(struct hosts *hosts, union address address);
