/*
 * Loads the driver, and sets up and takes down the port, its memory region and its queues. The main
 * thread runs this, before the loops start and after they have stopped.
 */
#include "queue.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    HUGE_PAGE_BYTES = 2 * MIB,
    RECEIVE_BUDGET_BYTES = 64 * MIB,
    SEND_BUDGET_BYTES = 256 * MIB,
    LINGER_PAUSE_US = 200
};

/* Long enough for one retransmission. */
static const int64_t LINGER_NS = 500 * NS_PER_MS;

static const struct dpdk_driver *loaded_driver;

bool dpdk_load(struct error *error)
{
    void *module = dlopen(DRIVER_FILE, RTLD_NOW | RTLD_GLOBAL);
    const struct dpdk_driver *driver = module != NULL ? dlsym(module, DRIVER_SYMBOL) : NULL;

    if (driver == NULL)
        return error_set(error, "this installation has no DPDK (%s)", dlerror());
    if (strcmp(driver->version, MILLRACE_VERSION) != 0)
        return error_set(error, DRIVER_FILE " belongs to Millrace %s", driver->version);
    loaded_driver = driver;
    return true;
}

int64_t dpdk_pool_bytes(const struct dpdk_config *config, int loop_count)
{
    int64_t queue_bytes = 2 * POOL_MBUFS * (mbuf_room_bytes(config) + MBUF_OVERHEAD_BYTES);

    return EAL_OWN_BYTES + loop_count * roundup(queue_bytes, HUGE_PAGE_BYTES);
}

static int64_t share_bytes(const struct dpdk_share *share)
{
    return roundup(share->size_bytes, HUGE_PAGE_BYTES);
}

static bool map_region(struct dpdk *dpdk, const struct dpdk_options *options, struct error *error)
{
    size_t size = 0;

    for (size_t i = 0; i < options->share_count; i++)
        size += share_bytes(&options->shares[i]);

    /* Linux 6.1 does not align it to a huge page by itself. */
    uint8_t *mapped = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (mapped == MAP_FAILED)
        return error_system(error, errno, "cannot map %zu MiB to send from; lower cache.bytes",
                            size / MIB);

    size_t lead = -(uintptr_t)mapped % HUGE_PAGE_BYTES;

    if (lead > 0)
        munmap(mapped, lead);
    munmap(mapped + lead + size, HUGE_PAGE_BYTES - lead);
    madvise(mapped + lead, size, MADV_HUGEPAGE);
    dpdk->region = slice_of(mapped + lead, size);
    return true;
}

static void use_share(struct message *message, struct loop *loop)
{
    (void)loop;
    buffer_use_pool(CONTAINER_OF(message, struct region_share, entering)->pool);
}

static void share_region(struct dpdk *dpdk, const struct dpdk_options *options)
{
    uint8_t *next = (uint8_t *)dpdk->region.data;

    /* The messages are inside the items, so the array must not move once one has been sent. */
    VECTOR_RESERVE(&dpdk->shares, options->share_count);
    for (size_t i = 0; i < options->share_count; next += share_bytes(&options->shares[i++])) {
        struct page_pool *pool = page_pool_create(next, share_bytes(&options->shares[i]));

        VECTOR_PUSH(&dpdk->shares,
                    (struct region_share){.entering = {.run = use_share}, .pool = pool});
        loop_send(options->caller, options->shares[i].loop, &VECTOR_LAST(&dpdk->shares).entering);
    }
}

static void start_queues(struct dpdk *dpdk, const struct dpdk_options *options,
                         struct tcp_device device)
{
    const struct dpdk_config *config = dpdk->config;
    struct io *io = loop_io(options->caller);
    struct tcp_options stack = {.device = device,
                                .address = config->address,
                                .netmask = config->netmask,
                                .gateway = config->gateway,
                                .receive_budget_bytes = RECEIVE_BUDGET_BYTES,
                                .send_budget_bytes = SEND_BUDGET_BYTES,
                                .owner_of = dpdk->driver->owner_of,
                                .context = dpdk->port};

    dpdk->queue_count = options->loop_count;
    dpdk->queues =
        memory_aligned(_Alignof(struct dpdk_queue), dpdk->queue_count * sizeof(struct dpdk_queue));
    for (; stack.number < dpdk->queue_count; stack.number++) {
        struct dpdk_queue *queue = &dpdk->queues[stack.number];

        io->random(io, stack.secret, sizeof(stack.secret));
        *queue = (struct dpdk_queue){
            .dpdk = dpdk,
            .number = stack.number,
            .loop = options->loops[stack.number],
            .port_queue = dpdk->driver->queue(dpdk->port, stack.number),
            .stack = tcp_create(&stack, io->monotonic_ns(io)),
            .outgoing = NEW_ARRAY(byte_vector, dpdk->queue_count),
        };
        queue_start(queue, options->caller);
    }
}

static void release(struct dpdk *dpdk)
{
    VECTOR_EACH(share, &dpdk->shares)
        free(share->pool);
    VECTOR_FREE(&dpdk->shares);
    if (dpdk->region.data != NULL)
        munmap((void *)dpdk->region.data, dpdk->region.size);
    free(dpdk->queues);
    free(dpdk);
}

struct dpdk *dpdk_open(const struct dpdk_options *options, struct error *error)
{
    struct dpdk *dpdk = NEW(struct dpdk);
    struct port_facts facts = {0};

    if (dpdk_load(error) && map_region(dpdk, options, error)) {
        struct port_request request = {.config = options->config,
                                       .queue_count = options->loop_count,
                                       .pool_bytes =
                                           dpdk_pool_bytes(options->config, options->loop_count),
                                       .region = dpdk->region,
                                       .logger = logger_setup()};

        dpdk->port = loaded_driver->open(&request, &facts, error);
    }
    if (dpdk->port == NULL) {
        release(dpdk);
        return NULL;
    }
    dpdk->driver = loaded_driver;
    dpdk->config = options->config;
    dpdk->carries_connects = options->carries_connects;
    if (facts.sends_by_reference)
        share_region(dpdk, options);
    start_queues(dpdk, options, facts.device);
    return dpdk;
}

void dpdk_report(struct dpdk *dpdk)
{
    for (int i = 0; i < dpdk->queue_count; i++)
        atomic_store(&dpdk->queues[i].wants_report, true);
}

static int64_t clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static bool linger_once(struct dpdk *dpdk)
{
    bool is_lingering = false;

    for (struct dpdk_queue *queue = dpdk->queues; queue < dpdk->queues + dpdk->queue_count;
         queue++) {
        queue_linger(queue, clock_ns());
        is_lingering |= tcp_is_lingering(queue->stack);
    }
    return is_lingering;
}

/*
 * With sockets, the kernel would finish closing connections after the process has exited. Here
 * nothing will, so their last replies and FINs must be delivered now.
 */
static void finish_connections(struct dpdk *dpdk)
{
    for (int i = 0; i < dpdk->queue_count; i++)
        streams_abandon(&dpdk->queues[i]);
    for (int64_t end_ns = clock_ns() + LINGER_NS; linger_once(dpdk) && clock_ns() < end_ns;)
        usleep(LINGER_PAUSE_US);
    for (int i = 0; i < dpdk->queue_count; i++)
        tcp_stop_lingering(dpdk->queues[i].stack);
    linger_once(dpdk);
}

void dpdk_close(struct dpdk *dpdk)
{
    size_t held_bytes = 0;

    finish_connections(dpdk);
    for (struct dpdk_queue *queue = dpdk->queues; queue < dpdk->queues + dpdk->queue_count;
         queue++) {
        handover_take(queue);
        report_counters(queue);
        tcp_destroy(queue->stack);
        free(queue->outgoing);
    }

    int64_t mbufs = dpdk->driver->close(dpdk->port);

    VECTOR_EACH(share, &dpdk->shares)
        held_bytes += page_pool_used_bytes(share->pool);
    logger_info("DPDK port closed, with %" PRId64 " mbufs and %zu bytes of buffers not returned",
                mbufs, held_bytes);
    buffer_use_pool(NULL);
    release(dpdk);
}
