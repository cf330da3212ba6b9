package main

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go"
)

type segmentClient struct{}

func segmentBalance(message kafka.Message, partitions ...int) int {
	if wanted := message.WriterData.(*record).partition; wanted != anyPartition {
		return wanted
	}
	return kafka.Murmur2Balancer{}.Balance(message, partitions...)
}

func segmentComplete(messages []kafka.Message, err error) {
	check(err)
	for _, message := range messages {
		sent := message.WriterData.(*record)
		sent.partition, sent.offset = message.Partition, message.Offset
	}
}

func (segmentClient) produce(address, topic, codec string, records []*record) {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(address),
		Topic:        topic,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 10 * time.Millisecond,
		Balancer:     kafka.BalancerFunc(segmentBalance),
		Completion:   segmentComplete,
	}
	check(writer.Compression.UnmarshalText([]byte(codec)))

	var messages []kafka.Message
	for _, each := range records {
		message := kafka.Message{Key: each.key, Value: each.value, WriterData: each}
		for _, header := range each.headers {
			message.Headers = append(message.Headers, kafka.Header{Key: header.name, Value: header.value})
		}
		messages = append(messages, message)
	}
	check(writer.WriteMessages(context.Background(), messages...))
	check(writer.Close())
}

func fromSegment(message kafka.Message) record {
	next := record{partition: message.Partition, key: message.Key, value: message.Value}
	for _, each := range message.Headers {
		next.headers = append(next.headers, header{each.Key, each.Value})
	}
	return next
}

func (segmentClient) consume(address, topic string, partitions int, out chan<- record) {
	for index := range partitions {
		reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{address}, Topic: topic, Partition: index})
		go func() {
			for {
				out <- fromSegment(must(reader.ReadMessage(context.Background())))
			}
		}()
	}
}

func (segmentClient) member(running context.Context, of membership) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:           []string{of.address},
		Topic:             of.topic,
		GroupID:           of.group,
		Dialer:            &kafka.Dialer{ClientID: of.name},
		HeartbeatInterval: heartbeat,
		MaxWait:           time.Second,
	})
	for {
		message, err := reader.FetchMessage(running)
		if running.Err() != nil {
			break
		}
		printRecord(fromSegment(must(message, err)))
		check(reader.CommitMessages(context.Background(), message))
	}
	check(reader.Close())
}
