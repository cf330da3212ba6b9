"""A Kafka client that sends exactly what it is told to, and never retries."""

import contextlib
import select
import socket
import ssl
import struct
from collections import deque

from .batches import batch, parse_batches
from .codec import NO_TAGS, Codec, frame
from .errors import Error
from .schema import APIS
from .waiting import PATIENCE_S, wait_until

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3

# Longer than the socket's timeout, so a long poll that is never woken fails its test.
FOREVER_MS = 600_000


def one_partition(topic, index=0, **fields):
    return [{"name": topic, "partitions": [{"index": index, **fields}]}]


def each_partition(topic, indexes, **fields):
    return [{"name": topic, "partitions": [{"index": index, **fields} for index in indexes]}]


def produce_topics(topic, batches):
    """`batches` maps a partition to its records."""
    partitions = [{"index": index, "records": records} for index, records in batches.items()]
    return [{"name": topic, "partitions": partitions}]


def partitions_of(reply):
    (topic,) = reply.topics
    return {partition.index: partition for partition in topic.partitions}


def only_partition(reply):
    (partition,) = partitions_of(reply).values()
    return partition


def is_served(client):
    with contextlib.suppress(ConnectionError):
        client.send("ApiVersions")
        return not client.is_silent_for(0.5) and client.receive().error == Error.NONE
    return False


class Connection:
    """Frames on a socket. Replies are matched to requests in order."""

    def __init__(self, port, client_id=b"tests", host="127.0.0.1", tls=None, source=None):
        self.socket = socket.create_connection((host, port), PATIENCE_S, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.client_id = client_id
        self.correlation_id = 0
        self.awaited = deque()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def encode(self, api, version=None, tags=NO_TAGS, **fields):
        """A request without its length, which the caller must send: its reply is now awaited."""
        codec = Codec(APIS[api], APIS[api].newest if version is None else version, tags)
        self.correlation_id += 1
        if fields.get("acks") != 0:
            self.awaited.append((codec, self.correlation_id))
        return codec.encode_request(self.correlation_id, self.client_id, fields)

    def send(self, api, version=None, **fields):
        self.socket.sendall(frame(self.encode(api, version, **fields)))

    def read(self, size):
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.socket.recv_into(rest)
            if count == 0:
                raise ConnectionResetError("the broker closed the connection")
            rest = rest[count:]
        return bytes(data)

    def read_frame(self):
        return self.read(*struct.unpack(">i", self.read(4)))

    def receive(self):
        codec, correlation_id = self.awaited.popleft()
        return codec.decode_reply(correlation_id, self.read_frame())

    def call(self, api, version=None, **fields):
        self.send(api, version, **fields)
        return self.receive()

    def is_silent_for(self, seconds):
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return not poll.poll(seconds * 1000)

    def is_closed_unanswered(self):
        """Waits until the broker sends a byte or closes the connection. True if it closed it."""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            return self.socket.recv(1) == b""
        return True


class Client(Connection):
    """The usual calls, for one topic or partition at a time."""

    def describe(self, topic, version=None, **fields):
        (found,) = self.call("Metadata", version, topics=[{"name": topic}], **fields).topics
        return found

    def topic_names(self):
        return {topic.name for topic in self.call("Metadata", topics=None).topics}

    def try_create(self, topic, version=None, configs=None, validate_only=False, **fields):
        settings = [{"name": name, "value": str(value)} for name, value in (configs or {}).items()]
        topics = [{"name": topic, "configs": settings, **fields}]
        (made,) = self.call(
            "CreateTopics", version, topics=topics, validate_only=validate_only
        ).topics
        return made

    def create(self, topic, partitions=1, configs=None):
        made = self.try_create(topic, partitions=partitions, configs=configs)
        assert made.error == Error.NONE, made
        self.wait_for_leaders(topic, partitions)
        return topic

    def wait_for_leaders(self, topic, partitions=1):
        """Kafka answers a creation before its partitions can be used."""

        def ready():
            topics = each_partition(topic, range(partitions), timestamp=LATEST)
            found = partitions_of(self.call("ListOffsets", topics=topics))
            return not any(partition.error for partition in found.values())

        wait_until(ready, f"the leaders of {topic}")

    def delete(self, topic, version=None):
        reply = self.call("DeleteTopics", version, names=[topic], topics=[{"name": topic}])
        (deleted,) = reply.topics
        return deleted

    def new_producer_id(self):
        """Kafka refuses until it has been given a block of ids."""

        def granted():
            reply = self.call("InitProducerId")
            return None if reply.error == Error.COORDINATOR_LOAD_IN_PROGRESS else reply

        reply = wait_until(granted, "a producer id")
        assert reply.error == Error.NONE, reply
        return reply.producer_id

    def produce(self, topic, records, partition=0, version=None, **fields):
        topics = one_partition(topic, partition, records=records)
        return only_partition(self.call("Produce", version, topics=topics, **fields))

    def append(self, topic, *records, partition=0, **options):
        """Stores one batch and returns its first offset."""
        result = self.produce(topic, batch(*records, **options), partition)
        assert result.error == Error.NONE, result
        return result.base_offset

    def fetch(self, topic, offset=0, partition=0, version=None, **fields):
        topics = one_partition(topic, partition, offset=offset, **fields)
        return only_partition(self.call("Fetch", version, topics=topics))

    def start_poll(self, topics, min_bytes=1):
        self.send("Fetch", max_wait_ms=FOREVER_MS, min_bytes=min_bytes, topics=topics)

    def list_offset(self, topic, timestamp, partition=0, version=None, **fields):
        topics = one_partition(topic, partition, timestamp=timestamp, **fields)
        return only_partition(self.call("ListOffsets", version, topics=topics))

    def offset_at(self, topic, timestamp, partition=0):
        found = self.list_offset(topic, timestamp, partition)
        assert found.error == Error.NONE, found
        return found.offset

    def batches(self, topic, partition=0, offset=0):
        """Every batch from the one that holds `offset` to the high watermark."""
        batches = []
        while True:
            result = self.fetch(topic, offset, partition)
            assert result.error == Error.NONE, f"{topic}-{partition} at {offset}: {result}"
            if offset >= result.high_watermark:
                return batches
            if not result.records:
                # A broker that is short of reply memory may return no records at once, so ask again
                # with a long poll.
                self.start_poll(one_partition(topic, partition, offset=offset))
                result = only_partition(self.receive())
            fetched = parse_batches(result.records)
            assert fetched, f"{topic}-{partition} gave nothing at {offset}: {result}"
            batches += fetched
            offset = fetched[-1].last_offset + 1

    def records(self, topic, partition=0, offset=0):
        batches = self.batches(topic, partition, offset)
        return [record for each in batches for record in each.records()]

    def values(self, topic, partition=0, offset=0):
        return [record.value for record in self.records(topic, partition, offset)]
