"""Logging in, the users who may, and what a connection gets before it has."""

import struct

import pytest

from support.admin import Admin
from support.broker import KIB
from support.cli import USAGE
from support.client import is_served
from support.codec import frame
from support.errors import Error
from support.marks import either_ending, every_version
from support.metrics import metric, page
from support.security import ADMIN, PLAIN, SHA_256, SHA_512, Guarded, log_in, password_of
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]
every_mechanism = pytest.mark.parametrize("mechanism", [PLAIN, SHA_256, SHA_512])


@pytest.fixture(scope="module")
def broker_type():
    return Guarded


@every_mechanism
@every_version("SaslAuthenticate")
def test_a_user_logs_in(broker, mechanism, version):
    user, client = broker.add_user("zoë=a,b"), broker.connect(None)
    assert log_in(client, user, mechanism=mechanism, version=version).error == Error.NONE
    assert client.call("Metadata", topics=[]).brokers


def test_old_clients_send_their_tokens_bare(broker):
    client = broker.connect(None)
    assert client.call("SaslHandshake", 0, mechanism=PLAIN).error == Error.NONE
    client.socket.sendall(frame(f"\0{ADMIN}\0{password_of(ADMIN)}".encode()))
    assert client.read_frame() == b""
    assert client.call("Metadata", topics=[]).brokers


@every_mechanism
def test_a_wrong_password_and_an_unknown_user_differ_only_in_the_log(launch, mechanism):
    broker = launch()
    clients = [broker.connect(None), broker.connect(None)]
    wrong = log_in(clients[0], ADMIN, "guess-1", mechanism)
    unknown = log_in(clients[1], "guess-2", "guess-3", mechanism)
    assert wrong.error == Error.SASL_AUTHENTICATION_FAILED
    assert wrong == unknown
    assert all(client.is_closed_unanswered() for client in clients)
    broker.wait_for_log(
        rf"refusing a {mechanism} login from 127\S+ as admin: the password is wrong"
    )
    broker.wait_for_log("there is no such user")
    assert "guess" not in broker.log
    assert metric(broker, "millrace_login_failures_total") == 2


def test_an_unknown_users_salt_is_as_steady_as_a_real_ones(broker):
    def salt(user):
        client = broker.connect(None)
        client.call("SaslHandshake", mechanism=SHA_256)
        return client.call("SaslAuthenticate", token=f"n,,n={user},r=x".encode()).token.split(b",")[
            1
        ]

    assert salt("nobody") == salt("nobody") != salt("other")


@pytest.mark.parametrize(
    ("mechanism", "token"),
    [
        (PLAIN, b""),
        (PLAIN, b"\0admin\0"),
        (PLAIN, f"other\0{ADMIN}\0{password_of(ADMIN)}".encode()),
        (SHA_256, b""),
        (SHA_256, b"n,,n=admin"),
        (SHA_256, b"n,a=other,n=admin,r=x"),
        (SHA_256, b"c=biws,r=x,p=AAAA"),
    ],
)
def test_a_malformed_token_is_refused(broker, mechanism, token):
    client = broker.connect(None)
    client.call("SaslHandshake", mechanism=mechanism)
    assert client.call("SaslAuthenticate", token=token).error == Error.SASL_AUTHENTICATION_FAILED
    assert client.is_closed_unanswered()


def test_an_unknown_mechanism_is_told_the_known_ones(broker):
    reply = broker.connect(None).call("SaslHandshake", mechanism="GSSAPI")
    assert reply.error == Error.UNSUPPORTED_SASL_MECHANISM
    assert sorted(reply.mechanisms) == [PLAIN, SHA_256, SHA_512]


def test_only_small_frames_are_taken_before_login(broker, topic):
    client = broker.connect(None)
    client.socket.sendall(struct.pack(">i", 16 * KIB + 1))
    assert client.is_closed_unanswered()
    broker.wait_for_log("sasl.server.max.receive.size")
    assert broker.connect().append(topic, bytes(100 * KIB)) == 0


def test_a_connection_that_does_not_log_in_is_closed_however_busy(launch):
    broker = launch(connections_max_login_ms=2000)
    user, stranger = broker.connect(), broker.connect(None)
    wait_until(lambda: not is_served(stranger), "the deadline")
    broker.wait_for_log("connections.max.login.ms")
    assert is_served(user)


def test_a_login_runs_out_unless_it_is_renewed_by_the_same_user(launch):
    broker = launch(connections_max_reauth_ms=2000)
    other = broker.add_user("other")
    renewing, lapsing, switching = broker.connect(), broker.connect(), broker.connect()
    assert log_in(switching, other).error == Error.SASL_AUTHENTICATION_FAILED

    def has_lapsed():
        assert log_in(renewing, ADMIN).lifetime_ms == 2000
        lapsing.send("Metadata", topics=[])
        try:
            return not lapsing.receive()
        except ConnectionError:
            return True

    wait_until(has_lapsed, "the login to run out")
    assert renewing.call("Metadata", topics=[]).brokers


@either_ending
def test_users_are_set_listed_kept_and_deleted(launch, ending):
    broker = launch()
    users = broker.tool("users")
    users.run("--set", "--user", "web", "--iterations", 8192, input=b"\xef\xbb\xbfold one\r\n")
    broker.restart(ending)
    assert users.table("--list")[1:] == [["web", SHA_256, "8192"], ["web", SHA_512, "8192"]]
    assert log_in(broker.connect(None), "web", "old one").error == Error.NONE
    broker.add_user("web")
    assert log_in(broker.connect(None), "web", "old one").error
    assert broker.connect("web")
    users.run("--delete", "--user", "web")
    assert log_in(broker.connect(None), "web").error
    assert users.json("--list") == []
    assert "web" in users.failure("--delete", "--user", "web")


@every_mechanism
def test_deleting_a_user_ends_its_connections_and_a_new_password_does_not(broker, mechanism):
    user, other = broker.add_user(f"leaver-{mechanism}"), broker.add_user("stayer")
    busy, idle, unrelated = broker.connect(None), broker.connect(None), broker.connect(other)
    for client in (busy, idle):
        assert log_in(client, user, mechanism=mechanism).error == Error.NONE
    users = broker.tool("users", "--user", user)
    users.run("--set", input=b"another\n")
    assert busy.call("Metadata", topics=[]).brokers
    users.run("--delete")
    busy.send("Metadata", topics=[])
    assert busy.is_closed_unanswered()
    broker.wait_for_log("credential with which it logged in has been deleted")
    broker.add_user(user)
    idle.send("Metadata", topics=[])
    assert idle.is_closed_unanswered()
    for client in (unrelated, broker.connect(user)):
        assert client.call("Metadata", topics=[]).brokers


def test_the_users_command_refuses_what_is_unsafe(broker):
    users = broker.tool("users", "--set", "--user", "web")
    assert "1 to 1024 bytes" in users.failure(input=b"\n")
    assert "1 to 1024 bytes" in users.failure(input=b"x" * 1025)
    assert "standard input" in users.failure("--password", "x", status=USAGE)
    assert "Authentication failed" in broker.tool("users", user="nobody").failure("--list")


def test_secrets_reach_no_log_metric_setting_or_file(launch, tmp_path):
    broker = launch(ssl_key_password="hunter2-key")
    broker.connect(broker.add_user("web"), PLAIN)
    log_in(broker.connect(None), password_of("web"), "web", PLAIN)
    admin = Admin(broker)
    settings = admin.settings(admin.this_broker, include_synonyms=True)
    assert (settings["sasl.jaas.config"].value, settings["sasl.jaas.config"].sensitive) == (
        None,
        True,
    )
    refusal = admin.edit(admin.this_broker, {"ssl.key.password": "hunter2-new"})
    shown = [
        settings,
        refusal,
        page(broker, "/metrics"),
        broker.tool("top", "--interval-ms=100").lines(),
    ]
    broker.stop()
    stored = [path.read_bytes() for path in broker.data.rglob("metadata.db*")]
    assert stored
    assert "hunter2" not in repr([shown, stored, broker.log])
