"""Drives aiokafka."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from lines import main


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


main(lambda *words: asyncio.run(produce(*words)), lambda *words: asyncio.run(consume(*words)))
