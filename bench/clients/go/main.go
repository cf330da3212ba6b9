// This program runs the real-client workloads of bench/compare against any Kafka-compatible broker.
// It uses franz-go at its defaults, and prints one line of JSON for each run. It exits with 1 unless
// every request succeeded and every record was acknowledged and read back.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	bootstrap   = flag.String("bootstrap-server", "127.0.0.1:9092", "HOST:PORT, with commas")
	duration    = flag.Duration("duration", 10*time.Second, "the length of a run")
	replicas    = flag.Int("replication-factor", 1, "of the topics that it creates")
	rateScale   = flag.Float64("rate-scale", 1, "multiplies the rate of a paced workload")
	stored      = flag.Int64("stored-records", 750_000, "what replay and seek first fill their topics to")
	checkpoints = flag.Bool("checkpoints", false,
		"for scripts: print \"start\", read a run's seconds, run, print \"end\", read a line, and print the result;\n"+
			"this repeats until standard input ends")
)

// A workload is connected and ready. Only its run is measured.
type workload struct {
	run   func(*result)
	check func()
	close func()
}

var workloads = map[string]func() workload{
	"quiet":        quiet.prepare,
	"hosts":        hosts.prepare,
	"services":     services.prepare,
	"aggregators":  aggregators.prepare,
	"waiting":      prepareWaiting,
	"replay":       prepareReplay,
	"seek":         prepareSeek,
	"commits":      prepareCommits,
	"transactions": prepareTransactions,
	"metadata":     prepareMetadata,
	"topics":       prepareTopics,
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

var input = bufio.NewScanner(os.Stdin)

// checkpoint returns false if standard input has ended.
func checkpoint(name string) bool {
	fmt.Println(name)
	return input.Scan()
}

func measure(load workload) {
	var outcome result
	began, cpuBefore := time.Now(), cpuSeconds()
	load.run(&outcome)
	outcome.Seconds, outcome.CPUSeconds = time.Since(began).Seconds(), cpuSeconds()-cpuBefore
	if *checkpoints {
		checkpoint("end")
	}
	if load.check != nil {
		load.check()
	}
	outcome.summarise()
	must(json.NewEncoder(os.Stdout).Encode(&outcome))
}

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		names := strings.Join(slices.Sorted(maps.Keys(workloads)), "|")
		log.Printf("Usage: %s [OPTION]... %s|clean|lines", os.Args[0], names)
		log.Printf("Its topics' names start with %q, and `clean` deletes them. `lines` prints sample records.", topicPrefix)
		flag.PrintDefaults()
	}
	flag.Parse()
	name := flag.Arg(0)
	prepare, known := workloads[name]
	if flag.NArg() != 1 || !(known || name == "clean" || name == "lines") || *duration <= 0 || *rateScale <= 0 {
		flag.Usage()
		os.Exit(2)
	}
	if name == "lines" {
		printLogLines()
		return
	}
	log.SetPrefix(name + ": ")
	admin = newClient()
	if name == "clean" {
		deleteOwnTopics()
		return
	}

	load := prepare()
	if !*checkpoints {
		measure(load)
	}
	for *checkpoints && checkpoint("start") {
		must(flag.Set("duration", input.Text()+"s"))
		measure(load)
	}
	if load.close != nil {
		load.close()
	}
}
