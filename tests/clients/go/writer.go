package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// writer is the writer program of tests/clients/README.md, with franz-go.
func writer(address, topic string, transactionalID []string) {
	options := []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		// The least that it allows, so that a line takes several batches.
		kgo.ProducerBatchMaxBytes(512),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.UnknownTopicRetries(-1),
		kgo.ProducerOnDataLossDetected(func(string, int32) { fmt.Println("failed with lost data") }),
	}
	isTransactional := len(transactionalID) > 0
	if isTransactional {
		options = append(options, kgo.TransactionalID(transactionalID[0]))
	}
	producer := must(kgo.NewClient(options...))
	defer producer.Close()

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Println("done") {
		for values := strings.Fields(lines.Text()); len(values) > 0; {
			values = writeSome(producer, topic, values, isTransactional)
		}
	}
}

// writeSome returns the values that must be written again. With any broker, franz-go refuses a
// topic whose id has changed until the application purges it.
func writeSome(producer *kgo.Client, topic string, values []string, isTransactional bool) (left []string) {
	running := context.Background()
	if isTransactional {
		check(producer.BeginTransaction())
	}
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	for _, result := range producer.ProduceSync(running, records...) {
		if errors.Is(result.Err, kerr.UnknownTopicID) {
			left = append(left, string(result.Record.Value))
		} else if result.Err != nil {
			fmt.Println("failed", result.Err)
		}
	}
	if isTransactional {
		check(producer.EndTransaction(running, len(left) == 0))
	}
	if len(left) == 0 {
		return nil
	}
	producer.PurgeTopicsFromClient(topic)
	if isTransactional {
		return values
	}
	return left
}
