/* The settings that are fitted to the machine: listeners, folders, shards and memory. */
#include "config_fixture.h"

#include <ftw.h>
#include <limits.h>
#include <pwd.h>
#include <sched.h>
#include <sys/stat.h>

static char scratch[] = "/tmp/millrace-config-XXXXXX";

static int enter_scratch(void **state)
{
    (void)state;
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int remove_scratch(void **state)
{
    (void)state;
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_listener(size_t index, const char *expected)
{
    const struct listener_config *listener = &config.listeners[index];
    char found[256];

    snprintf(found, sizeof(found), "%s [%s]:%d as [%s]:%d", listener->name, listener->host,
             listener->port, listener->advertised_host, listener->advertised_port);
    assert_string_equal(found, expected);
}

static void each_listener_gets_an_advertised_address(void **state)
{
    (void)state;
    assert_loads("listeners=plaintext://:0, in://[::1]:9093,\\\n OUT://0.0.0.0:9094,V6://[::]:1,\n"
                 "advertised.listeners=OUT://edge.example:19094,IN://:0\n"
                 "listener.security.protocol.map=IN:PLAINTEXT, out : plaintext,V6:PLAINTEXT");
    assert_int_equal(config.listener_count, 4);
    assert_listener(0, "PLAINTEXT []:0 as [box]:0");
    assert_listener(1, "IN [::1]:9093 as [box]:9093");
    assert_listener(2, "OUT [0.0.0.0]:9094 as [edge.example]:19094");
    assert_listener(3, "V6 [::]:1 as [box]:1");

    assert_loads("advertised.listeners=PLAINTEXT://edge.example:9092");
    assert_says("other machines cannot connect");
}

static void bad_listeners_are_refused(void **state)
{
    const char *const cases[][2] = {
        {"listeners=localhost:9092", "like PLAINTEXT://localhost:9092"},
        {"listeners=PLAINTEXT://a", "needs a port"},
        {"listeners=PLAINTEXT://[::1]", "needs a port"},
        {"listeners=PLAINTEXT://a:65536", "needs a port"},
        {"listeners=PLAINTEXT://<host>:1", "invalid host"},
        {"listeners=PLAINTEXT://a:1 B://b:2", "put commas"},
        {"listeners=PLAINTEXT://a:1,PLAINTEXT://b:2", "two listeners are named"},
        {"listeners=PLAINTEXT://a:1,B://:1\nlistener.security.protocol.map=B:PLAINTEXT", "share"},
        {"listeners=", "none for clients"},
        {"listeners=C://:1\ncontroller.listener.names=c", "none for clients"},
        {"listeners=IN://a:1", "add IN:PLAINTEXT"},
        {"listeners=SASL_SSL://a:1", "it needs ssl.keystore.location"},
        {"listeners=IN://a:1\nlistener.security.protocol.map=IN:SSL", "IN uses TLS"},
        {"listener.security.protocol.map=PLAINTEXT:SSL", "PLAINTEXT uses TLS"},
        {"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PLAINTEXT:SSL", "twice"},
        {"listeners=IN://a:1\nlistener.security.protocol.map=IN", "not NAME:PROTOCOL"},
        {"listeners=PLAINTEXT://0.0.0.0:1", "set advertised.listeners=PLAINTEXT://HOST:1"},
        {"listeners=PLAINTEXT://:1\nadvertised.listeners=PLAINTEXT://0.0.0.0:1", "line 2"},
        {"advertised.listeners=OUT://a:1", "not among the listeners"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void folders_become_absolute(void **state)
{
    char expected[PATH_MAX];

    (void)state;
    assert_loads("log.dir=/ignored\nlog.dirs=/my disk//a/, ./b ,");
    assert_int_equal(config.log_dir_count, 2);
    assert_string_equal(config.log_dirs[0], "/my disk/a");
    assert_non_null(getcwd(expected, sizeof(expected) - 2));
    memcpy(expected + strlen(expected), "/b", sizeof("/b"));
    assert_string_equal(config.log_dirs[1], expected);
    assert_string_equal(config.metadata_log_dir, "/my disk/a");

    assert_loads("log.dir=/a\nmetadata.log.dir=/m");
    assert_string_equal(config.log_dirs[0], "/a");
    assert_string_equal(config.metadata_log_dir, "/m");
}

static void bad_folders_are_refused(void **state)
{
    (void)state;
    assert_int_equal(symlink(".", "link"), 0);
    assert_refused("log.dirs=.,link", "the same folder");
    assert_refused("log.dirs=/a,/a/", "the same folder");
    assert_refused("log.dirs=", "needs 1 to 256 folders");
    assert_refused("log.dirs=~/a", "not expanded");
    assert_refused("metadata.log.dir=D:\\\\kafka", "Windows path");
    assert_refused("log.dirs=a\\new", "control character");
    machine.data_home = NULL;
    assert_refused("", "no home folder");
    assert_loads("log.dirs=/a");
}

static void assert_shards(const char *text, const char *expected)
{
    char found[64] = "";

    assert_loads(text);
    for (int64_t i = 0; i < config.shard_count; i++)
        snprintf(found + strlen(found), sizeof(found) - strlen(found), "%d", config.shard_cpus[i]);
    assert_string_equal(found, expected);
}

static void shards_take_the_cpus_in_turn(void **state)
{
    (void)state;
    assert_shards("", "012389");
    assert_shards("shard.count=2", "01");
    assert_shards("shard.cpus=8, 1-3", "8123");
    assert_shards("shard.cpus=8-9\nshard.count=5", "89898");
    assert_says("5 shards will share 2 CPUs");
    machine.cpu_quota = 3;
    assert_shards("", "012");
    assert_shards("shard.count=4", "0123");
    assert_shards("shard.cpus=0-3", "0123");
    assert_loads("memory.bytes=67108864\nshard.count=5");
    assert_says("5 shards may take more than memory.bytes, which has room for 4");

    assert_refused("shard.cpus=2-99999999999999999999", "may not use CPU 4");
    assert_refused("shard.cpus=3-1", "like 0-3,8");
    assert_refused("shard.cpus=0-2,1", "CPU 1 twice");
    assert_refused("shard.count=1025", "use 1 to 1024");
}

static int64_t budgets_bytes(void)
{
    return config.cache_bytes + config.queued_max_request_bytes + config.queued_max_reply_bytes +
           config.queued_max_waiting_bytes + config.group_max_memory_bytes +
           config.transaction_max_memory_bytes + config.cleaner_dedupe_buffer_bytes +
           config.max_producer_states * PRODUCER_STATE_BYTES;
}

static void the_budgets_fit_the_memory(void **state)
{
    (void)state;
    assert_loads("shard.count=2");
    assert_int_equal(config.memory_bytes, 64 * GIB);
    assert_int_equal(config.cache_bytes, 512 * MIB);
    assert_int_equal(config.group_max_memory_bytes, GIB);
    assert_int_equal(config.max_producer_states, 1000000);
    for (machine.memory_bytes = 64 * MIB; machine.memory_bytes <= 8 * GIB;
         machine.memory_bytes *= 2) {
        assert_loads("");
        assert_in_range(budgets_bytes(), machine.memory_bytes / 2, machine.memory_bytes / 8 * 7);
        assert_in_range(config.socket_request_max_bytes, MIB,
                        config.queued_max_request_bytes / 4 * 3);
        assert_true(machine.memory_bytes < 512 * MIB ||
                    config.socket_request_max_bytes == 100 * MIB);
    }
}

static void little_memory_means_fewer_shards(void **state)
{
    static int cpus[64];

    (void)state;
    for (machine.cpu_count = 0; machine.cpu_count < 64; machine.cpu_count++)
        cpus[machine.cpu_count] = (int)machine.cpu_count;
    machine.cpus = cpus;
    machine.memory_bytes = 128 * MIB;
    assert_loads("");
    assert_int_equal(config.shard_count, 8);
    assert_int_equal(config.shard_overhead_bytes, 3 * MIB);
}

static void given_budgets_are_kept_or_refused(void **state)
{
    (void)state;
    assert_loads("memory.bytes=1073741824\ncache.bytes=536870912");
    assert_int_equal(config.cache_bytes, 512 * MIB);
    assert_in_range(budgets_bytes(), 890 * MIB, 896 * MIB);
    assert_loads("memory.bytes=536870912\nsocket.request.max.bytes=209715200");
    assert_int_equal(config.socket_request_max_bytes, 200 * MIB);
    assert_in_range(config.queued_max_request_bytes, 266 * MIB, 267 * MIB);
    assert_in_range(budgets_bytes(), 440 * MIB, 448 * MIB);

    machine.memory_bytes = GIB;
    assert_refused("cache.bytes=1073741824", "cache.bytes");
    assert_says("does not fit in the 1073741824 bytes of memory.bytes");
    assert_refused("socket.request.max.bytes=1073741824", "socket.request.max.bytes");
    assert_refused("queued.max.reply.bytes=9223372036854775807", "does not fit");
    assert_loads("cache.bytes=1073741824\nmemory.bytes=2147483648");
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void the_tightest_cgroup_limits_apply(void **state)
{
    (void)state;
    write_file("groups", "0::/slice/unit\n");
    write_file("mounts", "46 36 0:42 / . rw,relatime shared:4 - cgroup2 cgroup2 rw\n");
    assert_int_equal(mkdir("slice", 0700), 0);
    assert_int_equal(mkdir("slice/unit", 0700), 0);
    write_file("slice/unit/cpu.max", "max 100000\n");
    write_file("slice/unit/memory.max", "max\n");
    machine_apply_cgroups(&machine, "groups", "mounts");
    assert_int_equal(machine.cpu_quota, INT64_MAX);
    assert_int_equal(machine.memory_bytes, 64 * GIB);

    write_file("slice/cpu.max", "250000 100000\n");
    write_file("slice/unit/memory.max", "2147483648\n");
    write_file("memory.high", "1073741824\n");
    machine_apply_cgroups(&machine, "groups", "mounts");
    assert_int_equal(machine.cpu_quota, 3);
    assert_int_equal(machine.memory_bytes, GIB);
}

static void a_nested_group_in_a_version_1_container_applies(void **state)
{
    (void)state;
    write_file("groups", "5:devices:/other\n4:blkio,memory:/docker/abc/unit\n0::/\n");
    write_file("mounts", "41 36 0:37 / absent rw - cgroup cgroup rw,devices\n"
                         "40 36 0:36 /docker/abc v1 rw - cgroup cgroup rw,blkio,memory\n");
    assert_int_equal(mkdir("v1", 0700), 0);
    assert_int_equal(mkdir("v1/unit", 0700), 0);
    write_file("v1/memory.stat", "cache 0\nhierarchical_memory_limit 9223372036854771712\n");
    machine_apply_cgroups(&machine, "groups", "mounts");
    assert_int_equal(machine.memory_bytes, 64 * GIB);
    write_file("v1/unit/memory.stat", "cache 0\nhierarchical_memory_limit 536870912\n");
    machine_apply_cgroups(&machine, "groups", "mounts");
    assert_int_equal(machine.memory_bytes, 512 * MIB);
}

static void assert_default_folder(const char *expected)
{
    struct error error;

    config_free(&config);
    assert_true(config_load(NULL, NULL, 0, &config, &error));
    assert_string_equal(config.log_dirs[0], expected);
}

static void the_real_machine_is_probed(void **state)
{
    int cpu = sched_getcpu();
    char expected[PATH_MAX];
    cpu_set_t set;

    (void)state;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    assert_int_equal(sched_setaffinity(0, sizeof(set), &set), 0);
    setenv("XDG_DATA_HOME", "/xdg", 1);
    setenv("HOME", "/home/a", 1);
    assert_default_folder("/xdg/millrace");
    assert_int_equal(config.shard_count, 1);
    assert_int_equal(config.shard_cpus[0], cpu);

    setenv("XDG_DATA_HOME", "", 1);
    assert_default_folder("/home/a/.local/share/millrace");
    unsetenv("HOME");
    if (getpwuid(geteuid()) == NULL)
        skip();
    snprintf(expected, sizeof(expected), "%s/.local/share/millrace", getpwuid(geteuid())->pw_dir);
    assert_default_folder(expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(each_listener_gets_an_advertised_address),
        CONFIG_TEST(bad_listeners_are_refused),
        CONFIG_TEST(folders_become_absolute),
        CONFIG_TEST(bad_folders_are_refused),
        CONFIG_TEST(shards_take_the_cpus_in_turn),
        CONFIG_TEST(the_budgets_fit_the_memory),
        CONFIG_TEST(little_memory_means_fewer_shards),
        CONFIG_TEST(given_budgets_are_kept_or_refused),
        CONFIG_TEST(a_nested_group_in_a_version_1_container_applies),
        CONFIG_TEST(the_tightest_cgroup_limits_apply),
        CONFIG_TEST(the_real_machine_is_probed),
    };

    return cmocka_run_group_tests(tests, enter_scratch, remove_scratch);
}
