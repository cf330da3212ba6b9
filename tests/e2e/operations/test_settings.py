"""An operator's server.properties, from the file to what clients see."""

import pytest

from support.batches import batch
from support.client import Client
from support.errors import Error
from support.marks import millrace_only

pytestmark = [millrace_only, pytest.mark.sanitize]

SAVED_ON_WINDOWS = """\ufeff# The first broker
process.roles = broker,controller
node.id : 7
controller.quorum.voters=7@127.0.0.1:9093
controller.listener.names=CONTROLLER
listeners=INSIDE://127.0.0.1:0,\\
          OUTSIDE://127.0.0.1:0,\\
          CONTROLLER://127.0.0.1:9093
advertised.listeners=INSIDE://127.0.0.1:0,OUTSIDE://broker.example.com:19092
listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
broker.rack=north

  ! Tuning
num.network.threads=3
num.io.threads=8
num.partitions=3\x20\x20
message.max.bytes=2000
log.message.timestamp.type=LogAppendTime
""".replace("\n", "\r\n")


@pytest.fixture
def with_file(new_broker):
    def make(text, **settings):
        broker = new_broker(**settings)
        path = broker.folder / "server.properties"
        path.write_bytes(text.encode())
        broker.arguments = [path]
        return broker

    return make


def test_a_file_works_as_it_was_saved(with_file):
    broker = with_file(SAVED_ON_WINDOWS, listeners=None).start()
    client = broker.connect()
    assert client.try_create("events").partitions == 3
    assert client.produce("events", batch(b"a")).log_append_time > 0
    assert client.produce("events", batch(bytes(2000))).error == Error.MESSAGE_TOO_LARGE

    (unused,) = (line for line in broker.log.splitlines() if "num.io.threads" in line)
    assert "num.network.threads" in unused


def test_each_listener_advertises_its_own_address(with_file):
    inside, outside = with_file(SAVED_ON_WINDOWS, listeners=None).start().ports()
    for port, address in {
        inside: ("127.0.0.1", inside),
        outside: ("broker.example.com", 19092),
    }.items():
        with Client(port) as client:
            (node,) = client.call("Metadata", topics=[]).brokers
        assert (node.node_id, node.rack, (node.host, node.port)) == (7, "north", address)


def test_an_override_wins_over_the_file(with_file):
    client = with_file("broker.id=4\nnum.partitions=3\n", num_partitions=6).start().connect()
    assert client.try_create("events").partitions == 6
    assert client.describe("events").partitions[0].leader == 4


def test_a_topic_follows_the_broker_unless_it_has_its_own_setting(launch):
    broker = launch()
    client = broker.connect()
    client.create("follows")
    client.create("own", configs={"max.message.bytes": 5000})
    client = broker.restart(message_max_bytes=1000)
    assert client.produce("follows", batch(bytes(2000))).error == Error.MESSAGE_TOO_LARGE
    assert client.produce("own", batch(bytes(2000))).error == Error.NONE


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("num.partitons=3", ["line 3", "num.partitions"]),
        ("log.segment.bytes=1GB", ["line 3", "1073741824"]),
        ("durability=fast", ["line 3", "sync", "written"]),
        ("zookeeper.connect=127.0.0.1:2181", ["zookeeper.connect", "remove"]),
        ("sasl.login.class=Login", ["sasl.login.class", "SCRAM"]),
        ("authorizer.class.name=Authorizer", ["authorizer.class.name", "ACL"]),
        ("controller.quorum.voters=1@127.0.0.1:1,2@127.0.0.1:2", ["controller.quorum.voters"]),
        ("num.partitions=3\x1b[2J", ["line 3", r"3\x1b[2J"]),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else "",
)
def test_a_bad_or_unsafe_line_stops_the_start_before_anything_is_made(with_file, line, words):
    broker = with_file(f"# Settings\n\n{line}\n")
    log = broker.refusal()
    assert [word for word in words if word not in log] == [], log
    assert not broker.data.exists()


def test_a_missing_file_is_named(new_broker):
    broker = new_broker()
    broker.arguments = ["absent.properties"]
    assert "absent.properties" in broker.refusal()


def test_a_bad_override_is_named(new_broker):
    assert "num.partitions" in new_broker().refusal(num_partitons=3)
