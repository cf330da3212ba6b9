"""Options and fixtures of the end-to-end tests, which drive a real broker over its sockets."""

import contextlib
import itertools
import shutil

import pytest

pytest.register_assert_rewrite("support")

from support.admin import Admin  # noqa: E402 (the rewriting must be asked for first)
from support.broker import Kafka, Millrace  # noqa: E402
from support.cluster import LOG_TAIL_CHARACTERS, cluster, etcd, form, show_log  # noqa: E402, F401
from support.dpdk import OnTap  # noqa: E402
from support.filesystem import LoopFilesystem, Tmpfs  # noqa: E402
from support.groups import events, group, launch_group, shared_coordinator  # noqa: E402, F401
from support.network import Network  # noqa: E402

topic_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="add the Java, Go and PyPI clients and long fault runs"
    )
    parser.addoption(
        "--long", action="store_true", help="add the tests that are too long even for --full"
    )
    parser.addoption(
        "--oracle", action="store_true", help="prove the tests by running them on Apache Kafka"
    )
    parser.addoption(
        "--dpdk", action="store_true", help="have single brokers listen through DPDK (needs root)"
    )


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        for option in "full", "long":
            if item.get_closest_marker(option) and not config.getoption(option):
                return False
        return not (item.get_closest_marker("millrace_only") and config.option.oracle)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def finish(broker):
    """Pytest shows what is printed here only if the test failed."""
    try:
        if broker.process:
            broker.stop()
    finally:
        if broker.runs:
            show_log(broker)


@pytest.fixture(scope="session")
def broker_type(pytestconfig):
    if not pytestconfig.option.dpdk:
        yield Kafka if pytestconfig.option.oracle else Millrace
        return
    with Network([]):
        yield OnTap


@pytest.fixture
def cleanup():
    """Undoes in reverse order, so a broker ends before the filesystem under it."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_broker(broker_type, tmp_path, cleanup):
    """Makes brokers of the test's own, not yet started. Each must stop cleanly in the end."""
    numbers = itertools.count()

    def make(kind=broker_type, **settings):
        broker = kind(tmp_path / f"broker-{next(numbers)}", **settings)
        cleanup.callback(shutil.rmtree, broker.data, ignore_errors=True)
        cleanup.callback(finish, broker)
        return broker

    return make


@pytest.fixture
def launch(new_broker):
    return lambda **settings: new_broker(**settings).start()


def shared_scope(fixture_name, config):
    return "session" if config.option.oracle else "module"


@pytest.fixture(scope=shared_scope)
def shared_broker(broker_type, tmp_path_factory):
    broker = broker_type(tmp_path_factory.mktemp("shared"))
    yield broker
    finish(broker)
    shutil.rmtree(broker.data, ignore_errors=True)


@pytest.fixture
def broker(shared_broker):
    """A broker with default settings, which other tests use too. One crash fails one test."""
    if not shared_broker.process:
        shared_broker.start()
    logged = len(shared_broker.log)
    yield shared_broker
    shared_broker.disconnect()
    print(shared_broker.log[logged:][-LOG_TAIL_CHARACTERS:])
    shared_broker.check()


@pytest.fixture
def client(broker):
    return broker.connect()


@pytest.fixture
def admin(broker):
    return Admin(broker)


@pytest.fixture
def name():
    """A topic name that no other test uses."""
    return f"topic-{next(topic_numbers)}"


@pytest.fixture
def topic(client, name):
    """An empty topic of four partitions."""
    return client.create(name, partitions=4)


@pytest.fixture
def ext4(tmp_path, cleanup):
    """Mounts a new filesystem of the given size."""
    return lambda size_bytes: cleanup.enter_context(LoopFilesystem(tmp_path / "ext4", size_bytes))


@pytest.fixture
def tmpfs(tmp_path, cleanup):
    return cleanup.enter_context(Tmpfs(tmp_path / "tmpfs"))
