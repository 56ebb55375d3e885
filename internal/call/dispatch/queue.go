package dispatch

import (
	"cmp"
	"time"
)

// maxCharge is the most that one call costs its lane, so that a lane of slow calls never waits long for its turn.
const maxCharge = time.Second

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
	case c.request.Exclusive:
		return aloneLane
	case c.job != nil:
		return jobLane
	}
	return plainLane
}

// queue is the calls of one function that wait for a replica. While plain calls
// and jobs both wait, each kind gets half of the replicas' time.
type queue struct {
	calls   [lanes]line
	jobs    [lanes]int // How many of those calls are jobs, and not steps.
	weight  int        // How many calls they stand for, since a run is many.
	meanRun [lanes]time.Duration
	// jobsLead is how much more time jobs have been given than plain calls. It is negative if they have had less.
	jobsLead time.Duration
}

func (q *queue) len() int {
	return q.calls[plainLane].len + q.calls[jobLane].len + q.calls[aloneLane].len
}

// wait returns how long the oldest call of a lane has waited, or zero if the lane is empty.
func (q *queue) wait(l lane) time.Duration {
	if oldest := q.calls[l].oldest; oldest != nil {
		return time.Since(oldest.arrived)
	}
	return 0
}

// add puts a call in its place by age.
func (q *queue) add(c *call) {
	q.calls[c.lane()].add(c)
	q.count(c, 1)
}

// remove takes out a call that is in the queue.
func (q *queue) remove(c *call) {
	q.calls[c.lane()].remove(c)
	q.count(c, -1)
}

// removeFunc removes the calls that match.
func (q *queue) removeFunc(match func(*call) bool) {
	for l := range lanes {
		for _, c := range q.calls[l].all {
			if match(c) {
				q.remove(c)
			}
		}
	}
}

func (q *queue) count(c *call, change int) {
	q.weight += change * int(max(1, c.request.Run))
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

// charge records that a lane is given a turn. The cost is the lane's usual run
// time and not the call's own, so a call that hangs costs its lane no more than any other.
func (q *queue) charge(l lane) {
	// A lane may catch up at any time, but gets ahead only of one that is waiting.
	minLead, maxLead := min(q.jobsLead, 0), max(q.jobsLead, 0)
	if q.calls[plainLane].len > 0 && q.calls[jobLane].len > 0 {
		minLead, maxLead = -maxCharge, maxCharge
	}
	switch cost := cmp.Or(q.usualRunTime(l), time.Microsecond); l {
	case jobLane:
		q.jobsLead = min(q.jobsLead+cost, maxLead)
	case plainLane:
		q.jobsLead = max(q.jobsLead-cost, minLead)
	default:
	}
}

// usualRunTime returns the mean of a lane's run times. If the lane has none yet, it returns another lane's mean, or zero.
func (q *queue) usualRunTime(l lane) time.Duration {
	return cmp.Or(q.meanRun[l], q.meanRun[plainLane], q.meanRun[jobLane])
}

// observe records how long a call of a lane has run.
func (q *queue) observe(l lane, run time.Duration) {
	run = min(run, maxCharge)
	mean := cmp.Or(q.meanRun[l], run)
	q.meanRun[l] = mean + (run-mean)/8
}
