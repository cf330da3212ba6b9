"""Real client libraries, each through its program in tests/clients."""

import pytest

from support.batches import Record
from support.libraries import LIBRARIES, OTHER_JAVA_STYLES, PARTITIONS
from support.programs import Program, java
from support.waiting import wait_until


def varied_records():
    for number in range(120):
        key, value = b"key %d" % number, b"value \0\xff %d" % number
        headers = (("trace", b"%d" % number), ("trace", b"again"), ("binary", b"\0\xff"))
        yield number % PARTITIONS, Record(value, key, headers)
        yield None, Record(None if number % 2 else value, key)
        yield None, Record(value, None, headers[:1])


def stored_records(client, topic):
    return [client.records(topic, index) for index in range(PARTITIONS)]


@pytest.mark.parametrize("library", [each.param() for each in LIBRARIES + OTHER_JAVA_STYLES])
def test_records_land_where_the_client_meant_and_come_back_whole(broker, client, name, library):
    program, sent = library.on(broker), list(varied_records())
    places = program.produce(client.create(name, PARTITIONS), sent)
    stored = stored_records(client, name)
    assert sum(map(len, stored)) == len(sent)

    if library.variant != "forget":
        assert [stored[index][offset] for index, offset in places] == [each for _, each in sent]
    for index, records in enumerate(stored):
        assert records == [record for _, record in sent if record in records], "out of order"
        for partition, record in sent:
            if record.key is not None:
                meant = library.partition_of(record.key) if partition is None else partition
                assert (record in records) == (meant == index)
    assert program.consume(name, PARTITIONS, len(sent)) == stored


@pytest.mark.parametrize("library", [each.param() for each in LIBRARIES])
def test_each_stored_batch_has_the_codec_asked_for(broker, client, name, library):
    program, codecs = library.on(broker), library.codecs[1:]
    client.create(name, len(codecs))
    # Some clients send a batch as it is unless compression makes it smaller.
    records = [Record(b"%d " % number * 500) for number in range(200)]
    for index, codec in enumerate(codecs):
        program.produce(name, [(index, record) for record in records], codec)
        assert {each.codec for each in client.batches(name, index)} == {codec}
    assert program.consume(name, len(codecs), len(codecs) * len(records)) == [records] * len(codecs)


@pytest.mark.full
def test_the_java_producer_creates_its_topic_and_is_idempotent(broker, client, name):
    Program(java("get"), broker).produce(name, [(None, Record(b"a"))] * 3)
    headers = [each.header for each in client.batches(name)]
    assert [header.sequence for header in headers] == [0, 1, 2]
    assert headers[0].producer_id >= 0


@pytest.mark.full
def test_the_java_admin_client_creates_and_deletes(broker, client, name):
    program = Program(java("get"), broker)
    assert program.call("create", name, 3) == [["3", "3600000"]]
    assert program.call("create", name, 3) == [["TopicExistsException"]]
    assert program.call("delete", name) == [["3"]]
    wait_until(lambda: name not in client.topic_names(), "the topic to go")
