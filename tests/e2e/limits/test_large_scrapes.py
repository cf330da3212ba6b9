"""Metrics of more partitions and groups than metrics.max.series, and scrapers that misbehave."""

import http.client
import json
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.broker import KIB, MIB
from support.cli import Tool
from support.groups import Group
from support.metrics import await_metric, metric, metrics_address, page, samples
from support.waiting import PATIENCE_S, wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

LAG = "kafka_consumergroup_lag"


def commit_everywhere(broker, group_count, partition_count=100):
    client = broker.connect()
    topic = client.create("logs", partition_count)
    for number in range(group_count):
        Group(broker, f"group-{number}", client).store(
            topic, dict.fromkeys(range(partition_count), 0)
        )


def resident_peak(broker):
    return int(re.search(r"VmHWM:\s*(\d+)", broker.proc("status").read_text())[1]) * KIB


def sums(broker):
    """Each metric of the topic `logs`, summed by group, and the partition labels that it had."""
    totals, partitions = Counter(), set()
    for each in samples(broker):
        if each.labels.get("topic") == "logs":
            totals[each.name, each.labels.get("consumergroup")] += each.value
            partitions.add(each.labels.get("partition"))
    return totals, partitions


def test_past_the_limit_the_same_metrics_are_sums_by_group_and_topic(launch):
    broker = launch()
    client = broker.connect()
    topic = client.create("logs", 20)
    for partition in range(20):
        client.append(topic, *[b"line"] * (partition + 2), partition=partition)
    for offset, name in enumerate(["archive", "index"]):
        Group(broker, name).store(topic, dict.fromkeys(range(20), offset))
    await_metric(broker, LAG, 230 + 210)
    detailed, partitions = sums(broker)
    assert len(partitions - {None}) == 20
    assert metric(broker, "millrace_metrics_summed") == 0

    broker.restart(metrics_max_series=100)
    await_metric(broker, LAG, 230 + 210)
    summed, partitions = sums(broker)
    assert partitions == {None}
    assert metric(broker, "millrace_metrics_summed") == 3
    assert metric(broker, "millrace_metrics_truncated") == 0
    assert set(detailed) - set(summed) == {("kafka_topic_partition_leader", None)}
    lasting = [key for key in summed if not key[0].endswith(("_total", "_seconds"))]
    assert [summed[key] for key in lasting] == [detailed[key] for key in lasting]


def test_of_too_many_groups_those_that_lag_are_named_and_no_lag_is_lost(launch):
    broker = launch(metrics_max_series=100)
    client = broker.connect()
    topic = client.create("logs", 2)
    for partition in range(2):
        client.append(topic, *[b"line"] * 10, partition=partition)
    for number in range(80):
        offsets = {0: 9, 1: 1 if number == 70 else 10}
        Group(broker, f"group-{number}", client).store(topic, offsets)
    await_metric(broker, LAG, 80 + 9)
    found = samples(broker)
    assert sum(each.name == LAG for each in found) <= 25 + 1
    assert sum(each.name == "kafka_consumergroup_members" for each in found) <= 25
    assert metric(broker, LAG, topic="(others)") >= 80 - 25
    for name in "offsets", "groups":
        assert metric(broker, "millrace_metrics_truncated", set=name) == 1
    # The partitions were written a moment apart, and whole seconds of lag rank first.
    wait_until(lambda: metric(broker, LAG, consumergroup="group-70") == 10, "the slow group")
    with Tool("top", "--interval-ms=100", broker=broker).running("--json") as top:
        assert 0 < len(json.loads(top.stdout.read())["groups"]) <= 25


def test_stalled_scrapers_and_idle_connections_keep_nobody_out(launch, cleanup):
    broker = launch()
    commit_everywhere(broker, 50)
    await_metric(broker, "kafka_consumergroup_members", 0, consumergroup="group-49")
    host, port = metrics_address(broker).split(":")
    wait_until(lambda: page(broker, "/metrics")[1].count(f"\n{LAG}{{") == 5000, "every offset")
    before = resident_peak(broker)

    def stall():
        connection = http.client.HTTPConnection(host, int(port), timeout=PATIENCE_S)
        cleanup.callback(connection.close)
        connection.request("GET", "/metrics")
        return connection.getresponse()

    stalled = [stall() for _ in range(70)]
    for _ in range(150):
        cleanup.enter_context(socket.create_connection((host, int(port))))
    assert page(broker, "/healthz") == page(broker, "/readyz") == (200, "ok\n")
    with ThreadPoolExecutor(4) as pool:
        for _, text in pool.map(lambda _: page(broker, "/metrics"), range(4)):
            assert text.count(f"\n{LAG}{{") == 5000
    broker.assert_peak_memory_below(before + 16 * MIB)
    # A page that was cut short cannot be taken for a whole one.
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        stalled[0].read()
    broker.stop()


@pytest.mark.full
def test_a_scrape_of_100_000_offsets_is_small_and_takes_little_memory(launch):
    broker = launch()
    commit_everywhere(broker, 1000)
    before = resident_peak(broker)
    wait_until(lambda: page(broker, "/metrics")[1].count(f"\n{LAG}{{") == 1000, "every group")
    assert len(page(broker, "/metrics")[1]) < MIB
    # The broker may not have had a round yet, and its copy of the offsets takes about 15 MiB.
    broker.assert_peak_memory_below(before + 32 * MIB)
