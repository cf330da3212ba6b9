"""`millrace tune`, on this machine. Its rates are not judged."""

import signal

import pytest

from support.cli import USAGE, Tool
from support.daemons import running
from support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.millrace_only


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a disk").mkdir()
    return tmp_path / "a disk"


@pytest.mark.sanitize
def test_its_last_lines_are_settings_that_a_broker_takes(folder, launch):
    lines = Tool("tune", "--dir", folder, "--interface=lo").lines(
        "--workload=single", "--seconds=1"
    )
    assert any("was the limit" in line or "were the limit" in line for line in lines)
    settings = dict(line.replace(".", "_").split("=") for line in lines[-2:])
    assert f"INFO  {settings['shard_count']} shard" in launch(**settings).log
    assert list(folder.iterdir()) == []


@pytest.mark.full
@pytest.mark.parametrize("workload", ["bulk", "keyed"])
def test_it_chooses_one_of_its_trials(folder, workload):
    report = Tool("tune", "--dir", folder).json("--workload", workload, "--seconds=1")
    rates = {each["shards"]: each["mb/s"] for each in report["trials"]}
    assert (min(rates), max(rates)) == (
        1,
        min(report["host"]["cores"], report["host"]["cpu_quota"] or 1024),
    )
    assert rates[report["shard.count"]] + 1 >= 0.95 * max(rates.values())


def test_ctrl_c_leaves_nothing_behind(folder):
    with Tool("tune", "--dir", folder).running("--workload=single", "--seconds=600") as tune:
        wait_until(lambda: any(folder.glob("*/data/tune-0")), "the load")
        tune.send_signal(signal.SIGINT)
        assert tune.wait(PATIENCE_S) == 128 + signal.SIGINT
    assert list(folder.iterdir()) == []


def test_other_work_draws_a_warning(folder):
    with (
        running(folder / "log", "sh", "-c", "while :; do :; done"),
        Tool("tune", "--dir", folder).running() as tune,
    ):
        assert b"other work" in tune.stderr.readline()
        tune.terminate()
        tune.wait(PATIENCE_S)


def test_what_cannot_work_is_refused(folder):
    assert "No such file" in Tool("tune").failure("--dir", folder / "absent")
    assert "no network interface" in Tool("tune", "--dir", folder).failure("--interface=absent0")
    assert "bulk, keyed or single" in Tool("tune").failure("--workload=fast", status=USAGE)
