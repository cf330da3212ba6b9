#include "dpdk_start.h"

#include "host_checks.h"
#include "millrace/base/logger.h"

enum { BENCH_SHARE_BYTES = 256 * MIB };

static bool check_host(const struct dpdk_needs *needs, struct error *error)
{
    struct checkup checkup = {0};
    bool ok = true;

    doctor_check_dpdk(&checkup, needs);
    VECTOR_EACH(finding, &checkup.findings) {
        if (finding->verdict == VERDICT_FAIL && ok)
            ok = error_set(error, "%s. To mend that: %s", finding->text, finding->remedy);
        else if (finding->verdict != VERDICT_OK)
            logger_warn("%s. To mend that: %s", finding->text, finding->remedy);
    }
    checkup_free(&checkup);
    return ok;
}

static struct dpdk *open_checked(const struct dpdk_options *options, const struct dpdk_needs *needs,
                                 struct error *error)
{
    struct dpdk *dpdk = check_host(needs, error) ? dpdk_open(options, error) : NULL;

    if (dpdk == NULL)
        error_prefix(error, "dpdk.device %s", options->config->name);
    return dpdk;
}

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
    union address own = {.v4 = {AF_INET, htons(9092), {htonl(config->dpdk.address)}}};

    for (size_t i = 0; i < config->listener_count; i++)
        if (is_on_port(config, i))
            return true;
    return error_set(error, "no listener is on dpdk.address; add one like listeners=PLAINTEXT://%s",
                     address_format(own).text);
}

struct dpdk *bypass_for_broker(const struct config *config, const struct threads *threads,
                               struct error *error)
{
    struct dpdk_needs needs = doctor_dpdk_needs(config);
    struct loop **loops = NEW_ARRAY(struct loop *, config->shard_count);
    struct dpdk_share *shares = NEW_ARRAY(struct dpdk_share, 2 * config->shard_count);
    struct dpdk_options options = {&config->dpdk, uring_thread_loop(threads->main), loops,
                                   (int)config->shard_count, shares, 2 * config->shard_count,
                                   /* Followers fetch by the way that they are fetched from. */
                                   is_on_port(config, config->peer_listener)};

    for (int i = 0; i < config->shard_count; i++) {
        loops[i] = threads->loops[i].shard;
        shares[2 * i] = (struct dpdk_share){loops[i], dpdk_cache_share_bytes(config)};
        shares[2 * i + 1] = (struct dpdk_share){threads->loops[i].helpers[HELPER_READS],
                                                dpdk_reads_share_bytes(config)};
    }

    struct dpdk *dpdk =
        check_listeners(config, error) ? open_checked(&options, &needs, error) : NULL;

    free(loops);
    free(shares);
    return dpdk;
}

struct dpdk *bypass_for_bench(const struct dpdk_config *config, struct loop *const *loops,
                              int loop_count, struct error *error)
{
    struct dpdk_share share = {loops[0], BENCH_SHARE_BYTES};
    struct dpdk_options options = {config, loops[0], loops, loop_count, &share, 1, true};

    return open_checked(&options, &(struct dpdk_needs){config, loop_count, BENCH_SHARE_BYTES},
                        error);
}
