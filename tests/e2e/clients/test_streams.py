"""Kafka's own Streams, Connect and MirrorMaker, as docs/streams.md has them."""

import contextlib
import datetime
import http.client
import json
import os
import random
import re
import shutil
import time
from collections import Counter

import pytest

from support.admin import Admin
from support.batches import Record
from support.broker import KAFKA, ROOT, Kafka, free_port
from support.cli import Tool, properties
from support.client import LATEST
from support.daemons import get_json, recipes, running
from support.groups import Group
from support.kafka_tools import NEW, Tools
from support.programs import QUICK_JVM
from support.transactions import Transactor
from support.waiting import wait_until

pytestmark = [pytest.mark.full, pytest.mark.millrace_only]

TEAMS = {f"web-{number}": f"team-{number % 5}" for number in range(20)}
CONNECT = "org.apache.kafka.connect"


def java(log_path, *words):
    environment = os.environ | {"KAFKA_JAVA_OPTIONS": " ".join([*QUICK_JVM, "-Xmx512m"])}
    return running(log_path, KAFKA, "run", *words, env=environment)


def await_slowly(condition, what):
    """A JVM's start and a rebalance take longer than the usual patience on a busy machine."""
    return wait_until(lambda: time.sleep(0.3) or condition(), what, patience_s=240)


class Traffic:
    """The example's topics, and the totals that it should come to."""

    def __init__(self, broker, folder, start_ms):
        self.broker, self.folder, self.start_ms = broker, folder, start_ms
        self.dice, self.expected = random.Random(1), Counter()
        for topic in ("access", "hosts", "traffic"):
            Tool("topics", broker=broker).run("--create", "--topic", topic, "--partitions=3")
        self.produce(
            "hosts", map(":".join, TEAMS.items()), *properties(parse_key="true", key_separator=":")
        )

    def produce(self, topic, lines, *words):
        Tool("produce", broker=self.broker).run(
            "--topic", topic, *words, input="\n".join(lines).encode()
        )

    def log(self, count):
        lines = ["not a line of the log"]
        for _ in range(count):
            at_ms, host = (
                self.start_ms + self.dice.randrange(600_000),
                f"web-{self.dice.randrange(22)}",
            )
            status, size = self.dice.choice([200, 200, 204, 404]), self.dice.randrange(1, 10_000)
            lines.append(f"{at_ms} {host} {status} {size}")
            if status < 300 and host in TEAMS:
                minute = datetime.datetime.fromtimestamp(at_ms // 60_000 * 60, datetime.UTC)
                self.expected[f"{TEAMS[host]} {minute:%Y-%m-%dT%H:%M:%SZ}"] += size
        self.produce("access", lines)

    def application(self):
        settings = {
            "bootstrap.servers": self.broker.address,
            "state.dir": self.folder / "state",
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 500,
        }
        words = (f"{key}={value}" for key, value in settings.items())
        return java(self.folder / "application.log", ROOT / "docs/streams/TeamTraffic.java", *words)

    def totals(self):
        words = [
            "--topic=traffic",
            "--from-beginning",
            "--isolation-level=read_committed",
            "--timeout-ms=0",
        ]
        records = Tool("consume", broker=self.broker).json_lines(*words)
        totals = {each["key"]: int(each["value"]) for each in records}
        assert all(total <= self.expected[key] for key, total in totals.items()), "counted twice"
        return totals

    def await_progress(self):
        before = self.totals()
        self.log(20_000)
        await_slowly(lambda: self.totals() != before, "progress")

    def await_exact(self):
        await_slowly(lambda: self.totals() == self.expected, "the totals")
        return self.totals()


def soon_ms():
    """Lines must be later than the table's records, to be joined with them."""
    return int(time.time() + 600) * 1000


def test_the_example_gives_the_totals_that_it_gives_on_kafka(launch, new_broker, tmp_path):
    start_ms, totals = soon_ms(), []
    for broker in (launch(), new_broker(Kafka).start()):
        traffic = Traffic(broker, broker.folder, start_ms)
        traffic.log(50_000)
        with traffic.application():
            totals.append(traffic.await_exact())
    assert totals[0] == totals[1]
    assert len(totals[0]) >= 50


def test_totals_stay_exact_through_kills_and_the_loss_of_local_state(form, tmp_path):
    cluster = form(group_initial_rebalance_delay_ms=0)
    traffic = Traffic(cluster, tmp_path, soon_ms())
    for victims in ([1, 2], [3]):
        with traffic.application():
            for victim in victims:
                traffic.await_progress()
                traffic.log(20_000)
                cluster[victim].kill()
                traffic.await_progress()
                cluster[victim].start()
                for topic in cluster.metadata().topics:
                    cluster.await_whole(topic.name)
            traffic.await_progress()
    shutil.rmtree(tmp_path / "state")
    with traffic.application():
        traffic.log(20_000)
        traffic.await_exact()
        traffic.log(100)
        traffic.await_exact()


def put_connector(port, name, **settings):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    body = json.dumps({key.replace("_", "."): str(value) for key, value in settings.items()})
    with contextlib.closing(connection):
        connection.request(
            "PUT", f"/connectors/{name}/config", body, {"Content-Type": "application/json"}
        )
        return connection.getresponse().status < 300


def test_connect_copies_a_file_and_resumes_after_a_restart(launch, tmp_path):
    broker, port = launch(group_initial_rebalance_delay_ms=0), free_port()
    source, sink = tmp_path / "source", tmp_path / "sink"
    settings = {
        "bootstrap.servers": broker.address,
        "group.id": "connect",
        "listeners": f"http://127.0.0.1:{port}",
        "plugin.discovery": "service_load",
        "exactly.once.source.support": "enabled",
        "offset.flush.interval.ms": 500,
        "scheduled.rebalance.max.delay.ms": 0,
        "consumer.isolation.level": "read_committed",
    }
    settings |= {
        f"{part}.converter": f"{CONNECT}.storage.StringConverter" for part in ("key", "value")
    }
    for part in ("config", "offset", "status"):
        settings |= {
            f"{part}.storage.topic": f"connect-{part}",
            f"{part}.storage.replication.factor": -1,
        }
    (tmp_path / "worker").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    sink.touch()
    for run in range(2):
        with source.open("a") as file:
            file.writelines(f"line {number} of run {run}\n" for number in range(10_000))
        with java(tmp_path / "worker.log", f"{CONNECT}.cli.ConnectDistributed", "worker") as worker:
            await_slowly(lambda: get_json(port, "/health").get("status") == "healthy", "the worker")
            if run == 0:
                assert put_connector(
                    port, "in", connector_class="FileStreamSource", file=source, topic="lines"
                )
                assert put_connector(
                    port, "out", connector_class="FileStreamSink", file=sink, topics="lines"
                )
            await_slowly(lambda: sink.stat().st_size >= source.stat().st_size, "the copy")
            worker.terminate()
            worker.wait()
        assert sink.read_text() == source.read_text()
        broker.restart()


def test_mirror_maker_moves_topics_and_offsets_from_kafka(launch, new_broker, tmp_path):
    old, new = new_broker(Kafka).start(), launch(group_initial_rebalance_delay_ms=0)
    source, target = old.connect(), new.connect()
    topic = source.create("logs", 2, {"retention.ms": 123_456_789})
    own = {"cleanup.policy": "compact", "compression.type": "gzip", "compression.gzip.level": "9"}
    source.append(source.create("balances", 1, own), Record(b"12", b"ann"))
    # One refused setting would lose them all, so every one that Kafka has must be taken.
    every = {name: each.value for name, each in Admin(old).settings("balances").items()}
    target.create("every-setting", configs=every)
    Transactor(old).begin(topic).write(topic, b"aborted").abort()
    lines = [b"line %d" % number for number in range(500)]
    for partition in range(2):
        source.append(topic, *lines, partition=partition)
    Group(old, "index").store(
        topic, {index: source.offset_at(topic, LATEST, index) for index in range(2)}
    )
    (recipe,) = recipes("streams.md", "properties")
    recipe = recipe.replace("kafka-1:9092", old.address).replace("broker-1:9092", new.address)
    (tmp_path / "mirror").write_text(recipe + "plugin.discovery=service_load\n")

    with java(tmp_path / "mirror.log", f"{CONNECT}.mirror.MirrorMaker", "mirror"):
        await_slowly(
            lambda: Group(new, "index", target).offsets() == {topic: {0: 500, 1: 500}},
            "the offsets",
        )
        await_slowly(lambda: target.list_offset("balances", LATEST).offset == 1, "the balance")
    assert {each.codec for each in target.batches(topic)} == {"zstd"}
    assert [each.codec for each in target.batches("balances")] == ["gzip"]
    assert Admin(new).own_settings("balances") == own
    assert target.values(topic, 0) == target.values(topic, 1) == lines
    assert Admin(new).own_settings(topic)["retention.ms"] == "123456789"


def test_kafkas_tool_lists_describes_and_aborts(broker, client, topic):
    def transactions(words):
        return Tools(NEW, broker)("transactions", words)

    producer = Transactor(broker).begin(topic).write(topic, b"a")
    assert re.search(rf"{producer.name}\s.*Ongoing", transactions("list"))
    assert f"{topic}-0" in transactions(f"describe --transactional-id {producer.name}")
    assert str(producer.id) in transactions(f"describe-producers --topic {topic} --partition 0")
    transactions(f"abort --topic {topic} --partition 0 --start-offset 0")
    assert client.offset_at(topic, LATEST) == 2
