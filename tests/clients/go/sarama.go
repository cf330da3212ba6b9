package main

import (
	"context"

	"github.com/IBM/sarama"
)

type saramaClient struct {
	version    sarama.KafkaVersion
	negotiates bool
}

// Hashes the key unless the record names its partition.
type saramaPartitioner struct{ sarama.Partitioner }

func (usual saramaPartitioner) Partition(message *sarama.ProducerMessage, partitions int32) (int32, error) {
	if message.Partition != anyPartition {
		return message.Partition, nil
	}
	return usual.Partitioner.Partition(message, partitions)
}

// A nil slice in an interface is not nil, and would be hashed as a key.
func saramaBytes(data []byte) sarama.Encoder {
	if data == nil {
		return nil
	}
	return sarama.ByteEncoder(data)
}

func (client saramaClient) settings() *sarama.Config {
	settings := sarama.NewConfig()
	settings.Version = client.version
	settings.ApiVersionsRequest = client.negotiates
	settings.Producer.Return.Successes = true
	settings.Producer.Partitioner = func(topic string) sarama.Partitioner {
		return saramaPartitioner{sarama.NewHashPartitioner(topic)}
	}
	return settings
}

func (client saramaClient) produce(address, topic, codec string, records []*record) {
	settings := client.settings()
	name, level, hasLevel := splitCodec(codec)
	check(settings.Producer.Compression.UnmarshalText([]byte(name)))
	if hasLevel {
		settings.Producer.CompressionLevel = level
	}
	producer := must(sarama.NewSyncProducer([]string{address}, settings))
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for _, each := range records {
		message := &sarama.ProducerMessage{
			Topic: topic, Partition: int32(each.partition), Key: saramaBytes(each.key), Value: saramaBytes(each.value),
		}
		for _, header := range each.headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header.name), Value: header.value})
		}
		messages = append(messages, message)
	}
	check(producer.SendMessages(messages))
	for i, message := range messages {
		records[i].partition, records[i].offset = int(message.Partition), message.Offset
	}
}

func fromSarama(message *sarama.ConsumerMessage) record {
	next := record{partition: int(message.Partition), key: message.Key, value: message.Value}
	for _, each := range message.Headers {
		next.headers = append(next.headers, header{string(each.Key), each.Value})
	}
	return next
}

func (client saramaClient) consume(address, topic string, partitions int, out chan<- record) {
	consumer := must(sarama.NewConsumer([]string{address}, client.settings()))
	for index := range partitions {
		messages := must(consumer.ConsumePartition(topic, int32(index), sarama.OffsetOldest)).Messages()
		go func() {
			for message := range messages {
				out <- fromSarama(message)
			}
		}()
	}
}

type saramaHandler struct{}

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		printRecord(fromSarama(message))
		session.MarkMessage(message, "")
	}
	return nil
}

func (client saramaClient) member(running context.Context, of membership) {
	settings := client.settings()
	settings.ClientID = of.name
	settings.Consumer.Group.Heartbeat.Interval = heartbeat
	settings.Consumer.Offsets.AutoCommit.Interval = heartbeat
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	group := must(sarama.NewConsumerGroup([]string{of.address}, of.group, settings))

	// Each call lasts for one generation.
	for running.Err() == nil {
		check(group.Consume(running, []string{of.topic}, saramaHandler{}))
	}
	check(group.Close())
}
