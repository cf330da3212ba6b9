/* Kafka's APIs, as the service behind a shard's connections. Its context is the `struct shard`. */
#pragma once

#include "millrace/net/server.h"

extern const struct service api_service;
