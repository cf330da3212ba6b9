"""Drives confluent-kafka, and so the librdkafka that it bundles."""

from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from lines import main


def produce(address, topic, codec, records):
    settings = {"compression.type": codec or "none", "enable.idempotence": True}
    producer = Producer({"bootstrap.servers": address} | settings)
    places = {}

    def delivered(number, error, message):
        assert error is None, error
        places[number] = message.partition(), message.offset()

    for number, record in enumerate(records):
        producer.produce(topic, on_delivery=partial(delivered, number), **record)
    producer.flush()
    return [places[number] for number in sorted(places)]


def consume(address, topic, partitions, count):
    # The library demands a group's name even of a consumer that never joins or commits.
    consumer = Consumer(
        {"bootstrap.servers": address, "group.id": "-", "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partitions)])
    for message in consumer.consume(count):
        assert message.error() is None, message.error()
        yield message.partition(), message.key(), message.value(), message.headers()
    consumer.close()


main(produce, consume)
