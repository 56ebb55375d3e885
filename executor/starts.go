package executor

import (
	"context"
	"time"

	"github.com/hotpin/hotpin/executor/worker"
)

const (
	// startSample is how often a loading worker is looked at, and longestStartTurn how long it may keep others waiting.
	startSample      = 20 * time.Millisecond
	longestStartTurn = time.Second
)

// startTiming is how a start differed from a lone, cold one, which is what the monitor learns from.
type startTiming struct {
	waited time.Duration // For a turn.
	saved  time.Duration // By a template.
}

// startTurns has a place for each CPU. Workers that load in turn are ready one
// after another, where a crowd that shared the CPUs would all be ready last.
type startTurns chan struct{}

// start waits for a turn, and returns how long that took. The turn lasts while the worker computes, until loading ends.
func (t startTurns) start(loading context.Context, start func() (worker.Process, error)) (time.Duration, error) {
	asked := time.Now()
	select {
	case t <- struct{}{}:
	case <-loading.Done():
		return 0, context.Cause(loading)
	}
	waited := time.Since(asked)
	process, err := start()
	go func() {
		defer func() { <-t }()
		if err == nil {
			awaitPause(loading, process)
		}
	}()
	return waited, err
}

// awaitPause returns once a worker spends its time on something other than a CPU, such as a download.
func awaitPause(loading context.Context, process worker.Process) {
	var before worker.CPUTime
	for range longestStartTurn / startSample {
		select {
		case <-time.After(startSample):
		case <-loading.Done():
			return
		}
		wantsCPU := process.WantsCPU()
		now, _, err := process.Usage()
		if err != nil || (!wantsCPU && now.Running+now.Waiting-before.Running-before.Waiting < startSample/4) {
			return
		}
		before = now
	}
}
