"""A user that a settings file names cannot be changed over the protocol, and replies say so."""

import pytest

from support.errors import Error
from support.kafka_tools import NEW, Tools
from support.security import (
    ADMIN,
    PLAIN,
    PLAIN_MODULE,
    SHA_256,
    SHA_512,
    Authority,
    Guarded,
    log_in,
    password_of,
)
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

WEB_IN_FILE = {
    "listener_name_plaintext_plain_sasl_jaas_config": (
        f'{PLAIN_MODULE} required user_web="{password_of("web")}";'
    )
}


def refusal(broker_id):
    return f"named in sasl.jaas.config of broker {broker_id}"


@pytest.mark.parametrize("user", [ADMIN, "web"])
def test_setting_and_deleting_are_refused_for_every_mechanism(new_broker, user):
    broker = new_broker(Guarded, **WEB_IN_FILE).start()
    users, client = broker.tool("users", "--user", user), broker.connect()
    assert refusal(1) in users.failure("--set", input=b"new\n")
    assert refusal(1) in users.failure("--delete")
    for mechanism, size in ((1, 32), (2, 64)):
        named = {"name": user, "mechanism": mechanism}
        upsertion = named | {"salt": b"salt", "salted_password": bytes(size)}
        for change in ({"deletions": [named]}, {"upsertions": [upsertion]}):
            (result,) = client.call("AlterUserScramCredentials", **change).results
            assert result.error == Error.POLICY_VIOLATION
    for mechanism in (PLAIN, SHA_256, SHA_512):
        assert broker.connect(user, mechanism)
    assert broker.tool("users").json("--list") == []


def test_a_stored_password_that_the_file_overrides_is_named_at_the_start(new_broker):
    broker = new_broker(Guarded).start()
    users = broker.tool("users", "--user", "web")
    users.run("--set", input=b"stored\n")
    broker.restart(**WEB_IN_FILE)
    assert "WARN  user web has a stored password" in broker.log
    said = users.failure("--delete")
    assert (refusal(1) in said, "Only its stored password is deleted" in said) == (True, True)

    broker.restart(**dict.fromkeys(WEB_IN_FILE))
    assert log_in(broker.connect(None), "web", "stored").error


def test_the_file_of_another_broker_counts_even_while_that_is_down(form, tmp_path):
    shared = {"kind": Guarded, "authority": Authority(tmp_path / "certificates")}
    cluster = form(0).grow(**shared).grow(**shared, **WEB_IN_FILE)
    cluster[2].stop()
    cluster.await_brokers()
    users = cluster[1].tool("users", "--user", "web")
    assert refusal(2) in users.failure("--set", input=b"new\n")
    assert refusal(2) in users.failure("--delete")

    cluster[2].start(**dict.fromkeys(WEB_IN_FILE))
    cluster.await_brokers()
    cluster[1].add_user("web")
    wait_until(lambda: not log_in(cluster[2].connect(None), "web").error, "the user to spread")


@pytest.mark.full
@pytest.mark.parametrize(
    "change", ["--add-config SCRAM-SHA-512=[password=new]", "--delete-config SCRAM-SHA-512"]
)
def test_kafkas_tool_shows_the_refusal(new_broker, change):
    broker = new_broker(Guarded).start()
    words = f"--alter --entity-type users --entity-name {ADMIN} {change} --command-config"
    assert refusal(1) in Tools(NEW, broker).refusal("configs", words, broker.properties())
