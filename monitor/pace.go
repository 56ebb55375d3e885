package monitor

import "time"

const (
	// planShare limits planning to one part in so many of the time.
	planShare = 4
	// maxSavedTime is how much quiet time can be saved up for later plans. A small cluster never uses it all, so its plans never wait.
	maxSavedTime = 100 * time.Millisecond
)

// pacer spaces plans in proportion to the time that they take. A plan looks at every
// thread, and a large cluster always has another report waiting, so with a plan after
// each batch the core would do little else, and acks would queue behind it.
// The zero value allows a plan at once.
type pacer struct{ next time.Time }

// wait returns how long the next plan must be put off. It may be negative.
func (p *pacer) wait(now time.Time) time.Duration { return p.next.Sub(now) }

// planned notes the time that a plan took.
func (p *pacer) planned(began, ended time.Time) {
	pause := max(p.wait(began), -maxSavedTime) + (planShare-1)*ended.Sub(began)
	p.next = ended.Add(min(pause, maxStepInterval)) // A plan also looks long if the process was frozen in it.
}
