package placement

import "time"

const (
	// minEvidence is several of the kernel's accounting ticks.
	minEvidence = 50 * time.Millisecond
	// halfLife is how much time in calls it takes for old behaviour to fade by half.
	halfLife = 5 * time.Second
)

// Profile learns whether a function's calls mostly compute or mostly wait. The zero value knows nothing.
type Profile struct{ busy, cpu time.Duration }

// Add records a replica's time in calls, on a CPU, and waiting for a CPU. The wait is left out,
// since it shows how crowded the node is and says nothing about the function.
func (p *Profile) Add(busy, cpu, cpuWait time.Duration) {
	p.busy += max(busy-cpuWait, cpu)
	p.cpu += cpu
	if p.busy > halfLife {
		p.busy, p.cpu = p.busy/2, p.cpu/2
	}
}

// CPUBound reports whether calls spend most of their time on a CPU. It is true
// until shown otherwise, which takes one report: a replica too few for that
// long costs less than a dozen that fight over two cores.
func (p Profile) CPUBound() bool { return !p.Known() || 2*p.cpu > p.busy }

// Known reports whether the profile has enough evidence to tell.
func (p Profile) Known() bool { return p.busy >= minEvidence }
