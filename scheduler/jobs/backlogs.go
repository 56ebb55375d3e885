package jobs

import (
	"maps"
	"time"

	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// idleSurvey finds the jobs that other schedulers took in and cannot run, or left behind.
	idleSurvey = time.Second
	// busySurvey is for a backlog, whose size the monitor acts on.
	busySurvey = 100 * time.Millisecond
	// surveyRest is how many times its own length a survey is followed by none, up to idleSurvey.
	surveyRest = 10
)

// backlogs is what a scheduler knows of the jobs that wait in storage. A claim reads only
// the queues that are known to hold jobs, so its cost does not grow with the number
// of functions. Now and then a claim is a survey, which looks at every queue.
type backlogs struct {
	known map[string]dispatch.Backlog
	stale map[string]struct{} // The functions that may have gained jobs since they were last asked about.

	surveyAt  time.Time
	restUntil time.Time
}

func newBacklogs() backlogs {
	return backlogs{known: map[string]dispatch.Backlog{}, stale: map[string]struct{}{}}
}

// touch has the next claim read a function's queue.
func (b *backlogs) touch(function string) { b.stale[function] = struct{}{} }

// surveyBy has a survey made by some time, or as soon after it as the last one's rest allows.
func (b *backlogs) surveyBy(at time.Time) {
	if at.Before(b.surveyAt) {
		b.surveyAt = at
	}
}

func (b *backlogs) untilSurvey(now time.Time) time.Duration {
	return max(b.surveyAt.Sub(now), b.restUntil.Sub(now))
}

// ask returns a claim on the queues that are worth reading, given the room for each function's jobs.
func (b *backlogs) ask(room map[string]uint32, now time.Time) *pb.Claim {
	claim := &pb.Claim{Room: maps.Clone(room), Survey: b.untilSurvey(now) <= 0}
	if claim.Survey {
		b.surveyAt = now.Add(idleSurvey)
	} else {
		maps.DeleteFunc(claim.Room, func(function string, slots uint32) bool { return slots == 0 || b.known[function].Jobs == 0 })
	}
	for function := range b.stale {
		claim.Room[function] = room[function]
	}
	clear(b.stale)
	return claim
}

// learn takes in the answer to a claim that was sent at some time.
func (b *backlogs) learn(claim *pb.Claim, claimed *pb.Claimed, sent, now time.Time) {
	if claim.Survey {
		clear(b.known)
		b.restUntil = now.Add(min(surveyRest*now.Sub(sent), idleSurvey))
	}
	for function := range claim.Room {
		delete(b.known, function)
	}
	for function, jobs := range claimed.Backlog {
		b.known[function] = dispatch.Backlog{Jobs: jobs, Age: time.Duration(claimed.AgeMicros[function]) * time.Microsecond}
	}
	if len(b.known) > 0 {
		b.surveyBy(now.Add(busySurvey))
	}
	if claimed.NextDue != nil {
		b.surveyBy(now.Add(claimed.NextDue.AsDuration()))
	}
}

// lose forgets everything when storage does not answer, since its jobs then ask for no replica. A survey follows soon.
func (b *backlogs) lose(now time.Time) {
	clear(b.known)
	b.surveyAt, b.restUntil = now, now
}
