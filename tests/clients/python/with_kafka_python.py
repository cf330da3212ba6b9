"""Drives kafka-python, whichever release the interpreter has."""

from itertools import islice

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from lines import POLL_MS, main, member_settings, print_polled, turns


def produce(address, topic, codec, records):
    producer = KafkaProducer(bootstrap_servers=address, compression_type=codec)
    futures = [producer.send(topic, **record) for record in records]
    results = [future.get() for future in futures]
    producer.close()
    return [(result.partition, result.offset) for result in results]


def consume(address, topic, partitions, count):
    consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")
    consumer.assign([TopicPartition(topic, index) for index in range(partitions)])
    records = list(islice(consumer, count))
    consumer.close()
    return [(each.partition, each.key, each.value, each.headers) for each in records]


def member(address, topic, group, name):
    consumer = KafkaConsumer(topic, **member_settings(address, group, name))
    # Metadata that comes after the first join makes it rejoin, and 3.0.13 never finishes such a
    # rejoin if that outlasts one poll.
    consumer.partitions_for_topic(topic)
    for _ in turns():
        if polled := consumer.poll(POLL_MS):
            print_polled(polled)
            consumer.commit()
    consumer.close()


main(produce, consume, member)
