/* Settings that come from outside the file: KAFKA_* variables, config providers and JAAS files. */
#include "config_fixture.h"

#include "millrace/config/providers.h"

#define PLAIN_MODULE "org.apache.kafka.common.security.plain.PlainLoginModule required "
#define SCRAM_MODULE "org.apache.kafka.common.security.scram.ScramLoginModule required "
#define SASL_LISTENER "listeners=SASL_PLAINTEXT://a:1\nsasl.enabled.mechanisms=PLAIN\n"

/* The file that `write_other` fills is /proc/self/fd/100. */
enum { OTHER_FILE = 100 };

static void write_other(const char *text)
{
    int file = memfd_create("other", 0);

    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    assert_int_equal(dup2(file, OTHER_FILE), OTHER_FILE);
    close(file);
}

static void set(const char *name, const char *value)
{
    assert_int_equal(setenv(name, value, true), 0);
}

static void assert_listens(size_t index, const char *expected)
{
    const struct listener_config *listener = &config.listeners[index];
    char text[256];

    assert_true(index < config.listener_count);
    snprintf(text, sizeof(text), "%s://%s:%d as %s:%d", listener->name, listener->host,
             listener->port, listener->advertised_host, listener->advertised_port);
    assert_string_equal(text, expected);
}

static void assert_users(size_t index, const char *expected)
{
    const struct listener_security_config *security = &config.listeners[index].security;
    char text[256] = "", *end = text;

    for (size_t i = 0; i < security->users.count; i++)
        end += sprintf(end, "%s=%s;", security->users.items[i].user,
                       security->users.items[i].password);
    assert_string_equal(text, expected);
}

static void a_variable_ranks_between_the_file_and_an_override(void **state)
{
    (void)state;
    set("KAFKA_NUM_PARTITIONS", " 5\r\n");
    assert_loads("num.partitions=3");
    assert_int_equal(config.num_partitions, 5);
    assert_null(strstr(output, "WARN"));
    assert_true(load_with("num.partitions=3", (const char *[]){"num.partitions=7"}, 1));
    assert_int_equal(config.num_partitions, 7);

    set("KAFKA_CFG_BROKER_RACK", "north");
    assert_loads("");
    assert_string_equal(config.rack, "north");
    set("KAFKA_LOG_RETENTION_HOURS", "1");
    assert_loads("log.retention.ms=5");
    assert_says("KAFKA_LOG_RETENTION_HOURS: log.retention.hours: has no effect");
    set("KAFKA_NUM_PARTITIONS", "many");
    assert_refused("", "KAFKA_NUM_PARTITIONS: num.partitions: \"many\"");
}

static void underscores_spell_a_listeners_name(void **state)
{
    (void)state;
    set("KAFKA_LISTENERS", "SASL_PLAINTEXT://a:1");
    set("KAFKA_LISTENER_NAME_SASL__PLAINTEXT_SCRAM___SHA___256_SASL_JAAS_CONFIG",
        SCRAM_MODULE "\\\n  username=\"a\"\n  password=\"b\";\n");
    set("KAFKA_LISTENER_NAME_SASL__PLAINTEXT_PLAIN_SASL_JAAS_CONFIG", PLAIN_MODULE "user_c=\"d\";");
    assert_loads("");
    assert_users(0, "c=d;");
    assert_loads("etcd.endpoints=http://a:1\nsasl.mechanism.inter.broker.protocol=SCRAM-SHA-256");
    assert_users(0, "c=d;a=b;");
}

static void listeners_follow_what_is_advertised(void **state)
{
    (void)state;
    set("KAFKA_ADVERTISED_LISTENERS", "IN://broker:19092, OUT://[::1]:9092");
    set("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "IN:PLAINTEXT,OUT:PLAINTEXT");
    assert_loads("");
    assert_says("listens on every interface");
    assert_listens(0, "IN://:19092 as broker:19092");
    assert_listens(1, "OUT://:9092 as ::1:9092");
    assert_loads("listeners=IN://127.0.0.1:1,OUT://127.0.0.1:2");
    assert_listens(0, "IN://127.0.0.1:1 as broker:19092");
}

static void the_old_host_and_port_describe_the_plain_listener(void **state)
{
    (void)state;
    set("KAFKA_ADVERTISED_HOST_NAME", "outside");
    assert_loads("");
    assert_listens(0, "PLAINTEXT://:9092 as outside:9092");
    set("KAFKA_PORT", "9000");
    set("KAFKA_ADVERTISED_PORT", "32768");
    assert_loads("num.partitions=1");
    assert_listens(0, "PLAINTEXT://:9000 as outside:32768");
    assert_null(strstr(output, "WARN"));
    assert_loads("listeners=PLAINTEXT://0.0.0.0:1");
    assert_listens(0, "PLAINTEXT://0.0.0.0:1 as outside:32768");
    assert_loads("listeners=SASL_PLAINTEXT://a:1");
    assert_listens(0, "SASL_PLAINTEXT://a:1 as a:1");
    assert_loads("advertised.listeners=PLAINTEXT://localhost:2");
    assert_listens(0, "PLAINTEXT://localhost:9092 as localhost:2");
    assert_says("KAFKA_ADVERTISED_HOST_NAME");
}

static void variables_for_kubernetes_and_the_jvm_do_no_harm(void **state)
{
    static const char *const variables[][2] = {
        {"KAFKA_PORT", "tcp://10.0.0.9:9092"},
        {"KAFKA_PORT_9092_TCP", "tcp://10.0.0.9:9092"},
        {"KAFKA_PORT_9092_TCP_ADDR", "10.0.0.9"},
        {"KAFKA_PORT_9092_TCP_PORT", "9092"},
        {"KAFKA_PORT_9092_TCP_PROTO", "tcp"},
        {"KAFKA_SERVICE_HOST", "10.0.0.9"},
        {"KAFKA_SERVICE_PORT", "9092"},
        {"KAFKA_SERVICE_PORT_CLIENTS", "9092"},
        {"KAFKA_UI_PORT", "tcp://10.0.0.8:80"},
        {"KAFKA_HEAP_OPTS", "-Xmx1G"},
        {"KAFKA_JMX_PORT", "9101"},
        {"KAFKA_OPTS", "-Dpassword=hunter2"},
        {"KAFKA_ADVERTISED_HOST_NAME", "localhost"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        set(variables[i][0], variables[i][1]);
    assert_loads("num.partitions=1");
    assert_listens(0, "PLAINTEXT://:9092 as localhost:9092");
    assert_says("KAFKA_HEAP_OPTS, KAFKA_JMX_PORT, KAFKA_OPTS");
    assert_null(strstr(output, "WARN"));
    assert_null(strstr(output, "hunter2"));
}

static void only_a_risky_unknown_variable_stops_the_start(void **state)
{
    static const char *const harmless[] = {
        "KAFKA_BOOTSTRAP_SERVERS", "KAFKA_BROKERS",           "KAFKA_TOPIC",
        "KAFKA_SASL_USERNAME",     "KAFKA_SASL_PASSWORD",     "KAFKA_SASL_MECHANISMS",
        "KAFKA_SSL_CA_LOCATION",   "KAFKA_SSL_ENABLED",       "KAFKA_SSL_KEY",
        "KAFKA_SECURITY_PROTOCOL", "KAFKA_MAX_MESSAGE_BYTES", "KAFKA_",
    };
    static const char *const risky[] = {"KAFKA_LOG_DRIS",
                                        "KAFKA_AUTHORIZER_CLASS",
                                        "KAFKA_LOG_RETENTION_DAYS",
                                        "KAFKA_ADVERTISED_LISTENER",
                                        "KAFKA_SSL_CLIENT_AUTHENTICATION",
                                        "KAFKA_SSL_CLIENT_AUT",
                                        "KAFKA_AUTHORISER_CLASS_NAME",
                                        "KAFKA_ZOOKEEPER_CONNECT",
                                        "KAFKA_SASL_SERVER_CALLBACK_HANDLER_CLASS"};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        set(harmless[i], "hunter2");
        assert_loads("");
        assert_says(harmless[i]);
        assert_null(strstr(output, "hunter2"));
        environment_forget();
    }
    for (size_t i = 0; i < COUNT_OF(risky); i++) {
        set(risky[i], "x");
        assert_refused("", risky[i]);
        environment_forget();
    }
}

static void the_images_secrets_are_named_by_file(void **state)
{
    (void)state;
    set("KAFKA_SSL_KEYSTORE_FILENAME", "broker.jks");
    set("KAFKA_SSL_KEYSTORE_LOCATION", "/elsewhere");
    assert_loads("listeners=SSL://a:1");
    assert_string_equal(config.listeners[0].security.tls.chain.path,
                        "/etc/kafka/secrets/broker.jks");
    set("KAFKA_SSL_KEY_CREDENTIALS", "absent");
    assert_refused("listeners=SSL://a:1", "/etc/kafka/secrets/absent: cannot open");
}

static void providers_give_values(void **state)
{
    (void)state;
    set("RACK", "north");
    set("PASSWORD", "a${env:RACK}b");
    write_other("count=3\r\ncount = 4\r\n");
    assert_loads("broker.rack=${env:RACK}-${mine:RACK}\n"
                 "config.providers=mine\n"
                 "config.providers.mine.class="
                 "org.apache.kafka.common.config.provider.EnvVarConfigProvider\n"
                 "num.partitions=${file:/proc/self/fd/100:count}\n" SASL_LISTENER
                 "sasl.jaas.config=" PLAIN_MODULE "user_a=\"${env:PASSWORD}\";");
    assert_string_equal(config.rack, "north-north");
    assert_int_equal(config.num_partitions, 4);
    assert_users(0, "a=a${env:RACK}b;");
    assert_null(strstr(output, "config.providers"));

    write_other("\xef\xbb\xbfp w\r\n");
    assert_loads(SASL_LISTENER "sasl.jaas.config=" PLAIN_MODULE
                               "user_a=\"${directory:/proc/self/fd:100}\";");
    assert_users(0, "a=p w;");
}

static void a_reference_that_fails_names_the_cause(void **state)
{
    const char *const cases[][2] = {
        {"ssl.key.password=hunter2${env:UNSET}", "${env:UNSET}: the variable is not set"},
        {"ssl.key.password=${file:/absent:a}", "/absent: cannot open"},
        {"ssl.key.password=${file:/proc/self/fd/100:b}", "has no such key"},
        {"ssl.key.password=${file:a}", "write PATH:KEY"},
        {"ssl.key.password=${directory:/:proc}", "Is a directory"},
        {"ssl.key.password=${directory:/dev:zero}", "too large"},
        {"ssl.key.password=${hunter2}", "names no config provider"},
        {"ssl.key.password=${hunter2:a", "names no config provider"},
        {"ssl.key.password=${vault:a:b}\nconfig.providers.vault.class=V", "cannot run Java"},
    };
    static char many[sizeof("${env:EMPTY}") * PROVIDERS_MAX_REFERENCES + 64] = "broker.rack=";

    (void)state;
    write_other("a=hunter2");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], cases[i][1]);
        assert_null(strstr(output, "hunter2"));
    }
    set("EMPTY", "");

    char *end = strchr(many, '\0');

    for (int i = 0; i < PROVIDERS_MAX_REFERENCES; i++)
        end = stpcpy(end, "${env:EMPTY}");
    assert_loads(many);
    stpcpy(end, "${env:EMPTY}");
    assert_refused(many, "only 1000 references");
}

static void a_jaas_file_serves_what_no_setting_does(void **state)
{
    (void)state;
    write_other("// For the brokers\r\n"
                "KafkaServer{\r\n"
                "  com.sun.security.auth.module.Krb5LoginModule required keyTab=\"${home}/k\";\r\n"
                "  " PLAIN_MODULE "\r\n    user_a=\"1//\" /* user_gone=\"0\" */ user_b='2';\r\n"
                "  " SCRAM_MODULE "username=\"c\" password=\"3\";\r\n"
                "};\r\n"
                "inside.KafkaServer { " PLAIN_MODULE "username=d password=4; " SCRAM_MODULE
                "username=h password=8; };\r\n"
                "Client { " PLAIN_MODULE "user_e=\"5\"; };");
    set("KAFKA_OPTS", "-Xss1m -Djava.security.auth.login.config=/proc/self/fd/100 -Da=b");
    assert_loads("listeners=SASL_PLAINTEXT://a:1,INSIDE://a:2\n"
                 "listener.security.protocol.map=INSIDE:SASL_PLAINTEXT\n"
                 "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512");
    assert_users(0, "a=1//;b=2;c=3;");
    assert_users(1, "h=8;d=4;");
    assert_loads("listeners=SASL_PLAINTEXT://a:1\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n"
                 "listener.name.sasl_plaintext.plain.sasl.jaas.config=" PLAIN_MODULE "user_f=6;");
    assert_users(0, "f=6;c=3;");
    assert_loads(SASL_LISTENER "sasl.jaas.config=" PLAIN_MODULE "user_g=7;");
    assert_users(0, "g=7;");
}

static void a_bad_jaas_file_is_named_with_its_line(void **state)
{
    const char *const cases[][2] = {
        {"KafkaServer {\n" PLAIN_MODULE "\nuser_a=\"hunter2\"\n};", "line 4: the entry must end"},
        {"KafkaServer {\n" PLAIN_MODULE "user_a=\"hunter2;\n};", "line 2: option 1"},
        {"KafkaServer { " PLAIN_MODULE "user_a=\"hunter2\"; }", "must end with };"},
        {"KafkaServer { " PLAIN_MODULE "user_a=\"${hunter2}\"; };", "is not expanded"},
        {PLAIN_MODULE "user_a=\"hunter2\";", "line 1: a section must start"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_other(cases[i][0]);
        assert_refused(SASL_LISTENER "sasl.jaas.file=/proc/self/fd/100", cases[i][1]);
        assert_null(strstr(output, "hunter2"));
    }
    write_other("KafkaClient { " PLAIN_MODULE "username=a password=b; };");
    assert_loads(SASL_LISTENER "sasl.jaas.file=/proc/self/fd/100");
    assert_says("has no section KafkaServer");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONFIG_TEST(a_variable_ranks_between_the_file_and_an_override),
        CONFIG_TEST(underscores_spell_a_listeners_name),
        CONFIG_TEST(listeners_follow_what_is_advertised),
        CONFIG_TEST(the_old_host_and_port_describe_the_plain_listener),
        CONFIG_TEST(variables_for_kubernetes_and_the_jvm_do_no_harm),
        CONFIG_TEST(only_a_risky_unknown_variable_stops_the_start),
        CONFIG_TEST(the_images_secrets_are_named_by_file),
        CONFIG_TEST(providers_give_values),
        CONFIG_TEST(a_reference_that_fails_names_the_cause),
        CONFIG_TEST(a_jaas_file_serves_what_no_setting_does),
        CONFIG_TEST(a_bad_jaas_file_is_named_with_its_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
