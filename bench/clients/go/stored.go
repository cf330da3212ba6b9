// The workloads that read what `services` has written: replay and seek.

package main

import (
	"context"
	"log"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// fillServices runs the producers of `services` at their usual rate, so that the batches are as small
// as theirs, until the topics hold about --stored-records.
func fillServices() {
	services.topics.ensure()
	missing := *stored - services.topics.recordCount()
	if missing < *stored/20 {
		return
	}
	records := &audit{}
	producers := services.connect(records)
	seconds := float64(missing) / (services.recordsPerSecond * *rateScale)
	services.offer(producers, time.Duration(seconds*float64(time.Second)), records, &result{})
	for _, producer := range producers {
		producer.Close()
	}
}

// In each step a new consumer reads every record, and checks that no offset is missing.
func prepareReplay() workload {
	fillServices()
	starts, count := services.topics.listOffsets(earliest), services.topics.recordCount()
	return workload{run: repeat(1, func(int) (read, size int64) {
		consumer := newClient(kgo.ConsumeTopics(services.topics.names...))
		defer consumer.Close()
		limited, cancel := context.WithTimeout(background, patience)
		defer cancel()
		readFrom := map[partition]int64{}
		for read < count {
			fetches := consumer.PollFetches(limited)
			must(fetches.Err())
			fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
				where := partition{fetched.Topic, fetched.Partition}
				next := starts[where].Offset + readFrom[where]
				for index, record := range fetched.Records {
					if expected := next + int64(index); record.Offset != expected {
						log.Fatalf("%v gave offset %d in place of %d", where, record.Offset, expected)
					}
					size += sizeOf(record)
				}
				readFrom[where] += int64(len(fetched.Records))
				read += int64(len(fetched.Records))
			})
		}
		return read, size
	})}
}

// Each step is one ListOffsets request, for every partition at a random time.
func prepareSeek() workload {
	fillServices()
	newest := services.topics.listOffsets(maxTimestamp)
	first, last := int64(math.MaxInt64), int64(0)
	for where, oldest := range services.topics.listOffsets(0) {
		if oldest.Offset >= 0 {
			first, last = min(first, oldest.Timestamp), max(last, newest[where].Timestamp)
		}
	}
	random := seeded(0)
	return workload{run: repeat(1, func(int) (int64, int64) {
		asked := first + random.Int64N(last-first+1)
		for where, found := range services.topics.listOffsets(asked) {
			exists := newest[where].Timestamp >= asked
			if exists != (found.Offset >= 0) || (exists && found.Timestamp < asked) {
				log.Fatalf("for the time %d, %v gave offset %d at %d", asked, where, found.Offset, found.Timestamp)
			}
		}
		return 1, 0
	})}
}
