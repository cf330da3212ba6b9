"""`millrace bench`: what it writes, what it reports, and that its read-back check can fail."""

import collections
import contextlib
import datetime
import http.server
import itertools
import json
import os
import re
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time

import pytest

from support.batches import CODECS, HEADER, flip, parse_batches, wrap
from support.broker import MILLRACE, ROOT, Kafka, free_port
from support.client import EARLIEST, only_partition
from support.codec import Codec, frame
from support.commands import run
from support.schema import APIS
from support.waiting import PATIENCE_S, wait_until

sys.path.insert(0, str(ROOT / "bench"))

from comparison.workloads import SHAPES

pytestmark = pytest.mark.sanitize

SMALL = "--record-size 100 --batch-size 1200 --partitions 4"  # ten records a batch
PRODUCE, FETCH, METADATA, OFFSET_COMMIT, FIND_COORDINATOR = 0, 1, 3, 8, 10


def command(address, words):
    return [MILLRACE, "bench", "--bootstrap-server", address, *words.split()]


def bench(broker, words):
    return json.loads(run(*command(broker.address, f"--json {words}")))


def failure(address, words, status=1):
    result = subprocess.run(
        command(address, words), capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )
    assert result.returncode == status, result.stderr
    return result.stderr


@pytest.fixture
def spawn(cleanup):
    """Starts a run, and returns once a line of progress shows that it is under way."""

    def start(broker, words):
        arguments = command(broker.address, f"--json --duration 1h --rate 1000 {SMALL} {words}")
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = cleanup.enter_context(subprocess.Popen(arguments, **pipes))
        cleanup.callback(process.kill)
        assert any("records/s" in line for line in process.stderr)
        return process

    return start


class Relay(socketserver.BaseRequestHandler):
    """Passes on one request at a time, and lets the server change it and its reply."""

    def handle(self):
        upstream = socket.create_connection(("127.0.0.1", self.server.broker_port))
        requests, replies = self.request.makefile("rb"), upstream.makefile("rb")
        with upstream, requests, replies, contextlib.suppress(ConnectionError):
            while request := requests.read(int.from_bytes(requests.read(4))):
                upstream.sendall(frame(self.server.alter_request(request)))
                reply = replies.read(int.from_bytes(replies.read(4)))
                self.request.sendall(frame(self.server.alter(request, reply)))


@pytest.fixture
def proxy(broker, cleanup):
    """
    Serves the broker on another port, with `tamper` rewriting each Fetch's batches in place, and
    `tamper_commit` each OffsetCommit request. It hangs up in place of the replies to the Produce
    requests whose numbers are in `lost_replies`.
    """

    def start(tamper=None, produce_delay_s=0, tamper_commit=None, lost_replies=()):
        server = cleanup.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay))
        port = server.server_address[1]
        produced = itertools.count()

        def alter_request(request):
            is_commit = int.from_bytes(request[:2]) == OFFSET_COMMIT
            return tamper_commit(request) if is_commit else request

        def alter(request, reply):
            key, version, correlation_id = struct.unpack_from(">hhi", request)
            if key == PRODUCE:
                time.sleep(produce_delay_s)
                if next(produced) in lost_replies:
                    raise ConnectionError
            if key in (METADATA, FIND_COORDINATOR):
                real, own = (b"127.0.0.1" + each.to_bytes(4) for each in (broker.port, port))
                return reply.replace(real, own)
            if key == FETCH and tamper:
                fetched = Codec(APIS["Fetch"], version).decode_reply(correlation_id, reply)
                records = only_partition(fetched).records
                return reply.replace(records, b"".join(tamper(parse_batches(records))))
            return reply

        server.broker_port, server.alter, server.alter_request = broker.port, alter, alter_request
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        cleanup.callback(server.shutdown)
        return f"127.0.0.1:{port}"

    return start


def remade(batch, payload=None, **changes):
    """A batch with a good checksum, as a broker that had gone wrong might serve it."""
    return wrap(payload or batch.data[HEADER.size :], **(batch.header._asdict() | changes))


def arranged(*order):
    """Puts the batches in another order, and numbers their offsets afresh."""
    return lambda batches: [
        remade(batches[chosen], base_offset=place.header.base_offset)
        for place, chosen in zip(batches, order, strict=True)
    ]


def changed(index, change):
    return lambda batches: [change(b) if b is batches[index] else b.data for b in batches]


def someone_elses(batch):
    return remade(batch, producer_id=-1)


FOUR_BATCHES = f"produce {SMALL} --partitions 1 --producers 1 --records 40"
FAULTS = {
    "first lost": (changed(0, someone_elses), "lost"),
    "last lost": (changed(3, someone_elses), "lost"),
    "duplicated": (arranged(0, 1, 1, 3), "duplicated"),
    "reordered": (arranged(0, 2, 1, 3), "out of order"),
    "bit rot": (changed(2, lambda b: flip(b.data, -5)), "checksum"),
    "rewritten": (
        changed(2, lambda b: remade(b, flip(b.data[HEADER.size :], -5))),
        "does not hold what was sent",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_finds(proxy, fault):
    tamper, expected = FAULTS[fault]
    complaint = failure(proxy(tamper), FOUR_BATCHES)
    assert "read-back check failed" in complaint
    assert expected in complaint


def test_the_check_passes_through_an_honest_proxy(proxy):
    assert b"Checked   40 records" in run(*command(proxy(arranged(0, 1, 2, 3)), FOUR_BATCHES))


@pytest.mark.parametrize("codec", CODECS)
def test_it_stores_what_it_reports(broker, client, name, codec):
    options = f"--codec {codec} --payload log --batches-per-request 3 --threads 2"
    result = bench(broker, f"produce {SMALL} {options} --topic {name} --records 995")
    batches = [batch for partition in range(4) for batch in client.batches(name, partition)]
    values = [record.value for batch in batches for record in batch.records()]

    assert result["produce"]["records"] == result["check"]["records"] == len(values) == 1000
    assert result["produce"]["bytes"] == sum(map(len, values)) == 100_000
    assert result["produce"]["batch_bytes"] == sum(len(batch.data) for batch in batches)
    assert {batch.codec for batch in batches} == {codec}
    assert all(b" service=" in value for value in values)


@pytest.mark.parametrize(
    ("sent", "stored"), [("none", "zstd"), ("lz4", "uncompressed"), ("gzip", "snappy")]
)
def test_the_check_reads_what_the_broker_recompressed(broker, sent, stored):
    words = f"--key-size 5 --codec {sent} --topic-config compression.type={stored} --records 500"
    result = bench(broker, f"produce {SMALL} {words}")
    assert result["check"]["records"] == result["produce"]["records"] >= 500


def test_a_result_has_the_batches_that_a_request_really_held(broker):
    result = bench(broker, f"produce {SMALL} --batches-per-request 16 --records 400")
    assert result["settings"]["batches_per_request"] == 4
    assert result["produce"]["requests"] == 10


def test_options_for_a_new_topic_are_not_ignored_in_silence(broker, topic):
    def complaint(words):
        words = command(broker.address, f"{words} --topic {topic} --append --records 10 -q")
        return subprocess.run(words, capture_output=True, check=True).stderr

    assert b"are not used" in complaint("produce --partitions 3")
    assert complaint("single --producers 1") == b""


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_consumer_gets_every_record(broker, acks):
    result = bench(
        broker, f"end-to-end --batch-size 300K --records 10k --consumers 3 --acks {acks}"
    )
    assert result["fetch"]["records"] == 3 * result["produce"]["records"] >= 30_000
    assert 0 < result["fetch"]["latency_ms"]["p50"] <= result["fetch"]["latency_ms"]["max"]
    assert result["check"]["result"] == ("skipped" if acks == "0" else "passed")


def test_fetch_reads_a_topic_that_others_wrote(broker, client, topic):
    client.append(topic, b"a", b"b", codec="gzip")
    client.append(topic, b"c", partition=3)
    assert bench(broker, f"fetch --topic {topic} --consumers 2")["fetch"]["records"] == 6


def test_it_leaves_no_topic_behind(broker, client):
    result = bench(broker, f"produce {SMALL} --records 10")
    wait_until(lambda: result["topic"] not in client.topic_names(), "the topic to go")
    assert "does not exist" in failure(broker.address, f"fetch --topic {result['topic']}")
    assert result["topic"] not in client.topic_names()


def test_an_existing_topic_needs_append(broker, client, topic):
    client.append(topic, b"precious")
    assert "--append" in failure(broker.address, f"produce --topic {topic} --records 10")
    assert client.values(topic) == [b"precious"]

    result = bench(broker, f"produce {SMALL} --topic {topic} --records 400 --append")
    assert result["check"] == {"result": "passed", "records": 400, "unchecked_records": 0}
    assert client.values(topic)[0] == b"precious"


def test_batches_carry_their_scheduled_times(broker, client, name):
    bench(broker, f"produce {SMALL} --partitions 1 --topic {name} --rate 500 --records 200")
    by_producer = {}
    for batch in client.batches(name):
        by_producer.setdefault(batch.header.producer_id, []).append(batch.header.base_timestamp)
    # Four producers of ten-record batches share 500 records a second.
    gaps = {b - a for times in by_producer.values() for a, b in itertools.pairwise(times)}
    assert gaps == {80}


def test_latency_counts_the_wait_behind_schedule(proxy):
    # Four batches are due at once and sent one at a time, so the last waits for all four replies.
    words = f"{FOUR_BATCHES} --json --no-check --in-flight 1 --rate 10000M"
    result = json.loads(run(*command(proxy(produce_delay_s=0.05), words)))
    assert result["produce"]["latency_ms"]["max"] > 195


def test_groups_commit_in_turn_once_a_second_and_are_deleted(broker, client, name, proxy):
    commits = []

    def note(request):
        commits.append((time.monotonic(), int(re.search(rb"-[0-9a-f]{16}-(\d+)", request)[1])))
        return request

    words = f"produce {SMALL} --json --topic {name} --rate 500 --groups 10 --threads 2"
    started = time.monotonic()
    result = json.loads(run(*command(proxy(tamper_commit=note), f"{words} --records 1200")))
    assert result["check"]["result"] == "passed"
    assert result["commit"]["requests"] == len(commits) > 0
    assert 0 < result["commit"]["latency_ms"]["p50"] <= result["commit"]["latency_ms"]["max"]
    counts = collections.Counter()
    for arrival, number in commits:
        assert arrival - started >= counts[number] + number / 10
        counts[number] += 1
    assert counts.keys() == set(range(10))
    assert not [each for each in client.call("ListGroups").groups if "bench" in each.group]


# The first group commits at the start, and the run is over only when that has been answered.
ONE_COMMIT = f"produce {SMALL} --records 10 --groups 1"


def test_the_check_finds_a_commit_that_was_not_stored_as_sent(proxy):
    def change_an_offset(request):
        return request.replace(struct.pack(">iq", 3, 3), struct.pack(">iq", 3, 2))

    assert b"Committed " in run(*command(proxy(tamper_commit=bytes), ONE_COMMIT))
    complaint = failure(proxy(tamper_commit=change_an_offset), ONE_COMMIT)
    assert "read-back check failed" in complaint
    assert "partition 3's committed offset is 2, not 3" in complaint


def test_a_refused_commit_is_named(proxy, name):
    address = proxy(tamper_commit=lambda request: request.replace(b"topic-", b"other-"))
    complaint = failure(address, f"{ONE_COMMIT} --topic {name}")
    assert "cannot commit: UNKNOWN_TOPIC_OR_PARTITION" in complaint


def test_the_check_skips_what_retention_took(launch, cleanup, name):
    broker = launch(log_retention_check_interval_ms=50)
    words = f"produce --json --checkpoints --topic {name} --partitions 1 --retain 2M --records 8k"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = cleanup.enter_context(subprocess.Popen(command(broker.address, words), **pipes))
    cleanup.callback(process.kill)
    print(file=process.stdin, flush=True)
    assert [process.stdout.readline(), process.stdout.readline()] == ["start\n", "end\n"]
    client = broker.connect()
    wait_until(lambda: client.offset_at(name, EARLIEST) > 0, "retention")

    result = json.loads(process.communicate("\n")[0])
    check = result["check"]
    assert check["result"] == "passed"
    assert check["unchecked_records"] > 0
    assert check["records"] + check["unchecked_records"] == result["produce"]["records"]


def test_an_interruption_gives_the_result_so_far(broker, client, spawn):
    process = spawn(broker, "end-to-end")
    process.send_signal(signal.SIGINT)
    result = json.loads(process.communicate()[0])
    assert process.returncode == 128 + signal.SIGINT
    assert result["interrupted"]
    assert result["check"]["result"] == "skipped"
    wait_until(lambda: result["topic"] not in client.topic_names(), "the topic to go")


def test_sigusr1_ends_the_load_but_not_the_check(broker, spawn):
    process = spawn(broker, "produce")
    process.send_signal(signal.SIGUSR1)
    result = json.loads(process.communicate()[0])
    assert process.returncode == 0
    assert result["check"]["records"] == result["produce"]["records"] > 0


@pytest.mark.parametrize("limit", ["--no-retry", "--timeout 1s"])
def test_a_broker_that_dies_ends_the_run(launch, spawn, limit):
    broker = launch()
    process = spawn(broker, f"produce {limit}")
    broker.kill()
    output, complaint = process.communicate()
    result = json.loads(output)
    assert process.returncode == 1
    assert broker.address in result["error"]
    assert ("gave up after retrying for 1 s" in result["error"]) == (limit != "--no-retry")
    assert "s_per_gb" not in result["broker_cpu"]
    assert "may be left behind" in complaint


def test_a_run_outlasts_a_restart(launch, spawn):
    broker = launch()
    process = spawn(broker, "end-to-end --groups 2")
    broker.restart("kill")
    process.send_signal(signal.SIGUSR1)
    result = json.loads(process.communicate()[0])
    assert process.returncode == 0
    assert result["check"]["records"] == result["produce"]["records"] == result["fetch"]["records"]
    assert broker.address in result["pauses"][0]["cause"]
    assert "s_per_gb" not in result["broker_cpu"]


def test_batches_whose_acknowledgements_were_lost_are_stored_once(proxy, client, name):
    # The second loss strikes while the batches of the first are being sent again.
    address = proxy(lost_replies={3, 6, 40})
    words = f"produce {SMALL} --producers 1 --batches-per-request 3 --records 3000 --topic {name}"
    result = json.loads(run(*command(address, f"{words} --json")))
    stored = [batch for partition in range(4) for batch in client.batches(name, partition)]
    assert len(stored) == 300
    assert result["check"]["records"] == result["produce"]["records"] == 3000
    assert result["produce"]["resent_batches"] >= 3
    assert result["pauses"]


def test_a_brokers_error_is_named(broker):
    assert "MESSAGE_TOO_LARGE" in failure(broker.address, "produce --batch-size 2MiB")
    assert "INVALID_CONFIG" in failure(broker.address, "produce --topic-config no.such=1")


def test_the_first_server_that_answers_is_used(broker):
    servers = f"127.0.0.1:{free_port()},{broker.address}"
    assert b"Produced  1 records" in run(*command(servers, "produce --records 1"))


def test_an_unreachable_broker_is_named():
    address = f"127.0.0.1:{free_port()}"
    assert f"{address}: cannot connect: Connection refused" in failure(address, "produce")


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert "no answer" in failure(address, "produce --timeout 100ms")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", "the mode must be"),
        ("produce extra", "unexpected argument"),
        ("produce --speed 1", "unknown option --speed"),
        ("produce --rate", "needs a value"),
        ("produce --rate fast", "not a number"),
        ("produce --rate nan", "must be from"),
        ("produce --producers 0", "must be from 1"),
        ("produce --codec \x1b[2J", "must be none, gzip"),
        ("produce --consumers 2", "does not apply to produce"),
        ("produce --groups 1M", "must be from 0 to 10000"),
        ("fetch", "needs --topic"),
        ("end-to-end --consumers 0", "at least one consumer"),
        ("hosts --arrivals often", "must be even or random"),
        ("bulk --broker-pid 1 --broker-metrics a:1", "not both"),
        ("produce --override shard.count=2", "dpdk."),
        ("produce --override dpdk.device=net_tap0", "dpdk.address"),
    ],
)
def test_bad_usage(words, expected):
    complaint = failure(f"127.0.0.1:{free_port()}", words, status=2)
    assert expected in complaint
    assert "\x1b" not in complaint


def test_the_histogram_counts_every_request_and_agrees_with_the_percentiles(broker):
    produced = bench(broker, f"produce {SMALL} --records 3000 --histogram")["produce"]
    latencies = [value for value, count in produced["histogram"] for _ in range(count)]
    assert len(latencies) == produced["requests"] == 300
    assert [latencies[149], latencies[-1]] == [produced["latency_ms"][p] for p in ("p50", "max")]


@pytest.mark.parametrize(("durability", "flushes"), [("sync", True), ("written", False)])
def test_a_result_says_what_was_measured(broker, durability, flushes):
    words = f"produce {SMALL} --records 10 --topic-config durability={durability}"
    started = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    result = bench(broker, f"{words} --topic-config retention.ms=7000")
    version = run(MILLRACE, "--version").split()[1].decode()
    topic = result["topic_settings"]
    assert (result["broker"]["name"], result["broker"]["version"]) == ("Millrace", version)
    assert result["broker"]["addresses"] == [broker.address]
    assert (topic["replicas"], topic["min_insync_replicas"]) == (1, 1)
    assert topic["durability"]["flushes_before_ack"] is flushes
    assert topic["configs"]["retention.ms"] == "7000"
    assert result["host"]["name"] == socket.gethostname()
    assert datetime.datetime.fromisoformat(result["date"]) >= started

    text = run(*command(broker.address, f"{words} --label \x1b[2J")).decode()
    for expected in (f"Millrace {version}", "1 replica,", f"durability={durability}", " s/GB"):
        assert expected in text
    assert ("not flushed" in text) != flushes
    assert "\x1b" not in text


@pytest.mark.full
def test_it_measures_apache_kafka(new_broker):
    kafka = new_broker(Kafka).start()
    result = bench(kafka, "quiet --warm-up 0 --records 500")
    release = os.environ.get("KAFKA_VERSION", "4.1.1").rpartition(".")[0]
    assert result["broker"]["name"] == "Apache Kafka"
    assert result["broker"]["version"] == f"{release}.x"
    assert result["topic_settings"]["durability"]["flushes_before_ack"] is False
    assert result["fetch"]["records"] == result["check"]["records"] == 500
    assert b"--broker-pid" in run(*command(kafka.address, "produce --records 1"))

    words = f"produce --records 1k --topic-config flush.messages=1 --broker-pid {kafka.process.pid}"
    result = bench(kafka, words)
    assert result["topic_settings"]["durability"]["flushes_before_ack"] is True
    assert result["broker_cpu"]["s_per_gb"] > 0


@pytest.mark.parametrize("source", ["protocol", "process", "metrics"])
def test_each_source_gives_the_cpu_time_that_the_kernel_counted(broker, source):
    def kernel_seconds():
        fields = broker.proc("stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    metrics = re.search(r"metrics at http://(\S+)/metrics", broker.log)[1]
    flags = {
        "process": f"--broker-pid {broker.process.pid}",
        "metrics": f"--broker-metrics {metrics}",
    }
    before = kernel_seconds()
    result = bench(
        broker, f"single --producers 20 --records 60k --no-check {flags.get(source, '')}"
    )
    spent = kernel_seconds() - before
    cpu = result["broker_cpu"]
    assert cpu["source"] == source
    # The kernel's figure is in ticks, and includes creating and deleting the topic.
    assert spent / 2 - 0.03 < cpu["seconds"] < spent + 0.03
    assert cpu["s_per_gb"] == pytest.approx(cpu["seconds"] / 0.012, rel=1e-5)


@pytest.fixture
def exporter(cleanup):
    """Serves each of the texts once, as a broker's metrics."""

    def start(*texts):
        bodies = iter(texts)

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(next(bodies).encode())

        server = cleanup.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        cleanup.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    return start


def test_the_cpu_of_several_endpoints_is_added(broker, exporter):
    def counting(*values, labels=""):
        return exporter(*(f"process_cpu_seconds_total{labels} {value}\r\n" for value in values))

    words = f"produce {SMALL} --records 10 --warm-up 10ms --rate 1k --broker-metrics"
    labels = '{job="a } b"}'
    both = f"{counting(1, 2, 3.5)},http://{counting(0, 0, '2E1', labels=labels)}/x"
    assert bench(broker, f"{words} {both}")["broker_cpu"]["seconds"] == 21.5
    assert "restarted" in bench(broker, f"{words} {counting(5, 5, 1)}")["broker_cpu"]["problem"]
    assert "no CPU" in bench(broker, f"{words} {counting(5, 5, 5)}")["broker_cpu"]["problem"]


def test_a_source_of_cpu_that_cannot_be_read_stops_the_run_before_it_starts(broker, exporter):
    own_id = os.getpid()
    twice = "".join(f'process_cpu_seconds_total{{job="{job}"}} 1\n' for job in "ab")
    for flags, expected in {
        f"--broker-metrics {exporter(twice)}": "for several processes",
        f"--broker-metrics {exporter('up 1')}": "has no process_cpu_seconds_total",
        f"--broker-metrics 127.0.0.1:{free_port()}": "--broker-metrics 127.0.0.1",
        f"--broker-pid {1 << 22}": "has no process",
        "--broker-pid java": "not a whole number",
        f"--broker-pid {own_id},{own_id}": "named twice",
    }.items():
        assert expected in failure(broker.address, f"produce --duration 1h {flags}")


def test_the_series_and_the_percentiles_agree_with_the_totals(broker):
    result = bench(broker, f"end-to-end {SMALL} --rate 5k --warm-up 0.1 --records 4k")
    for side in result["produce"], result["fetch"]:
        ends = [0, *(sample["end_s"] for sample in side["series"])]
        spans = zip(itertools.pairwise(ends), side["series"], strict=True)
        records = sum((end - start) * sample["records_per_s"] for (start, end), sample in spans)
        assert records == pytest.approx(side["records"], rel=1e-3)
        assert max(each.get("max_ms", 0) for each in side["series"]) == side["latency_ms"]["max"]
        assert dict(side["percentiles"])[99] == side["latency_ms"]["p99"]
        assert 99.9 not in dict(side["percentiles"])


@pytest.mark.parametrize("preset", ["bulk", "keyed", "single", "zipped/lz4", "tail", "latency"])
def test_a_preset_has_the_shape_of_the_published_row(broker, preset):
    def shape_of(words):
        settings = bench(broker, f"{words} --records 1100 --warm-up 0 --rate 1M")["settings"]
        settings["record_bytes"] += settings.pop("key_bytes")
        return settings

    assert shape_of(preset.partition("/")[0]) == shape_of(" ".join(SHAPES[preset].arguments()))


@pytest.mark.parametrize("preset", ["quiet", "hosts", "services", "aggregators"])
def test_a_paced_preset_sends_log_lines(broker, client, name, preset):
    words = f"--partitions 3 {preset} --warm-up 0 --records 1000 --consumers 1 --topic {name}"
    result = bench(broker, words)
    records = [record for batch in client.batches(name) for record in batch.records()]
    assert (result["preset"], result["settings"]["partitions"]) == (preset, 3)
    assert result["fetch"]["records"] == result["check"]["records"] >= 1000
    assert all(b" service=" in record.value for record in records)
    assert {len(record.key or b"") for record in records} == {10 * (preset in ("quiet", "hosts"))}


def test_random_arrivals_keep_the_rate(broker, client, name):
    words = "--partitions 1 --producers 1 --rate 10k --arrivals random --records 4000"
    bench(broker, f"produce {SMALL} {words} --topic {name}")
    times = [batch.header.base_timestamp for batch in client.batches(name)]
    gaps = [b - a for a, b in itertools.pairwise(times)]
    assert 0.8 < sum(gaps) / len(gaps) < 1.2
    assert max(gaps) >= 4


def test_random_arrivals_begin_at_the_rate(broker, client, name):
    """Each of the producers sends once in 0.2 s on average, so these records take that long."""
    words = "--partitions 1 --producers 400 --batch-size 1 --rate 2k --arrivals random"
    bench(broker, f"produce {words} --records 800 --topic {name}")
    times = sorted(batch.header.base_timestamp for batch in client.batches(name))
    assert 170 < times[400] - times[0] < 230
