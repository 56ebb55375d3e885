// Package simulate replays a trace in virtual time, under hotpin's own policies
// or a model of another system's. docs/simulation.md describes the model.
package simulate

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/internal/simulate/trace"
)

// Settings describe the cluster and every function in it.
type Settings struct {
	Startup time.Duration
	// TargetWait is the longest that a call may wait and not be late.
	TargetWait time.Duration
	// Price is what a late call costs, in replica-seconds.
	Price float64
	// Threads is how many replicas there can be in all. Zero is no limit.
	Threads int
	// Cloud, if set, is where the threads come from instead.
	Cloud *Cloud
	// These three are options of each function, which only hotpin's policies read.
	MinReplicas, MaxReplicas int
	IdleTimeout              *time.Duration
}

func (s Settings) unlimited() bool { return s.Threads == 0 && s.Cloud == nil }

// Result is how a policy did.
type Result struct {
	Name           string  `json:"name"`
	Calls          int     `json:"calls"`
	ReplicaSeconds float64 `json:"replica_seconds"`
	LateShare      float64 `json:"late_share"`
	P99WaitSeconds float64 `json:"p99_wait_seconds"`
	// Starts is how many replicas were started.
	Starts int `json:"starts"`
	// Spending is nil unless the run had a cloud. It is embedded so that its fields appear beside the others in JSON.
	*Spending
	Timeline []Sample `json:"-"`
}

// Run replays functions' calls under one of the [Policies].
// Any limit on threads must have room for every function's minimum.
func Run(functions []trace.Function, policy string, s Settings) Result {
	// With no limit, functions do not affect each other, and each is quicker to run alone.
	groups := [][]trace.Function{functions}
	if s.unlimited() {
		groups = slices.Collect(slices.Chunk(functions, 1))
	}
	worlds := make([]*world, len(groups))
	inParallel := func(do func(i int)) {
		var all errgroup.Group
		all.SetLimit(runtime.GOMAXPROCS(0))
		for i := range groups {
			all.Go(func() error { do(i); return nil })
		}
		_ = all.Wait()
	}
	span := spanOf(functions)
	inParallel(func(i int) {
		worlds[i] = newWorld(groups[i], policy, s, span)
		worlds[i].runCalls()
	})
	var end time.Duration // Every function pays until the last call of any has ended.
	for _, w := range worlds {
		end = max(end, w.now)
	}
	inParallel(func(i int) { worlds[i].runUntil(end) })

	total := newStats(span)
	for _, w := range worlds {
		total.add(w.stats)
	}
	result := total.result(policy, s.TargetWait)
	if s.Cloud != nil {
		result.Spending = worlds[0].pools.spending()
	}
	return result
}

// spanOf returns how long a trace would take if no call waited.
func spanOf(functions []trace.Function) (span time.Duration) {
	for _, f := range functions {
		for _, c := range f.Calls {
			span = max(span, c.Arrival+c.Duration)
		}
	}
	return span
}
