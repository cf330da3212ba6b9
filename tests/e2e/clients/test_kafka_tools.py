"""Kafka's own command-line tools, unchanged, as a runbook would use them."""

import base64
import csv
import json
import re

import pytest

from support.batches import Record, batch, now_ms
from support.client import EARLIEST, LATEST, one_partition, only_partition
from support.errors import Error
from support.kafka_tools import NEW, OLD, Tools, table
from support.libraries import PARTITIONS
from support.marks import millrace_only
from support.programs import debian
from support.teams import RECORDS_EACH, Feed, Team, prompt_broker
from support.waiting import wait_until

pytestmark = pytest.mark.full
shared_broker = pytest.fixture(prompt_broker, scope="module", name="shared_broker")

OFFSETS_TOPIC = "__consumer_offsets"


@pytest.fixture(params=[NEW, OLD])
def kafka(request, broker):
    return Tools(request.param, broker)


@pytest.fixture
def node(client):
    (only,) = client.call("Metadata", topics=[]).brokers
    return only.node_id


@pytest.fixture
def team(broker, name, tmp_path, cleanup):
    """A group of one member, which has committed the end of every partition."""
    team = cleanup.enter_context(Team(Feed(broker, name), f"{name}-group", tmp_path))
    team.add(debian("kafka_python"))
    team.feed_and_expect()
    return team


def labelled(line):
    return dict(re.findall(r"(\w+): ?([^\t]*)", line))


def takes_a_large_record(client, topic):
    error = client.produce(topic, batch(Record(bytes(5000)))).error
    assert error in (Error.NONE, Error.MESSAGE_TOO_LARGE)
    return error == Error.NONE


def test_topics(kafka, client, name, node):
    create = f"--create --topic {name} --partitions 2 --config retention.ms=3600000"
    assert "InvalidReplicationFactorException" in kafka.refusal(
        "topics", f"{create} --replication-factor 2"
    )
    assert kafka("topics", f"{create} --replication-factor 1") == f"Created topic {name}.\n"
    client.wait_for_leaders(name, 2)
    assert f"Topic '{name}' already exists" in kafka.refusal("topics", create)
    assert name in kafka("topics", "--list").splitlines()

    kafka("topics", f"--alter --topic {name} --partitions 3")
    client.wait_for_leaders(name, 3)
    assert "InvalidPartitionsException" in kafka.refusal(
        "topics", f"--alter --topic {name} --partitions 2"
    )
    summary, *rows = map(labelled, kafka("topics", f"--describe --topic {name}").splitlines())
    assert (summary["PartitionCount"], summary["ReplicationFactor"]) == ("3", "1")
    assert "retention.ms=3600000" in summary["Configs"].split(",")
    assert [
        [row[label] for label in ("Partition", "Leader", "Replicas", "Isr")] for row in rows
    ] == [[str(index), *[str(node)] * 3] for index in range(3)]

    kafka("topics", f"--delete --topic {name}")
    wait_until(lambda: name not in client.topic_names(), "the topic to go")


def test_console_producer_and_consumer(kafka, client, name):
    client.create(name)
    lines = [f"key-{number}\tvalue {number} é\n" for number in range(10)]
    kafka(
        "console-producer",
        f"--topic {name} --property parse.key=true",
        input="".join(lines).encode(),
    )
    assert [b"%s\t%s\n" % (each.key, each.value) for each in client.records(name)] == [
        line.encode() for line in lines
    ]

    read = f"--topic {name} --property print.key=true"
    in_group = f"{read} --group {name}-group --from-beginning"
    assert kafka("console-consumer", f"{in_group} --max-messages 6") == "".join(lines[:6])
    assert kafka("console-consumer", f"{in_group} --max-messages 4") == "".join(lines[6:])
    assert (
        kafka("console-consumer", f"{read} --partition 0 --offset 7 --max-messages 1") == lines[7]
    )


def test_consumer_groups_lists_and_describes(kafka, broker, team, node):
    (member,) = team.members
    describe = f"--describe --group {team.group}"
    assert team.group in kafka("consumer-groups", "--list").splitlines()
    listed = kafka("consumer-groups", "--list --state Stable")
    assert (team.group, "Stable") in table(listed, "GROUP", "STATE")

    state = kafka("consumer-groups", f"{describe} --state")
    # The old tool misaligns this table, and the two differ in the space before the id.
    assert state.split()[-6:] == [team.group, broker.address, f"({node})", "range", "Stable", "1"]
    members = kafka("consumer-groups", f"{describe} --members --verbose")
    assert table(members, "CLIENT-ID", "HOST", "#PARTITIONS") == [
        (member.name, f"/{broker.client_host}", "5")
    ]
    assert "0,1,2,3,4" in members

    def offsets():
        columns = ("PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CLIENT-ID")
        return table(kafka("consumer-groups", describe), *columns)

    def rows(*numbers, owner):
        return [(*map(str, (index, *numbers)), owner) for index in range(PARTITIONS)]

    assert offsets() == rows(RECORDS_EACH, RECORDS_EACH, 0, owner=member.name)
    member.leave()
    team.feed.more()
    assert offsets() == rows(RECORDS_EACH, 2 * RECORDS_EACH, RECORDS_EACH, owner="-")


def test_consumer_groups_resets_and_deletes(kafka, client, name, team):
    def groups(words):
        return kafka("consumer-groups", f"--group {team.group} {words}", with_errors=True)

    assert "only be reset if the group" in groups("--reset-offsets --all-topics --to-earliest")
    assert "GroupNotEmptyException" in groups("--delete")
    assert "actively subscribed" in groups(f"--delete-offsets --topic {name}")
    team.members[0].leave()
    assert team.commits() == [RECORDS_EACH] * PARTITIONS

    groups("--reset-offsets --all-topics --to-earliest --execute")
    assert team.commits() == [0] * PARTITIONS
    shifted = groups(f"--reset-offsets --topic {name}:1,3 --shift-by 2 --execute")
    assert table(shifted, "PARTITION", "NEW-OFFSET") == [("1", "2"), ("3", "2")]
    assert "Successful" in groups(f"--delete-offsets --topic {name}:0")
    assert team.commits() == [-1, 2, 0, 2, 0]

    assert f"('{team.group}') was successful" in groups("--delete")
    assert team.commits() == [-1] * PARTITIONS
    assert team.group not in [each.group for each in client.call("ListGroups").groups]


def test_configs_of_a_topic(kafka, client, topic):
    entity = f"--entity-type topics --entity-name {topic}"
    changes = "max.message.bytes=2000,cleanup.policy=[compact,delete]"
    assert "Completed updating" in kafka("configs", f"{entity} --alter --add-config {changes}")
    described = kafka("configs", f"{entity} --describe")
    assert "max.message.bytes=2000 sensitive=false" in described
    assert "synonyms={DYNAMIC_TOPIC_CONFIG:max.message.bytes=2000, " in described
    assert "cleanup.policy=compact,delete sensitive=false" in described
    assert "retention.ms" not in described
    assert not takes_a_large_record(client, topic)
    assert "no.such.setting" in kafka.refusal(
        "configs", f"{entity} --alter --add-config no.such.setting=1"
    )

    kafka("configs", f"{entity} --alter --delete-config max.message.bytes,cleanup.policy")
    everything = kafka("configs", f"{entity} --describe --all")
    for default in ("max.message.bytes=1048588", "cleanup.policy=delete", "retention.ms=604800000"):
        assert f"  {default} sensitive=false" in everything
    assert takes_a_large_record(client, topic)


@pytest.mark.parametrize("source", ["DYNAMIC_BROKER_CONFIG", "DYNAMIC_DEFAULT_BROKER_CONFIG"])
def test_configs_of_a_broker(kafka, client, topic, node, source):
    this_broker = f"--entity-type brokers --entity-name {node}"
    entity = "--entity-type brokers --entity-default" if "DEFAULT" in source else this_broker
    kafka("configs", f"{entity} --alter --add-config message.max.bytes=2000")
    wait_until(lambda: not takes_a_large_record(client, topic), "the limit")
    changed = f"message.max.bytes=2000 sensitive=false synonyms={{{source}:message.max.bytes=2000"
    assert changed in kafka("configs", f"{entity} --describe")
    everything = kafka("configs", f"{this_broker} --describe --all")
    assert changed in everything
    assert f"  node.id={node} " in everything

    kafka("configs", f"{entity} --alter --delete-config message.max.bytes")
    wait_until(lambda: takes_a_large_record(client, topic), "the limit to go")


def test_get_offsets_and_delete_records(kafka, client, name, tmp_path):
    def offsets(time):
        return kafka("get-offsets", f"--topic {name} --time {time}").split()

    client.create(name, 2, {"retention.ms": -1})
    client.append(name, *(Record(b"", timestamp=1000 * number) for number in range(1, 6)))
    assert offsets(LATEST) == [f"{name}:0:5", f"{name}:1:0"]
    assert offsets(2500)[0] == f"{name}:0:2"

    plan = tmp_path / "plan.json"
    partitions = [{"topic": name, "partition": 0, "offset": 3}]
    plan.write_text(json.dumps({"version": 1, "partitions": partitions}))
    deleted = kafka("delete-records", "--offset-json-file", plan)
    assert f"partition: {name}-0\tlow_watermark: 3" in deleted
    assert offsets(EARLIEST) == [f"{name}:0:3", f"{name}:1:0"]


def test_log_dirs(kafka, broker, client, name, node):
    client.create(name, 2)
    records = batch(Record(bytes(1000)))
    assert client.produce(name, records, 1).error == Error.NONE
    report = json.loads(kafka("log-dirs", f"--describe --topic-list {name}").splitlines()[-1])
    (described,) = report["brokers"]
    (folder,) = described["logDirs"]
    assert (described["broker"], folder["logDir"], folder["error"]) == (
        node,
        str(broker.data),
        None,
    )
    sizes = {each["partition"]: each["size"] for each in folder["partitions"]}
    assert sizes == {f"{name}-0": 0, f"{name}-1": len(records)}


def test_both_perf_tests(kafka, client, topic):
    count, size = 20_000, 100
    sent = kafka(
        "producer-perf-test",
        f"--topic {topic} --num-records {count} --record-size {size} --throughput -1",
    )
    assert sent.splitlines()[-1].startswith(f"{count} records sent, ")
    assert sum(client.offset_at(topic, LATEST, index) for index in range(4)) == count

    read = kafka("consumer-perf-test", f"--topic {topic} --messages {count} --timeout 60000")
    (result,) = csv.DictReader(read.splitlines(), skipinitialspace=True)
    assert int(result["data.consumed.in.nMsg"]) == count
    assert float(result["data.consumed.in.MB"]) == pytest.approx(count * size / 2**20, abs=0.001)


def java_hash(text):
    digest = 0
    for character in text:
        digest = (digest * 31 + ord(character)) % 2**32
    return min(digest, 2**32 - digest)


@pytest.fixture
def member(client, name, team):
    """The member of a group that then emptied, took one more commit and was deleted."""
    (member,) = team.describe().members
    team.members[0].leave()
    topics = one_partition(name, 2, offset=1234, leader_epoch=0, metadata="a note")
    committed = client.call("OffsetCommit", group=team.group, topics=topics)
    assert only_partition(committed).error == Error.NONE
    assert client.call("DeleteGroups", groups=[team.group]).groups[0].error == Error.NONE
    return member


def format_offsets_topic(kafka, client, group, formatter):
    """Reads only the partition that Kafka would give the group."""
    index = java_hash(group) % len(client.describe(OFFSETS_TOPIC).partitions)
    return kafka(
        "console-consumer",
        f"--topic {OFFSETS_TOPIC} --partition {index} --offset earliest",
        f"--max-messages={len(client.records(OFFSETS_TOPIC, index))}",
        f"--formatter={kafka.class_of(formatter)}",
    )


def test_the_new_formatters_read_the_offsets_topic(broker, client, name, team, member):
    def values(formatter, **key):
        printed = format_offsets_topic(Tools(NEW, broker), client, team.group, formatter)
        records = json.loads("[" + printed.replace('}{"key"', '},{"key"') + "]")
        found = [each["value"] for each in records if each["key"]["data"] == key]
        return [value and value["data"] for value in found]

    *_, own, noted, tombstone = values(
        "offsets-formatter", group=team.group, topic=name, partition=2
    )
    assert (own["offset"], tombstone) == (RECORDS_EACH, None)
    assert (noted["offset"], noted["leaderEpoch"], noted["metadata"]) == (1234, 0, "a note")
    assert noted["commitTimestamp"] == pytest.approx(now_ms(), abs=3_600_000)

    *_, stable, empty, tombstone = values("groups-formatter", group=team.group)
    assert (stable["protocolType"], stable["protocol"]) == ("consumer", "range")
    (stored,) = stable["members"]
    assert stable["leader"] == stored["memberId"] == member.member_id
    assert (stored["clientId"], stored["clientHost"]) == (member.client_id, member.client_host)
    assert base64.b64decode(stored["assignment"]) == member.assignment
    assert base64.b64decode(stored["subscription"]) == member.metadata
    assert (empty["members"], empty["generation"]) == ([], stable["generation"] + 1)
    assert tombstone is None


@millrace_only  # Kafka 4 writes a version of the records that these do not know.
def test_the_old_formatters_read_the_offsets_topic(broker, client, name, team, member):
    def values(formatter, key):
        printed = format_offsets_topic(Tools(OLD, broker), client, team.group, formatter)
        return re.findall(f"(?m)^{re.escape(key)}::(.*)", printed)

    *_, noted, tombstone = values("offsets-formatter", f"[{team.group},{name},2]")
    assert "offset=1234, leaderEpoch=Optional[0], metadata=a note, " in noted
    assert tombstone == "NULL"

    *_, stable, empty, tombstone = values("groups-formatter", team.group)
    assert "currentState=Stable" in stable
    assert f"memberId={member.member_id}, " in stable
    assert "currentState=Empty" in empty
    assert tombstone == "NULL"
