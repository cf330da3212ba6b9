"""How ACLs combine, and the calls and the command that manage them."""

import pytest

from support.batches import batch
from support.broker import Millrace
from support.cli import USAGE, Tool, columns
from support.errors import Error
from support.marks import either_ending, every_version
from support.security import (
    ALL,
    DENY,
    DESCRIBE,
    GROUP,
    MATCH,
    PREFIXED,
    READ,
    TOPIC,
    WRITE,
    Guarded,
    acl,
)

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]


@pytest.fixture(scope="module")
def broker_type():
    return Guarded


def may_write(client, topic):
    return client.produce(topic, batch(b"x")).error != Error.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize(
    ("changes", "allowed"),
    [
        ([], False),
        ([{}], True),
        ([{"operation": ALL}], True),
        ([{"operation": READ}], False),
        ([{"type": GROUP}], False),
        ([{"name": "*"}], True),
        ([{"name": "topic-"}], False),
        ([{"name": "topic-", "pattern": PREFIXED}], True),
        ([{"name": "*", "pattern": PREFIXED}], False),
        ([{"principal": "User:*"}], True),
        ([{"principal": "User:other"}], False),
        ([{"host": "127.0.0.1"}], True),
        ([{"host": "127.0.0.2"}], False),
        ([{}, {"permission": DENY}], False),
        ([{}, {"permission": DENY, "name": "t", "pattern": PREFIXED, "operation": ALL}], False),
        ([{}, {"permission": DENY, "host": "127.0.0.2"}], True),
        ([{}, {"permission": DENY, "operation": DESCRIBE}], True),
    ],
)
def test_who_may_write(broker, topic, changes, allowed):
    user = broker.add_user(topic)
    client = broker.connect(user)
    broker.allow(*(acl(user, WRITE, TOPIC, topic) | change for change in changes))
    assert may_write(client, topic) == allowed


def test_everyone_may_be_allowed_where_there_is_no_acl(launch):
    broker = launch(allow_everyone_if_no_acl_found="true")
    client = broker.connect(broker.add_user("web"))
    assert may_write(client, client.create("logs"))
    broker.allow(acl("other", READ, TOPIC, "logs"))
    assert not may_write(client, "logs")


def test_a_denial_is_logged_with_its_names(launch):
    broker = launch()
    may_write(broker.connect(broker.add_user("web")), "logs")
    broker.wait_for_log(r"User:web.*Write.*logs")


@every_version("CreateAcls")
def test_acls_are_created_found_and_deleted(client, name, version):
    grant = acl("web", READ, TOPIC, name)
    results = client.call(
        "CreateAcls", version, acls=[grant, grant | {"host": "10.0.0.0/8"}, grant]
    ).results
    assert [each.error for each in results] == [Error.NONE, Error.INVALID_REQUEST, Error.NONE]
    (found,) = client.call("DescribeAcls", version, name=name).resources
    assert [(each.principal, each.operation) for each in found.acls] == [("User:web", READ)]
    (deleted,) = client.call("DeleteAcls", version, filters=[{"name": name}]).results
    assert [each.name for each in deleted.acls] == [name]
    assert client.call("DescribeAcls", version, name=name).resources == []


def test_match_finds_every_acl_that_bears_on_a_name(launch):
    broker = launch()
    broker.allow(*(acl("web", READ, TOPIC, name) for name in ("*", "logs", "log")))
    broker.allow(*(acl("web", READ, TOPIC, name, pattern=PREFIXED) for name in ("lo", "x")))
    found = broker.connect().call("DescribeAcls", name="logs", pattern=MATCH).resources
    assert sorted(each.name for each in found) == ["*", "lo", "logs"]


def test_without_an_authorizer_no_acl_is_taken(new_broker):
    acls = Tool("acls", broker=new_broker(Millrace).start())
    assert (
        "authorizer" in acls.failure("--add", "--allow-principal=User:web", "--topic=logs").lower()
    )


@either_ending
def test_the_command_adds_lists_and_removes(launch, ending):
    broker = launch()
    acls = broker.tool("acls")
    acls.run(
        "--add",
        "--allow-principal=User:web",
        "--producer",
        "--topic=app-",
        "--resource-pattern-type=prefixed",
    )
    acls.run("--add", "--allow-principal=User:index", "--consumer", "--topic=logs", "--group=g")
    acls.run(
        "--add",
        "--deny-principal=User:web",
        "--deny-host=::1",
        "--operation=ALTER_CONFIGS",
        "--cluster",
    )
    broker.restart(ending)
    assert sorted(columns(acls.json("--list"), "name", "principal", "operation", "permission")) == [
        ("app-", "User:web", "Create", "Allow"),
        ("app-", "User:web", "Describe", "Allow"),
        ("app-", "User:web", "Write", "Allow"),
        ("g", "User:index", "Read", "Allow"),
        ("kafka-cluster", "User:web", "AlterConfigs", "Deny"),
        ("logs", "User:index", "Describe", "Allow"),
        ("logs", "User:index", "Read", "Allow"),
    ]
    assert "--force" in acls.failure("--remove", "--topic=logs")
    assert len(acls.json("--remove", "--topic=logs", "--force")) == 2
    assert "no ACL matches" in acls.failure("--remove", "--topic=logs", "--force")
    assert columns(acls.json("--list", "--principal=User:index"), "name") == [("g",)]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--add --topic=t", "--allow-principal"),
        ("--add --allow-principal=User:a", "--topic"),
        ("--add --allow-principal=a --topic=t", "User:NAME"),
        ("--add --allow-principal=User:a --topic=t --allow-host=web", "IP address"),
        ("--add --allow-principal=User:a --group=g --operation=Write", "no operation Write"),
        ("--add --allow-principal=User:a --topic=t --consumer", "--group"),
        ("--remove --topic=t --operation=Read --force", "--allow-principal"),
        ("--remove --force", "--topic"),
    ],
)
def test_the_command_refuses_what_would_surprise(words, said):
    assert said in Tool("acls").failure(*words.split(), status=USAGE)
