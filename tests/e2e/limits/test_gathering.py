"""A busy shard reads the requests of producers that pause together, and delays no other client."""

import itertools
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch
from support.broker import KIB
from support.client import one_partition, only_partition
from support.errors import Error
from support.marks import millrace_only
from support.metrics import metric
from support.security import Authority

pytestmark = [millrace_only, pytest.mark.sanitize]

PERIOD_S = 0.04
PRODUCERS = 32


class Crowd:
    """Producers that take turns, so that each pauses for six periods between its requests."""

    def __init__(self, broker, **options):
        self.broker = broker
        self.clients = [broker.connect(**options) for _ in range(PRODUCERS)]
        self.topic = self.clients[0].create("events", configs={"durability": "written"})
        self.turns = itertools.cycle(self.clients)
        self.sent = 0
        self.take_turns(7 * PRODUCERS)

    def send(self, client, value=b"value", **fields):
        client.send("Produce", topics=one_partition(self.topic, records=batch(value)), **fields)
        self.sent += 1

    def collect(self, client):
        while client.awaited:
            assert only_partition(client.receive()).error == Error.NONE

    def take_turns(self, count):
        for client in itertools.islice(self.turns, count):
            self.collect(client)
            self.send(client)
            time.sleep(6 * PERIOD_S / PRODUCERS)

    def commits(self):
        return metric(self.broker, "millrace_journal_commit_seconds_count")


@pytest.fixture
def broker(new_broker):
    return new_broker(shard_count=1, produce_gather_us=int(PERIOD_S * 1e6))


def test_producers_that_pause_share_commits_and_one_that_waits_is_not_held(broker):
    crowd = Crowd(broker.start())
    commits, began = crowd.commits(), time.monotonic()
    crowd.take_turns(2 * PRODUCERS)
    added = crowd.commits() - commits
    assert added <= 3 * (time.monotonic() - began) / PERIOD_S + 2

    # One of them starts to wait for each reply. If it were still held, each would take a period.
    waiter = crowd.clients[0]
    crowd.turns = itertools.cycle(crowd.clients[1:])
    crowd.collect(waiter)
    with ThreadPoolExecutor(1) as pool:
        turns = pool.submit(crowd.take_turns, 2 * PRODUCERS)
        began, answered = time.monotonic(), 0
        while not turns.done():
            answered += 1
            waiter.append(crowd.topic, b"waiting")
        turns.result()
    assert answered > 2 * (time.monotonic() - began) / PERIOD_S


def test_producers_that_send_on_without_waiting_share_commits(broker):
    """Each sends twice a period, and does not wait for the first reply to send the second."""
    clients = [broker.start().connect()] + [broker.connect() for _ in range(3)]
    topic = clients[0].create("events", configs={"durability": "written"})
    request = {"topics": one_partition(topic, records=batch(b"value"))}
    for client in clients:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        for _ in range(5):
            client.send("Produce", **request)
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)

    def send_for(periods):
        began = time.monotonic()
        for number in range(2 * periods * len(clients)):
            time.sleep(max(began + number * PERIOD_S / 2 / len(clients) - time.monotonic(), 0))
            clients[number % len(clients)].send("Produce", **request)
        return (time.monotonic() - began) / PERIOD_S

    send_for(40)
    commits = metric(broker, "millrace_journal_commit_seconds_count")
    periods = send_for(10)
    assert metric(broker, "millrace_journal_commit_seconds_count") - commits <= 3 * periods + 2
    for client in clients:
        while client.awaited:
            assert only_partition(client.receive()).error == Error.NONE


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_all_that_comes_while_a_connection_is_held_is_served(broker, tmp_path, protocol):
    authority = Authority(tmp_path / "certificates")
    broker.start(
        listener_security_protocol_map=f"PLAINTEXT:{protocol}",
        ssl_keystore_type="PEM",
        ssl_keystore_location=authority.issue("broker"),
    )
    crowd = Crowd(broker, tls=authority.context() if protocol == "SSL" else None)
    large, many, leaving = itertools.islice(crowd.turns, 3)
    for client in large, many, leaving:
        crowd.collect(client)

    crowd.send(large, random.Random(1).randbytes(900 * KIB))
    for _ in range(100):
        crowd.send(many, bytes(KIB))
    # The end of the stream comes together with its last bytes, and must be noticed too.
    crowd.send(leaving, acks=0)
    socket.socket.shutdown(leaving.socket, socket.SHUT_WR)
    assert leaving.is_closed_unanswered()

    for client in crowd.clients:
        crowd.collect(client)
    assert large.append(crowd.topic, b"last") == crowd.sent
