// What a run did, and how long each operation took. Any goroutine may add to it.

package main

import (
	"log"
	"slices"
	"sync"
	"time"
)

type result struct {
	// An operation is a record, or a request in the workloads that move no records.
	Operations int64 `json:"operations"`
	// These are the keys and values, before compression.
	RecordBytes int64              `json:"record_bytes"`
	OfferedRate float64            `json:"offered_per_s,omitempty"`
	Seconds     float64            `json:"seconds"`
	CPUSeconds  float64            `json:"cpu_seconds"`
	LatencyMs   map[string]float64 `json:"latency_ms"`

	lock      sync.Mutex
	latencies []time.Duration
}

// add counts operations that have just ended, and that were due to start at `due`.
func (r *result) add(due time.Time, operations, recordBytes int64) {
	latency := time.Since(due)
	r.lock.Lock()
	defer r.lock.Unlock()
	r.Operations += operations
	r.RecordBytes += recordBytes
	r.latencies = append(r.latencies, latency)
}

func (r *result) summarise() {
	if len(r.latencies) == 0 {
		log.Fatal("the run was too short for a single operation")
	}
	slices.Sort(r.latencies)
	r.LatencyMs = map[string]float64{}
	for name, perMille := range map[string]int{"p50": 500, "p99": 990, "p999": 999, "max": 1000} {
		rank := (len(r.latencies)*perMille + 999) / 1000
		r.LatencyMs[name] = r.latencies[rank-1].Seconds() * 1000
	}
}

// repeat makes a run in which each of `clients` starts a step as soon as its last one has ended. A
// step returns its operations and record bytes.
func repeat(clients int, step func(client int) (int64, int64)) func(*result) {
	return func(outcome *result) {
		deadline := time.Now().Add(*duration)
		inParallel(clients, func(client int) {
			for began := time.Now(); began.Before(deadline); began = time.Now() {
				operations, recordBytes := step(client)
				outcome.add(began, operations, recordBytes)
			}
		})
	}
}

func inParallel(count int, work func(index int)) {
	var group sync.WaitGroup
	for index := range count {
		group.Go(func() { work(index) })
	}
	group.Wait()
}
