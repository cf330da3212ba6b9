"""No API's widest request, from 100 connections at once, takes a broker past memory.bytes."""

import contextlib
import shutil
import threading
import time

import pytest

from support.broker import MIB
from support.crowded import Crowded
from support.schema import APIS
from support.waiting import PATIENCE_S
from support.widest import MEMORY_BYTES, ROWS

pytestmark = pytest.mark.millrace_only

KILL_AT_BYTES = 3 << 30
STEP_S = 0.1
# A load ends once it has been served, and the peak has not risen in this many steps.
LEVEL_STEPS = 4
QUICK = {"DescribeConfigs-topics", "Metadata-names"}


@pytest.fixture(scope="module")
def brokers():
    """The last is in use. A broker serves one case after another, until a case kills it."""
    made = []
    yield made
    for broker in made:
        if broker.process:
            broker.stop()
        shutil.rmtree(broker.data)


@pytest.fixture
def broker(brokers, tmp_path):
    if not brokers or not brokers[-1].process:
        brokers.append(Crowded(tmp_path, memory_bytes=MEMORY_BYTES).start())
    return brokers[-1]


@contextlib.contextmanager
def guard(broker):
    """Kills a broker that would exhaust the machine, and one that has failed its case."""

    def watch():
        while not done.wait(0.02):
            if (peak_bytes := broker.peak_bytes()) > KILL_AT_BYTES:
                peaks.append(peak_bytes)
                broker.process.kill()
                return

    done, peaks = threading.Event(), []
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except BaseException:
        done.set()
        watcher.join()
        print(broker.log[-2000:])
        broker.process.kill()
        broker.reap()
        assert not peaks, f"the broker was killed with {peaks[0] // MIB} MiB resident"
        raise
    done.set()
    watcher.join()


def send_until_level(broker, row):
    level_steps = level_bytes = 0
    with row.flood(broker) as flood:
        deadline = time.monotonic() + PATIENCE_S
        while level_steps < LEVEL_STEPS or not row.was_served(flood):
            assert time.monotonic() < deadline, (
                f"none was served: {flood.closed_count} connections were closed, "
                f"and replies had the sizes and errors {sorted(flood.replies)[-5:]}"
            )
            flood.run_for(STEP_S)
            broker.assert_peak_memory_below(MEMORY_BYTES * 1.1)
            level_steps += 1
            if broker.peak_bytes() > level_bytes + 4 * MIB:
                level_steps, level_bytes = 0, broker.peak_bytes()


def test_the_table_has_every_api_that_is_served(broker):
    served = broker.connect(client_id=b"millrace").call("ApiVersions").apis
    assert {APIS[row.api].key for row in ROWS} == {api.key for api in served}


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=row.id, marks=[pytest.mark.long] * (row.id not in QUICK))
        for row in ROWS
    ],
)
def test_memory_stays_within_the_limit(broker, row, name):
    with guard(broker):
        broker.forget_peak()
        send_until_level(broker, row)
        with broker.connect() as client:
            client.append(client.create(name), b"afterwards")
            assert client.values(name) == [b"afterwards"]
        broker.assert_peak_memory_below(MEMORY_BYTES * 1.1)
        assert "were reserved for it" not in broker.log
        broker.check()
