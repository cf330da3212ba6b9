/*
 * A whole cluster in one thread, from a seed: real brokers on simulated machines, a simulated
 * network and etcd between them, and clients that speak Kafka's protocol. That is called a world. A
 * run of it has faults for a while, then heals, and then audits every replica.
 *
 * The parties on the network are called nodes, and are numbered: first the brokers' hosts, then the
 * clients, and then etcd.
 *
 * The files:
 * - world.c runs a seed, host.c starts, stops and crashes brokers, and network.c and etcd.c connect
 *   them.
 * - random_faults.c, single_faults.c and script.h are the three ways of choosing faults.
 *   corruption.c flips bits on disk, and health_faults.c fills, slows or hangs disks and stalls
 * shards.
 * - client.h is the base of the clients: producer.c, readers.c, operator.c and txn_workload.h.
 * - ledger.h records what clients were told, invariants.c checks inside the brokers as they run,
 *   and audit.c reads every replica at the end.
 */
#pragma once

#include "machine.h"
#include "millrace/broker/broker.h"
#include "millrace/metadata/entries.h"

#define TOPIC "t"
#define SECONDS(count) ((int64_t)(count)*1000 * NS_PER_MS)

enum {
    HOSTS_MAX = 4,
    /* The two nodes that are not brokers' hosts. */
    CLIENTS = HOSTS_MAX,
    ETCD,
    NODE_COUNT,
    PARTITIONS_MAX = 3,
    SHARDS_MAX = 2,
    FIRST_PORT = 9000,
    FIRST_SEED_WITH_TRANSACTIONS = 1000000,  /* from here on, a seed has transactions too */
    FIRST_SEED_WITH_SINGLE_FAULTS = 2000000, /* from here on, it has one fault at a time */
    DISK_CAPACITY_BYTES = 256 * MIB,
    SLOW_FOLDER_NS = 900 * NS_PER_MS, /* not quite long enough for the disk to count as hung */
};

enum health_fault {
    FAULT_FULL_DISK,
    FAULT_HUNG_WRITES,
    FAULT_HUNG_DISK,
    FAULT_HUNG_HELPERS,
    FAULT_STUCK_SHARD,
    HEALTH_FAULT_COUNT,
};

/* The shape of the cluster and its workload, as chosen by a seed or by a script. */
struct plan {
    int host_count;
    int partition_count;
    int replication_factor; /* with -1 it grows, and the last brokers join late */
    bool has_durability_written;
    bool is_compacted;
    bool has_operator; /* a client reassigns, elects leaders and deletes records */
    bool has_corruption;
    bool has_transactions;
    bool has_single_faults;
    bool has_one_shard; /* on each broker, so that partitions with one leader share a fetcher */
    /* Each partition has a producer with acks=1, and none of its records may be lost. */
    bool has_acks_one;
    int64_t faults_end_ns; /* how long the random faults go on */
};

struct world;

/* Injects a world's faults, in place of random ones. The audit follows when it returns. */
typedef void world_script(struct world *world);

/*
 * One run of a broker, or the process that holds all the clients. A process that has crashed is cut
 * off from the network and its disk, and is then stopped cleanly so that it can be freed.
 */
struct process {
    struct machine machine;
    struct world *world;
    int node;
    int64_t next_turn_ns;
    int64_t paused_until_ns;
    bool has_hung;                 /* its disk has hung at some time */
    int64_t health_fault_until_ns; /* when its health fault ends, or 0 if it has none */
    bool loses_power;              /* when it crashes */
    int64_t flush_ns;              /* if it is not 0, every asynchronous flush takes this long */
    /* If it is not NULL, asynchronous operations on that folder's files take SLOW_FOLDER_NS. */
    const char *slow_folder;
    bool is_dead;
    bool is_stopping;

    struct config config;
    struct loop *main;
    struct shard_loops loops[SHARDS_MAX];
    struct broker_security security;
    struct broker_options options;
    struct folder folder;
    struct listener_socket listener_socket;
    struct broker *broker;
    bool is_ready;
};

/* A machine that a broker runs on. The broker's id is the node's number plus one. */
struct host {
    struct config config;
    struct process *process; /* NULL while it is down; `media` then holds its disk */
    struct media media;
    int64_t start_ns;
    int64_t lost_run; /* this run and those before it have lost acknowledged records */
};

struct world {
    uint64_t seed;
    struct rng rng;
    struct plan plan;
    world_script *script; /* NULL if the faults are random */
    int64_t now_ns;
    uint64_t trace;         /* a digest of every turn, to show that a seed replays */
    bool faults_have_ended; /* the faults have ended, and clients finish their work */
    char problem[512];

    struct host hosts[HOSTS_MAX];
    struct process *clients;
    VECTOR(struct process *) processes;
    int64_t cut_until_ns[NODE_COUNT][NODE_COUNT]; /* from, to */
    struct sim_network *network;
    struct etcd *etcd;
    struct ledger *ledger;
    struct invariants *invariants;
    struct txn_workload *txn_workload; /* NULL without transactions */
    VECTOR(struct client *) all_clients;
    int64_t peer_count;
    bool has_large_batches; /* in the last partition, too large for the journal */
    bool has_flipped_bit;
    bool has_elected_by_reports;
};

/* How often things have happened, over all seeds, so that a test can see that they did. */
struct tally {
    int64_t acknowledged, elections, longest_log_elections, wipes, power_losses, flipped_bits,
        moves, late_commits, committed, aborted, late_refusals, handovers, resumptions,
        health_faults[HEALTH_FAULT_COUNT];
};

extern struct tally tally;
extern bool is_verbose;

/* world.c */
/* Call it once. It sets `is_verbose` if MILLRACE_SEED is set, and makes an abort print its seed. */
void worlds_init(void);
/* The value of an environment variable, or `otherwise` if it is not set. */
uint64_t number_from(const char *variable, uint64_t otherwise);
/* Runs one seed with random faults, and returns its trace. `problem` is empty if all was well. */
uint64_t world_run(uint64_t seed, char problem[512]);
/* Runs one seed with a given plan and script. The seed still chooses delays and what clients do. */
uint64_t world_run_script(uint64_t seed, struct plan plan, world_script *script, char problem[512]);
/* world_fail records the first failure. world_note prints a line, but only for MILLRACE_SEED. */
void world_fail(struct world *world, const char *format, ...) PRINTF_LIKE(2);
void world_note(const struct world *world, const char *format, ...) PRINTF_LIKE(2);
void world_wait(struct world *world, int64_t duration_ns);
/* Gives one thread a turn, or moves the clock to the next event, but not past the limit. */
void world_step(struct world *world, int64_t limit_ns);
struct process *world_add_process(struct world *world, int node, struct media media);
struct loop *process_add_loop(struct process *process, int64_t slowness_ns);
void process_schedule(struct thread *thread, int64_t due_ns, void (*run)(void *), void *argument);

/*
 * Runs until the condition holds, which it tests after every turn of every thread. It is false if
 * the time runs out first, or the world has failed.
 */
#define WORLD_WAIT_UNTIL(world, condition, most_ns)                                          \
    ({                                                                                       \
        int64_t wait_end_ns = (world)->now_ns + (most_ns);                                   \
        while ((world)->problem[0] == '\0' && !(condition) && (world)->now_ns < wait_end_ns) \
            world_step(world, wait_end_ns);                                                  \
        (world)->problem[0] == '\0' && (condition);                                          \
    })

static inline struct process *process_of(const struct thread *thread)
{
    return CONTAINER_OF(thread->machine, struct process, machine);
}

static inline struct thread *thread_of_loop(const struct loop *loop)
{
    return CONTAINER_OF(loop_io(loop), struct thread, io);
}

static inline bool world_is_cut(const struct world *world, int from, int to)
{
    return world->cut_until_ns[from][to] > world->now_ns;
}

/* host.c */
void hosts_init(struct world *world);
void hosts_free(struct world *world);
void host_start(struct world *world, int node);
void host_stop(struct process *process);
void host_crash(struct process *process, bool loses_power);
/*
 * Call it after each turn. It deals with a crash, and returns false once it has freed the process.
 */
bool host_after_turn(struct process *process);

/* network.c */
struct network *network_create(struct thread *thread);
/* Closes a process's connections. After a power loss, their peers are not told. */
void network_drop(struct process *process);
void network_init(struct world *world);
void network_free(struct world *world);

/* etcd.c */
struct etcd_faults {
    int64_t down_until_ns;
    int64_t flaky_until_ns;             /* replies are lost and late, and so are requests */
    int64_t lossy_until_ns;             /* watches skip changes */
    int64_t silent_until_ns[HOSTS_MAX]; /* that broker's watch reports nothing */

    /* These are for scripts. Each affects one broker's watch, and is off while it is zero. */
    const char *skipped_key[HOSTS_MAX]; /* it reports no change to this key */
    int64_t last_revision[HOSTS_MAX];   /* it reports nothing later */
};

void etcd_init(struct world *world);
void etcd_free(struct world *world);
struct store *etcd_connect(struct process *process);
struct etcd_faults *etcd_faults(const struct world *world);
/* Expires leases and applies delayed requests. Returns when it must next be called. */
int64_t etcd_tick(struct world *world);
void etcd_expire_all(struct world *world);
/* These two read the store as it is now. They return null if there is no such key or partition. */
struct slice etcd_get(const struct world *world, const char *key);
const struct partition_state *etcd_partition(const struct world *world, const char *topic,
                                             int32_t index);
/* The controller's node, or -1 while there is none. */
int etcd_controller(const struct world *world);
int64_t etcd_revision(const struct world *world);

/* invariants.c */
void invariants_init(struct world *world);
void invariants_free(struct world *world);
void invariants_check(struct world *world);
void invariants_check_write(struct process *writer, const struct partition_state *old,
                            const struct partition_state *state);
/* NULL if that broker is down, or has no such replica. */
struct partition *host_replica(const struct world *world, int node, const char *topic,
                               int32_t index);

static inline struct partition *host_partition(const struct world *world, int node, int32_t index)
{
    return host_replica(world, node, TOPIC, index);
}

/* health_faults.c */
void health_fault_start(struct process *process, enum health_fault fault, int64_t until_ns);
void health_fault_end(struct process *process);
/* Stands in for the simulated disk's `start`, to apply a process's `flush_ns` and `slow_folder`. */
void health_fault_start_operation(struct disk *disk, struct disk_operation *operation);

/* single_faults.c: like world_run, but with one fault at a time. */
uint64_t single_faults_run(uint64_t seed, char problem[512]);

/* random_faults.c, corruption.c and audit.c */
void random_faults_inject(struct world *world);
void corruption_flip_bit(struct world *world, int node);
void audit_run(struct world *world);
