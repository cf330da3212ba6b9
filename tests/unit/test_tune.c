/*
 * `millrace tune` on large servers, each laid out in a folder as sysfs has it, and the conclusions
 * that it draws from the kernel's counters.
 */
#include "cli/commands/tune/tune.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cmocka.h>

static char sys[64];
static struct cpu_topology topology;

static char *make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    return path;
}

static void put(const char *folder, const char *name, int number)
{
    char *path = make_parents(memory_format("%s/%s/%s", sys, folder, name));
    FILE *file = fopen(path, "we");

    fprintf(file, "%d%s\n", number, strstr(name, "list") != NULL ? ",9999" : "");
    fclose(file);
    free(path);
}

static void link_to(const char *name, const char *target)
{
    char *from = make_parents(memory_format("%s/%s", sys, name)),
         *to = make_parents(memory_format("%s/%s/", sys, target));

    assert_int_equal(symlink(to, from), 0);
    free(from);
    free(to);
}

/* A node of NO_NODE is one that the kernel does not name. */
static void make_cpu(int cpu, int core, int node)
{
    char folder[64], name[32];

    snprintf(folder, sizeof(folder), "devices/system/cpu/cpu%d", cpu);
    snprintf(name, sizeof(name), "node%d/id", node);
    put(folder, "topology/thread_siblings_list", core);
    if (node != NO_NODE)
        put(folder, name, 0);
    topology_add_cpu(&topology, sys, cpu);
}

/* Siblings are numbered after all the cores. Some firmware deals the cores to the nodes in turn. */
static void make_server(int cores, int threads, int nodes, bool is_dealt)
{
    for (int cpu = 0; cpu < cores * threads; cpu++) {
        int core = cpu % cores;

        make_cpu(cpu, core, is_dealt ? core % nodes : core / (cores / nodes));
    }
}

static void assert_list(int_vector numbers, const char *expected)
{
    char *text = cpus_format(&numbers);

    assert_string_equal(text, expected);
    free(text);
    VECTOR_FREE(&numbers);
}

static void assert_seats(int count, const char *shards, const char *generator, bool is_shared)
{
    topology_rank(&topology);

    struct cpu_assignment assignment = topology_assign(&topology, count);

    assert_list(assignment.shards, shards);
    assert_list(assignment.generator, generator);
    assert_int_equal(assignment.is_shared, is_shared);
}

static int set_up(void **state)
{
    (void)state;
    topology = (struct cpu_topology){.quota = INT64_MAX, NO_NODE, NO_NODE};
    snprintf(sys, sizeof(sys), "/tmp/sysfs-XXXXXX");
    return mkdtemp(sys) == NULL;
}

static int tear_down(void **state)
{
    (void)state;
    VECTOR_FREE(&topology.cpus);
    folder_remove(sys);
    return 0;
}

static void two_sockets_of_64_cores_in_eight_nodes(void **state)
{
    struct error error;

    (void)state;
    make_server(128, 2, 8, false);
    put("devices/pci0000:c0/0000:c1:00.0", "numa_node", 5);
    link_to("devices/virtual/net/bond0/lower_eth0", "devices/pci0000:c0/0000:c1:00.0/net/eth0");
    link_to("class/net/bond0", "devices/virtual/net/bond0");
    put("devices/pci0000:40/0000:41:00.0", "numa_node", 2);
    link_to("devices/virtual/block/md0/slaves/nvme0n1p1",
            "devices/pci0000:40/0000:41:00.0/nvme/nvme0/nvme0n1/nvme0n1p1");
    link_to("dev/block/9:0", "devices/virtual/block/md0");
    assert_true(topology_find_nic_node(sys, "bond0", &topology.nic_node, &error));
    topology.disk_node = topology_find_disk_node(sys, makedev(9, 0));

    assert_int_equal(topology_count_cores(&topology), 128);
    assert_int_equal(topology_count_nodes(&topology), 8);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,64,128");
    assert_seats(4, "80-83", "84-91", false);
    assert_seats(32, "32-47,80-95", "0-31,48-79", false);
    assert_seats(128, "0-127", "128-255", false);
}

static void two_sockets_whose_cores_alternate(void **state)
{
    (void)state;
    make_server(56, 2, 2, true);
    assert_seats(3, "2,4,6", "8,10,12,14,16,18", false);
    topology.disk_node = 1;
    assert_seats(2, "1,3", "5,7,9,11", false);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,56");
}

/* The next three are real machines, numbered as in the lscpu outputs that util-linux has kept. */
static void recorded_two_epyc_7451(void **state)
{
    (void)state;
    make_server(48, 2, 8, false); /* node 3 has 18-23 and 66-71 */
    topology.nic_node = 3;
    topology.disk_node = 6;
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16,32,48");
    assert_seats(4, "18-21", "22-23,36-41", false);
    assert_seats(8, "18-23,36-37", "0-11,38-41", false);
    assert_seats(48, "0-47", "48-95", false);
}

/* Its cores are dealt to four sockets in turn, and only the even CPUs are in a node. */
static void recorded_four_xeon_x7550(void **state)
{
    (void)state;
    for (int cpu = 0; cpu < 64; cpu++)
        make_cpu(cpu, cpu % 32, cpu % 2 == 0 ? 0 : NO_NODE);
    topology.nic_node = 0;
    assert_int_equal(topology_count_cores(&topology), 32);
    assert_int_equal(topology_count_nodes(&topology), 1);
    assert_seats(4, "2,4,6,8", "10,12,14,16,18,20,22,24", false);
}

/* Each core's four threads are neighbours. */
static void recorded_power7_of_16_cores(void **state)
{
    (void)state;
    for (int cpu = 0; cpu < 64; cpu++)
        make_cpu(cpu, cpu / 4 * 4, 0);
    assert_list(topology_shard_counts(&topology), "1-2,4,8,16");
    assert_seats(2, "4,8", "12,16,20,24", false);
}

static void a_container_with_a_quota_and_some_of_the_cpus(void **state)
{
    (void)state;
    make_server(32, 2, 1, false);
    topology.cpus.count = 0;
    for (const int *cpu = (int[]){8, 9, 40, 41, 50, -1}; *cpu >= 0; cpu++)
        topology_add_cpu(&topology, sys, *cpu);
    assert_list(topology_shard_counts(&topology), "1-3");
    assert_seats(2, "8-9", "50", false);
    assert_seats(3, "8-9,50", "40-41", false);
    topology.quota = 2;
    assert_list(topology_shard_counts(&topology), "1-2");
    assert_seats(2, "8-9", "50", true);
}

static void a_machine_that_says_nothing(void **state)
{
    struct error error;

    (void)state;
    topology_add_cpu(&topology, sys, 0);
    assert_int_equal(topology_find_disk_node(sys, makedev(0, 40)), NO_NODE);
    assert_false(topology_find_nic_node(sys, "eth0", &topology.nic_node, &error));
    assert_seats(1, "0", "0", true);
}

static void put_text(const char *name, const char *text)
{
    char *path = make_parents(memory_format("%s/%s", sys, name));
    FILE *file = fopen(path, "we");

    fputs(text, file);
    fclose(file);
    free(path);
}

static void assert_near(double figure, double expected)
{
    assert_float_equal(figure, expected, 0.001);
}

/* Over ten seconds, the broker is on CPU 2 and the generator on CPU 0. CPU 1 is offline. */
static void the_kernels_counters_become_evidence(void **state)
{
    char *mounts = memory_format("1 1 0:1 / %s/v1 rw - cgroup cgroup rw,cpu,cpuacct\n"
                                 "2 1 0:2 / %s/v2 rw - cgroup2 cgroup2 rw\n",
                                 sys, sys);
    struct cpu_assignment cpus = {.shards = {(int[]){2}, 1}, .generator = {(int[]){0}, 1}};
    struct counter_sources sources = {
        .proc = sys, .sys = sys, .devices = &(device_vector){(dev_t[]){makedev(8, 1)}, 1}};

    (void)state;
    put_text("self/mountinfo", mounts);
    put_text("self/cgroup", "1:cpu,cpuacct:/\n0::/pod/broker\n");
    put_text("stat", "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 0 0 0 100 0 0 0 0 0 0\n"
                     "cpu2 0 0 0 100 0 0 0 0 0 0\nintr 5\n");
    put_text("dev/block/8:1/stat", "0 0 0 0 0 0 0 0 0 0 0\n");

    struct host_counters before = counters_read(&sources);

    put_text("stat", "cpu  9 9 9 9 9 9 9 9 9 9\ncpu0 1 0 1 600 200 0 0 0 0 0\n"
                     "cpu2 1 0 1 150 0 20 30 100 0 0\nintr 5\n");
    put_text("dev/block/8:1/stat", "  9 0 1000000 0   9 0 3000000 0   0 10000 2000 0 0\n");
    put_text("0/io", "rchar: 1\nread_bytes: 48000000\nwrite_bytes: 1000000000\n"
                     "cancelled_write_bytes: 7\n");
    put_text("v1/cpu.stat", "nr_throttled 3\nthrottled_time 1000000000\n");
    put_text("v2/pod/cpu.stat", "nr_throttled 3\nthrottled_usec 3000000\n");

    struct host_counters after = counters_read(&sources);

    after.now_seconds = before.now_seconds + 10;
    after.broker_seconds = 4;
    after.generator_seconds = 3;

    struct trial_evidence evidence = counters_compare(&before, &after, &cpus);

    assert_near(evidence.shards.own, 0.4);
    assert_near(evidence.shards.others, 0.4);
    assert_near(evidence.shards.stolen, 0.1);
    assert_near(evidence.shards.least_idle, 0.05);
    assert_near(evidence.generator.others, 0);
    assert_near(evidence.generator.least_idle, 0.7);
    assert_near(evidence.throttled, 0.2);
    /* The device claims to have been busy throughout, but its requests took two seconds in all. */
    assert_true(evidence.knows_disk);
    assert_near(evidence.disk_busy, 0.2);
    assert_near(evidence.other_disk_mb_per_s, 100);

    /* On the same CPU, neither side counts as another process. */
    cpus.generator = cpus.shards;
    evidence = counters_compare(&before, &after, &cpus);
    assert_true(evidence.has_same_cpus);
    assert_near(evidence.shards.others, 0.1);
    counters_free(&before);
    counters_free(&after);
    free(mounts);
}

static void a_kernel_without_counters_gives_no_limit(void **state)
{
    struct cpu_assignment cpus = {.shards = {(int[]){1}, 1}, .generator = {(int[]){0}, 1}};
    struct counter_sources sources = {
        .proc = sys, .sys = sys, .devices = &(device_vector){(dev_t[]){makedev(0, 40)}, 1}};
    struct host_counters before = counters_read(&sources), after = counters_read(&sources);

    (void)state;
    after.now_seconds++;

    struct trial_evidence evidence = counters_compare(&before, &after, &cpus);

    assert_false(evidence.knows_disk);
    assert_int_equal(evidence_disturbances(&evidence), 0);
    assert_int_equal(evidence_limit(&evidence), LIMIT_UNCLEAR);
    counters_free(&before);
    counters_free(&after);
}

static const struct cpu_use waiting = {.own = 0.4, .least_idle = 0.6}, full = {.own = 0.97};
static const struct cpu_use crowded = {.own = 0.5, .others = 0.5};

/* The disk is busy in all of these, as it nearly always is under a broker that flushes. */
static struct trial_evidence evidence_of(struct cpu_use shards, struct cpu_use generator)
{
    return (struct trial_evidence){.shards = shards,
                                   .generator = generator,
                                   .knows_disk = true,
                                   .disk_busy = 0.95,
                                   .own_disk_mb_per_s = 500};
}

static enum limit limit_of(struct cpu_use shards, struct cpu_use generator)
{
    struct trial_evidence evidence = evidence_of(shards, generator);

    return evidence_limit(&evidence);
}

static void the_side_that_filled_its_cpus_is_the_limit(void **state)
{
    struct trial_evidence shared =
        evidence_of((struct cpu_use){.own = 0.6}, (struct cpu_use){.own = 0.35});

    (void)state;
    assert_int_equal(limit_of(full, waiting), LIMIT_SHARDS);
    assert_int_equal(limit_of(waiting, full), LIMIT_GENERATOR);
    assert_int_equal(evidence_limit(&shared), LIMIT_UNCLEAR);
    shared.has_same_cpus = true;
    assert_int_equal(evidence_limit(&shared), LIMIT_GENERATOR);
    shared.shards.own = 0.8;
    shared.generator.own = 0.1;
    assert_int_equal(evidence_limit(&shared), LIMIT_SHARDS);
}

static void the_disk_is_not_blamed_for_cpus_that_were_taken(void **state)
{
    struct trial_evidence throttled = evidence_of(waiting, waiting);

    (void)state;
    assert_int_equal(limit_of(crowded, waiting), LIMIT_OTHERS);
    assert_int_equal(limit_of(waiting, crowded), LIMIT_OTHERS);
    assert_int_equal(limit_of((struct cpu_use){.own = 0.6, .stolen = 0.35}, waiting), LIMIT_STEAL);
    assert_int_equal(limit_of((struct cpu_use){.others = 0.3, .least_idle = 0.3}, waiting),
                     LIMIT_UNCLEAR);
    assert_int_equal(limit_of(waiting, (struct cpu_use){.stolen = 0.2, .least_idle = 0.3}),
                     LIMIT_UNCLEAR);
    /* One CPU of many is full, with a hot shard or with another process. */
    assert_int_equal(limit_of((struct cpu_use){.own = 0.4, .others = 0.02}, waiting),
                     LIMIT_UNCLEAR);
    throttled.throttled = 0.4;
    assert_int_equal(evidence_limit(&throttled), LIMIT_THROTTLING);
}

static void the_disk_is_the_limit_only_if_the_trial_kept_it_busy(void **state)
{
    struct trial_evidence busy = evidence_of(waiting, waiting), idle = busy, unknown = busy,
                          shared = busy;

    (void)state;
    idle.disk_busy = 0.3;
    unknown.knows_disk = false;
    shared.other_disk_mb_per_s = 400;
    assert_int_equal(evidence_limit(&busy), LIMIT_DISK);
    assert_int_equal(evidence_disturbances(&busy), 0);
    assert_int_equal(evidence_limit(&idle), LIMIT_UNCLEAR);
    assert_int_equal(evidence_limit(&unknown), LIMIT_UNCLEAR);
    assert_int_equal(evidence_limit(&shared), LIMIT_OTHERS);
    assert_int_equal(evidence_disturbances(&shared), DISTURBED_BY_DISK_USE);
}

static void most_trials_must_agree_on_the_limit(void **state)
{
    const struct trial trials[] = {{.mb_per_s = 900, .evidence = evidence_of(full, waiting)},
                                   {.mb_per_s = 700, .evidence = evidence_of(waiting, waiting)},
                                   {.mb_per_s = 800, .evidence = evidence_of(waiting, waiting)},
                                   {.mb_per_s = 400, .evidence = evidence_of(crowded, waiting)}};
    struct shard_result split = trials_summarise(1, trials, 2),
                        agreed = trials_summarise(1, trials, 3),
                        disturbed = trials_summarise(1, trials + 1, 3);

    (void)state;
    assert_int_equal(split.limit, LIMIT_UNCLEAR);
    assert_near(split.mb_per_s.median, 800);
    assert_int_equal(agreed.limit, LIMIT_DISK);
    assert_int_equal(agreed.disturbances, 0);
    assert_int_equal(disturbed.limit, LIMIT_UNCLEAR);
    assert_int_equal(disturbed.disturbances, DISTURBED_BY_CPU_USE);
    assert_near(disturbed.mb_per_s.median, 700);
    assert_near(disturbed.mb_per_s.least, 400);
    assert_near(disturbed.mb_per_s.most, 800);
}

/* The rates are those of 1, 2 and 4 shards, each as its median, least and most. */
static void assert_choice(struct spread one, struct spread two, struct spread four, int shard_count,
                          bool is_within_spread)
{
    struct shard_result results[] = {{1, one}, {2, two}, {4, four}};
    struct shard_choice choice = results_choose(&(result_vector){results, COUNT_OF(results)});

    assert_int_equal(choice.chosen->shard_count, shard_count);
    assert_int_equal(choice.is_within_spread, is_within_spread);
}

static void more_shards_must_win_by_five_percent_and_by_more_than_the_spread(void **state)
{
    const struct spread slow = {500, 495, 505}, steady = {970, 965, 975};

    (void)state;
    assert_choice(slow, steady, (struct spread){1000, 995, 1005}, 2, false);
    assert_choice(slow, steady, (struct spread){1100, 1090, 1110}, 4, false);
    assert_choice(steady, slow, slow, 1, false);
    /* The ranges overlap, though the medians are further apart than either range is wide. */
    assert_choice(slow, (struct spread){900, 900, 990}, (struct spread){1000, 980, 1000}, 2, true);
    /* The ranges do not overlap, but one is wider than the difference. */
    assert_choice(slow, steady, (struct spread){1100, 1000, 1300}, 2, true);
    /* An erratic best count does not hide that two shards beat one. */
    assert_choice(slow, steady, (struct spread){1200, 400, 1300}, 2, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(two_sockets_of_64_cores_in_eight_nodes, set_up, tear_down),
        cmocka_unit_test_setup_teardown(two_sockets_whose_cores_alternate, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_two_epyc_7451, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_four_xeon_x7550, set_up, tear_down),
        cmocka_unit_test_setup_teardown(recorded_power7_of_16_cores, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_container_with_a_quota_and_some_of_the_cpus, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_machine_that_says_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_kernels_counters_become_evidence, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_kernel_without_counters_gives_no_limit, set_up,
                                        tear_down),
        cmocka_unit_test(the_side_that_filled_its_cpus_is_the_limit),
        cmocka_unit_test(the_disk_is_not_blamed_for_cpus_that_were_taken),
        cmocka_unit_test(the_disk_is_the_limit_only_if_the_trial_kept_it_busy),
        cmocka_unit_test(most_trials_must_agree_on_the_limit),
        cmocka_unit_test(more_shards_must_win_by_five_percent_and_by_more_than_the_spread),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
