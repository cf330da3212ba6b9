"""Runs the chosen workloads, and reports."""

import argparse
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from . import (
    BUILD,
    FLOOR,
    KAFKA,
    KAFKA_VERSION,
    MILLRACE,
    ROOT,
    BenchmarkError,
    backlog,
    brokers,
    bypass,
    charts,
    clients,
    clusters,
    disk,
    failover,
    footprint,
    goals,
    groups,
    isolation,
    latency,
    machine,
    quota,
    report,
    scaling,
    stock,
    throughput,
    tls,
)
from .contest import Contest, Runs
from .options import family, parse_arguments
from .remote import RemoteContest

DISK_BYTES = 30 * 10**9
FAILURES = (BenchmarkError, OSError, subprocess.SubprocessError)
SPECIAL_RUNS = {
    "backlog": backlog.run,
    "dpdk": bypass.run,
    "failover": failover.run,
    "latency": latency.run,
    "groups": groups.run,
    "isolation": isolation.run,
    "footprint": footprint.run,
    "tls": tls.run,
    "quota": quota.run,
    "scaling": scaling.run,
}


def build(*, with_kafka: bool, with_dpdk: bool) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, check=True, stdout=sys.stderr)

    run(ROOT / "tools/packages", "build", "bench", *["dpdk"] * with_dpdk)
    again = ["--reconfigure"] * (BUILD / "build.ninja").exists()
    settings = ["-Doptimization=3", "-Db_lto=true", *["-Ddpdk=enabled"] * with_dpdk]
    configured = subprocess.run(
        ["meson", "setup", *again, BUILD, ROOT, *settings],
        capture_output=True,
        text=True,
        check=False,
    )
    if configured.returncode != 0:
        raise BenchmarkError(f"Meson failed:\n{configured.stdout}{configured.stderr}")
    run("ninja", "-C", BUILD, MILLRACE.relative_to(BUILD), FLOOR.relative_to(BUILD))
    if with_kafka:
        run(KAFKA, "classpath")


def check_disk(folder: Path) -> None:
    if machine.filesystem(folder).startswith("tmpfs"):
        raise BenchmarkError(f"{folder} is in memory; give --dir a folder on a disk")
    if shutil.disk_usage(folder).free < DISK_BYTES:
        raise BenchmarkError(f"{folder} has less than {DISK_BYTES / 1e9:.0f} GB free; see --dir")


def local_conditions(contest: Contest, options: argparse.Namespace) -> list[str]:
    def listed(settings: dict[str, str]) -> str:
        return " ".join(f"{key}={value}" for key, value in settings.items())

    placement = contest.placement
    lines = [
        f"Machine: {machine.describe(contest.folder)}",
        f"CPUs: broker {placement.broker}, generator {placement.generator}",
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
    if options.client_workloads:
        lines.append(f"Brokers under real clients: {' '.join(clients.SETTINGS)}")
    if "waiting" in options.client_workloads and not options.baseline:
        lines.append("waiting: its goal was not judged, as there is no --baseline")
    if "replicated" in map(family, [*options.client_workloads, *options.workloads]):
        lines.append(
            f"Clusters under load: {listed(clusters.LOADED_CLUSTER_SETTINGS)}; "
            f"Kafka's also {listed(clusters.LOADED_KAFKA_CLUSTER_SETTINGS)}"
        )
    return lines


def conditions(contest: Contest, options: argparse.Namespace) -> list[str]:
    lines = ["Figures: the median (range) of the rounds; `vs` divides Millrace's by the other's"]
    if options.remote:
        lines += [f"{name}: {addresses}" for name, addresses in options.remote.items()]
        lines.append(f"Load hosts, which share each workload: {', '.join(options.load_host)}")
    else:
        lines += local_conditions(contest, options)
    for name, shape in options.workloads.items():
        retention = [] if name in ("footprint", "failover", "isolation") else shape.retention()
        client = stock.RUNS[name][1] if options.stock_client else shape.arguments()
        client = ["kcat -P -l FILE"] if name == "kcat/bulk" else client
        lines.append(f"{name}: {' '.join(client + retention)}")
    return lines + contest.notes


def uses_kafka(options: argparse.Namespace) -> bool:
    meets_kafka = bool(options.client_workloads) or any(
        family(name) not in ("dpdk", "isolation", "quota", "scaling") and name not in disk.RUNS
        for name in options.workloads
    )
    return meets_kafka and any("kafka" in column for column in options.brokers)


def compare(contest: Contest, options: argparse.Namespace) -> None:
    """A workload that fails is reported, and the others still run."""
    names = [*options.client_workloads, *options.workloads]
    rows: list[report.Row] = []
    failed: list[str] = []
    session = clients.Session(contest, options.baseline)

    def run(name: str) -> Runs:
        if name in options.client_workloads:
            return session.run(clients.WORKLOADS[name], options.rounds or 1)
        session.close()
        usual = disk.RUNS.get(name) or SPECIAL_RUNS.get(family(name), throughput.run)
        return (stock.run if options.stock_client else usual)(contest, options.workloads[name])

    try:
        for index, name in enumerate(names):
            contest.workload, contest.progress = name, f"{index + 1}/{len(names)}"
            try:
                runs = run(name)
            except FAILURES as error:
                session.close(error)
                contest.note(f"failed: {describe(error)}")
                failed.append(name)
                continue
            label = name + ("/stock-client" if options.stock_client else "")
            rows += report.rows_of(label, runs, is_valid=name not in contest.invalid_workloads)
            if options.json:
                report.write_json(rows, options.json)
    finally:
        session.close()
        if rows:
            print_report(rows, conditions(contest, options), options.charts)
    if failed:
        raise BenchmarkError(f"these workloads failed: {', '.join(failed)}")


def describe(error: Exception) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", [])])


def print_report(rows: list[report.Row], remarks: list[str], charts_folder: Path) -> None:
    for table in filter(None, (report.table(rows), goals.table(rows))):
        print(f"\n{table}")
    print("", *(f"- {line}" for line in remarks), sep="\n", flush=True)
    for chart in charts.draw(rows, charts_folder):
        print(f"- Chart: {chart}")


def report_again(options: argparse.Namespace) -> None:
    rows = report.read_json(options.from_json)
    if options.json:
        report.write_json(rows, options.json)
    print_report(rows, [], options.charts)


def lengths(options: argparse.Namespace) -> tuple[int, int, int]:
    """The rounds, the seconds of a run, and the most seconds of a warm-up."""
    return options.rounds or (1 if options.quick else 3), 6, 40 if options.quick else 120


def compare_remotely(options: argparse.Namespace) -> None:
    contest = RemoteContest(
        *(Path(), machine.Placement([], []), options.brokers, [], *lengths(options)),
        generator_threads=options.load_threads,
        addresses=options.remote,
        load_hosts=options.load_host,
        ssh=options.ssh,
        program=options.load_program,
        client_file=options.command_config,
    )
    compare(contest, options)


def install_and_build(options: argparse.Namespace) -> None:
    """This is everything that needs the network."""
    needs_java = uses_kafka(options) or "java/quiet" in options.client_workloads
    build(with_kafka=needs_java, with_dpdk="dpdk" in map(family, options.workloads))
    if options.client_workloads:
        clients.build()
    if "isolation" in options.workloads:
        subprocess.run([ROOT / "tools/packages", "test"], check=True)


def compare_here(options: argparse.Namespace) -> None:
    """The program builds what it needs, and then runs again in a network namespace of its own."""
    placement = machine.Placement.halves()
    os.environ.setdefault("KAFKA_VERSION", KAFKA_VERSION)
    if not options.in_new_network:
        install_and_build(options)
        check_disk(options.dir)
        command = machine.in_new_network([sys.executable, *sys.argv, "--in-new-network"])
        os.execvp(command[0], command)
    machine.set_up_network()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, placement.generator)

    with TemporaryDirectory(prefix="compare-", dir=options.dir) as folder:
        contest = Contest(
            *(Path(folder).resolve(), placement, options.brokers, options.override),
            *lengths(options),
            generator_threads=len(placement.generator),
            loads=options.load,
        )
        compare(contest, options)


def prepare_and_compare(options: argparse.Namespace) -> None:
    # A bad path should fail now, not after the first workload.
    options.charts.mkdir(parents=True, exist_ok=True)
    if options.json:
        options.json.touch()
    subprocess.run([ROOT / "tools/packages", "charts"], check=True)
    if options.from_json:
        report_again(options)
    elif options.remote:
        compare_remotely(options)
    else:
        compare_here(options)


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        prepare_and_compare(options)
    except FAILURES as error:
        print(f"bench/compare: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
