"""Quotas and limits on connections. bench/compare measures how closely a quota holds."""

import pytest

from support.admin import Admin
from support.batches import batch
from support.broker import KIB
from support.cli import Tool
from support.client import is_served, one_partition, only_partition
from support.errors import Error
from support.groups import Stopwatch
from support.marks import either_ending, every_version
from support.metrics import metric
from support.quotas import set_quota
from support.security import Guarded
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

RATE = 200 * KIB
BURST_MS = 500
# So low that one batch runs up a debt of minutes, which no slow machine waits out.
TRICKLE = 100


def produce(client, topic, size_bytes=10 * KIB, partition=0, version=None):
    reply = client.call(
        "Produce", version, topics=one_partition(topic, partition, records=batch(bytes(size_bytes)))
    )
    assert only_partition(reply).error == Error.NONE
    return reply.throttle_ms


def is_in_debt(client, topic):
    """A wait that would outlast the request is a refusal, which the client retries."""
    result = client.produce(topic, batch(b"x"))
    assert result.error == Error.NONE or "producer_byte_rate" in result.message
    return result.error == Error.REQUEST_TIMED_OUT


@pytest.mark.parametrize("version", [3, None], ids=["old", "new"])
def test_a_producer_that_ignores_its_quota_is_held_over_all_shards(broker, client, topic, version):
    set_quota(client, RATE, client_id=topic)
    producers = [broker.connect(client_id=topic.encode()) for _ in range(4)]
    stopwatch = Stopwatch()
    for _ in range(10):
        for index, producer in enumerate(producers):
            produce(producer, topic, partition=index, version=version)
    # Two seconds' worth, less the burst and each connection's last two batches.
    assert stopwatch.has_reached(2000 - BURST_MS - 400)
    assert produce(client, topic, 4 * RATE) == produce(client, topic) == 0
    assert metric(broker, "millrace_throttled_seconds_total", quota="producer_byte_rate") > 0


def test_a_consumer_is_held_and_gets_every_record(broker, client, topic):
    for _ in range(40):
        produce(client, topic)
    set_quota(client, RATE, "consumer_byte_rate", client_id=topic)
    stopwatch = Stopwatch()
    assert len(broker.connect(client_id=topic.encode()).values(topic)) == 40
    assert stopwatch.has_reached(1000 - BURST_MS)


@pytest.mark.parametrize(
    ("entity", "shared_with"),
    [
        ({"user": "web"}, {("web", b"a"), ("web", b"b")}),
        ({"user": None}, {("web", b"a"), ("web", b"b")}),
        ({"client_id": "a"}, {("web", b"a"), ("db", b"a")}),
        ({"client_id": None}, {("web", b"a"), ("db", b"a")}),
        ({"user": "web", "client_id": None}, {("web", b"a")}),
        ({"user": "db", "client_id": "b"}, set()),
    ],
)
def test_who_shares_a_quota(new_broker, entity, shared_with):
    broker = new_broker(Guarded, allow_everyone_if_no_acl_found="true").start()
    client = broker.connect()
    topic = client.create("logs")
    everyone = [
        (user, name) for user in map(broker.add_user, ["web", "db"]) for name in (b"a", b"b")
    ]
    set_quota(client, TRICKLE, **entity)
    produce(broker.connect("web", client_id=b"a"), topic)
    held = {
        (user, name)
        for user, name in everyone
        if is_in_debt(broker.connect(user, client_id=name), topic)
    }
    assert held == shared_with


def test_the_most_particular_quota_wins_and_a_removed_one_ends(broker, client, topic):
    def is_held():
        produce(broker.connect(client_id=topic.encode()), topic)
        return is_in_debt(broker.connect(client_id=topic.encode()), topic)

    set_quota(client, TRICKLE, client_id=topic)
    set_quota(client, 1e12, user="ANONYMOUS", client_id=topic)
    assert not is_held()
    set_quota(client, None, user="ANONYMOUS", client_id=topic)
    assert is_held()
    set_quota(client, None, client_id=topic)
    assert not is_held()


@every_version("AlterClientQuotas")
def test_quotas_are_set_and_described(client, name, version):
    assert set_quota(client, 1234, version=version, user=name) == Error.NONE
    (entry,) = client.call(
        "DescribeClientQuotas", version, components=[{"type": "user", "match": name}]
    ).entries
    assert [(each.key, each.value) for each in entry.values] == [("producer_byte_rate", 1234)]


@pytest.mark.parametrize("value", [-1, 0.5, float("nan"), float("inf")])
def test_a_senseless_quota_is_refused(client, name, value):
    assert set_quota(client, value, user=name) == Error.INVALID_REQUEST


@either_ending
def test_the_command_sets_lists_and_deletes(launch, ending):
    broker = launch()
    quotas = Tool("quotas", broker=broker)
    quotas.run("--set", "--user=web", "--client-defaults", "--producer-byte-rate=5000000")
    quotas.run("--set", "--client=batch", "--producer-byte-rate=1", "--consumer-byte-rate=2")
    broker.restart(ending)
    assert quotas.table("--list")[1:] == [
        ["-", "batch", "1", "2"],
        ["web", "<default>", "5000000", "-"],
    ]
    quotas.run("--delete", "--client=batch")
    assert len(quotas.json("--list")) == 1


def test_connections_are_limited_by_address_over_all_shards(launch):
    broker = launch(max_connections_per_ip=3, max_connections_per_ip_overrides="127.0.0.3:5")

    def served(source):
        return [
            each for each in (broker.connect(source=source) for _ in range(8)) if is_served(each)
        ]

    noisy = served("127.0.0.2")
    assert (len(noisy), len(served("127.0.0.3"))) == (3, 5)
    broker.wait_for_log(r"127\.0\.0\.2.*max.connections.per.ip")
    noisy.pop().close()
    wait_until(lambda: is_served(broker.connect(source="127.0.0.2")), "the place to be free")
    admin = Admin(broker)
    admin.set(admin.this_broker, {"max.connections.per.ip": 4})
    assert len(served("127.0.0.2")) == 1
