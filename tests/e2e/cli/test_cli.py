"""What the subcommands share: flags, help, client properties and reaching the broker."""

import re
import shlex
import socket

import pytest

from support.broker import ROOT, free_port
from support.cli import USAGE, Tool

pytestmark = [pytest.mark.sanitize, pytest.mark.librdkafka]

COMMANDS = ["topics", "groups", "configs", "produce", "consume", "dump"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_example_in_the_help_and_the_manual_is_good_usage(command, tmp_path):
    assert re.search(rf"^  {command} ", Tool().run("--help").stdout.decode(), re.MULTILINE)
    shown = Tool(command).run("--help").stdout.decode()
    text = shown.partition("Examples:")[2] + (ROOT / "docs/command-line.md").read_text()
    examples = re.findall(rf"^ *(?:[^`\n]*\| )?millrace {command} ([^<>|#\n]*)", text, re.MULTILINE)
    assert len(examples) > 3
    # Usage is checked first, and a file that is not there ends the run before it does anything.
    missing = tmp_path / "missing"
    tool = Tool(command, "--files" if command == "dump" else "--command-config", missing)
    for example in examples:
        words = shlex.split(example.replace("--command-config client.properties", ""))
        assert f"{missing}: cannot open" in tool.failure(*words), example


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("topics", "exactly one of --list, --describe, --create, --alter, --delete"),
        ("topics --list --create", "exactly one of"),
        ("topics --list --lsit", "unknown option --lsit"),
        ("topics --list logs", 'unexpected argument "logs"'),
        ("topics --list -- logs", 'unexpected argument "logs"'),
        ("topics --list=yes", "--list takes no value"),
        ("topics --delete --topic", "--topic needs a value"),
        ("topics --delete --topic --if-exists", "--topic needs a value"),
        ("topics --delete --topic ''", "--topic: its value is empty"),
        ("topics --delete --topic a --topic b", "--topic: it may be given only once"),
        ("topics --delete", "name the topic"),
        ("topics --list --partitions 3", "--partitions does not apply to --list"),
        ("topics --create --topic a --partitions 3x", '"3x" is not a whole number'),
        ("topics --create --topic a --partitions 0", "0 is not from 1 to"),
        ("topics --create --topic a --config retention.ms", "is not KEY=VALUE"),
        ("topics --create --topic a --replica-assignment 1:x", '"x" is not a whole number'),
        ("topics --alter --topic a --config a=b", "millrace configs"),
        ("topics --list --zookeeper localhost:2181", "--zookeeper is not supported"),
        ("topics --describe --topic-id abc", "--topic-id is not supported"),
        ("groups --describe", "either --group or --all-groups"),
        ("groups --list --type consumer", "--type is not supported"),
        ("groups --list --state stabel", '"stabel" is not one of'),
        ("groups --describe --group g --members --state", "only one of"),
        ("groups --describe --group g --execute", "--execute does not apply to --describe"),
        ("groups --delete --group g --topic t", "--topic does not apply to --delete"),
        ("groups --reset-offsets --group g --topic t", "exactly one of --to-earliest"),
        ("groups --reset-offsets --group g --to-latest", "either --topic or --all-topics"),
        ("groups --reset-offsets --group g --all-topics --to-latest --dry-run --execute", "either"),
        ("configs --describe", "exactly one of --topic"),
        ("configs --describe --topic a --entity-name b", "--entity-name"),
        ("configs --describe --entity-type users", "--entity-type users is not supported"),
        ("configs --describe --user alice", "--user is not supported"),
        ("configs --describe --broker one", "the broker's id"),
        ("configs --alter --topic a", "--alter needs --add-config"),
        ("configs --alter --entity-type brokers --add-config a=b", "--entity-default"),
        ("produce", "name the topic"),
        ("produce --topic a --property parse.keys=true", "parse.keys is not supported"),
        ("produce --topic a --property parse.key=yes", "must be true or false"),
        ("produce --topic a --property key.separator=", "is empty"),
        ("produce --topic a --line-reader my.Reader", "--line-reader is not supported"),
        ("consume --topic a --offset 3", "--offset needs --partition"),
        ("consume --topic a --partition 0 --offset -3", "--offset must be"),
        ("consume --topic a --partition 0 --group g", "cannot go with --group"),
        ("consume --topic a --formatter my.Formatter", "my.Formatter is not supported"),
        ("consume --topic a --value-deserializer my.Avro", "my.Avro is not supported"),
        ("consume --include 'a('", "bad pattern"),
        (r"consume --include '\p{Lower}'", r"\p is not supported"),
        ("dump", "name a file"),
        ("dump a.log --transaction-log-decoder", "--transaction-log-decoder is not supported"),
        ("dump a.log --bootstrap-server x", "unknown option --bootstrap-server"),
        ("topics --list '--\x1b[2J'", r"unknown option --\x1b[2J"),
    ],
)
def test_bad_usage_is_refused_by_name(line, complaint, tmp_path):
    command, *words = shlex.split(line)
    # Should the usage pass, the missing file keeps the command from any broker.
    guard = [] if command == "dump" else ["--command-config", tmp_path / "missing"]
    said = Tool(command, *guard).failure(*words, status=USAGE)
    assert complaint in said
    assert f"See `millrace {command} --help`" in said


def test_a_broker_that_is_not_there_is_named(cleanup):
    address = f"127.0.0.1:{free_port()}"
    lines = ["topics --list", "groups --list", "configs --describe --topic a"]
    lines += ["produce --topic a", "consume --topic a"]
    tools = [Tool(*line.split(), "--bootstrap-server", address) for line in lines]
    for process in [cleanup.enter_context(tool.running()) for tool in tools]:
        said = process.communicate(timeout=30)[1].decode()
        assert process.returncode == 1
        assert re.search(f"cannot reach a broker at {address}: .*refused", said)


@pytest.mark.full
def test_a_listener_that_never_answers_is_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert f"at {address}: nothing answered" in Tool("topics").failure("--list", "-b", address)


def test_a_port_out_of_range_is_not_taken_for_another(broker):
    said = Tool("topics").failure("--list", "-b", f"127.0.0.1:{broker.port + 65536}")
    assert "the port of" in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_for_java_clients_is_understood(broker, topic, tmp_path, encoding):
    lines = [
        f"bootstrap.servers = {broker.address}",
        "# shared with the billing service",
        "security.protocol: PLAINTEXT",
        "request.timeout.ms=20000",
        "buffer.memory=33554432",
        "receive.buffer.bytes=-1",
        "fetch.max.wait.ms=50",
        "ssl.endpoint.identification.algorithm=",
        "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor",
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\",
        '    username="al\\\\"ice" password=\'p w\';',
        "key.serializer=org.apache.kafka.common.serialization.StringSerializer",
    ]
    path = tmp_path / "client.properties"
    path.write_bytes("\r\n".join(lines).encode(encoding))
    result = Tool("topics").run("--list", "--command-config", path, "--command-property=debug=conf")
    assert topic in result.stdout.decode().split()
    assert "key.serializer has no effect" in result.stderr
    for setting in [
        "queue.buffering.max.kbytes = 32768",
        "fetch.wait.max.ms = 50",
        "partition.assignment.strategy = roundrobin",
        "sasl.username = ",
        "sasl.password = ",
    ]:
        assert setting in result.stderr


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("lingr.ms=5", "client property lingr.ms"),
        ("linger.ms=soon", "client property linger.ms"),
        ("ssl.truststore.location=/absent/trust.jks", "/absent/trust.jks: cannot open"),
        ("client.id=${env:UNSET_NAME}", "${env:UNSET_NAME}: the variable is not set"),
        ("sasl.jaas.config=Krb5LoginModule required keyTab=secret;", "username and a password"),
        ("group.protocol=consumer", "only classic"),
    ],
)
def test_a_property_that_cannot_be_served_is_refused(broker, setting, complaint):
    said = Tool("topics", broker=broker).failure("--list", "--command-property", setting)
    assert complaint in said
    assert "secret" not in said


def test_output_that_cannot_be_written_is_a_failure(broker, topic):
    with open("/dev/full", "wb") as full:
        assert "No space left" in Tool("topics", broker=broker).failure("--list", stdout=full)
