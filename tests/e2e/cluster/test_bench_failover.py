"""`millrace bench` follows a change of leader, and loses and repeats nothing."""

import json
import signal
import subprocess

import pytest

from support.broker import MILLRACE
from support.cluster import paused
from support.commands import run
from support.marks import millrace_only

pytestmark = [millrace_only, pytest.mark.sanitize]

RATE = 3000


def command(broker, words):
    shape = "--record-size 100 --batch-size 300 --partitions 9 --batches-per-request 2 --threads 2"
    return [MILLRACE, "bench", "-b", broker.address, "--json", *f"{words} {shape}".split()]


def start(cleanup, broker, words):
    """Returns once a line of progress shows that the run is under way."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = cleanup.enter_context(subprocess.Popen(command(broker, words), **pipes))
    cleanup.callback(process.kill)
    assert any("records/s" in line for line in process.stderr)
    return process


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_run_outlasts_the_only_broker_that_it_was_given(cluster, cleanup, ending):
    victim = cluster[1]
    words = f"end-to-end --rate {RATE} --duration 1h --groups 6 --fetch-sessions on --consumers 2"
    process = start(cleanup, victim, words)
    getattr(victim, ending)()

    # The run ends once a line of progress shows that the producers have caught up.
    produced, seconds = RATE, 1
    for line in process.stderr:
        seconds += 1
        produced += int(line.split()[3])
        if seconds > 2 and produced > 0.95 * RATE * seconds:
            break
    process.send_signal(signal.SIGUSR1)
    output, complaint = process.communicate()
    assert process.returncode == 0, complaint

    result = json.loads(output)
    produce = result["produce"]
    assert result["check"] == {
        "result": "passed",
        "records": produce["records"],
        "unchecked_records": 0,
    }
    assert result["fetch"]["records"] == 2 * produce["records"]
    assert victim.address in result["pauses"][0]["cause"]
    if ending == "kill":
        # The broker's lease must expire first, and the batches that fell due meanwhile waited too.
        paused_s = max(pause["seconds"] for pause in result["pauses"])
        assert paused_s > 0.5
        assert produce["latency_ms"]["max"] > 500


@pytest.mark.full
def test_a_run_outlasts_a_leader_that_goes_silent(cluster, cleanup):
    words = f"end-to-end --rate {RATE} --records {4 * RATE} --timeout 5s"
    process = start(cleanup, cluster[1], words)
    with paused(cluster[1]):
        output, complaint = process.communicate()
    assert process.returncode == 0, complaint
    result = json.loads(output)
    assert result["check"]["records"] == result["fetch"]["records"] == 4 * RATE
    assert "no answer" in result["pauses"][0]["cause"]
    assert result["pauses"][0]["seconds"] >= 5


def test_a_result_has_the_replicas_and_the_cpu_of_every_broker(cluster):
    result = json.loads(run(*command(cluster[1], "produce --records 1000")))
    topic = result["topic_settings"]
    assert (topic["replicas"], topic["min_insync_replicas"]) == (3, 2)
    assert result["broker"]["count"] == result["broker_cpu"]["processes"] == 3
    assert result["pauses"] == []
    assert result["warnings"] == []


def test_a_failed_run_cleans_up_through_another_broker_and_the_next_warns(cluster, cleanup):
    process = start(
        cleanup, cluster[1], f"produce --rate {RATE} --duration 1h --groups 6 --no-retry"
    )
    cluster[1].kill()
    _, complaint = process.communicate()
    assert process.returncode == 1
    assert "left behind" not in complaint

    result = json.loads(run(*command(cluster[2], "produce --records 100 --replication-factor 3")))
    assert "only 2 of a partition's 3 replicas" in result["warnings"][0]
