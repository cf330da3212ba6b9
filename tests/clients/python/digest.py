"""Reads a partition with librdkafka and steps over what it cannot decode. See the README."""

import ctypes
import struct
import sys
import zlib

from confluent_kafka import Consumer, TopicPartition

# librdkafka fetches some broken batches again and again, and reports nothing.
PATIENCE_S = 20


def describe(message):
    if message is None:
        return "failed by being stuck"
    if message.error() is not None:
        return f"failed {message.error().str()}"
    fields = [message.key(), message.value()]
    for name, value in message.headers() or ():
        fields += [name.encode(), value]
        # Debian's binding returns a null value without a reference, and Python would free None.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
    sized = (
        struct.pack(">i", -1 if each is None else len(each)) + (each or b"") for each in fields
    )
    return f"{message.timestamp()[1]} {zlib.crc32(b''.join(sized))}"


def main(address, topic, end):
    settings = {
        "bootstrap.servers": address,
        "group.id": "-",
        "enable.auto.commit": False,
        "fetch.wait.max.ms": 10,
        "fetch.error.backoff.ms": 0,
    }
    consumer = Consumer(settings)
    consumer.assign([TopicPartition(topic, 0, 0)])
    offset = 0
    while offset < int(end):
        message = consumer.poll(PATIENCE_S)
        if message is not None:
            offset = max(offset, message.offset() or 0)
        if message is None or message.error() is not None:
            consumer.seek(TopicPartition(topic, 0, offset + 1))
        print(offset, describe(message))
        offset += 1
    consumer.close()


main(*sys.argv[1:])
