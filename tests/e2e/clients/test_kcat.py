"""kcat, and through it Debian's librdkafka."""

import json
import random
import re
import subprocess
import zlib

import pytest

from support.batches import CODECS, Record
from support.client import LATEST
from support.commands import run
from support.marks import millrace_only
from support.teams import Feed
from support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.sanitize


def kcat(broker, *arguments, **options):
    return run("kcat", "-b", broker.address, *arguments, **options)


def log_lines(count, first=0):
    generator = random.Random(first)
    return b"".join(
        b"%d status installed package-%d:amd64 %s\n"
        % (number, generator.randrange(999), b"." * 200)
        for number in range(first, first + count)
    )


def test_the_round_trip_of_the_readme(broker, name, tmp_path):
    log = tmp_path / "dpkg.log"
    log.write_bytes(log_lines(50_000))
    kcat(broker, "-P", "-t", name, "-l", log)
    assert kcat(broker, "-C", "-t", name, "-e") == log.read_bytes()


@pytest.mark.parametrize("codec", CODECS)
def test_each_stored_batch_has_the_codec_asked_for(broker, client, topic, codec):
    lines = log_lines(2000)
    kcat(broker, "-P", "-t", topic, "-p", 0, "-z", codec, input=lines)
    assert {each.codec for each in client.batches(topic)} == {codec}
    assert kcat(broker, "-C", "-t", topic, "-p", 0, "-e") == lines


@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_each_level_of_acks(broker, client, topic, acks):
    lines = log_lines(1000)
    kcat(broker, "-P", "-t", topic, "-p", 3, "-X", f"acks={acks}", input=lines)
    wait_until(lambda: client.offset_at(topic, LATEST, 3) == 1000, "the records")
    assert client.values(topic, 3) == lines.splitlines()


def test_keys_headers_and_nulls(broker, client, topic):
    options = ["-t", topic, "-p", 1, "-Z"]
    kcat(broker, "-P", *options, "-K:", "-H", "a=1", "-H", "null", input=b"k:v\ngone:\nbare\n")
    headers = (("a", b"1"), ("null", None))
    sent = [
        Record(b"v", b"k", headers),
        Record(None, b"gone", headers),
        Record(b"bare", None, headers),
    ]
    assert client.records(topic, 1) == sent
    printed = kcat(broker, "-C", *options, "-e", "-f", "%o %k %s %h\n").decode().splitlines()
    assert printed == [
        "0 k v a=1,null=NULL",
        "1 gone NULL a=1,null=NULL",
        "2 NULL bare a=1,null=NULL",
    ]


def test_a_key_lands_by_its_hash_and_no_key_anywhere(broker, client, topic):
    keys = [b"key-%d" % number for number in range(100)]
    lines = b"".join(b"%s:keyed\nkeyless\n" % key for key in keys)
    kcat(broker, "-P", "-t", topic, "-K:", "-X", "sticky.partitioning.linger.ms=0", input=lines)
    stored = [[record.key for record in client.records(topic, index)] for index in range(4)]
    for index, found in enumerate(stored):
        assert list(filter(None, found)) == [key for key in keys if zlib.crc32(key) % 4 == index]
    assert sum(found.count(None) for found in stored) == len(keys)


def test_listing_and_seeking(broker, client, topic):
    client.append(topic, *(Record(b"%d" % time, timestamp=time) for time in (1000, 2000, 3000)))
    listing = json.loads(kcat(broker, "-L", "-J"))
    assert [each["name"] for each in listing["brokers"]] == [broker.address]
    assert [len(each["partitions"]) for each in listing["topics"] if each["topic"] == topic] == [4]
    assert kcat(broker, "-Q", "-t", f"{topic}:0:1500").split()[-1] == b"1"
    for start in ("1", "-2", "s@1500"):
        assert kcat(broker, "-C", "-t", topic, "-p", 0, "-o", start, "-e") == b"2000\n3000\n"


def test_a_group_resumes_from_its_commits(broker, client, name):
    client.create(name)
    # A static member does not leave, so only the first run waits for the group to form.
    options = ["-G", f"{name}-group", "-X", "auto.offset.reset=earliest", "-e", name]
    options += ["-X", "group.instance.id=only"]
    for lines in (log_lines(100), log_lines(100, first=100)):
        kcat(broker, "-P", "-t", name, input=lines)
        assert kcat(broker, *options) == lines


def test_seven_consumers_share_five_partitions(broker, name, tmp_path, cleanup):
    feed = Feed(broker, name)
    command = ["kcat", "-b", broker.address, "-G", f"{name}-group", "-u", name]
    command += ["-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=200"]
    paths = [tmp_path / f"consumer-{number}" for number in range(7)]
    for path in paths:
        with path.open("wb") as output, path.with_suffix(".err").open("wb") as notices:
            consumer = subprocess.Popen(command, stdout=output, stderr=notices)
        cleanup.enter_context(consumer)
        cleanup.callback(consumer.kill)

    def latest_event(path):
        notices = path.with_suffix(".err").read_text()
        events = re.findall(r"rebalanced .*: (assigned|revoked): (.*)\n", notices)
        return events[-1] if events else ("revoked", "")

    def settled_shares():
        events = [latest_event(path) for path in paths]
        shares = [list(map(int, re.findall(r"\[(\d+)]", words))) for _, words in events]
        is_settled = all(event == "assigned" for event, _ in events)
        return is_settled and sorted(shares) == [[], [], [0], [1], [2], [3], [4]] and shares

    def places_read():
        found = (re.findall(r"(?m)^(\d+) (\d+)$", path.read_text()) for path in paths)
        return [[(int(index), int(offset)) for index, offset in each] for each in found]

    shares, places = wait_until(settled_shares, "one owner for each partition"), feed.more()
    wait_until(lambda: sum(map(len, places_read())) >= len(places), "the records")
    assert places_read() == [[each for each in places if each[0] in share] for share in shares]


@millrace_only
def test_an_idempotent_producer_rides_through_kill_9(launch, cleanup):
    broker = launch()
    client = broker.connect()
    client.create("events")
    settings = ["enable.idempotence=true", "reconnect.backoff.max.ms=100", "batch.num.messages=50"]
    settings += ["request.timeout.ms=2000", "socket.timeout.ms=2000"]  # with DPDK, no reset comes
    command = ["kcat", "-b", broker.address, "-P", "-E", "-t", "events"]
    command += [word for setting in settings for word in ("-X", setting)]
    producer = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
    cleanup.callback(producer.kill)

    chunks = [log_lines(20_000, first) for first in range(0, 60_000, 20_000)]
    for number, chunk in enumerate(chunks):
        producer.stdin.write(chunk)
        wait_until(
            lambda: client.offset_at("events", LATEST) > number * 20_000,  # noqa: B023 (called at once)
            "some of the records",
        )
        client = broker.restart("kill")
    producer.stdin.close()
    assert producer.wait(PATIENCE_S) == 0
    assert client.values("events") == b"".join(chunks).splitlines()
