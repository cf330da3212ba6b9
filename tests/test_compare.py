"""The arithmetic of bench/compare."""

import json
import sys

import pytest

from support.broker import ROOT

sys.path.insert(0, str(ROOT / "bench"))

from comparison import groups, machine, report
from comparison.contest import is_flat
from comparison.measure import Cost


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
        return [{"mb_per_s": r, "cpu_s_per_gb": c} for r, c in zip(rates, costs, strict=True)]

    assert is_flat(steps([50, 100, 101, 99], [9, 5, 5, 5]))
    assert not is_flat(steps([50, 100, 99, 120], [9, 5, 5, 5]))
    assert not is_flat(steps([100, 100, 100, 100], [9, 5, 4, 4]))
    assert not is_flat(steps([100, 100], [5, 5]))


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
    assert json.loads((tmp_path / "out.json").read_text()) == [
        {"workload": "latency", "metric": "p99_ms"} | figures
    ]
    assert report.table(rows).endswith("| 2.00 (1.00-9.00) | 8.00  | 0.250    |")


def test_only_rows_that_have_an_io_uring_figure_show_one(tmp_path):
    runs = {"millrace": [{"mb_per_s": 6}], "io_uring": [{"mb_per_s": 4}]}
    rows = report.rows_of("dpdk/bulk", runs)
    report.write_json(rows + report.rows_of("bulk", {"kafka": runs["millrace"]}), tmp_path / "out")
    assert [row.get("io_uring") for row in json.loads((tmp_path / "out").read_text())] == [4, None]
    assert report.table(rows).endswith("| 1.50        |")
