"""A dear client slows only itself.

Nothing here is timed. Requests are sent while the broker is stopped, the dear ones first, and epoll
tells in which order the broker then answered, since it lists sockets as they became ready.
"""

import contextlib
import select
import socket
import ssl

import pytest

from support.batches import batch
from support.client import one_partition, only_partition
from support.cluster import paused
from support.codec import frame
from support.crowded import Crowded
from support.errors import Error
from support.flood import NUMBER_MARK, BulkCodec, Many
from support.marks import millrace_only
from support.schema import APIS
from support.waiting import PATIENCE_S

pytestmark = [millrace_only, pytest.mark.sanitize]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    broker = Crowded(tmp_path_factory.mktemp("crowded"), shard_count=1).start()
    yield broker
    broker.stop()


@pytest.fixture
def broker(crowded):
    yield crowded
    crowded.disconnect()


def answered_before(broker, dear, cheap, cheap_bytes):
    """How many of `dear`, which maps sockets to bytes, were answered before `cheap` was done."""
    with select.epoll() as poll:
        with paused(broker):
            for each, data in dear.items():
                each.sendall(data)
                poll.register(each, select.EPOLLIN | select.EPOLLONESHOT)
            # The broker closes this connection once it has sent the last reply.
            cheap.sendall(cheap_bytes)
            cheap.shutdown(socket.SHUT_WR)
            poll.register(cheap, select.EPOLLRDHUP | select.EPOLLONESHOT)
        order = []
        while len(order) <= len(dear):
            events = poll.poll(PATIENCE_S)
            assert events, "not every connection was answered"
            order += [descriptor for descriptor, _ in events]
    return order.index(cheap.fileno())


def bulk(api, **fields):
    return frame(BulkCodec(APIS[api], APIS[api].newest).encode_request(0, b"dear", fields))


def cheap_requests(broker, count=1):
    client = broker.connect()
    client.call("ApiVersions")
    return client.socket, b"".join(frame(client.encode("ApiVersions")) for _ in range(count))


DEAR = {
    "Metadata": lambda _: {"topics": None},
    "DescribeLogDirs": lambda _: {"topics": None},
    "ListOffsets": lambda b: {"topics": [{"name": b.wide_topic, "partitions": Many(4000, {})}]},
    "Fetch": lambda b: {
        "topics": [{"name": b.wide_topic, "partitions": Many(4000, {"offset": 0})}]
    },
}


@pytest.mark.parametrize("api", DEAR)
def test_a_small_request_passes_dear_ones_that_came_first(broker, api):
    broker.need("wide_topic")
    request = bulk(api, **DEAR[api](broker))
    clients = [broker.connect() for _ in range(30)]
    for client in clients:
        client.socket.sendall(request)
        client.read_frame()

    dear = {client.socket: request for client in clients}
    assert answered_before(broker, dear, *cheap_requests(broker)) < len(dear) / 2


def test_small_requests_are_served_in_the_middle_of_one_dear_request(broker):
    names = Many(40_000, {"name": NUMBER_MARK})
    request = bulk("Metadata", topics=names)
    dear = {broker.connect().socket: request}
    assert answered_before(broker, dear, *cheap_requests(broker, 10)) == 0


def test_a_small_request_passes_tls_handshakes_that_came_first(broker):
    hello = ssl.MemoryBIO()
    tls = broker.authority.context().wrap_bio(ssl.MemoryBIO(), hello, False, "localhost")
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    with contextlib.ExitStack() as stack:
        connect = socket.create_connection
        sockets = [stack.enter_context(connect(broker.address_of("SSL"))) for _ in range(100)]
        # Connections are accepted in order, so all are open once a later one has been answered.
        last = stack.enter_context(connect(broker.address_of("SSL")))
        stack.enter_context(
            broker.authority.context().wrap_socket(last, server_hostname="localhost")
        )

        dear = dict.fromkeys(sockets, hello.read())
        assert answered_before(broker, dear, *cheap_requests(broker)) < len(dear) / 2


def test_a_small_produce_does_not_pass_a_wide_one_on_its_own_connection(broker, name):
    count = 20_000
    client = broker.connect()
    client.create(name)
    wide = [{"name": name, "partitions": Many(count, {"records": batch(b"wide")})}]
    client.socket.sendall(bulk("Produce", topics=wide))
    client.send("Produce", topics=one_partition(name, records=batch(b"small")))

    client.read_frame()
    small = only_partition(client.receive())
    assert (small.error, small.base_offset) == (Error.NONE, count)


def test_topics_may_come_and_go_in_the_middle_of_a_reply_that_names_them(broker, name):
    """The replies point into the image, which each change here replaces."""
    broker.need("wide_topic")
    admin, readers = broker.connect(), [broker.connect() for _ in range(4)]
    for number in range(10):
        topic = admin.create(f"{name}-{number}")
        for reader in readers:
            reader.socket.sendall(bulk("Metadata", topics=None) * 3)
        admin.delete(topic)
        for reader in readers:
            sizes = [len(reader.read_frame()) for _ in range(3)]
            assert sizes == sorted(sizes, reverse=True)
    broker.check()
