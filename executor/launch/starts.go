package launch

import (
	"context"
	"time"

	"github.com/hotpin/hotpin/executor/worker"
)

const (
	// loadPoll is how often a loading worker is checked for being idle.
	loadPoll = 20 * time.Millisecond
	// maxSlotTime is how long a loading worker may keep others waiting.
	maxSlotTime = time.Second
)

// startSlots is a semaphore with a slot for each CPU. Workers that load in turn are ready
// one after another, whereas workers that all shared the CPUs would all be ready last.
type startSlots chan struct{}

// start waits for a slot, starts a process, and returns how long it waited.
// The process keeps the slot until it stops computing or the loading context ends.
func (s startSlots) start(loading context.Context, start func() (worker.Process, error)) (time.Duration, error) {
	asked := time.Now()
	select {
	case s <- struct{}{}:
	case <-loading.Done():
		return 0, context.Cause(loading)
	}
	waited := time.Since(asked)
	process, err := start()
	go func() {
		defer func() { <-s }()
		if err == nil {
			awaitIdle(loading, process)
		}
	}()
	return waited, err
}

// awaitIdle returns once a worker spends its time on something other than a CPU, such as a download.
func awaitIdle(loading context.Context, process worker.Process) {
	var before worker.CPUTime
	for range maxSlotTime / loadPoll {
		select {
		case <-time.After(loadPoll):
		case <-loading.Done():
			return
		}
		wantsCPU := process.WantsCPU()
		now, _, err := process.Usage()
		if err != nil || (!wantsCPU && now.Running+now.Waiting-before.Running-before.Waiting < loadPoll/4) {
			return
		}
		before = now
	}
}
