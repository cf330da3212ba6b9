// The workloads in which each client waits for an answer before it asks again.

package main

import (
	"context"
	"log"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	groupCount            = 32
	transactionalClients  = 8
	recordsPerTransaction = 10
	smallTopicPartitions  = 6
)

// One producer waits for the acknowledgement of each record.
func prepareWaiting() workload {
	topics, records := numberedTopics("waiting", 1, 1), &audit{}
	topics.ensure()
	check, producer, random := records.readBack(topics), newClient(), seeded(0)
	step := func(int) (int64, int64) { return 1, records.produceSync(producer, random, topics.names...) }
	step(0)
	return workload{run: repeat(1, step), check: check}
}

// A committer is the one member of its group.
type committer struct {
	client *kgo.Client
	group  string
	topic  string
	offset int64
}

func (c *committer) join() {
	assigned := make(chan struct{}, 1)
	c.client = newClient(
		kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) {
			select {
			case assigned <- struct{}{}:
			default:
			}
		}),
	)
	limited, cancel := context.WithTimeout(background, patience)
	defer cancel()
	select {
	case <-assigned:
	case <-limited.Done():
		log.Fatalf("%s was assigned no partitions", c.group)
	}
}

func (c *committer) commit() {
	c.offset++
	offsets := map[int32]kgo.EpochOffset{}
	for index := range int32(smallTopicPartitions) {
		offsets[index] = kgo.EpochOffset{Epoch: -1, Offset: c.offset}
	}
	c.client.CommitOffsetsSync(background, map[string]map[int32]kgo.EpochOffset{c.topic: offsets},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
			must(err)
			for _, answer := range response.Topics[0].Partitions {
				must(kerr.ErrorForCode(answer.ErrorCode))
			}
		})
}

func (c *committer) check() {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = c.group
	response, err := request.RequestWith(background, admin)
	must(err)
	matching := 0
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if answer.Offset == c.offset {
				matching++
			}
		}
	}
	if matching != smallTopicPartitions {
		log.Fatalf("%s has its last commit for %d of %d partitions", c.group, matching, smallTopicPartitions)
	}
}

// Each step commits the offsets of all of a topic's partitions.
func prepareCommits() workload {
	topics := numberedTopics("commits", 1, smallTopicPartitions)
	topics.ensure()
	members := make([]committer, groupCount)
	for index := range members {
		members[index] = committer{group: uniqueName("commits"), topic: topics.names[0]}
	}
	inParallel(groupCount, func(index int) { members[index].join() })
	return workload{
		run: repeat(groupCount, func(index int) (int64, int64) {
			members[index].commit()
			return 1, 0
		}),
		check: func() { inParallel(groupCount, func(index int) { members[index].check() }) },
		close: func() { inParallel(groupCount, func(index int) { members[index].client.Close() }) },
	}
}

// Each step is one transaction, which writes to two topics.
func prepareTransactions() workload {
	topics, records := numberedTopics("transactions", 2, smallTopicPartitions), &audit{}
	topics.ensure()
	check := records.readBack(topics)
	destinations := slices.Repeat(topics.names, recordsPerTransaction/len(topics.names))
	var producers []*kgo.Client
	var randoms []*rand.Rand
	for index := range transactionalClients {
		producers = append(producers, newClient(kgo.TransactionalID(uniqueName("transactions"))))
		randoms = append(randoms, seeded(index))
	}
	step := func(index int) (int64, int64) {
		must(producers[index].BeginTransaction())
		size := records.produceSync(producers[index], randoms[index], destinations...)
		must(producers[index].EndTransaction(background, kgo.TryCommit))
		return 1, size
	}
	inParallel(transactionalClients, func(index int) { step(index) })
	return workload{run: repeat(transactionalClients, step), check: check}
}

// Each step asks for the metadata of all topics, while those of `services` exist.
func prepareMetadata() workload {
	services.topics.ensure()
	return workload{run: repeat(1, func(int) (int64, int64) {
		if count := len(ownTopics()); count < len(services.topics.names) {
			log.Fatalf("Metadata listed only %d of the %d topics", count, len(services.topics.names))
		}
		return 1, 0
	})}
}

// Each step creates a topic, waits until it is listed, and deletes it.
func prepareTopics() workload {
	return workload{run: repeat(1, func(int) (int64, int64) {
		topics := topicSet{names: []string{uniqueName("topics")}, partitions: smallTopicPartitions}
		must(topics.create())
		topics.awaitListed()
		deleteTopics(topics.names)
		return 1, 0
	})}
}
