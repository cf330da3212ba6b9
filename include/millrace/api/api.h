/*
 * Kafka's APIs, as the service behind a shard's connections. Each shard's server gets a copy of
 * api_service whose context is that `struct shard`, and calls it only from the shard's thread.
 */
#pragma once

#include "millrace/net/server.h"

extern const struct service api_service;
