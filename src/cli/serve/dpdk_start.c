/*
 * Each shard gets one of the device's queue pairs, and two regions of memory that the device can
 * send from: one for its cache, and one for its reads from disk.
 */
#include "dpdk_start.h"

#include "cli/common/host_checks.h"

static bool is_on_port(const struct config *config, size_t listener)
{
    union address address;
    struct error error;

    return address_resolve(config->listeners[listener].host, 0, &address, &error) &&
           address.any.sa_family == AF_INET &&
           ntohl(address.v4.sin_addr.s_addr) == config->dpdk.address;
}

static bool check_listeners(const struct config *config, struct error *error)
{
    union address own = {.v4 = {.sin_family = AF_INET,
                                .sin_port = htons(9092),
                                .sin_addr = {.s_addr = htonl(config->dpdk.address)}}};

    for (size_t i = 0; i < config->listener_count; i++)
        if (is_on_port(config, i))
            return true;
    return error_set(error, "no listener is on dpdk.address; add one like listeners=PLAINTEXT://%s",
                     address_format(own).text);
}

struct dpdk *dpdk_start_for_broker(const struct config *config, const struct threads *threads,
                                   struct error *error)
{
    struct dpdk_needs needs = host_dpdk_needs(config);
    struct loop **loops = NEW_ARRAY(struct loop *, config->shard_count);
    struct dpdk_share *shares = NEW_ARRAY(struct dpdk_share, 2 * config->shard_count);
    struct dpdk_options options = {
        .config = &config->dpdk,
        .caller = kernel_thread_loop(threads->main),
        .loops = loops,
        .loop_count = (int)config->shard_count,
        .shares = shares,
        .share_count = 2 * config->shard_count,
        /* A broker whose inter-broker listener is on the device also fetches through it. */
        .carries_connects = is_on_port(config, config->peer_listener),
    };

    for (int i = 0; i < config->shard_count; i++) {
        loops[i] = threads->loops[i].shard;
        shares[2 * i] =
            (struct dpdk_share){.loop = loops[i], .size_bytes = dpdk_cache_share_bytes(config)};
        shares[2 * i + 1] = (struct dpdk_share){.loop = threads->loops[i].helpers[HELPER_READS],
                                                .size_bytes = dpdk_reads_share_bytes(config)};
    }

    struct dpdk *dpdk =
        check_listeners(config, error) ? host_open_dpdk(&options, &needs, error) : NULL;

    free(loops);
    free(shares);
    return dpdk;
}
