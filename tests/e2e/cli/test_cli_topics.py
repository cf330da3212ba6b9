"""`millrace topics` and `millrace configs`."""

import pytest

from support.cli import Tool, columns
from support.waiting import wait_until

pytestmark = [pytest.mark.sanitize, pytest.mark.librdkafka]

TOPIC, BROKER, OWN_SOURCES = 2, 4, {2: 1, 4: 2}


@pytest.fixture
def topics(broker):
    return Tool("topics", broker=broker)


@pytest.fixture
def configs(broker):
    return Tool("configs", broker=broker)


def node_of(client):
    return client.call("Metadata", topics=[]).brokers[0].node_id


def await_own_settings(client, name, wanted, kind=TOPIC):
    """Kafka shows a change a moment after it has answered."""
    wait_until(lambda: own_settings(client, name, kind) == wanted, f"{name} to have {wanted}")


def own_settings(client, name, kind=TOPIC):
    asked = [{"type": kind, "name": str(name), "keys": None}]
    (found,) = client.call("DescribeConfigs", resources=asked, include_synonyms=True).resources
    synonyms = [synonym for setting in found.configs for synonym in setting.synonyms]
    return {each.name: each.value for each in synonyms if each.source == OWN_SOURCES[kind]}


def test_a_topic_is_created_described_grown_and_deleted(topics, client, name):
    topic, node = topics.having("--topic", name), node_of(client)
    settings = ["--config", "retention.ms=7200000", "--config", "cleanup.policy=compact,delete"]
    made = topic.lines("--create", "--partitions", 2, "--replication-factor", 1, *settings)
    assert made == [f"Created topic {name}."]
    assert topic.table("--describe") == [
        ["TOPIC", "PARTITION-COUNT", "REPLICATION-FACTOR", "CONFIGS"],
        [name, "2", "1", "cleanup.policy=[compact,delete],retention.ms=7200000"],
        [],
        ["TOPIC", "PARTITION", "LEADER", "REPLICAS", "ISR"],
        [name, "0", *[str(node)] * 3],
        [name, "1", *[str(node)] * 3],
    ]
    assert topic.json("--alter", "--partitions", 12) == [{"topic": name, "result": "altered"}]
    (described,) = topic.json("--describe")
    assert described["configs"] == {"cleanup.policy": "compact,delete", "retention.ms": "7200000"}
    assert columns(described["partitions"], "partition", "isr") == [(i, [node]) for i in range(12)]
    assert "12" in topic.failure("--alter", "--partitions", 3)
    assert name in topics.lines("--list")
    topic.run("--delete")
    assert name not in client.topic_names()


def test_replicas_may_be_assigned(topics, client, name):
    topic, node = topics.having("--topic", name), node_of(client)
    topic.run("--create", "--replica-assignment", f"{node},{node}")
    topic.run("--alter", "--partitions", 3, "--replica-assignment", f"{node}, {node}, {node}")
    assert len(client.describe(name).partitions) == 3
    topic.failure("--alter", "--partitions", 4, "--replica-assignment", f"{node},{node},{node},77")


def test_a_missing_or_existing_topic_fails_unless_that_is_allowed(topics, client, topic):
    assert "exists" in topics.failure("--create", "--topic", topic)
    assert topics.lines("--create", "--topic", topic, "--if-not-exists", "--partitions", 9) == []
    assert len(client.describe(topic).partitions) == 4
    for action in (["--describe"], ["--delete"], ["--alter", "--partitions", 2]):
        assert '"absent" does not exist' in topics.failure(*action, "--topic", "absent")
        assert topics.json(*action, "--topic", "absent", "--if-exists") == []
    assert "absent" not in client.topic_names()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["--replication-factor", 3], "eplication"), (["--config", "retention=1"], "retention")],
)
def test_the_brokers_refusal_is_passed_on(topics, client, name, words, complaint):
    assert complaint in topics.failure("--create", "--topic", name, "--if-not-exists", *words)
    assert name not in client.topic_names()


def test_a_name_means_one_topic_and_a_pattern_whole_names(topics, client):
    for name in ("p.1", "p-1", "p-22", "p-x", "up-1"):
        client.create(name)
    assert topics.lines("--list", "--topic", r"p-\d{1,2}") == ["p-1", "p-22"]
    assert topics.json("--list", "--topic", "up-1, p-x") == ["p-x", "up-1"]
    assert topics.lines("--delete", "--topic", "p.1") == ["Deleted topic p.1."]
    assert len(topics.lines("--delete", "--topic", "p-.*")) == 3
    assert topics.lines("--list", "--topic", "u?p.*") == ["up-1"]


def test_internal_topics_can_be_left_out_and_no_pattern_deletes_them(group):
    topics = Tool("topics", broker=group.broker)
    assert "__consumer_offsets" in topics.lines("--list")
    assert "__consumer_offsets" not in topics.lines("--list", "--exclude-internal")
    assert "does not exist" in topics.failure("--delete", "--topic", "__.*")


def test_the_filters_of_describe(topics, client, name):
    plain, tuned = client.create(f"{name}-a"), client.create(f"{name}-b", 1, {"retention.ms": -1})
    both = topics.having("--describe", "--topic", f"{name}-.")
    assert [row[0] for row in both.table("--topics-with-overrides")] == ["TOPIC", tuned]
    assert [row[0] for row in both.table("--at-min-isr-partitions")] == ["TOPIC", plain, tuned]
    for trouble in ("unavailable", "under-replicated", "under-min-isr"):
        assert both.lines(f"--{trouble}-partitions") == []


def test_a_change_keeps_the_other_settings(configs, client, name, tmp_path):
    client.create(name, configs={"retention.ms": 7200000, "max.message.bytes": 5000})
    alter = configs.having("--alter", "--entity-type", "topics", "--entity-name", name)
    alter.run("--add-config", "cleanup.policy=[compact,delete], segment.ms = 600000")
    alter.run("--delete-config", "max.message.bytes,retention.bytes")
    (tmp_path / "more").write_bytes(b"\xef\xbb\xbfretention.bytes=123456789\r\n")
    alter.run("--add-config-file", tmp_path / "more", "--delete-config", "segment.ms")
    wanted = {"cleanup.policy": "compact,delete", "retention.bytes": "123456789"}
    await_own_settings(client, name, wanted | {"retention.ms": "7200000"})
    assert configs.table("--describe", "--topic", name) == [
        ["TOPIC", "NAME", "VALUE"],
        [name, "cleanup.policy", "compact,delete"],
        [name, "retention.bytes", "123456789"],
        [name, "retention.ms", "7200000"],
    ]
    alter.run("--delete-config", "cleanup.policy,retention.bytes,retention.ms")
    await_own_settings(client, name, {})


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--add-config", "retention.ms=soon"], "retention.ms"),
        (["--add-config", "retention=1"], "retention"),
        (["--add-config", "cleanup.policy=compact,delete"], "KEY=[a,b]"),
        (["--add-config", "cleanup.policy=[compact"], "brackets"),
        (["--delete-config", "retention"], 'no setting "retention"'),
        (["--add-config", "segment.ms=9", "--delete-config", "segment.ms"], "both added and"),
    ],
)
def test_a_bad_change_alters_nothing(configs, client, name, words, complaint):
    client.create(name, configs={"retention.ms": 7200000})
    assert complaint in configs.failure("--alter", "--topic", name, *words)
    assert own_settings(client, name) == {"retention.ms": "7200000"}


def test_changes_that_are_made_at_once_are_all_kept(configs, client, name, cleanup):
    keys = ["retention.ms", "retention.bytes", "segment.ms", "segment.bytes", "delete.retention.ms"]
    client.create(name)
    for value in range(7_000_000, 7_000_004):
        tools = [
            configs.having("--alter", "--topic", name, "--add-config", f"{key}={value}")
            for key in keys
        ]
        for process in [cleanup.enter_context(tool.running()) for tool in tools]:
            assert process.wait() == 0
        await_own_settings(client, name, dict.fromkeys(keys, str(value)))


def test_an_entity_that_does_not_exist_is_not_altered(configs):
    alter = configs.having("--alter", "--add-config", "retention.ms=1")
    assert '"absent" does not exist' in alter.failure("--topic", "absent")
    assert '"77" does not exist' in alter.failure("--broker", 77)


def test_all_shows_each_value_with_its_source(configs, client, name):
    client.create(name, configs={"retention.ms": 7200000})
    rows = columns(configs.json("--describe", "--topic", name, "--all"), "name", "value", "source")
    assert ("retention.ms", "7200000", "DYNAMIC_TOPIC_CONFIG") in rows
    assert ("cleanup.policy", "delete", "DEFAULT_CONFIG") in rows
    everywhere = configs.json("--describe", "--entity-type", "topics")
    assert (name, "retention.ms") in columns(everywhere, "topic", "name")
    assert '"absent" does not exist' in configs.failure("--describe", "--topic", "absent")
    assert '"77" does not exist' in configs.failure("--describe", "--broker", 77)


def test_a_brokers_settings_are_kept_apart_from_the_defaults(launch):
    broker = launch(log_retention_hours=100)
    client, configs = broker.connect(), Tool("configs", broker=broker)
    node = node_of(client)
    configs.run("--alter", "--broker-defaults", "--add-config", "log.retention.ms=9000000")
    alter = configs.having("--alter", "--broker", node)
    alter.run("--add-config", "log.retention.ms=8000000")
    alter.run("--add-config", "message.max.bytes=2000000")
    wanted = {"log.retention.ms": "8000000", "message.max.bytes": "2000000"}
    await_own_settings(client, node, wanted, BROKER)
    shown = configs.json("--describe", "--entity-type", "brokers")
    assert dict(columns(shown, "name", "value")) == wanted
    defaults = configs.json("--describe", "--entity-type", "brokers", "--entity-default")
    assert dict(columns(defaults, "name", "value"))["log.retention.ms"] == "9000000"
    assert "message.max.bytes" not in dict(columns(defaults, "name", "value"))
