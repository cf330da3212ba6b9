/*
 * Two stacks, with devices, limits, readers and a network chosen by a seed. Every byte must arrive
 * once and in order, and in the end nothing may be left. MILLRACE_SEEDS says how many seeds to run,
 * and MILLRACE_FIRST_SEED from which.
 */
#include "path.h"
#include "tcp/internal.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

enum { PAIRS_MAX = 4, FIRST_PORT = 9000, DEFAULT_SEEDS = 1000, FILL_MAX_BYTES = 100000 };

/*
 * After this the network stops losing frames, so that bad luck cannot make a connection time out.
 */
static const int64_t FAULTS_END_NS = 40 * NS_PER_SECOND;
static const int64_t RUN_LIMIT_NS = 3 * 3600 * NS_PER_SECOND;

struct end {
    struct tcp_connection *connection;
    struct tcp_listener *listener;
    struct end *other;
    int host;
    int64_t total_bytes, given_bytes, read_bytes;
    int64_t stalls, stalled_until_ns;
    uint8_t *fill;
    bool has_opened, has_ended_output, is_done;
    bool may_fail; /* one of the pair has been told to leave early */
    int64_t leaves_at_bytes;
};

struct world {
    uint64_t seed;
    struct rng rng;
    int64_t start_ns, now_ns;
    timer_heap frames;
    struct tcp_stack *stacks[2];
    struct path paths[2];
    struct end ends[2 * PAIRS_MAX];
    int end_count;
    int64_t device_stalls;
};

static struct tcp_counters tally;
static int64_t wraps, delivered_bytes;

static uint32_t address_of(int host)
{
    return 0x0a000001 + host;
}

static int64_t maybe(struct rng *rng, int64_t chances, int64_t low, int64_t high)
{
    return rng_one_in(rng, chances) ? rng_scaled(rng, low, high) : 0;
}

static void create_host(struct world *world, int host)
{
    struct rng *rng = &world->rng;
    struct tcp_options options = {.address = address_of(host), .netmask = 0xffffff00};

    options.device.mtu = rng_one_in(rng, 3) ? (int)rng_between(rng, 576, 9000) : 1500;
    options.device.max_parts = (int)rng_between(rng, 1, TCP_PARTS_MAX);
    options.device.max_tso_bytes = (int)maybe(rng, 3, 2000, 64000);
    options.device.fills_checksums = options.device.max_tso_bytes > 0 || rng_one_in(rng, 2);
    options.receive_budget_bytes = maybe(rng, 6, 64 * KIB, MIB) ?: 64 * MIB;
    options.send_budget_bytes = maybe(rng, 6, 64 * KIB, MIB) ?: 64 * MIB;
    mac_of(options.address, options.device.mac);
    rng_fill(rng, options.secret, sizeof(options.secret));
    world->stacks[host] = tcp_create(&options, world->now_ns);
}

static void create_paths(struct world *world)
{
    struct rng *rng = &world->rng;
    struct path_faults faults = {.delay_ns = rng_scaled(rng, 5 * NS_PER_US, 50 * NS_PER_MS)};

    faults.mtu = (int)maybe(rng, 5, 576, 1500) ?: 9000;
    faults.strips_sack = rng_one_in(rng, 4);
    faults.strips_timestamps = rng_one_in(rng, 4);
    faults.strips_scale = rng_one_in(rng, 4);
    for (int host = 0; host < 2; host++) {
        faults.jitter_ns = maybe(rng, 3, NS_PER_US, 2 * faults.delay_ns);
        faults.loss = maybe(rng, 1 + host, 5, 1000);
        faults.duplication = maybe(rng, 3, 3, 200);
        faults.damage = maybe(rng, 3, 20, 1000);
        faults.long_delay = maybe(rng, 3, 20, 1000);
        world->paths[host] = (struct path){.to = world->stacks[!host],
                                           .back = &world->paths[!host],
                                           .faults = faults,
                                           .rng = rng,
                                           .frames = &world->frames,
                                           .now_ns = &world->now_ns,
                                           .device_mtu = world->stacks[host]->options.device.mtu};
    }
}

/* Most streams cross the end of the sequence space. */
static void start_near_wrap(struct world *world, struct tcp_connection *connection,
                            int64_t total_bytes)
{
    if (!rng_one_in(&world->rng, 4))
        connection->send_base = -(uint32_t)rng_between(&world->rng, 0, total_bytes + 1);
}

static void connect_end(struct world *world, struct end *end)
{
    end->connection = tcp_connect(world->stacks[end->host], address_of(!end->host),
                                  tcp_listener_port(end->other->listener));
    start_near_wrap(world, end->connection, end->total_bytes);
}

static void create_pair(struct world *world)
{
    struct rng *rng = &world->rng;
    struct end *pair = &world->ends[world->end_count];
    int client = (int)rng_between(rng, 0, 1);
    struct tcp_limits limits = {.send_bytes = maybe(rng, 4, 4 * KIB, MIB) ?: -1};

    limits.receive_bytes = maybe(rng, 3, 4 * KIB, MIB) ?: -1;
    for (int i = 0; i < 2; i++) {
        pair[i] =
            (struct end){.other = &pair[!i], .host = client ^ i, .leaves_at_bytes = INT64_MAX};
        pair[i].total_bytes = rng_one_in(rng, 8) ? 0 : rng_scaled(rng, 1000, 2 * MIB);
        pair[i].stalls = maybe(rng, 3, 20, 1000);
    }
    if (rng_one_in(rng, 8)) {
        pair[client].leaves_at_bytes = rng_between(rng, 0, pair[!client].total_bytes);
        pair[0].may_fail = pair[1].may_fail = true;
    }
    pair[1].listener = tcp_listen(world->stacks[!client], FIRST_PORT + world->end_count, limits);
    world->end_count += 2;
    connect_end(world, &pair[0]);
}

static void check_bytes(const struct world *world, struct end *end, struct slice bytes)
{
    if (bytes.size > 0 &&
        memcmp(bytes.data, pattern()->data + end->read_bytes % PATTERN_PERIOD, bytes.size) != 0)
        fail_msg("seed %" PRIu64 ": wrong bytes after %" PRId64, world->seed, end->read_bytes);
    end->read_bytes += (int64_t)bytes.size;
    delivered_bytes += (int64_t)bytes.size;
}

static void end_fill(const struct world *world, struct end *end)
{
    check_bytes(world, end, slice_of(end->fill, tcp_end_fill(end->connection)));
    free(end->fill);
    end->fill = NULL;
}

static void read_some(struct world *world, struct end *end)
{
    while (world->now_ns >= end->stalled_until_ns) {
        if (end->fill != NULL && tcp_filled_bytes(end->connection) == 0)
            return;
        if (end->fill != NULL) {
            end_fill(world, end);
        } else if (rng_one_in(&world->rng, 3)) {
            size_t size = rng_scaled(&world->rng, 1, FILL_MAX_BYTES);

            tcp_fill(end->connection, end->fill = memory_allocate(size), size);
        } else if (tcp_status(end->connection).has_input) {
            check_bytes(world, end, tcp_read(end->connection));
        } else {
            return;
        }
        if (world->now_ns - world->start_ns < FAULTS_END_NS && rng_one_in(&world->rng, end->stalls))
            end->stalled_until_ns =
                world->now_ns + rng_scaled(&world->rng, NS_PER_MS, 30 * NS_PER_SECOND);
    }
}

static void write_some(struct world *world, struct end *end)
{
    if (tcp_status(end->connection).unsent_bytes > 0)
        return;
    if (end->given_bytes == end->total_bytes && !end->has_ended_output) {
        tcp_end_output(end->connection);
        end->has_ended_output = true;
    }
    for (int64_t count = rng_scaled(&world->rng, 1, 20); count > 0; count--) {
        int64_t size =
            MIN(rng_scaled(&world->rng, 1, 256 * KIB), end->total_bytes - end->given_bytes);

        tcp_send(end->connection, (struct piece){.buffer = pattern(),
                                                 .file = -1,
                                                 .position = end->given_bytes % PATTERN_PERIOD,
                                                 .size_bytes = size});
        end->given_bytes += size;
    }
}

static void finish(const struct world *world, struct end *end)
{
    end_fill(world, end);

    struct tcp_status status = tcp_status(end->connection);

    if (!end->may_fail && (status.failure != 0 || end->read_bytes != end->other->total_bytes))
        fail_msg("seed %" PRIu64 ": %s, after %" PRId64 " of %" PRId64 " bytes", world->seed,
                 strerror(-status.failure), end->read_bytes, end->other->total_bytes);
    tcp_close(end->connection);
    end->connection = NULL;
    end->is_done = true;
}

static bool is_open(struct world *world, struct end *end)
{
    if (end->listener != NULL && end->connection == NULL && !end->is_done)
        end->connection = tcp_accept(end->listener);
    if (end->connection == NULL || tcp_status(end->connection).is_opening)
        return false;
    /* A connect times out within seconds, which losses may use up. Then try again. */
    if (!end->has_opened && end->listener == NULL && end->connection->sender.cubic.cwnd == 0) {
        tcp_close(end->connection);
        connect_end(world, end);
        return false;
    }
    return end->has_opened = true;
}

static void act(struct world *world, struct end *end)
{
    if (!is_open(world, end))
        return;
    read_some(world, end);
    write_some(world, end);

    struct tcp_status status = tcp_status(end->connection);

    /* A closed connection has a minute to finish, so a stalled reader is waited for. */
    if (end->read_bytes >= end->leaves_at_bytes || status.failure != 0 ||
        (status.input_has_ended && end->has_ended_output &&
         world->now_ns >= end->stalled_until_ns &&
         (end->connection->sender.snd_una > end->total_bytes || end->may_fail ||
          world->now_ns - world->start_ns >= FAULTS_END_NS)))
        finish(world, end);
}

static void transmit(struct world *world, int host)
{
    struct tcp_stack *stack = world->stacks[host];
    struct tcp_packet packet;

    for (struct tcp_connection *each = stack->connections; each != NULL; each = each->hh.next)
        if (each->state == SYN_RECEIVED && each->sender.sent_ns == 0)
            start_near_wrap(world, each,
                            world->ends[each->flow.local_port - FIRST_PORT + 1].total_bytes);
    while (!rng_one_in(&world->rng, world->device_stalls) && tcp_output(stack, &packet))
        path_send(&world->paths[host], &packet);
    check_invariants(stack);
}

static void update_faults(struct world *world, struct path *path)
{
    struct path_faults *faults = &path->faults;

    if (world->now_ns - world->start_ns >= FAULTS_END_NS)
        faults->loss = faults->damage = faults->long_delay = 0;
    else if (faults->loss > 0 && rng_one_in(&world->rng, 3000))
        path->outage_until_ns =
            world->now_ns + rng_scaled(&world->rng, NS_PER_MS, 5 * NS_PER_SECOND);
}

/* Returns when there is next something to do. */
static int64_t step(struct world *world)
{
    int64_t next_ns = NEVER;

    for (int host = 0; host < 2; host++)
        tcp_set_time(world->stacks[host], world->now_ns);
    timer_heap_fire(&world->frames, world->now_ns);
    for (int host = 0; host < 2; host++)
        tcp_run_timers(world->stacks[host]);
    for (struct end *end = world->ends; end < world->ends + world->end_count; end++) {
        act(world, end);
        if (end->stalled_until_ns > world->now_ns)
            next_ns = MIN(next_ns, end->stalled_until_ns);
    }
    for (int host = 0; host < 2; host++) {
        update_faults(world, &world->paths[host]);
        transmit(world, host);
        next_ns = MIN(next_ns, tcp_may_have_output(world->stacks[host])
                                   ? world->now_ns + 10 * NS_PER_US
                                   : tcp_next_timer_ns(world->stacks[host]));
    }
    return MIN(next_ns, timer_heap_next_ns(&world->frames));
}

static void clean_up(struct world *world)
{
    for (struct end *end = world->ends; end < world->ends + world->end_count; end++) {
        if (!end->is_done && (end->has_opened || !end->may_fail))
            fail_msg("seed %" PRIu64 ": stuck at %" PRId64 " bytes", world->seed, end->read_bytes);
        if (end->listener != NULL)
            tcp_stop_listening(end->listener);
    }
    for (int host = 0; host < 2; host++) {
#define ADD(name) tally.name += tcp_counters(world->stacks[host])->name;
        TCP_COUNTERS(ADD)
        wraps += world->paths[host].wraps;
        assert_null(world->stacks[host]->connections);
        assert_null(world->stacks[host]->neighbours);
        tcp_destroy(world->stacks[host]);
    }
    VECTOR_FREE(&world->frames);
    assert_int_equal(pattern()->references, 1);
}

/* Returns a digest of all that was sent. */
static uint64_t run(uint64_t seed)
{
    struct world world = {.seed = seed, .rng = {seed}};

    world.now_ns = world.start_ns = rng_between(&world.rng, NS_PER_SECOND, INT64_MAX / 4);
    world.device_stalls = maybe(&world.rng, 3, 2, 50);
    create_host(&world, 0);
    create_host(&world, 1);
    create_paths(&world);
    for (int64_t pairs = rng_between(&world.rng, 1, PAIRS_MAX); pairs > 0; pairs--)
        create_pair(&world);
    /* A device is polled, so frames that are close together are seen at once. */
    for (int64_t next_ns; (next_ns = step(&world)) != NEVER;) {
        world.now_ns = MAX(next_ns, world.now_ns) + rng_scaled(&world.rng, 1, 20 * NS_PER_US);
        /* Only keep-alive can tell a side that the other has left, if the reset was lost. */
        if (world.now_ns - world.start_ns > RUN_LIMIT_NS)
            fail_msg("seed %" PRIu64 ": it never ends", seed);
    }
    clean_up(&world);
    return world.paths[0].digest ^ world.paths[1].digest;
}

static uint64_t number_from(const char *name, uint64_t otherwise)
{
    return getenv(name) != NULL ? strtoull(getenv(name), NULL, 10) : otherwise;
}

static void every_byte_arrives_once_and_nothing_is_left(void **state)
{
    uint64_t first = number_from("MILLRACE_FIRST_SEED", 1);
    uint64_t count = number_from("MILLRACE_SEEDS", DEFAULT_SEEDS);

    (void)state;
    for (uint64_t seed = first; seed < first + count; seed++)
        run(seed);
#define SHOW(name) print_message(#name "=%" PRId64 " ", tally.name);
    TCP_COUNTERS(SHOW)
    print_message("wraps=%" PRId64 " bytes=%" PRId64 "\n", wraps, delivered_bytes);
    assert_true(count < DEFAULT_SEEDS ||
                (wraps > 0 && tally.fast_recoveries > 0 && tally.timeouts > 0 &&
                 tally.window_probes > 0 && tally.mtu_reductions > 0 && tally.resets_in > 0 &&
                 tally.dropped_checksum > 0 && tally.dropped_no_room > 0));
}

static void a_seed_replays_exactly(void **state)
{
    (void)state;
    assert_int_equal(run(7), run(7));
    assert_int_not_equal(run(7), run(8));
}

/* Passes packets directly from one stack to the other, as devices with TSO and LRO would. */
static void pass_directly(struct tcp_stack *from, struct tcp_stack *to)
{
    for (struct tcp_packet packet; tcp_output(from, &packet);) {
        struct slice parts[1 + TCP_PARTS_MAX] = {packet.head};

        for (int i = 0; i < packet.part_count; i++)
            parts[1 + i] = slice_of(packet.parts[i].buffer->data + packet.parts[i].position,
                                    packet.parts[i].size_bytes);
        tcp_input(to, &(struct tcp_frame){.parts = parts,
                                          .part_count = 1 + packet.part_count,
                                          .is_verified = true});
    }
}

static void a_stream_outlasts_the_whole_sequence_space(void **state)
{
    struct world world = {.now_ns = NS_PER_SECOND};
    struct end reader = {0};

    (void)state;
    for (int host = 0; host < 2; host++) {
        struct tcp_options options = {.device = {{0}, 1500, TCP_PARTS_MAX, true, 64000},
                                      .address = address_of(host),
                                      .netmask = 0xffffff00,
                                      .gateway = 0,
                                      .receive_budget_bytes = 64 * MIB,
                                      .send_budget_bytes = 64 * MIB};

        mac_of(options.address, options.device.mac);
        world.stacks[host] = tcp_create(&options, world.now_ns);
    }

    struct tcp_listener *listener = tcp_listen(
        world.stacks[1], FIRST_PORT, (struct tcp_limits){.send_bytes = -1, .receive_bytes = -1});
    struct tcp_connection *writer = tcp_connect(world.stacks[0], address_of(1), FIRST_PORT);

    for (int rounds = 0; reader.read_bytes < 4 * GIB + 100 * MIB; rounds++) {
        assert_true(rounds < 10000);
        if (tcp_status(writer).unsent_bytes == 0)
            tcp_send(writer, (struct piece){.buffer = pattern(),
                                            .file = -1,
                                            .position = 0,
                                            .size_bytes = PATTERN_PERIOD});
        pass_directly(world.stacks[0], world.stacks[1]);
        reader.connection = reader.connection ?: tcp_accept(listener);
        while (reader.connection != NULL && tcp_status(reader.connection).has_input)
            check_bytes(&world, &reader, tcp_read(reader.connection));
        pass_directly(world.stacks[1], world.stacks[0]);
    }
    tcp_close(writer);
    tcp_close(reader.connection);
    tcp_stop_listening(listener);
    tcp_destroy(world.stacks[0]);
    tcp_destroy(world.stacks[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_arrives_once_and_nothing_is_left),
        cmocka_unit_test(a_seed_replays_exactly),
        cmocka_unit_test(a_stream_outlasts_the_whole_sequence_space),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
