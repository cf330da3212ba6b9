/*
 * What the broker takes from the machine that it runs on: threads, log folders, the metadata store,
 * listening sockets and file descriptors. Only the main thread may call these.
 */
#pragma once

#include "dpdk_start.h"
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

/*
 * If the broker uses etcd and still has a metadata.db, this imports that into etcd and renames the
 * file. Otherwise it does nothing.
 */
MUST_CHECK bool host_import_store(struct host *host, const struct config *config,
                                  struct error *error);

/* Opens everything, and logs what it chose. Call host_close even after a failure. */
MUST_CHECK bool host_open(struct host *host, const struct config *config, struct error *error);
void host_close(struct host *host);
