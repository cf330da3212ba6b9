"""Describing settings, and changing them while the broker runs."""

import pytest

from support.admin import (
    APPEND,
    BROKER,
    EVERY_BROKER,
    FROM_BROKER,
    FROM_CLUSTER,
    FROM_DEFAULT,
    FROM_FILE,
    FROM_TOPIC,
    SUBTRACT,
    Admin,
    resource,
)
from support.batches import Record, batch, now_ms
from support.broker import KIB
from support.client import EARLIEST, is_served
from support.errors import Error
from support.marks import either_ending, every_version, millrace_only
from support.storage import Partition, append_values
from support.waiting import wait_until

STRING, INT, LONG, DOUBLE, LIST = 2, 3, 5, 6, 7


def synonyms(setting):
    return [(each.name, each.value, each.source) for each in setting.synonyms]


def assert_largest_batch(broker, topic, limit_bytes):
    """On each of four partitions, from a connection of its own, to reach every shard."""
    for index in range(4):
        client = broker.connect()
        assert client.produce(topic, batch(bytes(limit_bytes - 100)), index).error == Error.NONE
        refused = client.produce(topic, batch(bytes(limit_bytes)), index)
        assert refused.error == Error.MESSAGE_TOO_LARGE


def wait_for_start(client, topic, offset):
    wait_until(lambda: client.offset_at(topic, EARLIEST) == offset, f"{topic} to start at {offset}")


@pytest.mark.sanitize
@every_version("DescribeConfigs")
def test_a_topic_is_described_with_its_sources(admin, client, name, version):
    client.create(name, configs={"retention.bytes": 5000})
    settings = admin.settings(name, version=version, include_synonyms=True)
    own, usual = settings["retention.bytes"], settings["cleanup.policy"]
    assert (own.value, own.read_only, own.sensitive) == ("5000", False, False)
    assert (usual.value, settings["retention.ms"].value) == ("delete", "604800000")
    if version == 0:
        assert (own.is_default, usual.is_default) == (False, True)
        return
    assert (own.source, usual.source) == (FROM_TOPIC, FROM_DEFAULT)
    assert synonyms(own) == [
        ("retention.bytes", "5000", FROM_TOPIC),
        ("log.retention.bytes", "-1", FROM_DEFAULT),
    ]
    keys = ["compression.type", "segment.bytes", "segment.ms", "min.cleanable.dirty.ratio"]
    assert version < 3 or [settings[key].type for key in keys] == [STRING, INT, LONG, DOUBLE]
    assert version < 3 or usual.type == LIST


def test_only_what_is_asked_for_is_described(admin, topic):
    (bare,) = admin.describe(topic, ["retention.ms", "no.such.key"]).configs
    assert (bare.name, bare.synonyms, bare.documentation) == ("retention.ms", [], None)
    assert admin.setting(topic, "retention.ms", include_documentation=True).documentation


def test_what_does_not_exist_is_neither_described_nor_altered(admin, name):
    for which, error in {
        name: Error.UNKNOWN_TOPIC_OR_PARTITION,
        (BROKER, "77"): Error.INVALID_REQUEST,
        (BROKER, "x"): Error.INVALID_REQUEST,
    }.items():
        assert admin.describe(which).error == error
        assert admin.edit(which, {"compression.type": "producer"}).error == error
        assert admin.replace(which, {}).error == error


@every_version("AlterConfigs")
def test_altering_replaces_all_of_a_topics_settings(admin, client, name, version):
    client.create(name, configs={"retention.ms": 10**9, "segment.ms": 10**8})
    assert admin.replace(name, {"segment.ms": 10**7}, version=version).error == Error.NONE
    assert admin.own_settings(name) == {"segment.ms": str(10**7)}


@pytest.mark.sanitize
@every_version("IncrementalAlterConfigs")
def test_altering_incrementally_keeps_the_others(admin, client, name, version):
    client.create(name, configs={"retention.ms": 10**9, "segment.ms": 10**8})
    changes = {"segment.ms": None, "retention.bytes": 7, "flush.ms": None}
    assert admin.edit(name, changes, version=version).error == Error.NONE
    assert admin.own_settings(name) == {"retention.ms": str(10**9), "retention.bytes": "7"}


def test_a_list_is_appended_to_and_subtracted_from(admin, topic):
    for operation, value, expected in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
    ]:
        admin.set(topic, {"cleanup.policy": value}, operation)
        assert admin.own_settings(topic) == {"cleanup.policy": expected}
    assert admin.edit(topic, {"retention.ms": 5}, APPEND).error == Error.INVALID_CONFIG


@pytest.mark.sanitize
@pytest.mark.parametrize("how", ["edit", "replace"])
@pytest.mark.parametrize(
    ("key", "value"),
    [("retention.ms", "1 day"), ("retention.sm", 1), ("segment.bytes", 5), ("cleanup.policy", "x")],
)
def test_one_bad_setting_is_named_and_nothing_changes(admin, client, name, how, key, value):
    client.create(name, configs={"segment.ms": 10**8})
    result = getattr(admin, how)(name, {"retention.bytes": 7, key: value})
    assert result.error == Error.INVALID_CONFIG
    assert key in result.message
    assert admin.own_settings(name) == {"segment.ms": str(10**8)}


@pytest.mark.parametrize("how", ["edit", "replace"])
def test_validating_changes_nothing(admin, topic, how):
    validate = getattr(admin, how)
    assert validate(topic, {"retention.ms": 5}, validate_only=True).error == Error.NONE
    assert validate(topic, {"retention.ms": "x"}, validate_only=True).error == Error.INVALID_CONFIG
    assert admin.own_settings(topic) == {}


@pytest.mark.sanitize
def test_changes_that_race_are_all_kept(broker, admin, topic):
    keys = ["retention.ms", "retention.bytes", "segment.ms", "segment.bytes", "delete.retention.ms"]
    clients = [broker.connect() for _ in keys]
    for client, key in zip(clients, keys, strict=True):
        change = resource(topic, configs=[{"name": key, "value": str(10**9)}])
        client.send("IncrementalAlterConfigs", resources=[change])
    assert {client.receive().resources[0].error for client in clients} == {Error.NONE}
    admin.settle()
    assert admin.own_settings(topic) == dict.fromkeys(keys, str(10**9))


def test_a_setting_that_needs_a_restart_is_refused(admin):
    result = admin.edit(admin.this_broker, {"auto.create.topics.enable": "false"})
    assert result.error == Error.INVALID_REQUEST
    assert "auto.create.topics.enable" in result.message
    setting = admin.setting(admin.this_broker, "auto.create.topics.enable")
    assert (setting.value, setting.read_only) == ("true", True)


@pytest.mark.sanitize
def test_the_largest_batch_changes_at_once(broker, admin, topic):
    for limit_bytes in (1000, 2_000_000, 500):
        admin.set(topic, {"max.message.bytes": limit_bytes})
        assert_largest_batch(broker, topic, limit_bytes)


def test_the_timestamp_type_changes_at_once(admin, client, topic):
    before_ms = now_ms()
    for kind in ("CreateTime", "LogAppendTime", None):
        admin.set(topic, {"message.timestamp.type": kind})
        client.append(topic, Record(b"a", timestamp=before_ms - 5000))
    first, stamped, last = (record.timestamp for record in client.records(topic))
    assert first == last == before_ms - 5000
    assert before_ms <= stamped <= now_ms()


def test_a_topic_that_becomes_compacted_needs_keys_at_once(admin, client, topic):
    client.append(topic, b"no key")
    admin.set(topic, {"cleanup.policy": "compact"})
    assert client.produce(topic, batch(b"no key")).error == Error.INVALID_RECORD


@millrace_only
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("level", "key"),
    [("topic", "retention"), ("cluster", "log.retention")],
    ids=["topic", "cluster"],
)
def test_retention_changes_at_once(launch, level, key):
    admin = Admin(launch(log_segment_bytes=KIB, log_retention_check_interval_ms=20))
    which = "events" if level == "topic" else EVERY_BROKER
    append_values(admin.client, admin.client.create("events"), count=10, size=600)
    admin.set(which, {f"{key}.bytes": 2 * KIB})
    wait_for_start(admin.client, "events", 6)
    admin.set(which, {f"{key}.ms": 1})
    wait_for_start(admin.client, "events", 10)


@millrace_only
def test_a_retention_of_minus_one_keeps_records_for_ever(launch):
    broker = launch(log_segment_bytes=KIB, log_retention_ms=1, log_retention_check_interval_ms=20)
    admin = Admin(broker)
    admin.client.create("made-so", configs={"retention.ms": -1})
    admin.set(admin.client.create("set-so"), {"retention.ms": -1})
    stored = {name: append_values(admin.client, name, 5, 600) for name in ("made-so", "set-so")}

    client = admin.client
    for name in ("before", "after"):
        append_values(client, client.create(name), count=5, size=600)
        wait_for_start(client, name, 5)
        assert {name: client.values(name) for name in stored} == stored
        client = broker.restart("kill")


@millrace_only
@pytest.mark.sanitize
@pytest.mark.parametrize(
    "settings",
    [{"segment.bytes": 8 * KIB}, {"segment.index.bytes": 96, "index.interval.bytes": 1}],
    ids=["segment.bytes", "segment.index.bytes"],
)
def test_the_size_of_segments_changes_at_once(launch, settings):
    admin = Admin(broker := launch())
    values = append_values(admin.client, admin.client.create("events"), count=30, size=900)
    admin.set("events", settings)
    values += append_values(admin.client, "events", count=70, size=900)
    assert admin.client.values("events") == values
    broker.stop()

    first, *later = Partition(broker.data, "events").base_offsets()
    assert first == 0
    assert later[0] >= 30
    assert 3 <= len(later) <= 10  # the time index fills sooner if the clock ticks between records
    suffix, limit_bytes = (".log", 8 * KIB) if "segment.bytes" in settings else ("index", 96)
    files = [each for each in Partition(broker.data, "events").files(suffix) if int(each.stem) > 0]
    assert 0 < max(each.stat().st_size for each in files) <= limit_bytes


@pytest.mark.sanitize
def test_a_topic_follows_the_nearest_of_five_sources(launch):
    admin = Admin(broker := launch(message_max_bytes=9000))
    admin.client.create("events", partitions=4)
    layers = [
        (EVERY_BROKER, "message.max.bytes", 7000, FROM_CLUSTER),
        (admin.this_broker, "message.max.bytes", 8000, FROM_BROKER),
        ("events", "max.message.bytes", 6000, FROM_TOPIC),
    ]
    sources = [
        ("message.max.bytes", "9000", FROM_FILE),
        ("message.max.bytes", "1048588", FROM_DEFAULT),
    ]

    def check():
        setting = admin.setting("events", "max.message.bytes")
        assert synonyms(setting) == sources
        assert (setting.value, setting.source) == sources[0][1:]
        assert_largest_batch(broker, "events", int(setting.value))

    for which, key, value, source in layers:
        admin.set(which, {key: value})
        sources.insert(0, (key, str(value), source))
        check()
    assert synonyms(admin.setting(admin.this_broker, "message.max.bytes")) == sources[1:]
    assert admin.setting(EVERY_BROKER, "message.max.bytes").value == "7000"
    for which, key, _, _ in reversed(layers):
        admin.set(which, {key: None})
        del sources[0]
        check()


@pytest.mark.sanitize
@either_ending
def test_changes_survive_and_win_over_the_file(launch, ending):
    admin = Admin(broker := launch())
    admin.client.create("follows", partitions=4)
    admin.client.create("own", partitions=4, configs={"retention.bytes": 10**9})
    admin.set(EVERY_BROKER, {"message.max.bytes": 3000})
    admin.set(admin.this_broker, {"log.message.timestamp.type": "LogAppendTime"})
    admin.set("own", {"max.message.bytes": 2000, "retention.bytes": None})

    client = broker.restart(ending, message_max_bytes=9000)
    assert Admin(broker).own_settings("own") == {"max.message.bytes": "2000"}
    client.create("new", partitions=4)
    for topic, limit_bytes in {"follows": 3000, "new": 3000, "own": 2000}.items():
        assert_largest_batch(broker, topic, limit_bytes)
        assert client.produce(topic, batch(b"a")).log_append_time > 0


@millrace_only
@pytest.mark.sanitize
def test_the_limit_on_connections_changes_at_once_and_survives(launch):
    admin = Admin(broker := launch())

    def assert_room_for(count):
        for _ in range(count):
            assert broker.connect().call("ApiVersions").error == Error.NONE
        with broker.connect() as one_more:
            assert not is_served(one_more)

    admin.set(admin.this_broker, {"max.connections": 3})
    assert_room_for(2)
    admin.set(admin.this_broker, {"max.connections": 5})
    assert_room_for(2)
    broker.kill()
    broker.start()
    assert_room_for(5)
