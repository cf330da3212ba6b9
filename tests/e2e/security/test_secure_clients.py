"""Real clients, Kafka's tools and other brokers, over TLS and SASL."""

import kafka
import pytest

from support.cli import Tool
from support.commands import run
from support.errors import Error
from support.kafka_tools import NEW, OLD, Tools
from support.security import (
    ADMIN,
    GROUP,
    PLAIN,
    READ,
    SHA_256,
    SHA_512,
    TOPIC,
    WRITE,
    Authority,
    Guarded,
    acl,
    form_guarded,
    log_in,
    password_of,
)
from support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.millrace_only
every_mechanism = pytest.mark.parametrize("mechanism", [PLAIN, SHA_256, SHA_512])
LINES = [b"line %d " % number * 20 for number in range(20000)]


@pytest.fixture(scope="module")
def broker_type():
    return Guarded


@pytest.fixture
def user(broker, client, name):
    """It may write and read the topic of its name, in the group of its name, and no more."""
    client.create(name)
    broker.allow(
        acl(name, WRITE, TOPIC, name), acl(name, READ, TOPIC, name), acl(name, READ, GROUP, name)
    )
    return broker.add_user(name)


@pytest.mark.sanitize
@every_mechanism
def test_kcat(broker, user, mechanism):
    settings = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": broker.authority.path,
        "sasl.mechanism": mechanism,
        "sasl.username": user,
        "sasl.password": password_of(user),
    }
    kcat = ["kcat", "-b", broker.address, *(f"-X{key}={value}" for key, value in settings.items())]
    run(*kcat, "-P", "-t", user, "-Xenable.idempotence=true", input=b"\n".join(LINES))
    assert run(*kcat, "-G", user, "-e", "-Xauto.offset.reset=earliest", user).splitlines() == LINES


@pytest.mark.sanitize
@every_mechanism
def test_kafka_python(broker, client, user, mechanism):
    producer = kafka.KafkaProducer(
        bootstrap_servers=broker.address,
        security_protocol="SASL_SSL",
        ssl_cafile=broker.authority.path,
        sasl_mechanism=mechanism,
        sasl_plain_username=user,
        sasl_plain_password=password_of(user),
    )
    producer.send(user, b"line").get(PATIENCE_S)
    producer.close()
    assert client.values(user) == [b"line"]


@pytest.mark.librdkafka
def test_our_tools(broker, user):
    broker.tool("produce", user=user).run("--topic", user, input=b"a\nb\n")
    assert broker.tool("consume", user=user).lines(
        "--topic", user, "--group", user, "--from-beginning", "--max-messages=2"
    ) == ["a", "b"]
    assert (
        broker.tool("bench", "end-to-end").json("--records=20k", "--partitions=4")["check"][
            "result"
        ]
        == "passed"
    )


@pytest.mark.full
@pytest.mark.parametrize("version", [NEW, OLD])
def test_kafkas_tools(launch, version):
    broker = launch(connections_max_reauth_ms=1000)
    tools, admin = Tools(version, broker), ["--command-config", broker.properties()]
    web = "--entity-type users --entity-name web"
    tools(
        "configs",
        f"--alter {web} --add-config SCRAM-SHA-512=[password={password_of('web')}]",
        *admin,
    )
    tools("configs", f"--alter {web} --add-config producer_byte_rate=5000000", *admin)
    described = tools("configs", f"--describe {web}", *admin)
    assert "producer_byte_rate=5000000" in described
    assert "SCRAM-SHA-512=iterations=4096" in described
    tools("acls", "--add --allow-principal User:web --producer --topic logs", *admin)
    assert "principal=User:web, host=*, operation=WRITE" in tools("acls", "--list", *admin)
    # It lasts for several logins.
    load = "--topic logs --num-records 300 --record-size 10 --throughput 100 --producer.config"
    tools("producer-perf-test", load, broker.properties("web"))
    assert len(broker.connect().values("logs")) == 300
    assert "ClusterAuthorizationException" in tools.refusal(
        "acls", "--list --command-config", broker.properties("web")
    )


@pytest.mark.sanitize
def test_a_cluster_replicates_over_sasl_and_shares_its_rules(form, tmp_path):
    cluster = form_guarded(form, tmp_path)
    topic = cluster.create("logs")
    cluster.await_whole(topic)
    for line in LINES[:20]:
        cluster.append(topic, line * 1000)
    cluster[1].allow(acl(cluster[2].add_user("web"), READ, TOPIC, topic))
    cluster.leader(topic).kill()
    leader = cluster.leader(topic)
    assert leader.connect("web").values(topic) == [line * 1000 for line in LINES[:20]]
    assert len(leader.tool("top", "--interval-ms=100").json()["shards"]) == 4
    assert ADMIN not in str(cluster.etcd.control("get", "--prefix", "--keys-only", "/"))
    assert "hunter2" not in str(cluster.etcd.control("get", "--prefix", "/"))
    leader.tool("users").run("--delete", "--user=web")
    for broker in cluster.running():
        wait_until(
            lambda b=broker: log_in(b.connect(None), "web").error != Error.NONE, "the deletion"
        )


def test_brokers_and_commands_log_in_with_plain(form, tmp_path):
    only_plain = {"sasl_enabled_mechanisms": PLAIN, "sasl_mechanism_inter_broker_protocol": PLAIN}
    cluster = form(0, **only_plain)
    authority = Authority(tmp_path / "certificates")
    first, _ = (cluster.add(Guarded, authority=authority).start() for _ in range(2))
    client = first.connect(mechanism=PLAIN)
    wait_until(lambda: len(client.call("Metadata", topics=[]).brokers) == 2, "the cluster")
    client.try_create("logs", partitions=-1, assignments=[{"brokers": [1, 2]}])
    client.wait_for_leaders("logs")
    client.append("logs", b"line")
    login = ["--command-config", first.properties(mechanism=PLAIN)]
    Tool("configs", *login, broker=first).run(
        "--alter", "--topic=logs", "--add-config=retention.ms=-1"
    )
    (partition,) = Tool("cluster", *login, broker=first).json("--topic=logs")["partitions"]
    assert sorted(partition["isr"]) == [1, 2]


def test_brokers_know_each_other_by_their_certificates(form, tmp_path):
    cluster = form(0, listener_security_protocol_map="PLAINTEXT:SSL", ssl_client_auth="required")
    authority = Authority(tmp_path / "certificates")
    trusting = {"ssl_truststore_location": authority.path}
    brokers = [
        cluster.add(ssl_keystore_location=authority.issue(f"b{n}"), **trusting).start()
        for n in range(3)
    ]
    client = brokers[0].connect(tls=authority.context(authority.issue("client")))
    wait_until(lambda: len(client.call("Metadata", topics=[]).brokers) == 3, "the cluster")
    client.try_create("logs", partitions=-1, assignments=[{"brokers": [1, 2, 3]}])
    client.wait_for_leaders("logs")
    client.append("logs", b"line")
    assert len(client.describe("logs").partitions[0].in_sync) == 3


@pytest.mark.parametrize(
    ("fault", "logged"),
    [
        ("password", "Authentication failed"),
        ("authority", "is refused: unable to get local issuer"),
    ],
)
def test_a_follower_that_cannot_log_in_says_why(form, tmp_path, fault, logged):
    cluster = form_guarded(form, tmp_path, 1)
    spoiled = {
        "password": {
            "sasl_jaas_config": cluster[1].settings["sasl_jaas_config"].replace("hunter2", "other")
        },
        "authority": {"ssl_truststore_location": Authority(tmp_path / "other", "other").path},
    }
    follower = cluster.add(Guarded, authority=cluster[1].authority, **spoiled[fault]).start()
    client = cluster[1].connect()
    wait_until(
        lambda: not client.try_create("logs", assignments=[{"brokers": [1, 2]}]).error, "a topic"
    )
    follower.wait_for_log(logged)
