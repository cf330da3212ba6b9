"""Measures Millrace beside Apache Kafka and a bare loop, on this machine, taking turns.

Cost (cpu_s_per_gb) is the whole machine's busy time less the load generator's, for each GB of
records, until they are on disk. So nothing else should be running. It needs two CPUs, 16 GB of
memory and 30 GB of disk, and takes about four minutes a workload.
"""

import argparse
import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from . import (
    BUILD,
    FLOOR,
    KAFKA,
    MILLRACE,
    ROOT,
    BenchmarkError,
    backlog,
    brokers,
    bypass,
    clusters,
    failover,
    footprint,
    groups,
    latency,
    machine,
    quota,
    report,
    stock,
    throughput,
    tls,
)
from .contest import COLUMNS, Contest
from .workloads import SHAPES

DISK_BYTES = 30 * 10**9
SPECIAL_RUNS = {
    "backlog": backlog.run,
    "dpdk": bypass.run,
    "failover": failover.run,
    "latency": latency.run,
    "groups": groups.run,
    "footprint": footprint.run,
    "tls": tls.run,
    "quota": quota.run,
}


def family(workload: str) -> str:
    return workload.partition("/")[0]


def column_list(text: str) -> list[str]:
    names = set(text.split(","))
    if not names <= set(COLUMNS) or names == {"floor"}:
        raise argparse.ArgumentTypeError(f"choose from {','.join(COLUMNS)}, with a broker in them")
    return [column for column in COLUMNS if column in names]


def parse_arguments() -> argparse.Namespace:
    names = list(dict.fromkeys(name for each in SHAPES for name in (family(each), each)))
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write the medians here")
    add("--quick", action="store_true", help="one short run instead of three: a minute a workload")
    add("--only", action="append", choices=names, metavar="WORKLOAD", help=", ".join(names))
    add(
        "--brokers",
        type=column_list,
        default=list(COLUMNS),
        metavar="LIST",
        help=f"who takes part (default: {','.join(COLUMNS)})",
    )
    add(
        "--stock-client",
        action="store_true",
        help=f"send with Kafka's ProducerPerformance ({', '.join(stock.RUNS)})",
    )
    add("--override", action="append", default=[], metavar="KEY=VALUE", help="a Millrace setting")
    add(
        "--segment-bytes",
        type=int,
        help="default: 2 GiB divided by the partitions; larger segments need more disk",
    )
    add(
        "--dir",
        type=Path,
        default=BUILD,
        help=f"keep the records in a temporary folder under this one (default: {BUILD.name})",
    )
    options = parser.parse_args()

    possible = list(stock.RUNS if options.stock_client else SHAPES)
    only = set(options.only or possible)
    if options.stock_client and not only <= set(possible):
        parser.error(f"--stock-client can run only {', '.join(possible)}")
    options.workloads = {
        name: replace(SHAPES[name], segment_bytes=options.segment_bytes)
        for name in possible
        if only & {name, family(name)}
    }
    return options


def build(*, with_kafka: bool, with_dpdk: bool) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, check=True, stdout=sys.stderr)

    run(ROOT / "tools/packages", "build", "bench", *["dpdk"] * with_dpdk)
    if not (BUILD / "build.ninja").exists():
        run("meson", "setup", BUILD, ROOT, "--buildtype=release", "-Ddebug=true")
    if with_dpdk:
        run("meson", "setup", "--reconfigure", BUILD, ROOT, "-Ddpdk=enabled")
    run("ninja", "-C", BUILD, MILLRACE.relative_to(BUILD), FLOOR.relative_to(BUILD))
    if with_kafka:
        run(KAFKA, "classpath")


def check_disk(folder: Path) -> None:
    if machine.filesystem(folder).startswith("tmpfs"):
        raise BenchmarkError(f"{folder} is in memory; give --dir a folder on a disk")
    if shutil.disk_usage(folder).free < DISK_BYTES:
        raise BenchmarkError(f"{folder} has less than {DISK_BYTES / 1e9:.0f} GB free; see --dir")


def conditions(contest: Contest, options: argparse.Namespace) -> list[str]:
    def listed(settings: dict[str, str]) -> str:
        return " ".join(f"{key}={value}" for key, value in settings.items())

    placement = contest.placement
    lines = [
        f"Machine: {machine.describe(contest.folder)}",
        f"CPUs: broker {placement.broker}, generator {placement.generator}",
        f"Figures: the median (range) of {contest.rounds}; `vs` divides Millrace's by the other's",
        f"Brokers under load: {listed(brokers.LOADED_SETTINGS)}",
        f"Millrace: {' '.join(options.override) or 'otherwise its defaults'}",
    ]
    if uses_kafka(options):
        version = Path(subprocess.check_output([KAFKA, "classpath"], text=True)).parts[-3]
        java = subprocess.check_output(["java", "--version"], text=True).splitlines()[0]
        lines += [
            f"{version}: {listed(brokers.LOADED_KAFKA_SETTINGS)}; kafka_fsync: flush.messages=1",
            f"{java}: {brokers.LOADED_JVM}",
        ]
    if "replicated" in map(family, options.workloads):
        lines.append(
            f"Clusters under load: {listed(clusters.LOADED_CLUSTER_SETTINGS)}; "
            f"Kafka's also {listed(clusters.LOADED_KAFKA_CLUSTER_SETTINGS)}"
        )
    for name, shape in options.workloads.items():
        retention = [] if name in ("footprint", "failover") else shape.retention()
        client = stock.RUNS[name][1] if options.stock_client else shape.arguments()
        lines.append(f"{name}: {' '.join(client + retention)}")
    return lines + contest.notes


def uses_kafka(options: argparse.Namespace) -> bool:
    meets_kafka = any(family(name) not in ("dpdk", "quota") for name in options.workloads)
    return meets_kafka and any("kafka" in column for column in options.brokers)


def compare(contest: Contest, options: argparse.Namespace) -> None:
    rows: list[report.Row] = []
    try:
        for name, shape in options.workloads.items():
            contest.workload = name
            run = (
                stock.run
                if options.stock_client
                else SPECIAL_RUNS.get(family(name), throughput.run)
            )
            label = f"{name}/stock-client" if options.stock_client else name
            rows += report.rows_of(label, run(contest, shape))
            if options.json:
                report.write_json(rows, options.json)
    finally:
        if rows:
            print(f"\n{report.table(rows)}\n")
            print("\n".join(f"- {line}" for line in conditions(contest, options)))


def prepare_and_compare(options: argparse.Namespace) -> None:
    placement = machine.Placement.halves()
    if options.json:
        options.json.touch()  # a bad path should fail now, not after the first workload
    build(with_kafka=uses_kafka(options), with_dpdk="dpdk" in map(family, options.workloads))
    check_disk(options.dir)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, placement.generator)

    with TemporaryDirectory(prefix="compare-", dir=options.dir) as folder:
        contest = Contest(
            Path(folder).resolve(),
            placement,
            options.brokers,
            options.override,
            rounds=1 if options.quick else 3,
            run_seconds=6 if options.quick else 8,
            warm_up_limit_seconds=24 if options.quick else 80,
        )
        compare(contest, options)


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        prepare_and_compare(options)
    except (BenchmarkError, OSError, subprocess.SubprocessError) as error:
        notes = getattr(error, "__notes__", [])
        print(f"bench/compare: {error}", *notes, sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
