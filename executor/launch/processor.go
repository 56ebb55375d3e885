package launch

import (
	"runtime"
	"sync"
)

// spareProcessor counts the callers of borrowProcessor that have not given it back.
var spareProcessor struct {
	sync.Mutex
	borrowers int
}

// borrowProcessor gives the Go runtime one more processor until giveBack is called.
// Unpacking a bundle and starting a process each occupy a processor for milliseconds,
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
