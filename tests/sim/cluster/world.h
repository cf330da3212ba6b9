/*
 * A whole cluster in one thread, from a seed: real brokers on simulated machines, with a simulated
 * network and etcd between them, and clients that speak Kafka's protocol.
 *
 *   host.c      starts, stops and crashes brokers       trouble.c   chooses the faults
 *   network.c   streams, with one-way partitions        rot.c       flips bits
 *   etcd.c      the store, with its own faults          client.c    what every client shares
 *   ledger.c    what clients were told                  watchdog.c  checks inside the brokers
 *   audit.c     checks every replica at the end         deals.h     transactions
 *   sickness.c  full and hung disks, stuck shards       episodes.c  one fault at a time
 *   script.h    steps for scripted faults
 */
#pragma once

#include "machine.h"
#include "millrace/broker/broker.h"
#include "millrace/metadata/entries.h"

#define TOPIC "t"
#define SECONDS(count) ((int64_t)(count)*1000 * NS_PER_MS)

enum {
    HOSTS_MAX = 4,
    /* The other two ends that a partition can cut. */
    CLIENTS = HOSTS_MAX,
    ETCD,
    PLACES,
    PARTITIONS_MAX = 3,
    SHARDS_MAX = 2,
    FIRST_PORT = 9000,
    FIRST_SEED_WITH_DEALS = 1000000,    /* from here on, a world has transactions too */
    FIRST_SEED_WITH_EPISODES = 2000000, /* and from here on, it has episodes instead */
    DISK_CAPACITY_BYTES = 256 * MIB,
};

enum sickness {
    SICKNESS_FULL_DISK,
    SICKNESS_HUNG_WRITES,
    SICKNESS_HUNG_DISK,
    SICKNESS_HUNG_HELPERS,
    SICKNESS_STUCK_SHARD,
    SICKNESS_COUNT,
};

/* What a seed has chosen, or a script. */
struct plan {
    int host_count;
    int partition_count;
    int factor; /* -1: it grows, and the last brokers join late */
    bool is_written;
    bool is_compacted;
    bool has_operator;
    bool has_rot;
    bool has_deals;
    bool has_episodes;
    bool has_acks_one; /* each partition has a producer with acks=1, and none of its records may be
                          lost */
    int64_t trouble_ns;
};

struct world;

/* Makes a world's faults in place of the dice. The audit follows when it returns. */
typedef void world_script(struct world *world);

/* One run of a program. After a crash it is cut off, and stops unseen so that it can be freed. */
struct process {
    struct machine machine;
    struct world *world;
    int place;
    int64_t next_turn_ns;
    int64_t paused_until_ns;
    bool has_hung;         /* its disk, at any time */
    int64_t sick_until_ns; /* 0 while it is well */
    bool loses_power;      /* when it crashes */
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

/* A machine that a broker runs on. Its broker's id is its place plus one. */
struct host {
    struct config config;
    struct process *process; /* NULL while it is down, and then the media are here */
    struct media media;
    int64_t start_ns;
    int64_t lost_run; /* this run and those before it have lost acknowledged records */
};

struct world {
    uint64_t seed;
    struct dice dice;
    struct plan plan;
    world_script *script; /* NULL if the dice choose the faults */
    int64_t now_ns;
    uint64_t trace; /* a digest of every turn, to show that a seed replays */
    bool is_calm;
    char problem[512];

    struct host hosts[HOSTS_MAX];
    struct process *clients;
    VECTOR(struct process *) processes;
    int64_t cut_until_ns[PLACES][PLACES]; /* from, to */
    struct wires *wires;
    struct etcd *etcd;
    struct ledger *ledger;
    struct watchdog *watchdog;
    struct deals *deals; /* NULL without transactions */
    VECTOR(struct client *) all_clients;
    int64_t peer_count;
    bool has_rotted;
    bool has_elected_by_reports;
};

/* How often things have happened, over all seeds, so that a test can see that they did. */
struct tally {
    int64_t acknowledged, elections, longest_log_elections, wipes, power_losses, flipped_bits,
        moves, late_commits, committed, aborted, late_refusals, handovers, resumptions,
        sicknesses[SICKNESS_COUNT];
};

extern struct tally tally;
extern bool is_verbose;

/* world.c */
/* Called once. It sets `is_verbose` if MILLRACE_SEED is set, and has an abort name its seed. */
void worlds_init(void);
/* The value of an environment variable. */
uint64_t number_from(const char *variable, uint64_t otherwise);
/* Returns the trace. `problem` is empty if all was well. */
uint64_t world_run(uint64_t seed, char problem[512]);
/* The same with a given plan and faults. The seed still chooses every delay, and what clients do.
 */
uint64_t world_run_script(uint64_t seed, struct plan plan, world_script *script, char problem[512]);
void world_fail(struct world *world, const char *format, ...) PRINTF_LIKE(2);
void world_note(const struct world *world, const char *format, ...) PRINTF_LIKE(2);
void world_wait(struct world *world, int64_t duration_ns);
/* Gives one thread a turn, or moves the clock to the next event, but not past the limit. */
void world_step(struct world *world, int64_t limit_ns);
struct process *world_add_process(struct world *world, int place, struct media media);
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
void host_start(struct world *world, int place);
void host_stop(struct process *process);
void host_crash(struct process *process, bool loses_power);
/* After each of its turns. False once it has been freed. */
bool host_tend(struct process *process);

/* network.c */
struct network *network_create(struct thread *thread);
/* Its connections are reset or, after a power loss, fall silent. */
void network_drop(struct process *process);
void wires_init(struct world *world);
void wires_free(struct world *world);

/* etcd.c */
struct etcd_faults {
    int64_t down_until_ns;
    int64_t flaky_until_ns;             /* replies are lost and late, and so are requests */
    int64_t lossy_until_ns;             /* watches skip changes */
    int64_t silent_until_ns[HOSTS_MAX]; /* that broker's watch */

    /* These are for scripts. Each is of one broker's watch, and is off while it is zero. */
    const char *skipped_key[HOSTS_MAX]; /* it reports no change to this key */
    int64_t last_revision[HOSTS_MAX];   /* it reports nothing later */
};

void etcd_init(struct world *world);
void etcd_free(struct world *world);
struct store *etcd_connect(struct process *process);
struct etcd_faults *etcd_faults(const struct world *world);
/* Ends leases and lands late requests. Returns when it is next needed. */
int64_t etcd_tick(struct world *world);
void etcd_expire_all(struct world *world);
/* As they are in the store now. NULL if there is none. */
struct slice etcd_get(const struct world *world, const char *key);
const struct partition_state *etcd_partition(const struct world *world, const char *topic,
                                             int32_t index);
/* The controller's place, or -1 while there is none. */
int etcd_controller(const struct world *world);
int64_t etcd_revision(const struct world *world);

/* watchdog.c */
void watchdog_init(struct world *world);
void watchdog_free(struct world *world);
void watchdog_check(struct world *world);
void watchdog_check_write(struct process *writer, const struct partition_state *old,
                          const struct partition_state *state);
/* NULL if that broker is down, or has no such replica. */
struct partition *host_replica(const struct world *world, int place, const char *topic,
                               int32_t index);

static inline struct partition *host_partition(const struct world *world, int place, int32_t index)
{
    return host_replica(world, place, TOPIC, index);
}

/* sickness.c */
void sickness_cause(struct process *process, enum sickness sickness, int64_t until_ns);
void sickness_cure(struct process *process);

/* episodes.c: like world_run. */
uint64_t episodes_run(uint64_t seed, char problem[512]);

/* trouble.c, rot.c and audit.c */
void trouble_make(struct world *world);
void rot_flip_bit(struct world *world, int place);
void audit_run(struct world *world);
