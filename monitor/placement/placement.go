// Package placement turns the numbers of replicas that functions want into pins
// and unpins on particular threads. [Plan] is pure, and does not change its input.
//
// When threads run short, min_replicas is served first, idle replicas are evicted
// coldest first, and busy functions share the rest evenly or, with fewer threads
// than functions, in turns.
package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// saturated is the CPU utilization from which a node has no CPU to give.
const saturated = 0.9

// Node is an executor that takes pins.
type Node struct {
	Name           string
	CPUs           int
	CPUUtilization float64
}

// Thread is a thread of a node.
type Thread struct {
	Node *Node
	ID   int
	Kind pb.ThreadKind
}

// Vacancy is a thread that no claim holds.
type Vacancy struct {
	Thread
	When Availability
}

// Availability is when a vacant thread can take a pin.
type Availability int

// The availabilities.
const (
	Now     Availability = iota
	Soon                 // Its replica is exiting.
	Later                // Its replica is finishing a call, or it has just refused a pin.
	Someday              // Its replica is in a long call.
)

// Replica is a ready or starting replica.
type Replica struct {
	ID uint64
	Thread
	Starting bool
	// Idle is how long it has had no call: zero during one, and while it starts.
	Idle time.Duration
	// CallAge is how long its current call has run.
	CallAge time.Duration
	// Blocked says that it is waiting for calls that it has made, so it uses no CPU and can take no more.
	Blocked bool
	// TurnOver says that it has been ready long enough to be worth its start-up.
	TurnOver bool
}

// Claim is a function version and the replicas that it wants.
type Claim struct {
	Function string
	Kind     pb.ThreadKind
	Replicas []Replica
	Want     int
	Reason   string
	Min      int
	// Deploying marks a new version, which may displace the old one whatever its Min. Past its first replica, it takes only free threads.
	Deploying bool
	// Beside names a function that it should share a node with, if any.
	Beside  string
	Profile Profile
	// Queued says that it has calls queued, so its replicas are not as idle as they look.
	Queued bool
	// LastPinned breaks ties, so that a thread freed for one function is not retaken by its last holder.
	LastPinned time.Time
}

// Pin asks for a new replica.
type Pin struct {
	Claim *Claim
	Thread
	Reason string
}

// Unpin asks for a replica to go.
type Unpin struct {
	Replica uint64
	Reason  string
	// For is the claim that it makes room for, if any.
	For *Claim
}

// Limit says why a claim gets fewer replicas than it wants.
type Limit struct {
	Claim  *Claim
	Reason string
	// Hopeless says that it has no replica, and that waiting will not bring one.
	Hopeless bool
}

// Actions is what to do now.
type Actions struct {
	Pins   []Pin
	Unpins []Unpin
	Limits []Limit
}

// share is a claim as the plan so far leaves it.
type share struct {
	*Claim
	replicas []Replica // Those that stay.
	coming   []Thread  // Pinned by this plan, or being freed for it.
}

func (s *share) size() int { return len(s.replicas) + len(s.coming) }

// essential reports whether the next replica is one that the function cannot do without.
func (s *share) essential() bool {
	return s.size() < s.Min || (s.coming == nil && !slices.ContainsFunc(s.replicas, func(r Replica) bool { return !r.Blocked }))
}

type planner struct {
	Actions
	shares    []*share
	vacancies []Vacancy
}

// Plan returns the actions that bring the claims nearest to what they want.
func Plan(claims []*Claim, vacancies []Vacancy) Actions {
	p := &planner{vacancies: slices.Clone(vacancies)}
	var needy []*share
	for _, claim := range claims {
		s := &share{Claim: claim, replicas: slices.Clone(claim.Replicas)}
		p.shares = append(p.shares, s)
		p.shrink(s)
		if s.size() < s.Want {
			needy = append(needy, s)
		}
	}
	// One replica at a time, so that the functions grow evenly.
	for len(needy) > 0 {
		s := slices.MinFunc(needy, byNeed)
		if !p.grow(s) || s.size() >= s.Want {
			needy = slices.DeleteFunc(needy, func(other *share) bool { return other == s })
		}
	}
	for _, s := range p.shares {
		p.gather(s)
	}
	return p.Actions
}

func byNeed(a, b *share) int {
	return cmp.Or(
		first(a.Deploying, b.Deploying),
		first(a.size() < a.Min, b.size() < b.Min),
		a.size()-b.size(),
		a.LastPinned.Compare(b.LastPinned),
	)
}

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// byExpendability puts the longest idle first, then those starting, then those in the youngest call.
func byExpendability(a, b Replica) int {
	return cmp.Or(cmp.Compare(b.Idle, a.Idle), first(a.Starting, b.Starting), cmp.Compare(a.CallAge, b.CallAge))
}

func (p *planner) shrink(s *share) {
	for len(s.replicas) > s.Want {
		r := slices.MinFunc(s.replicas, byExpendability)
		p.unpin(s, r, s.Reason, nil)
		when := Later
		if r.Idle > 0 || r.Starting {
			when = Soon
		}
		p.vacancies = append(p.vacancies, Vacancy{r.Thread, when})
	}
}

func (p *planner) unpin(s *share, r Replica, reason string, forClaim *Claim) {
	s.replicas = slices.DeleteFunc(s.replicas, func(other Replica) bool { return other.ID == r.ID })
	p.Unpins = append(p.Unpins, Unpin{r.ID, reason, forClaim})
}

// grow finds one more thread for s, by the least disruptive means, or records why there is none.
func (p *planner) grow(s *share) bool {
	spare := p.spareCPUs(s)
	needsCPU := s.Profile.CPUBound() && s.Kind == pb.CPU && !s.essential() && !s.Deploying
	barredByCPU := false
	fits := func(t Thread) bool {
		barred := t.Kind == s.Kind && needsCPU && (spare(t.Node) <= 0 || t.Node.CPUUtilization >= saturated)
		barredByCPU = barredByCPU || barred
		return t.Kind == s.Kind && !barred
	}
	take := func(when Availability) bool { return p.takeVacancy(s, when, fits, spare) }
	switch {
	case s.Deploying && s.size() > 0:
		return take(Now)
	case take(Now), take(Soon), p.evictIdle(s, fits), take(Later):
		return true
	case s.essential() && p.evictBusy(s, fits): // It must not starve behind one long call.
		return true
	case take(Someday), p.evictBusy(s, fits):
		return true
	}
	limit := p.explain(s)
	if barredByCPU && s.Profile.known() {
		limit.Reason = "it is CPU-bound, and every node's CPUs are saturated"
	} else if barredByCPU {
		limit.Reason = "no CPU is spare, and it has yet to show that its calls wait more than they compute"
	}
	p.Limits = append(p.Limits, limit)
	return false
}

// spareCPUs counts a node's CPUs that are left for s after its own replicas and
// the CPU-bound ones that are at work. Unlike a measurement, it sees those still to start.
func (p *planner) spareCPUs(s *share) func(*Node) int {
	taken := map[*Node]int{}
	for _, other := range p.shares {
		if other != s && (!other.Profile.CPUBound() || other.Kind != pb.CPU) {
			continue
		}
		for _, r := range other.replicas {
			if !r.Blocked && (other == s || r.Idle == 0) {
				taken[r.Node]++
			}
		}
		for _, t := range other.coming {
			taken[t.Node]++
		}
	}
	return func(n *Node) int { return n.CPUs - taken[n] }
}

// takeVacancy gives s a vacant thread beside its companion or else on the node with the most to spare, which spreads its replicas.
func (p *planner) takeVacancy(s *share, when Availability, fits func(Thread) bool, spare func(*Node) int) bool {
	best, wanted := -1, p.nodesToJoin(s)
	better := func(a, b *Node) bool {
		return cmp.Or(first(slices.Contains(wanted, a), slices.Contains(wanted, b)), spare(b)-spare(a)) < 0
	}
	for i, v := range p.vacancies {
		if v.When == when && fits(v.Thread) && (best < 0 || better(v.Node, p.vacancies[best].Node)) {
			best = i
		}
	}
	if best < 0 {
		return false
	}
	t := p.vacancies[best].Thread
	p.vacancies = slices.Delete(p.vacancies, best, best+1)
	s.coming = append(s.coming, t)
	if when == Now {
		p.Pins = append(p.Pins, Pin{s.Claim, t, s.Reason})
	}
	return true
}

func (p *planner) explain(s *share) Limit {
	threads, yielding := 0, false
	for _, other := range p.shares {
		if other.Kind == s.Kind {
			threads += other.size()
			yielding = yielding || (other != s && other.size() > 0 && (other.Deploying || other.size() > other.Min))
		}
	}
	limit := Limit{Claim: s.Claim, Hopeless: s.size() == 0 && !yielding}
	flag := map[pb.ThreadKind]string{pb.CPU: "--threads", pb.GPU: "--gpus"}[s.Kind]
	switch {
	case threads == 0:
		limit.Reason = fmt.Sprintf("no executor with a %s thread is up; start one, or the cluster, with %s", s.Kind.Word(), flag)
	case limit.Hopeless:
		limit.Reason = fmt.Sprintf("min_replicas of other functions hold every %s thread (%d); lower those, or add threads with %s", s.Kind.Word(), threads, flag)
	default:
		limit.Reason = fmt.Sprintf("every %s thread (%d) is in use; add threads with %s", s.Kind.Word(), threads, flag)
	}
	return limit
}
