"""Brokers and an etcd whose members refuse, hang, fill up, demand passwords or are too old."""

import json

import pytest

from support.etcd import Etcd
from support.etcd_proxy import HANG, EtcdProxy, learner, refusal
from support.metrics import await_metric
from support.waiting import wait_until

pytestmark = pytest.mark.millrace_only

REACHABLE = "millrace_store_reachable"
RENEWAL = "/v3/lease/keepalive"
RENEWALS_PER_LEASE = 5
PASSWORD = {"etcd_username": "broker", "etcd_password": "secret"}


@pytest.fixture
def proxy(etcd, cleanup):
    """Name it before `form`, so that the proxies outlive the brokers."""
    proxies = []
    cleanup.callback(lambda: [each.close() for each in proxies])

    def make(*arguments, **options):
        proxies.append(EtcdProxy(etcd, *arguments, **options))
        return proxies[-1]

    return make


def urls(*endpoints):
    return ",".join(each.url for each in endpoints)


def leases(etcd):
    return set(etcd.control("lease", "list").split()[3:])


def add_user(etcd):
    return etcd.add_user("broker", "secret", "/millrace/")


def outlast_lease(endpoint):
    """Waits for more renewals through a proxy than one lease lasts for."""
    wanted = endpoint.calls[RENEWAL] + RENEWALS_PER_LEASE + 1
    wait_until(lambda: endpoint.calls[RENEWAL] >= wanted, "renewals")


@pytest.mark.sanitize
def test_a_broker_starts_past_endpoints_that_refuse(etcd, proxy, form):
    refusers = [
        proxy(learner),
        proxy(lambda path: refusal(path, 503, 14, "etcdserver: no leader")),
        proxy(lambda path: (404, "404 page not found")),
        proxy(lambda path: (200, "<html>Welcome</html>")),
    ]
    cluster = form(1, etcd_endpoints=urls(*refusers, etcd))
    cluster.append(cluster.create("t"), b"a")
    assert all(each.calls["/v3/kv/range"] for each in refusers)


def test_a_write_that_a_learner_refuses_goes_to_the_next_endpoint(etcd, proxy, form):
    first = proxy()
    cluster = form(1, etcd_endpoints=urls(first, etcd))
    first.answer = lambda path: learner(path) if path == "/v3/kv/txn" else None
    cluster.create("t")


def test_a_broker_with_only_a_learner_waits_and_names_every_endpoint(proxy, form):
    first, second = proxy(learner), proxy(lambda path: (502, "bad\x1b[2J\ngateway"))
    broker = form(0, etcd_endpoints=urls(first, second)).add()
    broker.spawn()
    broker.wait_for_log(f"{first.url} answered 400: .* learner; etcd at {second.url} answered 502")
    assert "502: bad [2J gateway; waiting" in broker.log
    first.answer = lambda path: None
    wait_until(broker.is_ready, "the broker")


@pytest.mark.parametrize(
    "fault",
    [lambda path: HANG, pytest.param(learner, marks=pytest.mark.full)],
    ids=["hangs", "400"],
)
def test_a_failing_endpoint_costs_no_lease_whatever_its_name(etcd, proxy, form, fault):
    add_user(etcd.start()).enable_passwords()
    first, second = proxy(host="auth.localhost"), proxy()
    cluster = form(1, etcd_endpoints=urls(first, second), **PASSWORD)
    before = leases(etcd)
    first.answer = fault
    outlast_lease(second)
    cluster.create("t")
    assert leases(etcd) == before


@pytest.mark.full
def test_a_real_learner_and_a_member_without_quorum_are_passed_over(etcd, form, tmp_path, cleanup):
    others = alone, partner, student = [Etcd(tmp_path / name) for name in ("a", "b", "learner")]
    for each in others:
        cleanup.callback(each.kill)
    for each in alone, partner:
        each.members = [alone, partner]
        each.spawn()
    wait_until(alone.is_serving, "etcd")
    partner.kill()
    student.join_as_learner(etcd.start())
    cluster = form(1, etcd_endpoints=urls(student, alone, etcd))
    cluster.append(cluster.create("t"), b"a")
    await_metric(cluster[1], REACHABLE, 1)


def test_the_nospace_alarm_is_noticed_and_so_is_its_end(etcd, form):
    etcd.flags.append(f"--quota-backend-bytes={1 << 20}")
    cluster = form(1)
    broker = cluster[1]
    await_metric(broker, REACHABLE, 1)
    # A write that would pass the quota raises the alarm, and stores nothing.
    with pytest.raises(AssertionError, match="database space exceeded"):
        etcd.control("put", "/filler", input=b"x" * (1 << 20))
    revision = etcd.revision()
    await_metric(broker, REACHABLE, 0)
    broker.wait_for_log("cannot change the metadata: .*database space exceeded")
    etcd.control("alarm", "disarm")
    await_metric(broker, REACHABLE, 1)
    broker.wait_for_log("can change the metadata again")
    assert etcd.revision() == revision, "a probe changed something"


@pytest.mark.sanitize
def test_failed_lists_and_watches_are_reported_once_each(etcd, proxy, form):
    first, second = proxy(), proxy()
    broker = form(1, etcd_endpoints=urls(first, second))[1]

    def refuse(*paths):
        denial = (403, 7, "etcdserver: permission denied")
        second.answer = lambda path: refusal(path, *denial) if path in paths else None

    refuse("/v3/watch")
    first.answer = learner
    wait_until(lambda: second.calls["/v3/watch"] >= 3, "more watches")
    await_metric(broker, REACHABLE, 0)
    refuse("/v3/watch", "/v3/kv/range")
    # The write is made, but the broker cannot read it back. Its client is still owed an answer.
    assert "permission denied" in broker.connect().try_create("t").message
    refuse()
    await_metric(broker, REACHABLE, 1)
    for verb in "watch", "read":
        assert broker.log.count(f"WARN  cannot {verb} the metadata: etcd at {second.url}") == 1
        broker.wait_for_log(f"can {verb} the metadata again")


@pytest.mark.full
@pytest.mark.parametrize("kept", ["read", "write"])
def test_a_revoked_permission_is_noticed_and_so_is_its_return(etcd, form, kept):
    add_user(etcd.start()).enable_passwords()
    cluster = form(1, **PASSWORD)
    etcd.control("role", "grant-permission", "broker", "--prefix", kept, "/millrace/")
    await_metric(cluster[1], REACHABLE, 0)
    cluster[1].wait_for_log("permission denied")
    etcd.control("role", "grant-permission", "broker", "--prefix", "readwrite", "/millrace/")
    await_metric(cluster[1], REACHABLE, 1)
    cluster.create("t")


@pytest.mark.sanitize
def test_passwords_are_turned_on_and_off_under_a_running_broker(etcd, form):
    cluster = form(1, **PASSWORD)
    before = leases(add_user(etcd))
    for number, change in enumerate([etcd.enable_passwords, etcd.disable_passwords] * 2):
        change()
        cluster.create(f"t{number}")
    assert (leases(etcd), "the metadata: " in cluster[1].log) == (before, False)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["simple", "jwt"])
def test_a_token_that_has_expired_or_is_outdated_is_replaced(etcd, proxy, form, kind):
    if kind == "jwt":
        (key := etcd.folder / "jwt.key").write_text("k" * 32)
        etcd.flags.append(f"--auth-token=jwt,priv-key={key},sign-method=HS256,ttl=2s")
    else:
        etcd.flags.append("--auth-token-ttl=1")
    add_user(etcd.start()).enable_passwords()
    endpoint = proxy()
    cluster = form(1, etcd_endpoints=endpoint.url, **PASSWORD)
    before, logins = leases(etcd), endpoint.calls["/v3/auth/authenticate"]
    wait_until(lambda: endpoint.calls["/v3/auth/authenticate"] > logins + 1, "more logins")
    cluster.create("t")
    etcd.control("role", "add", "unrelated")
    cluster.create("u")
    assert (leases(etcd), "the metadata: " in cluster[1].log) == (before, False)


@pytest.mark.parametrize(("version", "works"), [("3.4.9", 0), ("3.4.16", 0), ("3.10.0", 1)])
def test_the_version_of_etcd_is_checked(etcd, proxy, form, version, works):
    claim = (200, json.dumps({"etcdserver": version}))
    member = proxy(lambda path: claim if path == "/version" else None)
    broker = form(0).add(etcd_endpoints=member.url)
    if not works:
        assert f"is version {version}, and Millrace needs 3.4.17 or later" in broker.refusal()
        broker.settings["etcd_endpoints"] = urls(member, etcd)
    broker.start()
    assert bool(member.calls["/v3/kv/range"]) == works
