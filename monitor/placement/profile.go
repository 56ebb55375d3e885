package placement

import "time"

const (
	// enoughEvidence is several of the kernel's accounting ticks.
	enoughEvidence = 50 * time.Millisecond
	// profileMemory is how much work it takes for old behaviour to fade by half.
	profileMemory = 5 * time.Second
)

// Profile learns whether a function computes or waits. The zero value knows nothing.
type Profile struct{ busy, cpu time.Duration }

// Add takes a replica's time in calls, on a CPU, and waiting for one. The wait
// is left out, since it says how crowded the node is and nothing of the function.
func (p *Profile) Add(busy, cpu, cpuWait time.Duration) {
	p.busy += max(busy-cpuWait, cpu)
	p.cpu += cpu
	if p.busy > profileMemory {
		p.busy, p.cpu = p.busy/2, p.cpu/2
	}
}

// CPUBound reports whether calls spend most of their time on a CPU. It is true
// until shown otherwise, which takes one report: a replica too few for that
// long costs less than a dozen that fight over two cores.
func (p Profile) CPUBound() bool { return !p.Known() || 2*p.cpu > p.busy }

// Known reports whether it has seen enough to tell.
func (p Profile) Known() bool { return p.busy >= enoughEvidence }
