"""Drives aiokafka."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from lines import POLL_MS, main, member_settings, print_polled, turns


async def produce(address, topic, codec, records):
    async with AIOKafkaProducer(bootstrap_servers=address, compression_type=codec) as producer:
        results = await asyncio.gather(*[await producer.send(topic, **each) for each in records])
    return [(result.partition, result.offset) for result in results]


async def consume(address, topic, partitions, count):
    async with AIOKafkaConsumer(
        bootstrap_servers=address, auto_offset_reset="earliest"
    ) as consumer:
        consumer.assign([TopicPartition(topic, index) for index in range(partitions)])
        records = [await consumer.getone() for _ in range(count)]
    return [(each.partition, each.key, each.value, each.headers) for each in records]


async def member(address, topic, group, name):
    async with AIOKafkaConsumer(topic, **member_settings(address, group, name)) as consumer:
        for _ in turns():
            if polled := await consumer.getmany(timeout_ms=POLL_MS):
                print_polled(polled)
                await consumer.commit()


def blocking(function):
    return lambda *words: asyncio.run(function(*words))


main(blocking(produce), blocking(consume), blocking(member))
