package monitor

import "time"

const (
	// planShare is how many parts of the time there are for each that goes to planning.
	planShare = 4
	// paceCredit is how much quiet time can be saved up. A small cluster's plans never spend it, so they never wait for a timer.
	paceCredit = 100 * time.Millisecond
)

// pace spaces plans in proportion to the time that they take. A plan looks at every
// thread, and a large cluster always has another report waiting, so with a plan after
// each batch the core would do little else, and acks would queue behind it.
// The zero value allows a plan at once.
type pace struct{ next time.Time }

// wait is how long the next plan must be put off, if it is above zero.
func (p *pace) wait(now time.Time) time.Duration { return p.next.Sub(now) }

// planned charges for a plan.
func (p *pace) planned(began, ended time.Time) {
	owed := max(p.wait(began), -paceCredit) + (planShare-1)*ended.Sub(began)
	p.next = ended.Add(min(owed, longestSleep)) // A plan also looks long if the process was frozen in it.
}
