"""A broker that is set up as containers set up Kafka, with variables and mounted secrets."""

import pytest

from support.broker import free_port
from support.cli import Tool
from support.errors import Error
from support.security import AUTHORIZER, PLAIN, PLAIN_MODULE, log_in, login_of, password_of

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

WITH_PASSWORDS = {
    "listener_security_protocol_map": "PLAINTEXT:SASL_PLAINTEXT",
    "sasl_enabled_mechanisms": PLAIN,
}


def test_the_variables_of_a_compose_file_for_kafka_work(new_broker, monkeypatch):
    inside, outside = free_port(), free_port()
    for name, value in {
        "NODE_ID": "1",
        "PROCESS_ROLES": "broker,controller",
        "LISTENERS": f"CONTROLLER://:29093,HOST://127.0.0.1:{outside},PLAINTEXT://127.0.0.1:{inside}",
        "ADVERTISED_LISTENERS": f"HOST://localhost:{outside},PLAINTEXT://broker:{inside}",
        "LISTENER_SECURITY_PROTOCOL_MAP": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT",
        "CONTROLLER_QUORUM_VOTERS": "1@broker:29093",
        "CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "INTER_BROKER_LISTENER_NAME": "PLAINTEXT",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
        "TRANSACTION_STATE_LOG_MIN_ISR": "1",
        "TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
        "SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR": "1",
        "NUM_PARTITIONS": "3",
        "HEAP_OPTS": "-Xmx1G",
        "PORT": "tcp://10.96.0.7:9092",
    }.items():
        monkeypatch.setenv(f"KAFKA_{name}", value)
    broker = new_broker(listeners=None).start()
    client = broker.connect()
    (member,) = client.call("Metadata").brokers
    assert (member.host, member.port) == ("localhost", outside)
    assert client.try_create("events").partitions == 3
    assert "KAFKA_HEAP_OPTS" in broker.log
    assert "KAFKA_PORT" not in broker.log


def test_passwords_come_from_providers(new_broker, monkeypatch, tmp_path):
    (tmp_path / "password").write_text(password_of("ann") + "\n")
    monkeypatch.setenv("SECRET", password_of("ann"))
    entry = f'{PLAIN_MODULE} required user_ann="${{directory:{tmp_path}:password}}";'
    broker = new_broker(**WITH_PASSWORDS, sasl_jaas_config=entry).start()
    properties = tmp_path / "client.properties"
    properties.write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f'sasl.jaas.config={PLAIN_MODULE} required username="ann" password="${{env:SECRET}}";'
    )
    tool = Tool("cluster", "--command-config", properties, broker=broker)
    tool.run()
    monkeypatch.delenv("SECRET")
    assert "${env:SECRET}: the variable is not set" in tool.failure()
    assert "hunter2" not in broker.log


@pytest.mark.librdkafka
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_jaas_file_serves_the_broker_and_the_commands(
    new_broker, monkeypatch, tmp_path, encoding
):
    path = tmp_path / "jaas.conf"
    path.write_bytes(
        f"KafkaServer {{\r\n {PLAIN_MODULE} required\r\n"
        f' user_ann="{password_of("ann")}";\r\n}};\r\n'
        f"KafkaClient {{ {login_of('ann', PLAIN_MODULE)} }};".encode(encoding)
    )
    monkeypatch.setenv("KAFKA_OPTS", f"-Djava.security.auth.login.config={path}")
    broker = new_broker(**WITH_PASSWORDS).start()
    assert log_in(broker.connect(), "ann", mechanism=PLAIN).error == Error.NONE
    assert log_in(broker.connect(), "ann", "wrong", PLAIN).error == Error.SASL_AUTHENTICATION_FAILED
    options = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN"]
    for words in (["cluster"], ["topics", "--list"]):
        Tool(*words, *(f"--command-property={each}" for each in options), broker=broker).run()
    assert "nobody" not in broker.log


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (WITH_PASSWORDS, "nobody can log in on listener PLAINTEXT"),
        ({"authorizer_class_name": AUTHORIZER}, "nobody may do anything"),
        ({"authorizer_class_name": AUTHORIZER, "super_users": "User:a"}, "nobody may do anything"),
        ({"max_connections_per_ip": 0}, "nobody can connect"),
    ],
)
def test_a_broker_that_nobody_could_use_says_so(new_broker, settings, complaint):
    assert complaint in new_broker(**settings).start().log


def test_a_stored_user_is_somebody(new_broker):
    broker = new_broker().start()
    Tool("users", broker=broker).run("--set", "--user", "ann", input=b"secret\n")
    broker.stop()
    assert "nobody" not in broker.start(**WITH_PASSWORDS).log
