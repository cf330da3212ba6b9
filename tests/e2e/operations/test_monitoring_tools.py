"""Prometheus and Burrow, with the dashboard and the rules that are shipped."""

import contextlib
import json
import re
import socket
from urllib.parse import urlencode

import pytest

from support.broker import MIB, ROOT, free_port
from support.commands import run
from support.daemons import get_json, recipes, running, unpacked
from support.groups import Group
from support.metrics import metrics_address, page, samples
from support.programs import QUICK_JVM
from support.security import form_guarded
from support.waiting import wait_until

pytestmark = [pytest.mark.full, pytest.mark.millrace_only]

ALERTS, DASHBOARD = ROOT / "docs/monitoring/alerts.yml", ROOT / "docs/monitoring/dashboard.json"
ZOOKEEPER = ["-cp", "/usr/share/java/zookeeper.jar", "-Dzookeeper.admin.enableServer=false"]


@pytest.fixture
def busy_cluster(form, tmp_path, request):
    limit = getattr(request, "param", {})
    cluster = form_guarded(form, tmp_path, log_disk_budget_bytes=100 * MIB, **limit)
    cluster.append(cluster.create("logs", 90), b"a", b"b")
    cluster.group('odd "\\ name').store("logs", dict.fromkeys(range(90), 0) | {0: 1})
    wait_until(
        lambda: "kafka_consumergroup_lag{" in page(cluster.leader("logs"), "/metrics")[1], "lag"
    )
    return cluster


def test_promtool_accepts_the_metrics_and_the_rules(busy_cluster):
    promtool = unpacked("prometheus") / "usr/bin/promtool"
    run(promtool, "check", "rules", ALERTS)
    for broker in busy_cluster:
        run(promtool, "check", "metrics", input=page(broker, "/metrics")[1].encode())


def test_every_metric_is_in_the_manual_and_every_rule_has_its_metric(busy_cluster):
    served = {each.name for broker in busy_cluster for each in samples(broker)}
    manual = (ROOT / "docs/monitoring.md").read_text()
    expressions = " ".join(re.findall("expr: .*", ALERTS.read_text()))
    assert set(re.findall(r"\b(?:millrace|kafka)_\w+", expressions)) <= served
    families = {re.sub(r"(?<=seconds)_(bucket|sum|count)$", "", name) for name in served}
    assert [name for name in families if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    "busy_cluster", [{}, {"metrics_max_series": 100}], ids=["detailed", "summed"], indirect=True
)
def test_every_dashboard_query_returns_data_and_a_lost_broker_alerts(
    busy_cluster, tmp_path, cleanup
):
    def query(expression):
        expression = expression.replace("$job", "millrace").replace("$__rate_interval", "1m")
        found = get_json(port, f"/api/v1/query?{urlencode({'query': expression})}")
        return [
            each for each in found.get("data", {}).get("result", []) if each["value"][1] != "NaN"
        ]

    port, (recipe,) = free_port(), recipes("monitoring.md", "yaml")
    recipe = re.sub(r"targets: .*", f"targets: {list(map(metrics_address, busy_cluster))}", recipe)
    recipe = re.sub(r"/\S+/alerts.yml", str(ALERTS), recipe)
    (tmp_path / "prometheus.yml").write_text(
        "global: {scrape_interval: 1s, evaluation_interval: 1s}\n" + recipe
    )
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=series",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    cleanup.enter_context(
        running(tmp_path / "log", unpacked("prometheus") / "usr/bin/prometheus", *flags)
    )

    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    assert len(queries) > 20
    for each in queries:
        wait_until(lambda q=each: busy_cluster.append("logs", b"c") and query(q), each)
    wait_until(lambda: query("kafka_consumergroup_lag_sum"), "the recorded sum")
    assert query('ALERTS{severity="page"}') == []
    busy_cluster[3].kill()
    for alert in ("MillraceBrokerDown", "MillraceUnderReplicated"):
        wait_until(lambda a=alert: query(f'ALERTS{{alertname="{a}"}}'), alert)


def is_keeping(port):
    """ZooKeeper listens before it serves, and Burrow does not try twice."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as probe:
        probe.sendall(b"srvr")
        return b"Mode:" in probe.makefile("rb").read()
    return False


def test_burrow_reports_a_groups_lag(launch, tmp_path, cleanup):
    broker, keeper, port = launch(), free_port(), free_port()
    client = broker.connect()
    client.append(client.create("logs"), *[b"line"] * 100)
    group = Group(broker, "index")
    (tmp_path / "zoo.cfg").write_text(
        f"dataDir=zoo\nclientPortAddress=127.0.0.1\nclientPort={keeper}\n"
    )
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"
    cleanup.enter_context(
        running(tmp_path / "zoo.log", "java", *QUICK_JVM, *ZOOKEEPER, main, "zoo.cfg")
    )
    wait_until(lambda: is_keeping(keeper), "ZooKeeper")
    (recipe,) = recipes("monitoring.md", "toml")
    places = {"localhost:2181": keeper, "localhost:8000": port, "broker-1:9092": broker.port}
    for place, own in places.items():
        recipe = recipe.replace(place, f"127.0.0.1:{own}")
    (tmp_path / "burrow.toml").write_text(recipe)
    burrow = unpacked("burrow") / "usr/bin/Burrow"
    cleanup.enter_context(running(tmp_path / "burrow.log", burrow, "--config-dir", tmp_path))

    def reported_lag():
        group.store("logs", {0: 58})
        return (
            get_json(port, "/v3/kafka/millrace/consumer/index/lag")
            .get("status", {})
            .get("totallag")
        )

    assert wait_until(reported_lag, "Burrow") == 42
