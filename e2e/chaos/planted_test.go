//go:build chaos

package chaos

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

// Each history is of one job, which is submitted at second 10 and is seen to have ended at second 30.
func TestTheCheckerDecidesEachPlantedHistory(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	fault := func(e effect, from, to int64) event { return event{span{at(from), at(to)}, e} }
	began := func(a act, second int64) run { return run{act: a, began: at(second)} }
	answered := func(second int64) run { return run{act: answer, began: at(second), ended: at(second)} }
	refused := run{act: nest, began: at(12), ended: at(13), raised: true}
	purged := &withdrawal{span: span{at(14), at(15)}, code: pb.ErrCancelled, waiting: 1}
	deleted := &withdrawal{span: span{at(14), at(15)}, code: pb.ErrNotFound, running: 1}

	for _, c := range []struct {
		name       string
		victim     *testFunction
		runs       []run
		beside     []run // Those of another job of the same function.
		events     timeline
		withdrawal *withdrawal
		code       pb.ErrorCode // Zero if it has its right result.
		want       promise
	}{
		{name: "a result needs a run", victim: once, want: ownOutcome},
		{name: "a job may not vanish", victim: once, code: pb.ErrNotFound, want: keepsJobs},
		{name: "no fault excuses load_failed", victim: once, events: timeline{fault(loss, 11, 29)}, code: pb.ErrLoadFailed, want: ownOutcome},
		{name: "no fault excuses unavailable", victim: once, events: timeline{fault(loss, 11, 29)}, code: pb.ErrUnavailable, want: ownOutcome},
		{name: "a job that waited did not time out", victim: timed, code: pb.ErrTimedOut, want: ownOutcome},

		{name: "a loss may spend a retry", victim: timed, events: timeline{fault(loss, 11, 12), fault(loss, 13, 14)}, code: pb.ErrCrashed},
		{name: "a loss spends only one", victim: timed, events: timeline{fault(loss, 11, 29)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "an earlier loss spends none", victim: once, events: timeline{fault(loss, 1, 9)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "an outage spends none", victim: once, events: timeline{fault(outage, 11, 29)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "a loss does not end a later run", victim: once, runs: []run{answered(20)}, events: timeline{fault(loss, 11, 12)}, code: pb.ErrCrashed, want: ownOutcome},

		{name: "an input that crashes has all its retries", victim: timed, runs: []run{began(crash, 11)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "an input that crashes has no more", victim: timed, runs: []run{began(crash, 11), began(crash, 12), began(crash, 13)}, code: pb.ErrCrashed, want: jobRepeats},
		{name: "another's crash may repeat a run", victim: pooled, runs: []run{began(answer, 11), answered(13)}, beside: []run{began(crash, 12)}},
		{name: "but not in a worker that is not shared", victim: timed, runs: []run{began(answer, 11), answered(13)}, beside: []run{began(crash, 12)}, want: jobRepeats},
		{name: "another's crash ends no job", victim: pooled, runs: []run{began(answer, 11), began(answer, 13)}, beside: []run{began(crash, 12), began(crash, 14)}, code: pb.ErrCrashed, want: ownOutcome},

		{name: "a cut spends no retry", victim: timed, runs: []run{began(crash, 11), began(hang, 12), answered(25)}, events: timeline{fault(drain, 13, 20)}},
		{name: "a cut ends no job that has retries", victim: timed, runs: []run{began(crash, 11), began(hang, 12)}, events: timeline{fault(drain, 13, 20)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "a cut may end a job with none", victim: once, runs: []run{began(hang, 12)}, events: timeline{fault(drain, 13, 20)}, code: pb.ErrCrashed},
		{name: "but not one that had yet to start", victim: once, events: timeline{fault(drain, 13, 20), fault(pause, 21, 25)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "nor one that ended in time", victim: once, runs: []run{answered(14)}, events: timeline{fault(drain, 13, 20)}, code: pb.ErrCrashed, want: ownOutcome},
		{name: "a job with none never runs twice", victim: once, runs: []run{began(hang, 12), answered(25)}, events: timeline{fault(drain, 13, 20), fault(loss, 13, 20)}, want: jobRepeats},

		{name: "a full store may fail a job's request", victim: parents, runs: []run{refused}, events: timeline{fault(shortage, 11, 14)}, code: pb.ErrRaised},
		{name: "a graceful stop may not", victim: parents, runs: []run{refused}, events: timeline{fault(drain, 11, 20), fault(handover, 11, 14)}, code: pb.ErrRaised, want: ownOutcome},

		{name: "a purge ends a job", victim: once, withdrawal: purged, code: pb.ErrCancelled},
		{name: "a job that it counted does not run", victim: once, runs: []run{answered(20)}, withdrawal: purged, code: pb.ErrCancelled, want: withdrawsAtOnce},
		{name: "a running job may outlast a delete", victim: once, runs: []run{answered(16)}, withdrawal: deleted},
		{name: "but not on the new code", victim: once, runs: []run{{act: answer, code: newCode, began: at(16), ended: at(16)}}, withdrawal: deleted, want: staysDeleted},
	} {
		t.Run(c.name, func(t *testing.T) {
			j := &job{testFunction: c.victim, number: 1, submitted: at(10), seen: at(30), result: "answer 1"}
			if c.code != 0 {
				j.err = pb.Errorf(c.code, "planted")
			}
			l := &jobHistory{jobs: []*job{j}, events: c.events}
			if c.beside != nil {
				other := &job{testFunction: c.victim, number: 2, script: []act{crash}, submitted: at(10), seen: at(30), err: pb.Errorf(pb.ErrCancelled, "planted")}
				l.jobs = append(l.jobs, other)
				l.noteWithdrawal(withdrawal{code: pb.ErrCancelled, jobs: []*job{other}, running: 1})
			}
			if c.withdrawal != nil {
				w := *c.withdrawal
				w.jobs = []*job{j}
				l.noteWithdrawal(w)
			}
			h := newHistory()
			checkJobHistories(h, l, map[int][]run{1: c.runs, 2: c.beside})
			if c.want == "" {
				assert.Empty(t, h.describeViolations())
			} else {
				assert.Equal(t, []promise{c.want}, slices.Collect(maps.Keys(h.broken)), h.describeViolations())
			}
		})
	}
}
