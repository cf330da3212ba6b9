// Drives the Go client that its first argument names, as tests/clients/README.md describes.
package main

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

const anyPartition = -1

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

type client interface {
	// produce sets the partition and offset of each record.
	produce(address, topic, codec string, records []*record)
	// consume returns at once, and goes on sending what it reads to out.
	consume(address, topic string, partitions int, out chan<- record)
}

var clients = map[string]client{
	"franz-go": franzClient{},
	"kafka-go": segmentClient{},
	"sarama":   saramaClient{sarama.DefaultVersion},
	// As Filebeat sets it up: Produce 3 and Metadata 5, with no negotiation.
	"sarama-1.0": saramaClient{sarama.V1_0_0_0},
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

func printRecord(each record) {
	fmt.Printf("%d %s %s", each.partition, toWord(each.key), toWord(each.value))
	for _, header := range each.headers {
		fmt.Printf(" %s %s", header.name, toWord(header.value))
	}
	fmt.Println()
}

func main() {
	chosen, command, address, topic := clients[os.Args[1]], os.Args[2], os.Args[3], os.Args[4]
	if command == "produce" {
		records := readRecords()
		chosen.produce(address, topic, os.Args[5], records)
		for _, each := range records {
			fmt.Println(each.partition, each.offset)
		}
		return
	}
	out := make(chan record)
	chosen.consume(address, topic, must(strconv.Atoi(os.Args[5])), out)
	for left := must(strconv.Atoi(os.Args[6])); left > 0; left-- {
		printRecord(<-out)
	}
}
