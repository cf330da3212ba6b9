// The workloads with a fixed offered rate. Records arrive at random times, as a Poisson process,
// whether or not the broker keeps up. Each is timed from when it was due until it is acknowledged.

package main

import (
	"context"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const keyCount = 100_000

type paced struct {
	topics           topicSet
	producers        int
	recordsPerSecond float64
	keyed            bool
	hasGroup         bool
	// The producers take these in turn. With none, they use the library's default, which is snappy.
	codecs []kgo.CompressionCodec
}

var (
	quiet = paced{
		topics: numberedTopics("quiet", 1, 6), producers: 30, recordsPerSecond: 3000,
		keyed: true, hasGroup: true,
	}
	hosts = paced{
		topics: numberedTopics("hosts", 1, 48), producers: 300, recordsPerSecond: 25_000,
		keyed: true, hasGroup: true,
	}
	services = paced{
		topics: numberedTopics("services", 300, 3), producers: 30, recordsPerSecond: 25_000,
		hasGroup: true,
	}
	aggregators = paced{
		topics: numberedTopics("aggregators", 1, 12), producers: 6, recordsPerSecond: 250_000,
		codecs: []kgo.CompressionCodec{kgo.Lz4Compression(), kgo.ZstdCompression()},
	}
)

// connect returns producers that have their ids and metadata, as they have written to every topic.
func (shape paced) connect(records *audit) []*kgo.Client {
	producers := make([]*kgo.Client, shape.producers)
	inParallel(shape.producers, func(index int) {
		var options []kgo.Opt
		if len(shape.codecs) > 0 {
			options = append(options, kgo.ProducerBatchCompression(shape.codecs[index%len(shape.codecs)]))
		}
		producers[index] = newClient(options...)
		records.produceSync(producers[index], seeded(index), shape.topics.names...)
	})
	return producers
}

// offer returns once every record that was due within `length` has been acknowledged.
func (shape paced) offer(producers []*kgo.Client, length time.Duration, records *audit, outcome *result) {
	random, began := seeded(0), time.Now()
	outcome.OfferedRate = shape.recordsPerSecond * *rateScale
	limited, cancel := context.WithTimeout(background, length+patience)
	defer cancel()

	for elapsed := 0.0; elapsed < length.Seconds(); elapsed += random.ExpFloat64() / outcome.OfferedRate {
		due := began.Add(time.Duration(elapsed * float64(time.Second)))
		time.Sleep(time.Until(due))
		host := random.IntN(len(producers))
		record := &kgo.Record{Topic: pick(random, shape.topics.names), Value: logLine(random, host, due)}
		if shape.keyed {
			record.Key = strconv.AppendInt([]byte("user-"), random.Int64N(keyCount), 10)
		}
		producers[host].Produce(limited, record, func(record *kgo.Record, err error) {
			must(err)
			outcome.add(due, 1, sizeOf(record))
			records.acknowledged.add(record)
		})
	}
	inParallel(len(producers), func(index int) { must(producers[index].Flush(limited)) })
}

// join returns the one member of a new group, which starts at the records that are written next.
func (shape paced) join() *kgo.Client {
	ends := shape.topics.listOffsets(latest)
	return newClient(
		kgo.ConsumerGroup(uniqueName("group")),
		kgo.ConsumeTopics(shape.topics.names...),
		kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			for topic, partitions := range offsets {
				for index := range partitions {
					partitions[index] = kgo.NewOffset().At(ends[partition{topic, index}].Offset)
				}
			}
			return offsets, nil
		}),
	)
}

func (shape paced) prepare() workload {
	records := &audit{}
	shape.topics.ensure()
	if !shape.hasGroup {
		check := records.readBack(shape.topics)
		producers := shape.connect(records)
		run := func(outcome *result) { shape.offer(producers, *duration, records, outcome) }
		return workload{run: run, check: check}
	}

	consumer := shape.join()
	go records.consume(consumer)
	producers := shape.connect(records)
	records.awaitRead()
	run := func(outcome *result) {
		shape.offer(producers, *duration, records, outcome)
		records.awaitRead()
	}
	return workload{run: run, close: consumer.Close}
}
