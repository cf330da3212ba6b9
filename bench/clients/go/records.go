// Makes log lines, and checks that what was read is what was acknowledged.

package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	levels   = []string{"info", "info", "info", "info", "info", "debug", "warn", "error"}
	paths    = []string{"/api/v1/orders/", "/api/v1/users/", "/api/v2/search/", "/static/img/", "/cart/items/"}
	statuses = []string{"200", "200", "200", "200", "201", "304", "404", "500"}
	messages = []string{"request completed", "cache miss", "upstream timed out, retrying", "session refreshed"}
)

func pick(random *rand.Rand, choices []string) string {
	return choices[random.IntN(len(choices))]
}

// logLine returns about 200 bytes of JSON.
func logLine(random *rand.Rand, host int, at time.Time) []byte {
	line := append(make([]byte, 0, 240), `{"time":"`...)
	line = at.UTC().AppendFormat(line, time.RFC3339Nano)
	line = append(append(line, `","level":"`...), pick(random, levels)...)
	line = strconv.AppendInt(append(line, `","host":"web-`...), int64(host), 10)
	line = strconv.AppendUint(append(line, `","trace_id":"`...), random.Uint64(), 16)
	line = append(append(line, `","path":"`...), pick(random, paths)...)
	line = strconv.AppendInt(line, random.Int64N(100_000), 10)
	line = append(append(line, `","status":`...), pick(random, statuses)...)
	line = strconv.AppendInt(append(line, `,"duration_ms":`...), int64(random.ExpFloat64()*40), 10)
	line = append(append(line, `,"message":"`...), pick(random, messages)...)
	return append(line, `"}`...)
}

// printLogLines gives the drivers in other languages the same records.
func printLogLines() {
	random := seeded(0)
	for range 10_000 {
		fmt.Printf("%s\n", logLine(random, random.IntN(quiet.producers), time.Now()))
	}
}

func sizeOf(record *kgo.Record) int64 {
	return int64(len(record.Key) + len(record.Value))
}

// A tally sums up records in any order. One that is lost, repeated or changed alters it.
type tally struct {
	lock     sync.Mutex
	count    int64
	checksum uint64
}

func (t *tally) add(record *kgo.Record) {
	checksum := crc32.Update(crc32.ChecksumIEEE(record.Value), crc32.IEEETable, record.Key)
	t.lock.Lock()
	defer t.lock.Unlock()
	t.count++
	t.checksum += uint64(checksum)
}

func (t *tally) totals() (int64, uint64) {
	t.lock.Lock()
	defer t.lock.Unlock()
	return t.count, t.checksum
}

// An audit holds what has been acknowledged and what has been read.
type audit struct {
	acknowledged, read tally
}

// consume reads until the client is closed.
func (a *audit) consume(consumer *kgo.Client) {
	for {
		fetches := consumer.PollFetches(background)
		if fetches.IsClientClosed() {
			return
		}
		must(fetches.Err())
		fetches.EachRecord(a.read.add)
	}
}

// awaitRead returns once exactly the acknowledged records have been read.
func (a *audit) awaitRead() {
	count, checksum := a.acknowledged.totals()
	await("the records to be read", func() error {
		if read, _ := a.read.totals(); read < count {
			return fmt.Errorf("%d of %d came", read, count)
		}
		return nil
	})
	if read, readChecksum := a.read.totals(); read != count || readChecksum != checksum {
		log.Fatalf("the %d records that were read differ from the %d that were acknowledged", read, count)
	}
}

// readBack returns a check that reads what has been committed to the topics since the last check.
// Nothing is fetched in between.
func (a *audit) readBack(set topicSet) func() {
	from := set.listOffsets(latest)
	return func() {
		offsets := map[string]map[int32]kgo.Offset{}
		for _, name := range set.names {
			offsets[name] = map[int32]kgo.Offset{}
		}
		for where, listed := range from {
			offsets[where.topic][where.index] = kgo.NewOffset().At(listed.Offset)
		}
		consumer := newClient(kgo.ConsumePartitions(offsets), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		defer consumer.Close()
		go a.consume(consumer)
		a.awaitRead()
		from = set.listOffsets(latest)
	}
}

// produceSync sends log lines, and returns their bytes once they have been acknowledged.
func (a *audit) produceSync(producer *kgo.Client, random *rand.Rand, topics ...string) (size int64) {
	var records []*kgo.Record
	for _, topic := range topics {
		records = append(records, &kgo.Record{Topic: topic, Value: logLine(random, 0, time.Now())})
	}
	limited, cancel := context.WithTimeout(background, patience)
	defer cancel()
	must(producer.ProduceSync(limited, records...).FirstErr())
	for _, record := range records {
		a.acknowledged.add(record)
		size += sizeOf(record)
	}
	return size
}

func seeded(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(1, uint64(stream)))
}
