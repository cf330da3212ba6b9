package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzClient struct{}

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func franzPartitioner(topic string) func(*kgo.Record, int) int {
	usual := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(message *kgo.Record, partitions int) int {
		if message.Partition != anyPartition {
			return int(message.Partition)
		}
		return usual.Partition(message, partitions)
	}
}

func (franzClient) produce(address, topic, codec string, records []*record) {
	name, level, hasLevel := splitCodec(codec)
	compression := franzCodecs[name]
	if hasLevel {
		compression = compression.WithLevel(level)
	}
	producer := must(kgo.NewClient(
		kgo.SeedBrokers(address),
		kgo.ProducerBatchCompression(compression),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(franzPartitioner)),
	))
	defer producer.Close()

	var messages []*kgo.Record
	for _, each := range records {
		message := &kgo.Record{Topic: topic, Partition: int32(each.partition), Key: each.key, Value: each.value}
		for _, header := range each.headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: header.name, Value: header.value})
		}
		messages = append(messages, message)
	}
	check(producer.ProduceSync(context.Background(), messages...).FirstErr())
	for i, message := range messages {
		records[i].partition, records[i].offset = int(message.Partition), message.Offset
	}
}

func fromFranz(message *kgo.Record) record {
	next := record{partition: int(message.Partition), key: message.Key, value: message.Value}
	for _, each := range message.Headers {
		next.headers = append(next.headers, header{each.Key, each.Value})
	}
	return next
}

func (franzClient) consume(address, topic string, _ int, out chan<- record) {
	consumer := must(kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumeTopics(topic)))
	go func() {
		for {
			fetches := consumer.PollFetches(context.Background())
			check(fetches.Err())
			for _, message := range fetches.Records() {
				out <- fromFranz(message)
			}
		}
	}()
}

func (franzClient) member(running context.Context, of membership) {
	consumer := must(kgo.NewClient(
		kgo.SeedBrokers(of.address),
		kgo.ConsumeTopics(of.topic),
		kgo.ConsumerGroup(of.group),
		kgo.ClientID(of.name),
		kgo.HeartbeatInterval(heartbeat),
		kgo.FetchMaxWait(heartbeat),
		kgo.DisableAutoCommit(),
	))
	defer consumer.Close()

	for {
		fetches := consumer.PollFetches(running)
		if running.Err() != nil {
			return
		}
		check(fetches.Err())
		for _, message := range fetches.Records() {
			printRecord(fromFranz(message))
		}
		check(consumer.CommitUncommittedOffsets(context.Background()))
	}
}
