"""The writer program of tests/clients/README.md, with confluent-kafka."""

import sys
import time

from confluent_kafka import KafkaError, KafkaException, Producer

# Release 2.0 drops what it has queued as soon as any broker's metadata lacks the topic.
TOPIC_IS_AWAY = (KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC)


def write(producer, topic, values):
    """Returns the values that the client dropped while the topic was away."""

    def report(error, message):
        if error is not None and error.code() in TOPIC_IS_AWAY:
            dropped.add(message.value().decode())
        elif error is not None:
            print("failed", error, flush=True)

    dropped = set()
    for place, value in enumerate(values):
        try:
            producer.produce(topic, value, partition=0, on_delivery=report)
        except KafkaException as refusal:
            if refusal.args[0].code() not in TOPIC_IS_AWAY:
                raise
            dropped.update(values[place:])
            break
    producer.flush()
    return [value for value in values if value in dropped]


def main(address, topic, transactional_id=None):
    settings = {
        "bootstrap.servers": address,
        "enable.idempotence": True,
        "batch.num.messages": 1,
        "linger.ms": 0,
        "topic.metadata.refresh.interval.ms": 500,
    }
    if transactional_id:
        settings["transactional.id"] = transactional_id
    producer = Producer(settings)
    if transactional_id:
        producer.init_transactions()
    for line in sys.stdin:
        values = line.split()
        while values:
            if transactional_id:
                producer.begin_transaction()
            dropped = write(producer, topic, values)
            if transactional_id and dropped:
                producer.abort_transaction()
                dropped = values
            elif transactional_id:
                producer.commit_transaction()
            values = dropped
            time.sleep(0.05 * bool(values))
        print("done", flush=True)


main(*sys.argv[1:])
