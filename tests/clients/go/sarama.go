package main

import "github.com/IBM/sarama"

type saramaClient struct{ version sarama.KafkaVersion }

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
	settings.Producer.Return.Successes = true
	settings.Producer.Partitioner = func(topic string) sarama.Partitioner {
		return saramaPartitioner{sarama.NewHashPartitioner(topic)}
	}
	return settings
}

func (client saramaClient) produce(address, topic, codec string, records []*record) {
	settings := client.settings()
	check(settings.Producer.Compression.UnmarshalText([]byte(codec)))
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

func (client saramaClient) consume(address, topic string, partitions int, out chan<- record) {
	consumer := must(sarama.NewConsumer([]string{address}, client.settings()))
	for index := 0; index < partitions; index++ {
		messages := must(consumer.ConsumePartition(topic, int32(index), sarama.OffsetOldest)).Messages()
		go func() {
			for message := range messages {
				next := record{partition: int(message.Partition), key: message.Key, value: message.Value}
				for _, each := range message.Headers {
					next.headers = append(next.headers, header{string(each.Key), each.Value})
				}
				out <- next
			}
		}()
	}
}
