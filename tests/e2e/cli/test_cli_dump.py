"""`millrace dump`, on files that the tests make and on those of a broker."""

import random
import re
import struct
import subprocess

import pytest

from support.batches import CODECS, CONTROL, Record, batch, encode_record, flip, wrap
from support.broker import SANITIZER_REPORT
from support.cli import Tool, columns
from support.groups import Group
from support.storage import Partition, append_values

pytestmark = pytest.mark.sanitize

dump = Tool("dump")
TIME = 1_700_000_000_000
BATCHES = [batch(Record(b"x" * 3000, timestamp=TIME + i), base_offset=100 + i) for i in range(3)]
SIZE = len(BATCHES[0])
LOG = b"".join(BATCHES)


@pytest.fixture
def write(tmp_path):
    def write_file(data, suffix=".log", base_offset=100):
        path = tmp_path / "events-0" / f"{base_offset:020}{suffix}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        return path

    return write_file


def of_type(rows, kind):
    return [row for row in rows if row["type"] == kind]


def test_lines_have_kafkas_form_and_data_stays_text(write):
    records = [Record(b"a\n\x1b\xff", b"k", (("h", b"1"), ("i", None)), TIME), Record(None)]
    records[1].timestamp = TIME + 1
    data = batch(*records, base_offset=100, leader_epoch=3, producer_id=7, epoch=1, sequence=20)
    path = write(data)
    assert dump.lines("--files", path, "--print-data-log") == [
        f"Dumping {path}",
        "Log starting offset: 100",
        "baseOffset: 100 lastOffset: 101 count: 2 baseSequence: 20 lastSequence: 21 producerId: 7 "
        "producerEpoch: 1 partitionLeaderEpoch: 3 isTransactional: false isControl: false "
        f"position: 0 CreateTime: {TIME + 1} size: {len(data)} magic: 2 compresscodec: none "
        f"crc: {int.from_bytes(data[17:21])} isvalid: true",
        f"| offset: 100 CreateTime: {TIME} keySize: 1 valueSize: 4 sequence: 20 headerKeys: [h,i] "
        r"key: k payload: a\x0a\x1b\xff",
        f"| offset: 101 CreateTime: {TIME + 1} keySize: -1 valueSize: -1 sequence: 21 "
        "headerKeys: []",
    ]
    rows = of_type(dump.json_lines(path, "--print-data-log"), "record")
    assert columns(rows, "key", "payload") == [("k", {"hex": "610a1bff"}), (None, None)]
    assert "payload" not in dump.json_lines(path, "--deep-iteration")[1]
    assert len(dump.lines(path)) == 3


def test_every_codec_and_transaction_markers_are_read(write):
    data = [batch(name.encode(), codec=name, base_offset=100 + i) for i, name in enumerate(CODECS)]
    marker = Record(struct.pack(">hi", 0, 9), struct.pack(">hh", 0, 1))
    path = write(b"".join(data) + batch(marker, flags=CONTROL, base_offset=105))
    *records, end = of_type(dump.json_lines(path, "--print-data-log"), "record")
    assert columns(records, "payload") == [(name,) for name in CODECS]
    assert columns([end], "endTxnMarker", "coordinatorEpoch") == [("COMMIT", 9)]


def test_gaps_empty_batches_and_padding_are_no_damage(write):
    thinned = encode_record(Record(b"a"), 2) + encode_record(Record(b"b"), 7)
    data = wrap(thinned, 2, base_offset=110, last_offset_delta=9)
    data += wrap(b"", 0, base_offset=150, last_offset_delta=4)
    for padding in (0, 7, 200_000):
        rows = dump.json_lines(write(data + bytes(padding)), "--deep-iteration")
        assert columns(of_type(rows, "batch"), "lastOffset", "count") == [(119, 2), (154, 0)]
        assert columns(of_type(rows, "record"), "offset") == [(112,), (117,)]
    assert dump.json_lines(write(b"")) == []


@pytest.mark.parametrize(
    ("data", "complaint", "shown"),
    [
        (flip(LOG, SIZE + 500), f"position {SIZE} (offset 101): its checksum", 3),
        (flip(LOG, SIZE + 16), f"no batch in format 2 at position {SIZE}", 1),
        (flip(LOG, SIZE + 9), f"cut short at position {SIZE}", 1),
        (LOG[:-1], f"cut short at position {2 * SIZE}", 2),
        (LOG[: 2 * SIZE + 20], f"cut short at position {2 * SIZE}", 2),
        (BATCHES[0] + bytes(100_000) + BATCHES[1], f"at position {SIZE}", 1),
        (BATCHES[1] + BATCHES[0], f"position {SIZE} (offset 100): its offset is below", 2),
        (batch(b"a", base_offset=99), "position 0 (offset 99): its offset is below", 1),
        (batch(b"a", base_offset=100, count=2), "fewer records than its count", 1),
        (wrap(b"junk", codec="zstd", base_offset=100), "position 0 (offset 100)", 1),
    ],
    ids=range(10),
)
def test_damage_is_reported_with_its_position(write, data, complaint, shown):
    path, sound = write(data), write(batch(b"a", base_offset=200), base_offset=200)
    result = dump.run("--files", f"{path},{sound}", status=1)
    assert re.search(f"{path}: .*{re.escape(complaint)}", result.stderr)
    assert result.stdout.count(b"baseOffset") == shown + 1


@pytest.mark.parametrize("padding", [0, 8192])
def test_only_an_active_segment_may_leave_its_tail_to_the_journal(write, tmp_path, padding):
    path = write(LOG[:8192] + bytes(padding))
    dump.failure(path)
    (tmp_path / "millrace").mkdir()
    assert f"position {2 * SIZE} is unfinished" in dump.run(path).stderr
    write(b"", base_offset=103)
    dump.failure(path)


def test_max_bytes_ends_at_a_whole_batch(write):
    assert len(dump.json_lines(write(LOG), "--max-bytes", 3 * SIZE - 1)) == 2


def test_indexes_are_printed_and_compared_with_the_log(write):
    write(LOG)
    index = write(struct.pack(">4i", 1, SIZE, 2, 2 * SIZE) + bytes(80), ".index")
    times = write(struct.pack(">qiqi", TIME, 0, TIME + 2, 2) + bytes(100), ".timeindex")
    assert dump.lines(index)[1:] == [f"offset: {100 + i} position: {i * SIZE}" for i in (1, 2)]
    assert dump.lines(times)[1:] == [f"timestamp: {TIME + i} offset: {100 + i}" for i in (0, 2)]
    assert dump.lines(index, "--verify-index-only")[1:] == [f"{index} passed sanity check."]
    for suffix, data, complaint in [
        (".index", struct.pack(">4i", 1, SIZE, 2, SIZE + 1), "8 (offset 102): no batch starts"),
        (".index", struct.pack(">2i", 2, SIZE), "0 (offset 102): the log has another offset"),
        (".index", struct.pack(">4i", 2, 2 * SIZE, 1, SIZE), "8 (offset 101): it is out of order"),
        (".index", struct.pack(">3i", 1, SIZE, 2), "position 8"),
        (".timeindex", struct.pack(">qi", TIME, 1), "the log has another time"),
        (".timeindex", struct.pack(">qi", TIME, 3), "does not reach"),
    ]:
        assert complaint in dump.failure(write(data, suffix), "--index-sanity-check")


def test_what_is_no_segment_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "No such file" in dump.failure(tmp_path / "absent.log")
    assert "not a .log" in dump.failure(tmp_path / "notes.txt")
    assert "no segments" in dump.failure(tmp_path)


def test_any_damage_ends_in_a_verdict_and_not_a_crash(write):
    generator = random.Random(7)
    records = [Record(b"value" * 9, b"key", (("h", b"1"),), TIME)] * 3
    for number in range(150):
        data = bytearray(batch(*records, codec=generator.choice(CODECS), base_offset=number))
        for _ in range(3):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 0x7F, 0x80, 0xFF])
        folder = write(data, base_offset=number).parent
        write(generator.randbytes(24), generator.choice([".index", ".timeindex"]), number)
    command = dump.command([folder, "--print-data-log", "--offsets-decoder"])
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert not SANITIZER_REPORT.search(result.stderr)
    assert result.stdout.count("Dumping") == 300


def test_a_brokers_folder_is_sound_while_it_runs_and_complete_afterwards(launch):
    broker = launch()
    client = broker.connect()
    client.create("events", configs={"segment.bytes": 1 << 20})
    values = append_values(client, "events", 12, 150_000)
    folder = Partition(broker.data, "events").folder
    dump.run(folder)
    broker.stop()
    rows = dump.json_lines(folder, "--print-data-log")
    assert [bytes.fromhex(row["payload"]["hex"]) for row in of_type(rows, "record")] == values
    assert len({row["file"] for row in of_type(rows, "batch")}) == 2
    assert of_type(rows, "index")
    assert of_type(rows, "timeindex")


def test_the_offsets_decoder_shows_commits_members_and_tombstones(launch):
    broker = launch(offsets_topic_num_partitions=1, group_initial_rebalance_delay_ms=0)
    client = broker.connect()
    client.create("events")
    (member,) = Group(broker, "billing").form(1)
    member_id = member.id
    member.commit("events", {0: 42})
    member.leave()
    client.call("DeleteGroups", groups=["billing"])
    broker.stop()
    folder = Partition(broker.data, "__consumer_offsets").folder
    rows = of_type(dump.json_lines(folder, "--offsets-decoder"), "record")
    key = {"group": "billing", "topic": "events", "partition": 0}
    commit, tombstone = (row["payload"] for row in rows if row["key"] == key)
    assert (commit["offset"], tombstone) == (42, None)
    formed = next(row["payload"] for row in rows if row["key"] == {"group": "billing"})
    assert formed["leader"] == member_id
    assert columns(formed["members"], "memberId", "clientId") == [(member_id, "tests")]
    text = "\n".join(dump.lines(folder, "--offsets-decoder"))
    assert "key: group=billing,topic=events,partition=0 payload: offset=42," in text


def test_the_offsets_decoder_prints_other_records_as_they_are(write):
    path = write(batch(Record(b"value", b"key"), Record(b"keyless"), base_offset=100))
    rows = of_type(dump.json_lines(path, "--offsets-decoder"), "record")
    assert columns(rows, "key", "payload") == [("key", "value"), (None, "keyless")]
