// Clients, topics and offsets: what the workloads need before and after their runs.

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	topicPrefix = "compare-"
	// A broker that takes this long over anything has failed the run.
	patience = 3 * time.Minute

	// ListOffsets takes these in place of a time.
	latest       = -1
	earliest     = -2
	maxTimestamp = -3
)

var (
	background = context.Background()
	admin      *kgo.Client
)

func newClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(*bootstrap, ",")...))...)
	must(err)
	return client
}

func uniqueName(stem string) string {
	return fmt.Sprintf("%s%s-%x", topicPrefix, stem, time.Now().UnixNano())
}

// await tries until there is no error.
func await(what string, try func() error) {
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			log.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// topicSet is some topics with the same number of partitions.
type topicSet struct {
	names      []string
	partitions int32
}

type partition struct {
	topic string
	index int32
}

func numberedTopics(stem string, count int, partitions int32) topicSet {
	set := topicSet{partitions: partitions}
	for number := range count {
		set.names = append(set.names, fmt.Sprintf("%s%s-%d", topicPrefix, stem, number))
	}
	return set
}

func (set topicSet) create() error {
	request := kmsg.NewPtrCreateTopicsRequest()
	for _, name := range set.names {
		request.Topics = append(request.Topics, kmsg.CreateTopicsRequestTopic{
			Topic: name, NumPartitions: set.partitions, ReplicationFactor: int16(*replicas),
		})
	}
	response, err := request.RequestWith(background, admin)
	must(err)
	for _, topic := range response.Topics {
		if err = kerr.ErrorForCode(topic.ErrorCode); err != nil && err != kerr.TopicAlreadyExists {
			break
		}
	}
	return err
}

// ensure creates the topics that are missing, and returns once every partition has a leader.
func (set topicSet) ensure() {
	if err := set.create(); !errors.Is(err, kerr.TopicAlreadyExists) {
		must(err)
	}
	set.awaitListed()
	await("the topics' leaders", func() error {
		_, err := set.tryListOffsets(latest)
		return err
	})
}

// awaitListed returns once the broker's metadata has the topics. Kafka's controller answers
// CreateTopics before the broker has done its part.
func (set topicSet) awaitListed() {
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range set.names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	await("the topics to be listed", func() error {
		response, err := request.RequestWith(background, admin)
		must(err)
		for _, topic := range response.Topics {
			err = errors.Join(err, kerr.ErrorForCode(topic.ErrorCode))
		}
		return err
	})
}

func deleteTopics(names []string) {
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.TopicNames = names
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(background, admin)
	must(err)
	for _, topic := range response.Topics {
		must(kerr.ErrorForCode(topic.ErrorCode))
	}
}

// ownTopics asks for the metadata of all topics, and returns this program's.
func ownTopics() (names []string) {
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(background, admin)
	must(err)
	for _, topic := range response.Topics {
		if strings.HasPrefix(*topic.Topic, topicPrefix) {
			names = append(names, *topic.Topic)
		}
	}
	return names
}

func deleteOwnTopics() {
	if names := ownTopics(); len(names) > 0 {
		deleteTopics(names)
	}
}

type listedOffsets map[partition]kmsg.ListOffsetsResponseTopicPartition

func (set topicSet) tryListOffsets(timestamp int64) (listedOffsets, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, name := range set.names {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for index := range set.partitions {
			asked := kmsg.NewListOffsetsRequestTopicPartition()
			asked.Partition, asked.Timestamp = index, timestamp
			topic.Partitions = append(topic.Partitions, asked)
		}
		request.Topics = append(request.Topics, topic)
	}
	response, err := request.RequestWith(background, admin)
	if err != nil {
		return nil, err
	}
	listed := listedOffsets{}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				return nil, err
			}
			listed[partition{topic.Topic, answer.Partition}] = answer
		}
	}
	if asked := len(set.names) * int(set.partitions); len(listed) != asked {
		return nil, fmt.Errorf("ListOffsets answered for %d of %d partitions", len(listed), asked)
	}
	return listed, nil
}

func (set topicSet) listOffsets(timestamp int64) listedOffsets {
	listed, err := set.tryListOffsets(timestamp)
	must(err)
	return listed
}

func (set topicSet) recordCount() (count int64) {
	starts := set.listOffsets(earliest)
	for where, end := range set.listOffsets(latest) {
		count += end.Offset - starts[where].Offset
	}
	return count
}
