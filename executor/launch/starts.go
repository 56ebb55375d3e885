package launch

import (
	"context"
	"runtime"
	"sync"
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

// acquire waits for a slot, and returns how long it waited.
func (s startSlots) acquire(ctx context.Context) (time.Duration, error) {
	asked := time.Now()
	select {
	case s <- struct{}{}:
		return time.Since(asked), nil
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (s startSlots) release() { <-s }

// releaseWhenIdle keeps a slot until loading ends, or the process spends its time on something other than a CPU, such as a download.
func (s startSlots) releaseWhenIdle(loading context.Context, process worker.Process) {
	defer s.release()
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

// spareProcessor counts the callers of borrowProcessor that have not given it back.
var spareProcessor struct {
	sync.Mutex
	borrowers int
}

// borrowProcessor gives the Go runtime one more processor until giveBack is called.
// Copying a bundle and starting a process each occupy a processor for milliseconds,
// and on a small machine the executor has no other with which to serve calls.
func borrowProcessor() (giveBack func()) {
	count := func(change int) {
		spareProcessor.Lock()
		defer spareProcessor.Unlock()
		before := spareProcessor.borrowers
		if spareProcessor.borrowers += change; before == 0 || spareProcessor.borrowers == 0 {
			runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + change)
		}
	}
	count(1)
	return func() { count(-1) }
}
