"""Drives confluent-kafka, and so the librdkafka that it bundles."""

from functools import partial

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from lines import HEARTBEAT_MS, POLL_MS, format_line, main, say, turns


def produce(address, topic, codec, records):
    name, _, level = (codec or "none").partition(":")
    settings = {
        "compression.type": name,
        "compression.level": level or -1,
        "enable.idempotence": True,
    }
    producer = Producer({"bootstrap.servers": address} | settings)
    places = {}

    def delivered(number, error, message):
        assert error is None, error
        places[number] = message.partition(), message.offset()

    for number, record in enumerate(records):
        producer.produce(topic, on_delivery=partial(delivered, number), **record)
    producer.flush()
    return [places[number] for number in sorted(places)]


def fields(message):
    assert message.error() is None, message.error()
    return message.partition(), message.key(), message.value(), message.headers()


def consume(address, topic, partitions, count):
    # The library demands a group's name even of a consumer that never joins or commits.
    consumer = Consumer(
        {"bootstrap.servers": address, "group.id": "-", "enable.auto.commit": False}
    )
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partitions)])
    yield from map(fields, consumer.consume(count))
    consumer.close()


def reporter(event):
    return lambda _, partitions: say(event, *(each.partition for each in partitions))


def member(address, topic, group, name, *changes):
    settings = {
        "bootstrap.servers": address,
        "group.id": group,
        "client.id": name,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "heartbeat.interval.ms": HEARTBEAT_MS,
    }
    consumer = Consumer(settings | dict(change.split("=", 1) for change in changes))
    consumer.subscribe([topic], on_assign=reporter("assigned"), on_revoke=reporter("revoked"))
    commits = True
    for order in turns():
        match order:
            case ["seek", partition, offset]:
                consumer.seek(TopicPartition(topic, int(partition), int(offset)))
            case ["stop-committing"]:
                commits = False
        if (message := consumer.poll(POLL_MS / 1000)) is not None:
            say(format_line(*fields(message)))
            if commits:
                consumer.commit(message, asynchronous=False)
    consumer.close()


main(produce, consume, member)
