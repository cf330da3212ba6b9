// Drives the Go client that its first argument names, as tests/clients/README.md describes.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

const (
	anyPartition = -1
	heartbeat    = 200 * time.Millisecond
)

type header struct {
	name  string
	value []byte
}

type record struct {
	partition  int
	offset     int64
	key, value []byte
	headers    []header
}

type membership struct{ address, topic, group, name string }

type client interface {
	// produce sets the partition and offset of each record.
	produce(address, topic, codec string, records []*record)
	// consume returns at once, and goes on sending what it reads to out.
	consume(address, topic string, partitions int, out chan<- record)
	// member prints and commits what it is given until running ends, and then leaves the group.
	member(running context.Context, of membership)
}

var clients = map[string]client{
	"franz-go": franzClient{},
	"kafka-go": segmentClient{},
	"sarama":   saramaClient{version: sarama.MaxVersion, negotiates: true},
	// As Filebeat sets it up: Produce 3 and Metadata 5.
	"sarama-1.0": saramaClient{version: sarama.V1_0_0_0},
	// For years the default, from before sarama negotiated.
	"sarama-2.1": saramaClient{version: sarama.V2_1_0_0},
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func fromWord(word string) []byte {
	if word == "-" {
		return nil
	}
	return must(hex.DecodeString(word))
}

func toWord(data []byte) string {
	if data == nil {
		return "-"
	}
	return hex.EncodeToString(data)
}

func readRecords() (records []*record) {
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := strings.Fields(lines.Text())
		next := &record{partition: anyPartition, key: fromWord(words[1]), value: fromWord(words[2])}
		if words[0] != "-" {
			next.partition = must(strconv.Atoi(words[0]))
		}
		for i := 3; i < len(words); i += 2 {
			next.headers = append(next.headers, header{words[i], fromWord(words[i+1])})
		}
		records = append(records, next)
	}
	check(lines.Err())
	return records
}

// One write a line, since some clients give each partition a goroutine.
func printRecord(each record) {
	line := fmt.Sprintf("%d %s %s", each.partition, toWord(each.key), toWord(each.value))
	for _, header := range each.headers {
		line += fmt.Sprintf(" %s %s", header.name, toWord(header.value))
	}
	fmt.Println(line)
}

func untilInputEnds() context.Context {
	running, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	return running
}

// splitCodec takes a codec's name, which a colon and a level may follow.
func splitCodec(codec string) (name string, level int, hasLevel bool) {
	name, digits, hasLevel := strings.Cut(codec, ":")
	if hasLevel {
		level = must(strconv.Atoi(digits))
	}
	return name, level, hasLevel
}

func main() {
	chosen, command, address, topic := clients[os.Args[1]], os.Args[2], os.Args[3], os.Args[4]
	switch command {
	case "produce":
		records := readRecords()
		chosen.produce(address, topic, os.Args[5], records)
		for _, each := range records {
			fmt.Println(each.partition, each.offset)
		}
	case "consume":
		out := make(chan record)
		chosen.consume(address, topic, must(strconv.Atoi(os.Args[5])), out)
		for range must(strconv.Atoi(os.Args[6])) {
			printRecord(<-out)
		}
	case "member":
		chosen.member(untilInputEnds(), membership{address, topic, os.Args[5], os.Args[6]})
	case "writer":
		writer(address, topic, os.Args[5:])
	default:
		log.Panicf("unknown command %s", command)
	}
}
