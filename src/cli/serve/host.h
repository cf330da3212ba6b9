/* What the broker takes from the machine it runs on: threads, folders, a store and listeners. */
#pragma once

#include "cli/common/dpdk_start.h"
#include "millrace/admin/admin.h"

struct host {
    struct threads threads;
    VECTOR(struct folder) folders;
    struct broker_security security;
    struct admin *admin; /* NULL without a metrics listener */
    struct store *store;
    struct dpdk *dpdk; /* NULL unless it is used */
    VECTOR(struct listener_socket) listener_sockets;
    int64_t max_connections;
    int64_t max_open_files;
};

/* If it has an embedded store and etcd too, brings the one into the other, and sets it aside. */
MUST_CHECK bool host_import_store(struct host *host, const struct config *config,
                                  struct error *error);

/* Logs what it chose. After a failure too, call host_close. */
MUST_CHECK bool host_open(struct host *host, const struct config *config, struct error *error);
void host_close(struct host *host);
