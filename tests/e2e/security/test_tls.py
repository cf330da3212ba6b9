"""TLS, mutual TLS, and certificates that change or go bad."""

import os
import ssl

import pytest

from support.batches import Record
from support.broker import KIB, Millrace
from support.cli import Tool
from support.client import is_served
from support.errors import Error
from support.metrics import await_metric, metric
from support.security import AUTHORIZER, DESCRIBE, TOPIC, Authority, acl
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "certificates")


@pytest.fixture
def with_tls(new_broker, authority):
    """Makes a broker that has not been started."""

    def make(**settings):
        usual = {
            "listener_security_protocol_map": "PLAINTEXT:SSL",
            "ssl_keystore_type": "PEM",
            "ssl_keystore_location": authority.issue("broker"),
            "ssl_truststore_location": authority.path,
        }
        return new_broker(**usual | settings)

    return make


def serial_of(broker, authority):
    with broker.connect(tls=authority.context()) as client:
        return client.socket.getpeercert()["serialNumber"]


def is_refused(broker, context):
    try:
        return not is_served(broker.connect(tls=context))
    except (ssl.SSLError, ConnectionError):
        return True


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_records_of_every_size_come_back_from_memory_and_from_disk(with_tls, authority, version):
    broker, context = with_tls().start(), authority.context()
    context.maximum_version = version
    client = broker.connect(tls=context)
    topic = client.create("logs")
    values = [
        os.urandom(size) for size in (0, 1, 16 * KIB - 80, 16 * KIB, 100 * KIB, 1000 * KIB)
    ] * 4
    for value in values:
        client.append(topic, Record(value))
    assert client.values(topic) == values
    broker.stop()
    assert broker.start().connect(tls=context).values(topic) == values


def test_requests_that_share_a_tls_record_are_all_answered(with_tls, authority):
    client = with_tls().start().connect(tls=authority.context())
    requests = [client.encode("ApiVersions") for _ in range(2000)]
    client.socket.sendall(b"".join(len(each).to_bytes(4) + each for each in requests))
    assert {client.receive().error for _ in requests} == {Error.NONE}


def test_plain_text_on_a_tls_port_is_named_in_the_log(with_tls, authority):
    broker = with_tls().start()
    with pytest.raises((ConnectionError, AssertionError)):
        broker.connect().call("ApiVersions")
    broker.wait_for_log(r"WARN .*127\.0\.0\.1.*sent plain text, and this listener speaks TLS")
    assert metric(broker, "millrace_tls_failures_total") == 1
    assert is_served(broker.connect(tls=authority.context()))


def test_tls_on_a_plain_port_is_named_in_the_log(launch, authority):
    broker = launch()
    assert is_refused(broker, authority.context())
    broker.wait_for_log("WARN .*TLS")


def test_a_client_that_distrusts_the_broker_is_named_in_the_log(with_tls, tmp_path):
    broker = with_tls().start()
    assert is_refused(broker, Authority(tmp_path / "other", "other").context())
    broker.wait_for_log("unknown CA|not trusting")


@pytest.mark.parametrize(
    ("kind", "logged"),
    [
        ("none", "it showed no certificate"),
        ("expired", 'its certificate "CN=late" is refused: certificate has expired'),
        ("foreign", 'its certificate "CN=guest" is refused: unable to get local issuer'),
    ],
)
def test_a_bad_client_certificate_is_refused_and_named(with_tls, authority, tmp_path, kind, logged):
    broker = with_tls(ssl_client_auth="required").start()
    identity = {
        "expired": authority.issue("late", days=-1),
        "foreign": Authority(tmp_path / "other", "other").issue("guest"),
    }.get(kind)
    assert is_refused(broker, authority.context(identity))
    broker.wait_for_log(logged)
    assert not is_refused(broker, authority.context(authority.issue("good")))


@pytest.mark.parametrize(
    ("rules", "user"),
    [(None, "CN=Web-1,OU=logs"), (r"RULE:^CN=(.*),OU=logs$/$1/L,DEFAULT", "web-1")],
)
def test_a_certificate_names_the_user(with_tls, authority, rules, user):
    broker = with_tls(
        ssl_client_auth="requested",
        ssl_principal_mapping_rules=rules,
        authorizer_class_name=AUTHORIZER,
        super_users="User:CN=root",
    ).start()
    root = broker.connect(tls=authority.context(authority.issue("root")))
    topic = root.create("logs")
    root.call("CreateAcls", acls=[acl(user, DESCRIBE, TOPIC, topic)])
    named = authority.context(authority.issue("web", "CN=Web-1,OU=logs"))
    assert broker.connect(tls=named).topic_names() == {topic}
    assert broker.connect(tls=authority.context()).topic_names() == set()


def test_a_new_certificate_is_taken_up_and_open_connections_go_on(with_tls, authority):
    broker = with_tls().start()
    client, first = broker.connect(tls=authority.context()), serial_of(broker, authority)
    expiry = metric(broker, "millrace_certificate_expiry_timestamp_seconds")
    authority.issue("broker", days=200)
    broker.wait_for_log("reloaded its certificate")
    assert serial_of(broker, authority) != first
    assert is_served(client)
    assert metric(broker, "millrace_certificate_expiry_timestamp_seconds") > expiry


def mismatch(authority, path):
    key, _, _ = authority.issue("stray").read_text().partition("-----BEGIN CERT")
    path.write_text(key + "-----BEGIN CERT" + path.read_text().partition("-----BEGIN CERT")[2])


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda _, path: path.write_text(path.read_text()[:-100]), id="cut short"),
        pytest.param(lambda _, path: path.unlink(), id="missing"),
        pytest.param(lambda authority, _: authority.issue("broker", days=-1), id="expired"),
        pytest.param(mismatch, id="wrong key"),
    ],
)
def test_a_bad_reload_keeps_the_old_certificate(with_tls, authority, spoil):
    broker = with_tls().start()
    first = serial_of(broker, authority)
    spoil(authority, broker.settings["ssl_keystore_location"])
    broker.wait_for_log("ERROR .*keeping the old certificate")
    assert serial_of(broker, authority) == first
    await_metric(broker, "millrace_certificate_reload_failed", 1)
    authority.issue("broker")
    wait_until(lambda: serial_of(broker, authority) != first, "the mended certificate")
    await_metric(broker, "millrace_certificate_reload_failed", 0)


@pytest.mark.parametrize(("days", "logged"), [(3, "WARN .*expires on"), (-1, "ERROR .*expired on")])
def test_the_brokers_own_expiry_is_logged(with_tls, authority, days, logged):
    with_tls(ssl_keystore_location=authority.issue("old", days=days)).start().wait_for_log(logged)


def test_files_as_people_save_them(with_tls, authority, tmp_path):
    key, mark, rest = (
        authority.issue("own", password=b"s3cret").read_text().partition("-----BEGIN CERT")
    )
    (tmp_path / "key").write_bytes(("\ufeff" + key).replace("\n", "\r\n").encode())
    (tmp_path / "chain").write_text(
        f"Bag Attributes\n{mark}{rest}\n{authority.path.read_text()}".rstrip()
    )
    broker = with_tls(ssl_keystore_location=tmp_path / "chain", ssl_key_location=tmp_path / "key")
    assert "ssl.key.password" in broker.refusal()
    assert is_served(broker.start(ssl_key_password="s3cret").connect(tls=authority.context()))


def test_suites_that_do_not_suit_the_key_stop_the_start(with_tls):
    broker = with_tls(ssl_cipher_suites="TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
    assert "no client could use" in broker.refusal()


def test_a_silent_handshake_has_a_deadline(with_tls):
    client = with_tls(connections_max_login_ms=200).start().connect()
    client.socket.sendall(b"\x16\x03\x01")
    assert client.is_closed_unanswered()


@pytest.mark.parametrize("hosts", [("elsewhere.example",), ("127.0.0.2",)])
def test_our_tools_refuse_a_certificate_for_another_host(with_tls, authority, hosts):
    broker = with_tls(
        kind=Millrace, ssl_keystore_location=authority.issue("other", hosts=hosts)
    ).start()
    trusting = ["security.protocol=SSL", f"ssl.ca.location={authority.path}"]
    tool = Tool("cluster", *(f"--command-property={each}" for each in trusting), broker=broker)
    assert "mismatch" in tool.failure()
    tool.run("--command-property=ssl.endpoint.identification.algorithm=")
