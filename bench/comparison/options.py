"""Measures Millrace beside Apache Kafka and a bare loop, on this machine, taking turns.

Cost is the whole machine's busy time less the load generator's, until the records are on disk. It
is given for each record or request of a real client (cpu_us_per_op), or for each GB of records
(cpu_s_per_gb). So nothing else should be running. It needs two CPUs, 16 GB of memory and 30 GB of
disk. `--only clients` takes about 15 minutes, and everything about 85.
"""

import argparse
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from . import BUILD, clients, disk, remote, stock
from .contest import COLUMNS
from .workloads import SHAPES

HOST = r"\w[\w.@:-]*"
ALL_CLIENTS = "clients"
ADDRESS = r"(\w[\w.-]*|\[[\da-fA-F:]+\]):\d+"


def family(workload: str) -> str:
    return workload.partition("/")[0]


def column_list(text: str) -> list[str]:
    names = set(text.split(","))
    if not names <= set(COLUMNS) or names == {"floor"}:
        raise argparse.ArgumentTypeError(f"choose from {','.join(COLUMNS)}, with a broker in them")
    return [column for column in COLUMNS if column in names]


def round_count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d?", text):
        raise argparse.ArgumentTypeError("give a number from 1 to 99")
    return int(text)


def program(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a program")
    return Path(found).resolve()


def remote_broker(text: str) -> tuple[str, str]:
    if not re.fullmatch(f"(millrace|kafka)={ADDRESS}(,{ADDRESS})*", text):
        raise argparse.ArgumentTypeError("write millrace= or kafka=, then HOST:PORT with commas")
    name, _, addresses = text.partition("=")
    return name, addresses


def load_host(text: str) -> str:
    if not re.fullmatch(HOST, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a HOST or a USER@HOST")
    return text


def add_remote_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("real servers", remote.__doc__).add_argument
    add(
        "--remote",
        action="append",
        type=remote_broker,
        metavar="NAME=LIST",
        help="millrace= or kafka=, and every broker's HOST:PORT; may be repeated",
    )
    add("--load-host", action="append", type=load_host, metavar="HOST", help="may be repeated")
    add("--load-threads", type=int, default=4, metavar="N", help="on each (default: 4)")
    add("--load-program", default="millrace", metavar="PATH", help="there (default: millrace)")
    add("--command-config", metavar="FILE", help="client properties there, for TLS and SASL")
    add(
        "--ssh",
        type=shlex.split,
        default="ssh -o BatchMode=yes -o ConnectTimeout=10",
        metavar="COMMAND",
        help="takes a host and a command (default: %(default)s)",
    )


def possible_workloads(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    if bool(options.remote) != bool(options.load_host):
        parser.error("--remote and --load-host need each other")
    if not options.remote:
        return list(stock.RUNS) if options.stock_client else [*clients.WORKLOADS, *SHAPES]
    if options.stock_client or options.override:
        parser.error("--stock-client and --override are for brokers on this machine")
    options.remote = dict(options.remote)
    options.brokers = [each for each in options.brokers if each.partition("_")[0] in options.remote]
    if not options.brokers:
        parser.error("--brokers names none of those in --remote")
    has_three = all(each.count(",") >= 2 for each in options.remote.values())
    return [
        name
        for name, shape in SHAPES.items()
        if family(name) in remote.FAMILIES
        and name not in disk.RUNS
        and (has_three or shape.replicas == 1)
    ]


def parse_arguments() -> argparse.Namespace:
    workloads = [ALL_CLIENTS, *clients.WORKLOADS, *SHAPES]
    names = list(dict.fromkeys(name for each in workloads for name in (family(each), each)))
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write the medians and every run here")
    add(
        "--charts",
        type=Path,
        default=BUILD / "charts",
        metavar="FOLDER",
        help=f"draw the charts here (default: {BUILD.name}/charts)",
    )
    add(
        "--from-json",
        action="append",
        type=Path,
        metavar="FILE",
        help="measure nothing, but report and draw what --json wrote; may be repeated",
    )
    add("--quick", action="store_true", help="one round, and short warm-ups that may not be enough")
    add(
        "--rounds",
        type=round_count,
        metavar="N",
        help="the runs of each broker (default: 3, but 1 with real clients, whose runs are longer)",
    )
    add(
        "--only",
        action="append",
        choices=names,
        metavar="WORKLOAD",
        help=f"{', '.join(names)}; `{ALL_CLIENTS}` is every workload with a real client",
    )
    add(
        "--baseline",
        type=program,
        metavar="PROGRAM",
        help="an earlier millrace, which this one must be no slower than in `waiting`",
    )
    add("--in-new-network", action="store_true", help=argparse.SUPPRESS)
    add(
        "--load",
        action="append",
        default=[],
        metavar="NAME",
        help="run only this load of `isolation`, such as tls-handshakes, or all of an API's",
    )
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
        help=f"use Kafka's own perf tools ({', '.join(stock.RUNS)})",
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
    add_remote_arguments(parser)
    options = parser.parse_args()

    possible = possible_workloads(parser, options)
    only = set(options.only or (["isolation"] if options.load else possible))
    if ALL_CLIENTS in only:
        only = only - {ALL_CLIENTS} | set(clients.WORKLOADS)
    if not only <= {*possible, *map(family, possible)}:
        parser.error(f"with these options, --only can name {', '.join(possible)}")
    chosen = [name for name in possible if only & {name, family(name)}]
    options.client_workloads = [name for name in chosen if name in clients.WORKLOADS]
    options.workloads = {
        name: replace(SHAPES[name], segment_bytes=options.segment_bytes)
        for name in chosen
        if name in SHAPES
    }
    return options
