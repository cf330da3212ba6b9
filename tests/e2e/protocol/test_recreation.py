"""A topic can be created again as soon as it is deleted, and running producers carry on into it."""

import subprocess
import sys
import time

import pytest

from support import programs
from support.batches import batch
from support.client import one_partition, only_partition
from support.errors import Error
from support.etcd_proxy import HANG, EtcdProxy
from support.marks import either_ending, millrace_only
from support.transactions import committed_values
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize

RETRY = Error.NOT_ENOUGH_REPLICAS
WRITER = programs.SOURCES / "python/writer.py"
WRITERS = {
    "debian-librdkafka": lambda: [sys.executable, WRITER],
    "pypi-librdkafka": lambda: [programs.build_python(), WRITER],
    "java": lambda: ["java", *programs.QUICK_JVM, "-cp", programs.build_java(), "Writer"],
    "franz-go": lambda: [*programs.go("franz-go"), "writer"],
}


def recreate(client, topic):
    assert client.delete(topic).error == Error.NONE
    return client.create(topic)


def send(client, topic, producer_id, *sequences):
    """Has them all in flight at once, and returns their errors."""
    for sequence in sequences:
        records = batch(b"%d" % sequence, producer_id=producer_id, epoch=0, sequence=sequence)
        client.send("Produce", topics=one_partition(topic, records=records))
    return [only_partition(client.receive()).error for _ in sequences]


@millrace_only
@pytest.mark.parametrize("others", [[], [b"other"]], ids=["empty", "written"])
def test_a_producer_resumes_from_the_oldest_batch_that_it_retries(client, topic, others):
    producer_id = client.new_producer_id()
    assert client.delete(topic).error == Error.NONE
    assert send(client, topic, producer_id, 5) == [Error.UNKNOWN_TOPIC_OR_PARTITION]
    client.create(topic)
    for value in others:
        client.append(topic, value)
    # If either of these were stored, batch 5 never could be.
    assert send(client, topic, producer_id, 6, 7) == [RETRY] * 2
    assert send(client, topic, producer_id, 5, 6, 7) == [RETRY] * 3
    assert send(client, topic, producer_id, 5, 6, 7, 6) == [Error.NONE] * 4
    assert send(client, topic, producer_id, 9) == [Error.OUT_OF_ORDER_SEQUENCE_NUMBER]
    assert client.values(topic) == [*others, b"5", b"6", b"7"]


@millrace_only
def test_a_new_producer_whose_first_batch_was_refused_loses_nothing(client, topic):
    producer_id = client.new_producer_id()
    recreate(client, topic)
    assert send(client, topic, producer_id, 1, 2) == [RETRY] * 2
    assert send(client, topic, producer_id, 0, 1, 2) == [Error.NONE] * 3
    assert client.values(topic) == [b"0", b"1", b"2"]


@millrace_only
@either_ending
def test_a_deleted_name_is_remembered_across_restarts_and_changes(launch, ending):
    broker = launch()
    client = broker.connect()
    producer_id = client.new_producer_id()
    client.delete(client.create("old"))
    client = broker.restart(ending)
    for topic in ("old", "new"):
        client.create(topic)
    client.call("CreatePartitions", topics=[{"name": "old", "count": 2}])
    client = broker.restart(ending)
    assert send(client, "old", producer_id, 5, 5) == [RETRY, Error.NONE]
    assert send(client, "new", producer_id, 5, 5) == [Error.OUT_OF_ORDER_SEQUENCE_NUMBER] * 2


class Writer:
    def __init__(self, process):
        self.process = process
        self.count = 0

    def start(self):
        """Returns the values that it is to write."""
        values = [b"%0100d" % (self.count + each) for each in range(50)]
        self.count += len(values)
        self.process.stdin.write(b" ".join(values) + b"\n")
        return values

    def finish(self):
        assert self.process.stdout.readline() == b"done\n"

    def write(self):
        values = self.start()
        self.finish()
        return values


@pytest.mark.full
@pytest.mark.parametrize("transactional", [False, True], ids=["idempotent", "transactional"])
@pytest.mark.parametrize("library", WRITERS)
def test_a_running_producer_carries_on(launch, cleanup, library, transactional):
    broker = launch(auto_create_topics_enable="false")
    client = broker.connect()
    command = [*WRITERS[library](), broker.address, client.create("t"), *["id"] * transactional]
    process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    writer = Writer(process)
    writer.write()

    def assert_stored(values):
        wait_until(lambda: values[-1] in committed_values(client, "t"), "the last marker")
        assert committed_values(client, "t") == values

    # It is idle while the topic is away.
    recreate(client, "t")
    assert_stored(writer.write() + writer.write())

    # Release 2.0 may then abort a transaction that it never began, which is fatal on Kafka too.
    if library == "debian-librdkafka" and transactional:
        return

    # Its batches are refused while the topic is away, so they come as retries.
    assert client.delete("t").error == Error.NONE
    values = writer.start()
    time.sleep(0.3)
    client.create("t")
    writer.finish()
    assert_stored(values + writer.write())


@millrace_only
def test_any_broker_creates_a_topic_that_another_has_just_deleted(cluster):
    clients = [broker.connect() for broker in cluster]
    cluster.create("t", 20)
    for turn in range(6):
        cluster.await_whole("t")
        cluster.append("t", b"old")
        assert clients[turn % 3].delete("t").error == Error.NONE
        assert clients[(turn + 1) % 3].try_create("t", partitions=20).error == Error.NONE
    cluster.await_whole("t")
    assert cluster.values("t") == []


@millrace_only
@pytest.mark.parametrize("how", ["CreateTopics", "Metadata"])
def test_a_creation_waits_for_the_files_of_a_deletion_under_way(broker, client, name, how):
    client.create(name, partitions=200)
    topics = [
        {"name": name, "partitions": [{"index": n, "records": batch(b"old")} for n in range(200)]}
    ]
    client.call("Produce", topics=topics)
    broker.connect().send("DeleteTopics", topics=[{"name": name}])
    while client.describe(name).error == Error.NONE:
        pass
    if how == "Metadata":
        assert client.describe(name, allow_auto_creation=True).error == Error.NONE
    else:
        assert client.try_create(name).error == Error.NONE
    assert client.append(name, b"new") == 0


@pytest.mark.full
@millrace_only
@pytest.mark.parametrize("validate_only", [False, True], ids=["create", "validate"])
def test_a_broker_that_has_not_heard_of_the_deletion_asks_etcd(form, cleanup, validate_only):
    cluster = form(1)
    proxy = EtcdProxy(cluster.etcd)
    cleanup.callback(proxy.close)
    cluster.grow(etcd_endpoints=proxy.url)
    late = cluster[2].connect()
    cluster.create("t", replicas=[1])
    assert late.try_create("t").error == Error.TOPIC_ALREADY_EXISTS

    proxy.answer = lambda path: HANG if path == "/v3/watch" else None
    assert cluster[1].connect().delete("t").error == Error.NONE
    assert late.topic_names() == {"t"}
    assert late.try_create("t", validate_only=validate_only).error == Error.NONE
    cluster[2].kill()


@millrace_only
def test_a_topic_that_exists_is_reported_while_etcd_is_down(form):
    cluster = form(1)
    cluster.create("t")
    cluster.etcd.kill()
    for _ in range(2):
        assert cluster[1].connect().try_create("t").error == Error.TOPIC_ALREADY_EXISTS
    cluster[1].kill()


@millrace_only
def test_a_broker_that_was_down_holds_up_no_creation_and_keeps_no_old_record(cluster):
    cluster.await_whole(cluster.create("t"))
    cluster.append("t", b"old")
    producer_id = cluster[1].connect().new_producer_id()
    cluster[3].stop()
    assert cluster[1].connect().delete("t").error == Error.NONE
    assert cluster[2].connect().try_create("t").error == Error.NONE
    wait_until(lambda: send(cluster.leader("t").connect(), "t", producer_id, 5) == [0], "a retry")
    cluster[3].start()
    cluster.await_whole("t")
    cluster[1].stop()
    cluster[2].stop()
    assert cluster.values("t") == [b"5"]
