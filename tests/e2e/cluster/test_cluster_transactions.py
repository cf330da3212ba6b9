"""Markers that are lost, repeated and taken back, in a cluster."""

import base64
import json

import pytest

from support.client import only_partition
from support.errors import Error
from support.transactions import Transactor, committed_values, stable_offset
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

STATE = "__transaction_state"
MARK = 1


@pytest.fixture
def cluster(form):
    return form(transaction_state_log_num_partitions=1)


def begin(cluster, replicas):
    """A producer with one record in an open transaction."""
    cluster[1].connect().call("FindCoordinator", 3, key="any", key_type=1)
    cluster.await_whole(STATE)
    cluster.await_whole(cluster.create("logs", replicas=replicas), len(replicas))
    producer = Transactor(cluster.leader(STATE))
    producer.client = cluster.leader("logs").connect()
    return producer.begin("logs").write("logs", b"a")


def producer_on(broker):
    topics = [{"name": "logs", "partitions": [0]}]
    with broker.connect() as client:
        return only_partition(client.call("DescribeProducers", topics=topics)).producers


def test_a_new_coordinator_sends_the_markers_unasked(cluster):
    cluster[1].connect().call("FindCoordinator", 3, key="any", key_type=1)
    cluster.await_whole(STATE)
    coordinator = cluster.leader(STATE)
    holder = next(broker for broker in cluster if broker is not coordinator)
    producer = begin(cluster, [holder.id])
    holder.stop()
    assert producer.try_end(commit=True) == Error.NONE
    coordinator.kill()
    coordinator.start()
    holder.start()
    client = cluster.leader("logs").connect()
    assert wait_until(lambda: committed_values(client, "logs"), "the marker") == [b"a"]


def test_a_marker_that_comes_again_does_not_end_the_next_transaction(cluster):
    producer = begin(cluster, [1]).commit().begin("logs").write("logs", b"b")
    client = producer.client
    (known,) = producer_on(cluster[1])
    node = json.loads(cluster.etcd.control("get", "--print-value-only", "/millrace/nodes/2"))
    txn_rpc = {"kind": MARK, "to_topic_id": client.describe("logs").id, "commit": True}
    txn_rpc |= {
        "producer_id": producer.id,
        "epoch": producer.epoch,
        "serial": known.coordinator_epoch,
    }
    secret = base64.urlsafe_b64decode(node["secret"] + "==")
    (result,) = client.call("RunTxnRpcs", replica_id=2, secret=secret, txn_rpcs=[txn_rpc]).results
    assert (result.error, stable_offset(client, "logs")) == (Error.NONE, 2)
    producer.abort()
    assert committed_values(client, "logs") == [b"a"]


def test_a_transaction_opens_again_when_its_marker_is_truncated(form):
    # Long enough that the paused follower is still in sync when the marker comes.
    cluster = form(transaction_state_log_num_partitions=1, broker_session_timeout_ms=5000)
    producer = begin(cluster, [1, 2])
    cluster[2].pause()
    topics = [{"name": "logs", "partitions": [0]}]
    producer.client.send(
        "WriteTxnMarkers",
        markers=[{"producer_id": producer.id, "epoch": producer.epoch, "topics": topics}],
    )
    assert only_partition(producer.client.receive().markers[0]).error == Error.REQUEST_TIMED_OUT
    assert producer_on(cluster[1])[0].open_offset == -1
    cluster[1].kill()
    cluster[2].kill()
    cluster[2].start()
    cluster.leader("logs")
    cluster[1].start().wait_for_log("logs-0: truncating to offset 1")
    wait_until(
        lambda: [each.open_offset for each in producer_on(cluster[1])] == [0], "the reopening"
    )
