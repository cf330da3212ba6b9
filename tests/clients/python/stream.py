"""The stream program of tests/clients/README.md, with confluent-kafka."""

import itertools
import select
import struct
import sys

from confluent_kafka import Consumer, Producer

KEY = struct.Struct(">III")
PAUSE_S = 0.005


def report(event, error, message):
    if error is None:
        print(event, message.partition(), message.offset(), *KEY.unpack(message.key()), flush=True)
    else:
        print("failed", error, flush=True)


def main(address, topic, partitions, writer, *changes):
    settings = {"bootstrap.servers": address} | dict(change.split("=", 1) for change in changes)
    producer = Producer(settings | {"enable.idempotence": True})
    consumer = Consumer(
        settings | {"group.id": f"stream-{writer}", "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([topic])
    for number in itertools.count(int(partitions)):
        serial, partition = divmod(number, int(partitions))
        size = serial * 41 % 1000
        key = KEY.pack(int(writer), serial, size)
        value = (key * size)[:size]
        producer.produce(topic, value, key, partition, lambda *result: report("stored", *result))
        producer.poll(0)
        for message in consumer.consume(1000, 0):
            report("read", message.error(), message)
        if select.select([sys.stdin], [], [], PAUSE_S)[0]:
            break
    producer.flush()
    consumer.close()


main(*sys.argv[1:])
