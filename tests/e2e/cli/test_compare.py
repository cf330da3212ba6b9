"""The arithmetic, the reports and the remote runs of bench/compare."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.broker import MILLRACE, ROOT
from support.marks import millrace_only
from support.programs import once

sys.path.insert(0, str(ROOT / "bench"))

from comparison import (
    BUILD,
    charts,
    clients,
    goals,
    groups,
    isolation,
    machine,
    remote,
    report,
    scaling,
)
from comparison.contest import Contest
from comparison.measure import Cost, percentiles
from comparison.options import parse_arguments
from comparison.warm_up import Step, is_flat
from comparison.workloads import SHAPES


def usage(wall, idle, iowait, stolen):
    ticks = [round(seconds * machine.TICKS_PER_SECOND) for seconds in (idle, iowait, stolen)]
    stat = "cpu  7 0 7 {} {} 0 7 {} 0 0\ncpu0 1\ncpu1 1\nintr 5\n".format(*ticks)
    return machine.Usage.parse(stat, wall)


def test_cost_leaves_out_idleness_theft_and_the_generator():
    used = usage(110, idle=58, iowait=7, stolen=2) - usage(100, idle=50, iowait=5, stolen=1)
    metrics = Cost(used, None).metrics(record_bytes=2e9, generator_seconds=3)
    assert metrics["cpu_s_per_gb"] == pytest.approx((20 - 8 - 2 - 1 - 3) / 2)
    assert metrics["mb_per_s"] == pytest.approx(200)


def test_warming_up_goes_on_while_rate_or_cost_improves():
    def steps(rates, costs):
        return [Step(rate=r, cost=c) for r, c in zip(rates, costs, strict=True)]

    assert is_flat(steps([50, 100, 101, 99], [9, 5, 5, 5]))
    assert not is_flat(steps([50, 100, 99, 120], [9, 5, 5, 5]))
    assert not is_flat(steps([100, 100, 100, 100], [9, 5, 4, 4]))
    assert not is_flat(steps([100, 100], [5, 5]))


@pytest.mark.parametrize(
    ("run", "is_valid"), [(Step(1200, 1.1), True), (Step(575, 1), False), (Step(1300, 2), False)]
)
def test_a_peer_that_falls_back_from_its_warm_up_is_not_valid(tmp_path, run, is_valid):
    contest = Contest(tmp_path, machine.Placement([], []), ["kafka"], [], 1, 1, 1, 1)
    contest.workload = "bulk"
    contest.check_peer([Step(300, 4), Step(1323, 1), Step(1250, 1)], run)
    assert ("bulk" not in contest.invalid_workloads) == is_valid


def test_a_real_clients_cost_takes_in_deferred_work_and_leaves_out_the_compilers():
    def written(count, sectors):
        return machine.Writes.parse(f"1 1 1 1 {count} 1 {sectors} 1 0 1 1 0 0 0 0 7 1")

    run = Cost(machine.Usage(10, 9, 0), 5, writes=written(1000, 5000) - written(100, 2000))
    stop = Cost(machine.Usage(3, 1, 0), None, writes=written(1100, 6000) - written(1000, 5000))
    result = {"operations": 10**6, "record_bytes": 512_000, "seconds": 10, "cpu_seconds": 4}
    result["latency_ms"] = {"p50": 1, "p99": 2}
    metrics = clients.metrics_of(result, run.with_deferred(stop), compiler_seconds=2)
    assert metrics["cpu_us_per_op"] == pytest.approx(9 + 1 - 4 - 2)
    assert (metrics["writes_per_s"], metrics["written_per_byte"]) == (100, 4)
    assert clients.is_compiling(metrics)
    undercounted = clients.metrics_of(result | {"cpu_seconds": 6}, run, compiler_seconds=0)
    assert undercounted["cpu_us_per_op"] == pytest.approx(5)
    assert not clients.is_compiling(clients.metrics_of(result, run, compiler_seconds=0.2))


def test_one_name_selects_every_real_client_and_every_goal_has_a_workload(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["compare", "--only=clients", "--only=bulk"])
    options = parse_arguments()
    assert options.client_workloads == list(clients.WORKLOADS)
    assert list(options.workloads) == ["bulk"]
    assert {goal.workload for goal in goals.GOALS} <= {*clients.WORKLOADS, *SHAPES}


def test_the_groups_ratio_is_the_disturbed_p99_over_the_undisturbed():
    def side(p99):
        return {"latency_ms": {"p99": p99}, "requests_per_s": 1000}

    metrics = groups.metrics_of({"produce": side(2)}, {"produce": side(3), "commit": side(7)})
    assert (metrics["p99_ratio"], metrics["p99_ms"], metrics["commit_p99_ms"]) == (1.5, 3, 7)


def test_the_report_has_medians_spreads_and_ratios(tmp_path):
    runs = {"millrace": [{"p99_ms": each} for each in (9, 1, 2)], "kafka": [{"p99_ms": 8}]}
    rows = report.rows_of("latency", runs)
    report.write_json(rows, tmp_path / "out.json")

    figures = {"millrace": 2, "kafka": 8, "kafka_fsync": None, "floor": None}
    figures["runs"] = {"millrace": [9, 1, 2], "kafka": [8]}
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"workload": "latency", "metric": "p99_ms"} | figures
    ]
    assert report.read_json([tmp_path / "out.json"]) == rows
    assert report.table(rows).endswith("| 2.00 (1.00-9.00) | 8.00  | 0.250    |")


def test_only_rows_that_have_an_io_uring_figure_show_one(tmp_path):
    runs = {"millrace": [{"mb_per_s": 6}], "io_uring": [{"mb_per_s": 4}]}
    rows = report.rows_of("dpdk/bulk", runs)
    report.write_json(rows + report.rows_of("bulk", {"kafka": runs["millrace"]}), tmp_path / "out")
    assert [row.get("io_uring") for row in json.loads((tmp_path / "out").read_text())] == [4, None]
    assert report.table(rows).endswith("| 1.50        |")


def judged(rows):
    """Each goal's metric, what was measured, and the verdict."""
    lines = [line.split("|") for line in goals.table(rows).splitlines()[2:]]
    return [[cells[index].strip() for index in (2, 5, 6)] for cells in lines]


def test_goals_are_judged_in_their_own_direction_and_only_where_there_are_figures():
    def run(cost, rate):
        return [{"cpu_s_per_gb": cost, "mb_per_s": rate}]

    rows = report.rows_of("backlog", {"millrace": run(1, 50), "kafka": run(10, 100)})
    assert judged(rows) == [["cpu_s_per_gb", "0.100", "met"], ["mb_per_s", "0.500", "MISSED"]]
    assert goals.table(report.rows_of("backlog", {"millrace": run(1, 200)})) == ""


def test_a_paced_workloads_latency_is_judged_by_its_difference_from_kafkas():
    runs = {"millrace": [{"p50_ms": 3, "p99_ms": 103}], "kafka": [{"p50_ms": 1.5, "p99_ms": 100}]}
    rows = report.rows_of("hosts", runs)
    assert judged(rows) == [["p50_ms", "1.50", "met"], ["p99_ms", "3.00", "MISSED"]]


def test_a_row_that_is_not_valid_gives_no_ratio_and_meets_no_goal(tmp_path):
    runs = {"millrace": [{"cpu_us_per_op": 1}], "kafka": [{"cpu_us_per_op": 100}]}
    report.write_json(report.rows_of("quiet", runs, is_valid=False), tmp_path / "out.json")
    rows = report.read_json([tmp_path / "out.json"])
    assert report.table(rows).endswith("| not valid |")
    assert judged(rows) == [["cpu_us_per_op", "-", "not valid"]]
    (chart,) = charts.draw(rows, tmp_path)
    assert "1.00  (not valid)" in words_in(chart)


def test_stored_figures_are_drawn_again_and_a_later_file_replaces_a_workload(tmp_path):
    def rows(workload, cost):
        runs = {"millrace": [{"cpu_us_per_op": cost}], "kafka": [{"cpu_us_per_op": 10}]}
        return report.rows_of(workload, runs)

    report.write_json(rows("quiet", 9) + rows("hosts", 3), tmp_path / "first")
    report.write_json(rows("quiet", 2), tmp_path / "second")
    files = [f"--from-json={tmp_path / name}" for name in ("first", "second")]
    command = [ROOT / "bench/compare", *files, f"--charts={tmp_path}"]
    printed = subprocess.check_output(command, text=True)
    assert "0.200" in printed
    assert "0.900" not in printed
    assert {"2.00  (0.200 x Kafka)", "3.00  (0.300 x Kafka)"} <= words_in(tmp_path / "clients.svg")

    (tmp_path / "second").write_text('[{"workload": "a\'; system \'b", "metric": "c", "runs": {}}]')
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1
    assert "second is not a file that --json wrote" in refused.stderr


@once
def build_driver():
    BUILD.mkdir(exist_ok=True)
    clients.build()
    return clients.GO_DRIVER


@pytest.mark.full
@millrace_only
@pytest.mark.parametrize("workload", ["quiet", "aggregators", "replay", "commits", "transactions"])
def test_the_real_client_driver_checks_its_run_and_cleans_up(launch, workload):
    broker = launch()
    driver = [build_driver(), f"--bootstrap-server={broker.address}"]
    small = ["--duration=0.2s", "--rate-scale=0.1", "--stored-records=500"]
    result = json.loads(subprocess.check_output([*driver, *small, workload]))
    assert result["operations"] > 0
    if workload == "quiet":
        assert 180 < result["record_bytes"] / result["operations"] < 230

    subprocess.run([*driver, "clean"], check=True)
    assert not [name for name in broker.connect().topic_names() if name.startswith("compare-")]


def test_isolation_is_judged_by_the_worst_that_any_load_does():
    beside = [{"p50_ms": p50, "max_ms": worst} for p50, worst in ((1, 150), (4, 20), (2, 30))]
    metrics = isolation.metrics_of({"p50_ms": 1, "max_ms": 2}, beside, unserved_count=0)
    assert (metrics["loads"], metrics["missed_loads"]) == (3, 1)
    table = goals.table(report.rows_of("isolation", {"millrace": [metrics]}))
    assert [line.replace("|", "").split()[-3:] for line in table.splitlines()[2:]] == [
        ["5", "4.00", "met"],
        ["100", "150", "MISSED"],
        ["0", "0", "met"],
    ]


@pytest.mark.full
@millrace_only
def test_a_chosen_load_is_served_beside_the_healthy_client(tmp_path, monkeypatch):
    monkeypatch.setattr("comparison.contest.MILLRACE", MILLRACE)
    monkeypatch.setattr(isolation, "MILLRACE", MILLRACE)
    monkeypatch.setattr(isolation, "CHOSEN_LOAD_SECONDS", 0.5)
    cpus = sorted(os.sched_getaffinity(0))
    contest = Contest(tmp_path, machine.Placement(cpus, cpus), ["millrace"], [], 1, 1, 1, 1)
    contest.loads = ["tls-handshakes", "Heartbeat"]
    (metrics,) = isolation.run(contest, SHAPES["isolation"])["millrace"]
    assert (metrics["loads"], metrics["unserved_loads"]) == (2, 0)


def test_each_step_of_scaling_is_set_against_the_one_before():
    metrics = scaling.metrics_of({"100": 2, "1000": 3, "10000": 12})
    assert (metrics["growth_to_1000"], metrics["growth_to_10000"]) == (1.5, 4)


def words_in(chart):
    return {text.strip() for text in ElementTree.parse(chart).getroot().itertext()}


def test_charts_show_the_figures_that_there_are(tmp_path):
    costs = {"millrace": [{"cpu_s_per_gb": 0.5}], "kafka": [{"cpu_s_per_gb": 2}]}
    times = {"millrace": [{"p50_ms": 0.25, "p999_ms": 7}]}
    drawn = charts.draw(report.rows_of("bulk", costs) + report.rows_of("latency", times), tmp_path)
    assert {chart.name for chart in drawn} == {"cost.svg", "latency.svg"}
    assert {"bulk", "0.500  (0.250 x Kafka)", "2.00"} <= words_in(tmp_path / "cost.svg")
    assert {"p50", "p99.9", "0.250", "7.00"} <= words_in(tmp_path / "latency.svg")


def test_load_hosts_latencies_are_merged_and_not_averaged():
    def result(histogram):
        return {"cpu_seconds": 1, "produce": {"bytes": 10, "histogram": histogram}}

    merged = remote.merge([result([[1, 980], [9, 2]]), result([[5, 18]])])
    assert (merged["cpu_seconds"], merged["produce"]["bytes"]) == (2, 20)
    assert list(percentiles(merged["produce"]).values()) == [1, 1, 5, 9, 9]


def test_the_shares_of_load_hosts_add_up():
    shares = [remote.share_of("--partitions=16", index, 3) for index in range(3)]
    assert shares == ["--partitions=5", "--partitions=5", "--partitions=6"]
    assert remote.share_of("--consumers=3", 0, 3) == "--consumers=3"


@pytest.fixture
def compare_remotely(tmp_path):
    """In place of ssh, a script that notes the host and runs the command here."""
    ssh = tmp_path / "ssh"
    ssh.write_text(f'#!/bin/sh\necho "$1 $2" >> {tmp_path}/logins\nexec sh -c "exec $2"\n')
    ssh.chmod(0o755)

    def run(address, *more, program=MILLRACE):
        command = [ROOT / "bench/compare", "--quick", "--only=single", *more, f"--ssh={ssh}"]
        command += [f"--remote=millrace={address}", "--load-host=one", "--load-host=two"]
        command += [f"--load-program={program}", "--load-threads=1"]
        command += [f"--json={tmp_path}/out.json", f"--charts={tmp_path}"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


@pytest.mark.full
@millrace_only
def test_two_load_hosts_share_a_workload_and_leave_no_topic(launch, compare_remotely, tmp_path):
    broker = launch()
    client = broker.connect()
    client.create("millrace")
    ended = compare_remotely(broker.address)
    assert ended.returncode == 0, ended.stderr

    figures = {row["metric"]: row for row in json.loads((tmp_path / "out.json").read_text())}
    assert figures["mb_per_s"]["millrace"] > 0 < figures["cpu_s_per_gb"]["millrace"]
    loads = [line for line in (tmp_path / "logins").read_text().splitlines() if " bench " in line]
    assert {line.split()[0] for line in loads if "--producers=250" in line} == {"one", "two"}
    assert set(client.topic_names()) == {"millrace"}


def test_a_load_host_without_the_program_is_named_for_each_workload(compare_remotely):
    ended = compare_remotely("127.0.0.1:1", "--only=bulk", program="/nowhere/millrace")
    assert ended.returncode == 1
    assert "these workloads failed: bulk, single" in ended.stderr
    assert "this command failed" in ended.stderr
    assert " one /nowhere/millrace bench " in ended.stderr
