package dispatch

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// longestCharge is the most that one call costs its lane, so that a lane of slow calls never waits long for its turn.
const longestCharge = time.Second

// lane is a kind of call that is queued apart, so that no kind can starve another.
type lane int

const (
	plainLane lane = iota
	jobLane        // Jobs, and the steps of jobs.
	aloneLane      // Calls of either kind that need a replica to themselves.
	lanes
)

func (c *call) lane() lane {
	switch {
	case c.Alone:
		return aloneLane
	case c.job != nil:
		return jobLane
	}
	return plainLane
}

// queue is the calls of one function that wait for a replica. While plain calls
// and jobs both wait, each kind gets half of the replicas' time.
type queue struct {
	calls   [lanes][]*call // Oldest first.
	jobs    [lanes]int     // How many of those calls are jobs, and not steps.
	meanRun [lanes]time.Duration
	// jobsLead is how much more time jobs have been given than plain calls. It is negative if they have had less.
	jobsLead time.Duration
}

func (q *queue) len() int {
	return len(q.calls[plainLane]) + len(q.calls[jobLane]) + len(q.calls[aloneLane])
}

func (q *queue) all() iter.Seq[*call] { return slices.Values(slices.Concat(q.calls[:]...)) }

// wait returns how long the oldest call of a lane has waited, or zero if the lane is empty.
func (q *queue) wait(l lane) time.Duration {
	if len(q.calls[l]) == 0 {
		return 0
	}
	return time.Since(q.calls[l][0].arrived)
}

// add puts a call in its place by age.
func (q *queue) add(c *call) {
	calls := &q.calls[c.lane()]
	place := len(*calls)
	if place > 0 && c.arrived.Before((*calls)[place-1].arrived) {
		place, _ = slices.BinarySearchFunc(*calls, c.arrived, func(other *call, t time.Time) int { return other.arrived.Compare(t) })
	}
	*calls = slices.Insert(*calls, place, c)
	q.count(c, 1)
}

// remove reports false if the call is not queued.
func (q *queue) remove(c *call) bool {
	calls := &q.calls[c.lane()]
	i := slices.Index(*calls, c)
	if i < 0 {
		return false
	}
	copy((*calls)[1:], (*calls)[:i]) // It is nearly always the first, so the front closes the gap.
	(*calls)[0], *calls = nil, (*calls)[1:]
	q.count(c, -1)
	return true
}

// removeAll removes and returns the calls that match.
func (q *queue) removeAll(match func(*call) bool) (removed []*call) {
	for l := range lanes {
		q.calls[l] = slices.DeleteFunc(q.calls[l], func(c *call) bool {
			if !match(c) {
				return false
			}
			removed = append(removed, c)
			q.count(c, -1)
			return true
		})
	}
	return removed
}

func (q *queue) count(c *call, change int) {
	if c.isJob() {
		q.jobs[c.lane()] += change
	}
}

// inTurn returns the lanes in the order in which they are offered a free replica.
func (q *queue) inTurn() [lanes]lane {
	if q.jobsLead > 0 {
		return [...]lane{aloneLane, plainLane, jobLane}
	}
	return [...]lane{aloneLane, jobLane, plainLane}
}

// charge notes that a lane is given a turn. It goes by the lane's usual run
// time and not by the call's own, so a call that hangs costs its lane no more.
func (q *queue) charge(l lane) {
	// A lane may catch up at any time, but gets ahead only of one that is waiting.
	least, most := min(q.jobsLead, 0), max(q.jobsLead, 0)
	if len(q.calls[plainLane]) > 0 && len(q.calls[jobLane]) > 0 {
		least, most = -longestCharge, longestCharge
	}
	switch cost := cmp.Or(q.meanRun[l], q.meanRun[plainLane], q.meanRun[jobLane], time.Microsecond); l {
	case jobLane:
		q.jobsLead = min(q.jobsLead+cost, most)
	case plainLane:
		q.jobsLead = max(q.jobsLead-cost, least)
	default:
	}
}

// learn takes in how long a call of a lane has run.
func (q *queue) learn(l lane, run time.Duration) {
	run = min(run, longestCharge)
	mean := cmp.Or(q.meanRun[l], run)
	q.meanRun[l] = mean + (run-mean)/8
}
