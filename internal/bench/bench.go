// Package bench measures the call path on this machine, beside a bare ZeroMQ echo.
package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
)

// These define the measurement, which is the same for every path.
const (
	Rounds      = 5
	PayloadSize = 64
	InFlight    = client.MapCalls
	Replicas    = 2

	// DefaultCalls is how many calls a round times together.
	DefaultCalls = 150_000
	// callsPerRoundTrip sets how many calls a round times one by one: one for each this many that it times together.
	callsPerRoundTrip = 75
)

// Report is what was measured.
type Report struct {
	BareEcho Speed `json:"bare_echo"`
	// Scheduler is the speed of a Go client that sends every call through a scheduler.
	Scheduler Speed `json:"scheduler"`
	// Direct is the speed of a Go client with its default settings, which takes the shortest path that it can.
	Direct Speed `json:"direct"`
	// StartSeconds is how long `up -d` took.
	StartSeconds float64 `json:"start_seconds"`
	Idle         Cost    `json:"idle"`
}

// Speed is one path's medians over the rounds.
type Speed struct {
	P50Micros      float64 `json:"p50_us"`
	CallsPerSecond float64 `json:"calls_per_second"`
}

// exchange makes count calls that each return payload, with up to inFlight of them unanswered at once.
type exchange func(payload []byte, count, inFlight int) error

// Run starts a cluster and an echo server of its own, measures them, and stops them.
// calls is the number of calls in a round. Run passes step a description of each part before it begins.
func Run(ctx context.Context, calls int, step func(what string)) (report Report, err error) {
	dir, err := os.MkdirTemp("", "hotpin-bench")
	if err != nil {
		return report, err
	}
	defer os.RemoveAll(dir)

	step("starting a cluster")
	cluster, err := startCluster(ctx, home.Dir(dir))
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, cluster.stop(ctx)) }()
	report.StartSeconds = math.Round(1000*cluster.startTime.Seconds()) / 1000

	step("watching it idle")
	sampleTime := idleSampleTime
	if calls < DefaultCalls { // A quicker and rougher run was asked for.
		sampleTime /= 5
	}
	if report.Idle, err = cluster.idleCost(ctx, sampleTime); err != nil {
		return report, err
	}
	bare, stopEcho, err := startEcho(ctx)
	if err != nil {
		return report, err
	}
	defer stopEcho()

	speeds, err := compare(calls, step, bare.Exchange, callNoop(ctx, cluster.viaScheduler), callNoop(ctx, cluster.client))
	if err != nil {
		return report, err
	}
	report.BareEcho, report.Scheduler, report.Direct = speeds[0], speeds[1], speeds[2]
	return report, nil
}

// compare interleaves the paths' rounds, so that a noisy moment falls on all of them alike.
func compare(calls int, step func(string), paths ...exchange) ([]Speed, error) {
	payload := bytes.Repeat([]byte{'x'}, PayloadSize)
	for _, path := range paths {
		if err := path(payload, calls/10, InFlight); err != nil { // Warm the path up.
			return nil, err
		}
	}
	latencies, rates := make([][]float64, len(paths)), make([][]float64, len(paths))
	for round := range Rounds {
		step(fmt.Sprintf("round %d of %d", round+1, Rounds))
		for i, path := range paths {
			speed, err := measure(path, payload, calls)
			if err != nil {
				return nil, err
			}
			latencies[i], rates[i] = append(latencies[i], speed.P50Micros), append(rates[i], speed.CallsPerSecond)
		}
	}
	speeds := make([]Speed, len(paths))
	for i := range paths {
		speeds[i] = Speed{math.Round(10*median(latencies[i])) / 10, math.Round(median(rates[i]))}
	}
	return speeds, nil
}

func measure(path exchange, payload []byte, calls int) (Speed, error) {
	micros := make([]float64, max(1, calls/callsPerRoundTrip))
	for i := range micros {
		start := time.Now()
		if err := path(payload, 1, 1); err != nil {
			return Speed{}, err
		}
		micros[i] = float64(time.Since(start)) / float64(time.Microsecond)
	}
	start := time.Now()
	err := path(payload, calls, InFlight)
	return Speed{median(micros), float64(calls) / time.Since(start).Seconds()}, err
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
