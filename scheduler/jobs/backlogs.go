package jobs

import (
	"maps"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// idleSurveyInterval is the time between surveys when no job is known to wait.
	// Those surveys find the jobs that other schedulers accepted and cannot run, or left behind.
	idleSurveyInterval = time.Second
	// busySurveyInterval applies while there is a backlog, since the monitor acts on its size.
	busySurveyInterval = 100 * time.Millisecond
	// surveyCooldown spares a slow store. After a survey there is none for this many times as long as it took, up to idleSurveyInterval.
	surveyCooldown = 10
)

// backlogs is what a scheduler knows of the jobs that wait in storage. A claim reads only
// the queues that are known to hold jobs, so its cost does not grow with the number
// of functions. Now and then a claim is a survey, which looks at every queue.
type backlogs struct {
	known map[string]dispatch.Backlog
	stale map[string]struct{} // The functions that may have gained jobs since they were last asked about.

	surveyAt      time.Time // When the next survey is due.
	cooldownUntil time.Time
}

func newBacklogs() backlogs {
	return backlogs{known: map[string]dispatch.Backlog{}, stale: map[string]struct{}{}}
}

// touch makes the next claim read a function's queue.
func (b *backlogs) touch(function string) { b.stale[function] = struct{}{} }

// surveyBy asks for a survey by some time, or as soon after it as the cooldown allows.
func (b *backlogs) surveyBy(at time.Time) {
	if at.Before(b.surveyAt) {
		b.surveyAt = at
	}
}

func (b *backlogs) untilSurvey(now time.Time) time.Duration {
	return max(b.surveyAt.Sub(now), b.cooldownUntil.Sub(now))
}

// newClaim returns a claim on the queues that are worth reading, given how many jobs of each function could start.
func (b *backlogs) newClaim(capacity map[string]uint32, now time.Time) *pb.ClaimJobs {
	claim := &pb.ClaimJobs{Capacity: maps.Clone(capacity), AllBacklogs: b.untilSurvey(now) <= 0}
	if claim.AllBacklogs {
		b.surveyAt = now.Add(awake.Align(idleSurveyInterval))
	} else {
		maps.DeleteFunc(claim.Capacity, func(function string, slots uint32) bool { return slots == 0 || b.known[function].Jobs == 0 })
	}
	for function := range b.stale {
		claim.Capacity[function] = capacity[function]
	}
	clear(b.stale)
	return claim
}

// update records the answer to a claim that was sent at some time.
func (b *backlogs) update(claim *pb.ClaimJobs, claimed *pb.ClaimedJobs, sent, now time.Time) {
	if claim.AllBacklogs {
		clear(b.known)
		b.cooldownUntil = now.Add(min(surveyCooldown*now.Sub(sent), idleSurveyInterval))
	}
	for function := range claim.Capacity {
		delete(b.known, function)
	}
	for function, jobs := range claimed.Backlog {
		b.known[function] = dispatch.Backlog{Jobs: jobs, Age: time.Duration(claimed.AgeMicros[function]) * time.Microsecond}
	}
	if len(b.known) > 0 {
		b.surveyBy(now.Add(busySurveyInterval))
	}
	if claimed.NextDue != nil {
		b.surveyBy(now.Add(claimed.NextDue.AsDuration()))
	}
}

// reset forgets every backlog when storage does not answer, since jobs that cannot be claimed need no replica. The next claim is a survey.
func (b *backlogs) reset(now time.Time) {
	clear(b.known)
	b.surveyAt, b.cooldownUntil = now, now
}
