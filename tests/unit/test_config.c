/* What a file's keys and values mean, and what an operator is told about bad ones. */
#include "config_fixture.h"

#include "config/settings.h"
#include "config/unserved.h"

#define HOUR_MS ((int64_t)3600000)

static void defaults_are_safe(void **state)
{
    (void)state;
    assert_loads("");
    assert_says("has no settings");
    assert_int_equal(config.node_id, -1);
    assert_null(config.rack);
    assert_int_equal(config.listener_count, 1);
    assert_string_equal(config.listeners[0].host, "localhost");
    assert_int_equal(config.listeners[0].port, 9092);
    assert_string_equal(config.log_dirs[0], "/home/a/data/millrace");
    assert_int_equal(config.topic.durability, DURABILITY_SYNC);
    assert_int_equal(config.topic.retention_ms, 168 * HOUR_MS);
    assert_int_equal(config.topic.retention_bytes, -1);
    assert_int_equal(config.queued_max_request_bytes, 256 * MIB);
    assert_true(config.auto_create_topics);
}

static void a_file_from_kafka_loads(void **state)
{
    (void)state;
    assert_loads("process.roles=broker,controller\n"
                 "node.id=1\n"
                 "controller.quorum.bootstrap.servers=localhost:9093\n"
                 "controller.quorum.voters=1@localhost:9093\n"
                 "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n"
                 "inter.broker.listener.name=PLAINTEXT\n"
                 "advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\n"
                 "controller.listener.names=CONTROLLER\n"
                 "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
                 "SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\n"
                 "num.io.threads=8\n"
                 "log.dirs=/tmp/kraft-combined-logs\n"
                 "share.coordinator.state.topic.min.isr=1\n"
                 "security.inter.broker.protocol=PLAINTEXT\n"
                 "auto.create.topics.enable=FALSE\n"
                 "log.message.timestamp.type=LogAppendTime\n");
    assert_int_equal(config.node_id, 1);
    assert_int_equal(config.listener_count, 1);
    assert_string_equal(config.listeners[0].host, "");
    assert_string_equal(config.listeners[0].advertised_host, "localhost");
    assert_false(config.auto_create_topics);
    assert_int_equal(config.topic.timestamp_type, TOPIC_LOG_APPEND_TIME);
    assert_says(": num.io.threads, share.coordinator.state.topic.min.isr\n");
    assert_ptr_equal(strchr(output, '\n'), strrchr(output, '\n'));
}

static void the_finest_unit_wins(void **state)
{
    (void)state;
    assert_loads("log.retention.hours=2\nlog.roll.hours=3\nlog.roll.jitter.hours=1");
    assert_int_equal(config.topic.retention_ms, 2 * HOUR_MS);
    assert_int_equal(config.topic.segment_ms, 3 * HOUR_MS);
    assert_int_equal(config.topic.segment_jitter_ms, HOUR_MS);
    assert_loads("log.retention.minutes=1\nlog.retention.hours=2");
    assert_int_equal(config.topic.retention_ms, 60000);
    assert_loads("log.retention.hours=2\nlog.retention.ms=5\nlog.retention.minutes=1");
    assert_int_equal(config.topic.retention_ms, 5);
    assert_loads("log.retention.hours=-1");
    assert_int_equal(config.topic.retention_ms, -1);
}

static void either_id_names_the_broker(void **state)
{
    (void)state;
    assert_loads("broker.id=0\nbroker.rack=r\\u00e9");
    assert_int_equal(config.node_id, 0);
    assert_string_equal(config.rack, "ré");
    assert_loads("broker.id=4\nnode.id=-1");
    assert_int_equal(config.node_id, 4);
    assert_loads("broker.id=-1\nnode.id=3");
    assert_int_equal(config.node_id, 3);
    assert_refused("node.id=1\nbroker.id=2", "line 2: broker.id: differs from node.id");
}

static void the_last_value_wins(void **state)
{
    const char *const overrides[] = {"num.partitions = 7", "log.retention.hours=1", "durability"};

    (void)state;
    assert_loads("num.partitions=2\nnum.partitions=3");
    assert_int_equal(config.num_partitions, 3);
    assert_says("line 1: num.partitions: set again on line 2");
    assert_true(load_with("num.partitions=x\nlog.retention.ms=9", overrides, 2));
    assert_int_equal(config.num_partitions, 7);
    assert_says("--override log.retention.hours: has no effect, as log.retention.ms is set");
    assert_false(load_with("", overrides, 3));
    assert_says("--override durability: write it as key=value");
}

static void a_bad_value_gets_its_fix(void **state)
{
    const char *const cases[][2] = {
        {"\nlog.segment.bytes=1GB", "line 2: log.segment.bytes: \"1GB\" is not a whole number of "
                                    "bytes; write 1073741824"},
        {"log.retention.hours=7 days", "write 168"},
        {"log.retention.ms=5m", "write 300000"},
        {"log.retention.hours=90m", "use -1, or 1 to"},
        {"message.max.bytes=1,000,000", "write 1000000"},
        {"cache.bytes=99999999999TB", "use 1048576 or more"},
        {"log.retention.ms=9223372036854775808", "out of range"},
        {"log.segment.bytes=1023", "use 1024 to 2147483647"},
        {"num.partitions=", "not a whole number"},
        {"num.partitions=3 # three", "a line of its own"},
        {"log.dirs=/a\t# fast", "a line of its own"},
        {"log.dirs=\"/a\"", "quotes"},
        {"log.dirs=${DATA}", "write ${env:NAME}"},
        {"log.dirs=C:\\users", "\\u needs four hex digits"},
        {"log.dirs=/a,\\ \n/b", "spaces follow the backslash"},
        {"delete.topic.enable=yes", "use true or false"},
        {"durability=fsync", "use sync or written"},
        {"compression.type=brotli", "use producer, uncompressed, gzip"},
        {"log.retention.ms=0", "use -1 to keep them"},
        {"num.partitions=5\nmax.partitions=4", "above max.partitions"},
        {"queued.max.request.bytes=1000", "lower socket.request.max.bytes"},
        {"durability=\x1b[2Jx\\ny", "\"[2Jx\\x0ay\""},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void a_misspelt_key_gets_the_likely_one(void **state)
{
    const char *const cases[][2] = {
        {"log.dris=/a", "line 1: log.dris: unknown key; did you mean log.dirs?"},
        {"KAFKA_NUM_PARTITIONS=1", "mean num.partitions?"},
        {"log.retention.hour=1", "mean log.retention.hours?"},
        {"log.retention.days=30", "mean log.retention.ms?"},
        {"retention.hours=1", "mean log.retention.hours?"},
        {"max.message.bytes=1", "mean message.max.bytes?"},
        {"auto.create.topics=true", "mean auto.create.topics.enable?"},
        {"zookeeper.conect=a:2181", "mean zookeeper.connect?"},
        {"autorizer.class.name=A", "mean authorizer.class.name?"},
        {"num.io.thread=8", "mean num.io.threads?"},
        {";log.dirs=/a", "start the line with #"},
        {"log.dirs\u00a0=/a", "may be invisible"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void any_dropped_letter_is_noticed(void **state)
{
    (void)state;
    for (const struct setting *setting = settings; setting->name != NULL; setting++) {
        for (int i = 0; setting->name[i] != '\0'; i++) {
            char key[80];

            snprintf(key, sizeof(key), "%.*s%s", i, setting->name, setting->name + i + 1);
            if (setting_find(slice_of_text(key), LEVEL_BROKER) == NULL)
                assert_refused(key, "did you mean");
        }
    }
}

static void unsafe_keys_stop_the_start(void **state)
{
    const char *const cases[][2] = {
        {"zookeeper.connect=a:2181", "line 1: zookeeper.connect: Millrace keeps its metadata"},
        {"authorizer.class.name=A", "cannot run Java classes"},
        {"listeners=SASL_PLAINTEXT://a:1\nsasl.jaas.config=hunter2", "sasl.jaas.config"},
        {"listeners=SSL://a:1\nssl.keystore.location=k\nssl.keystore.type=PKCS11", "PKCS12"},
        {"listeners=SSL://a:1\nssl.keystore.location=k\nssl.enabled.protocols=TLSv1", "not safe"},
        {"sasl.server.callback.handler.class=A", "none of them takes this key"},
        {"listener.name.a.ssl.clinet.auth=required", "none of them takes this key"},
        {"etcd.endpoints=http://a:1\nsecurity.inter.broker.protocol=SSL", "none of the listeners"},
        {"controller.quorum.voters=1@a:1,2@b:1,3@c:1", "names 3 controllers"},
        {"controller.quorum.bootstrap.servers=a:1,b:1", "names 2 controllers"},
        {"node.id=2\ncontroller.quorum.voters=1@a:1", "names another node"},
        {"process.roles=broker", "use broker,controller"},
        {"process.roles=controller", "use broker,controller"},
        {"remote.log.storage.system.enable=true", "no remote storage"},
        {"create.topic.policy.class.name=A", "would have no effect"},
        {"durability=written\nlog.flush.interval.ms=10", "line 2: log.flush.interval.ms"},
        {"log.flush.interval.messages=1\ndurability=written", "use durability=sync"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
    assert_null(strstr(output, "hunter2"));
}

static void harmless_keys_load(void **state)
{
    const char *const cases[][2] = {
        {"confluent.support.metrics.enable=false", "unknown key, ignored"},
        {"default.replication.factor=3\nmin.insync.replicas=2", "there is one broker"},
        {"port=9093", "use listeners"},
        {"listeners=SSL://"
         "a:1\nssl.keystore.location=k\nssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1",
         ""},
        {"authorizer.class.name=kafka.security.authorizer.AclAuthorizer\nsuper.users=User:a,User:b",
         "semicolons"},
        {"security.protocol=SASL_SSL", "a client's key"},
        {"sasl.kerberos.service.name=kafka", "unused"},
        {"listener.name.plaintext.ssl.protocol=TLSv1.3", "unused"},
        {"controller.listener.names=C\nlistener.name.c.ssl.keystore.type=BCFKS\n"
         "listener.name.c.plain.sasl.server.callback.handler.class=A\n"
         "listener.name.c.ssl.keystore.password=${env:UNSET}",
         "unused"},
        {"memory.bytes=100000000000", "bytes of memory"},
        {"remote.log.storage.system.enable=false", "unused"},
        {"log.flush.interval.messages=1", "unused"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_loads(cases[i][0]);
        assert_says(cases[i][1]);
    }
}

static void every_unused_key_is_listed(void **state)
{
    char text[16384] = "", *end = text;

    (void)state;
    for (size_t i = 0; i < unused_key_count; i++)
        if (strchr(unused_keys[i], '*') == NULL)
            end = stpcpy(stpcpy(end, unused_keys[i]), "=1\n");
    assert_loads(text);
    assert_null(strstr(output, "WARN"));
    for (size_t i = 0; i < unused_key_count; i++)
        if (strchr(unused_keys[i], '*') == NULL)
            assert_says(unused_keys[i]);
}

static void every_bad_line_is_reported(void **state)
{
    (void)state;
    assert_false(load_with("num.partitions=0\nlog.dris=/a\nlisteners=9092\nshard.cpus=x", NULL, 0));
    assert_says("line 1: num.partitions");
    assert_says("line 2: log.dris");
    assert_says("line 3: listeners");
    assert_says("line 4: shard.cpus");
    assert_says("4 settings need fixing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(defaults_are_safe),
        CONFIG_TEST(a_file_from_kafka_loads),
        CONFIG_TEST(the_finest_unit_wins),
        CONFIG_TEST(either_id_names_the_broker),
        CONFIG_TEST(the_last_value_wins),
        CONFIG_TEST(a_bad_value_gets_its_fix),
        CONFIG_TEST(a_misspelt_key_gets_the_likely_one),
        CONFIG_TEST(any_dropped_letter_is_noticed),
        CONFIG_TEST(unsafe_keys_stop_the_start),
        CONFIG_TEST(harmless_keys_load),
        CONFIG_TEST(every_unused_key_is_listed),
        CONFIG_TEST(every_bad_line_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
