"""The HTTP pages, and `millrace top`."""

import json
import os
import pty
import socket
import subprocess
import termios

import pytest

from support.batches import Record, batch
from support.broker import free_port
from support.cli import Tool, columns
from support.errors import Error
from support.groups import Group, Stopwatch
from support.metrics import await_metric, metric, metrics_address, page, samples
from support.waiting import PATIENCE_S, wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

ODD_NAMES = [
    'a"} 1\nfake_metric{x="',
    "back\\slash\\",
    "\x1b[2J\x07",
    "зоë",
    "\udcff\udcfe",
    "\udcff\udcfd",
    "\\xff\\xfe",
]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/healthz", 200),
        ("HEAD", "/readyz", 200),
        ("GET", "/../etc", 404),
        ("POST", "/metrics", 405),
    ],
)
def test_pages(broker, method, path, status):
    assert page(broker, path, method)[0] == status


def test_a_broker_that_waits_for_etcd_is_alive_and_not_ready(form, etcd):
    cluster = form(0)
    etcd.kill()
    broker = cluster.add()
    broker.spawn()
    broker.wait_for_log("metrics at")
    assert (page(broker, "/healthz")[0], page(broker, "/readyz")) == (200, (503, "starting\n"))
    etcd.start()
    wait_until(lambda: page(broker, "/readyz")[0] == 200, "readiness")


def test_a_port_that_was_asked_for_must_be_free_and_none_may_be_asked_for(new_broker):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        broker = new_broker(metrics_listener=f"127.0.0.1:{taken.getsockname()[1]}")
        assert "cannot serve metrics" in broker.refusal()
    assert "metrics at" not in broker.start(metrics_listener="").log


def test_idle_connections_do_not_keep_a_scrape_out(broker):
    host, port = metrics_address(broker).split(":")
    idle = [socket.create_connection((host, int(port))) for _ in range(40)]
    assert page(broker, "/healthz")[0] == 200
    for each in idle:
        each.close()


def test_traffic_is_counted_exactly(launch):
    broker = launch()
    client = broker.connect()
    topic, records = client.create("logs", 2), batch(b"a", b"b", b"c")
    for _ in range(5):
        client.produce(topic, records, 1)
    client.produce(topic, records[:-1])
    client.fetch(topic, 6, 1)
    expected = {
        "kafka_topic_partitions": 2,
        "kafka_topic_partition_current_offset": 15,
        "kafka_topic_partition_in_sync_replica": 2,
        "millrace_partition_produced_records_total": 15,
        "millrace_partition_produced_bytes_total": 5 * len(records),
        "millrace_partition_fetched_bytes_total": 3 * len(records),
        "millrace_partition_size_bytes": 5 * len(records),
    }
    assert {name: metric(broker, name, topic=topic) for name in expected} == expected
    assert metric(broker, "millrace_request_seconds_count", api="Produce") == 6
    assert metric(broker, "millrace_request_seconds_bucket", api="Produce", le="+Inf") == 6
    assert metric(broker, "millrace_produce_errors_total", error="INVALID_RECORD") == 1
    assert metric(broker, "millrace_connections") == 1


def test_lag_in_seconds_is_the_age_of_the_first_unread_record(broker, client, topic):
    group = Group(broker)

    def lag(name):
        return metric(broker, name, consumergroup=group.id)

    since_start = Stopwatch()
    client.append(topic, *[Record(b"old", timestamp=0)] * 2)
    group.store(topic, {0: 1})
    wait_until(lambda: lag("millrace_consumergroup_lag_seconds") >= 2, "the record to age")
    assert since_start.has_reached(1000 * lag("millrace_consumergroup_lag_seconds") - 1000)
    assert lag("kafka_consumergroup_lag") == 1
    group.store(topic, {0: 2})
    await_metric(broker, "kafka_consumergroup_lag", 0, consumergroup=group.id)
    assert lag("millrace_consumergroup_lag_seconds") == 0
    assert group.delete() == Error.NONE
    await_metric(broker, "kafka_consumergroup_lag", None, consumergroup=group.id)


def test_names_stay_text_and_stay_apart(broker, topic):
    broker.connect().append(topic, b"line")
    for name in ODD_NAMES:
        Group(broker, name).store(topic, {0: 0})
    await_metric(broker, "kafka_consumergroup_lag", len(ODD_NAMES), topic=topic)
    found = [
        each.labels["consumergroup"]
        for each in samples(broker)
        if each.name == "kafka_consumergroup_lag" and each.labels["topic"] == topic
    ]
    assert len(set(found)) == len(found) == len(ODD_NAMES)
    assert "зоë" in found
    assert metric(broker, "fake_metric") is None
    assert "\x1b" not in page(broker, "/metrics")[1]


def test_each_series_of_kafka_exporter_comes_from_one_broker(cluster):
    topic = cluster.create("logs", 6)
    for partition in range(6):
        cluster.append(topic, b"a", b"b", b"c", partition=partition)
    cluster.group("index").store(topic, dict.fromkeys(range(6), 1))

    def total(name):
        return sum(metric(broker, name, topic=topic) or 0 for broker in cluster.running())

    wait_until(lambda: total("kafka_consumergroup_lag") == 12, "the lag")
    assert (
        total("kafka_topic_partition_current_offset")
        == total("kafka_topic_partition_replicas")
        == 18
    )
    cluster[3].kill()
    wait_until(lambda: total("kafka_topic_partition_under_replicated_partition") == 6, "the loss")
    wait_until(lambda: total("kafka_consumergroup_lag") == 12, "the lag")
    await_metric(cluster[1], "kafka_brokers", 2 if cluster.controller() is cluster[1] else None)


def test_top_shows_who_sends_what(launch):
    broker = launch()
    client = broker.connect(client_id=b"web\x1b[2J")
    client.call("ApiVersions", software_name="shipper", software_version="1.2")
    topic, records = client.create("logs"), batch(*[b"line"] * 10, codec="lz4")
    client.produce(topic, records)
    Group(broker, "index").store(topic, {0: 0})

    def watch(*words):
        with Tool("top", "--interval-ms=500", broker=broker).running(*words) as top:
            while top.poll() is None:
                client.produce(topic, records)
            assert top.returncode == 0
            return top.stdout.read()

    view = json.loads(watch("--json"))
    busiest = view["clients"][0]
    assert columns([busiest], "client_id", "software", "codec", "user") == [
        ("web\x1b[2J", "shipper 1.2", "lz4", "ANONYMOUS")
    ]
    assert len(records) <= busiest["batch_bytes"] < len(records) + 100
    assert view["topics"][0]["bytes_in/s"] == pytest.approx(
        view["topics"][0]["records/s"] * len(records) / 10, rel=0.05
    )
    assert view["groups"][0]["lag"] > 10
    assert len(view["shards"]) == 2
    assert b"web\\x1b[2J" in watch()


def test_top_redraws_in_a_terminal_and_leaves_it_as_it_was(launch):
    broker = launch()
    topic = broker.connect().create("logs")
    broker.connect(client_id=f"x{'ё' * 50}y".encode()).append(topic, b"line")
    ours, theirs = pty.openpty()
    before, shown = termios.tcgetattr(theirs), b""
    with subprocess.Popen(
        Tool("top", broker=broker).command(["--interval-ms=100"]), stdin=theirs, stdout=theirs
    ) as top:
        while shown.count(b"CPU-PERCENT") < 3:
            shown += os.read(ours, 4096)
        os.write(ours, b"q")
        while not shown.endswith(b"\x1b[?1049l"):
            shown += os.read(ours, 4096)
        assert top.wait(PATIENCE_S) == 0
    assert f"x{'ё' * 6}..{'ё' * 6}y ".encode() in shown
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
