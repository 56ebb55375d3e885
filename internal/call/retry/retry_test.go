package retry

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/hotpin/hotpin/messages"
)

func TestDecide(t *testing.T) {
	var (
		raised      = &pb.Error{Code: pb.ErrRaised}
		notStarted  = &pb.Error{Code: pb.ErrNotStarted}
		crash       = &pb.Error{Code: pb.ErrCrashed, Message: "killed"}
		sharedCrash = &pb.Error{Code: pb.ErrCrashed, Shared: true}
		stop        = &pb.Error{Code: pb.ErrCrashed, Interrupted: true}
		stuck       = &pb.Error{Code: pb.ErrTimedOut, Shared: true}
		none, one   = Attempts{}, Attempts{Started: 1}
	)
	for _, row := range []struct {
		name    string
		call    Call
		failure *pb.Error
		verdict Verdict
		after   Attempts
		message string
	}{
		{"a success is final", Call{Retries: 1}, nil, Final, none, ""},
		{"an exception is final", Call{Retries: 1}, raised, Final, none, ""},
		{"a time-out is final, even among stuck calls", Call{Retries: 1}, stuck, Final, none, ""},
		{"an attempt that did not start needs no retry", Call{}, notStarted, NotStarted, none, ""},
		{"a crash spends a retry", Call{Retries: 1}, crash, Retry, one, ""},
		{"a crash with no retry left ends the call", Call{Retries: 1, Attempts: one}, crash, Fail, Attempts{2, 0}, "f crashed on attempt 2 of 2 (retries is 1): killed"},
		{"a plain call is not excused for a stop", Call{Retries: 1}, stop, Retry, one, ""},
		{"a plain call is not excused for a shared crash", Call{Retries: 1, Attempts: one}, sharedCrash, Fail, Attempts{2, 0}, "attempt 2 of 2"},
		{"a stream that has begun does not run again", Call{Retries: 1, Streamed: true}, crash, Fail, none, "partway through its stream"},

		{"a step's crash spends a retry", Call{Kind: JobStep, Retries: 1}, crash, Retry, one, ""},
		{"excused attempts leave a step its retries", Call{Kind: JobStep, Retries: 1, Attempts: Attempts{5, 5}}, crash, Retry, Attempts{6, 5}, ""},
		{"a stop is excused for a step", Call{Kind: JobStep, Retries: 1}, stop, Excuse, Attempts{1, 1}, ""},
		{"a stop ends a step that has no retries", Call{Kind: JobStep}, stop, Fail, one, "attempt 1 of 1"},
		{"a shared crash spends a step's spare retry", Call{Kind: JobStep, Retries: 1}, sharedCrash, Retry, one, ""},
		{"a shared crash never ends a step that has retries", Call{Kind: JobStep, Retries: 1, Attempts: one}, sharedCrash, Excuse, Attempts{2, 1}, ""},
		{"a step that was stuck among others is excused", Call{Kind: JobStep, Retries: 1}, stuck, Excuse, Attempts{1, 1}, ""},
		{"with no retries, a stuck step times out", Call{Kind: JobStep}, stuck, Final, none, ""},

		{"a claimed job that did not start stays at its dispatcher", Call{Kind: ClaimedJob}, notStarted, NotStarted, none, ""},
		{"a claimed job's crash is left to storage", Call{Kind: ClaimedJob, Retries: 1}, crash, Final, none, ""},
		{"a claimed job that was stuck among others is interrupted", Call{Kind: ClaimedJob, Retries: 1}, stuck, Fail, none, "its worker was killed"},
		{"with no retries, a stuck job times out", Call{Kind: ClaimedJob}, stuck, Final, none, ""},

		{"a job's exception is its outcome", Call{Kind: StoredJob, Retries: 1}, raised, Final, none, ""},
		{"a job waits for a function that does not load", Call{Kind: StoredJob}, &pb.Error{Code: pb.ErrLoadFailed}, NotStarted, none, ""},
		{"a job's crash spends a retry", Call{Kind: StoredJob, Retries: 1}, crash, Retry, one, ""},
		{"so does an outage after it ran", Call{Kind: StoredJob, Retries: 1}, pb.RetryElsewhere(pb.FailoverMayRepeat, ""), Retry, one, ""},
		{"a job's last crash ends it", Call{Kind: StoredJob, Retries: 1, Attempts: Attempts{3, 2}}, crash, Fail, Attempts{4, 2}, "attempt 2 of 2"},
		{"a step's last crash is its job's outcome", Call{Kind: StoredJob, Retries: 1}, &pb.Error{Code: pb.ErrCrashed, Step: "a"}, Final, none, ""},
		{"a stop is excused for a job", Call{Kind: StoredJob, Retries: 1}, stop, Excuse, Attempts{1, 1}, ""},
		{"so is a stop in one of its steps", Call{Kind: StoredJob, Retries: 1}, &pb.Error{Code: pb.ErrCrashed, Step: "a", Interrupted: true}, Excuse, Attempts{1, 1}, ""},
		{"so is a delete between its steps", Call{Kind: StoredJob, Retries: 1}, &pb.Error{Code: pb.ErrNotFound, Interrupted: true}, Excuse, Attempts{1, 1}, ""},
		{"a shared crash never ends a job that has retries", Call{Kind: StoredJob, Retries: 1, Attempts: one}, sharedCrash, Excuse, Attempts{2, 1}, ""},
		{"with no retries, a job does not run again after a stop", Call{Kind: StoredJob}, stop, Fail, one, "its retries is 0"},
		{"nor after a shared crash", Call{Kind: StoredJob}, sharedCrash, Fail, one, "its retries is 0"},

		{"a client resends what its own dispatcher hands back", Call{Kind: AtClient, Attempts: one}, notStarted, NotStarted, one, ""},
	} {
		t.Run(row.name, func(t *testing.T) {
			row.call.Function = "f"
			got := Decide(row.call, row.failure)
			assert.Equal(t, row.verdict, got.Verdict)
			assert.Equal(t, row.after, got.Attempts)
			assert.Equal(t, row.verdict == Fail, got.Failure != nil)
			assert.Contains(t, got.Failure.GetMessage(), row.message)
		})
	}
}

// The Python client has its own copy of this part of the rule, and its tests read the same file.
func TestDecideAtAClient(t *testing.T) {
	data, err := os.ReadFile("testdata/failover.json")
	require.NoError(t, err)
	var rows []struct {
		Name             string
		Error            *json.RawMessage
		SchedulerGone    bool `json:"scheduler_gone"`
		Streamed, Resend bool
		AttemptsAdded    uint32 `json:"attempts_added"`
	}
	require.NoError(t, json.Unmarshal(data, &rows))
	for _, row := range rows {
		t.Run(row.Name, func(t *testing.T) {
			var failure *pb.Error
			if row.Error != nil {
				failure = &pb.Error{}
				require.NoError(t, protojson.Unmarshal(*row.Error, failure))
			}
			got := Decide(Call{Kind: AtClient, Streamed: row.Streamed, SchedulerGone: row.SchedulerGone}, failure)
			assert.Equal(t, row.Resend, got.Verdict.RunsAgain())
			assert.Equal(t, Attempts{Started: row.AttemptsAdded}, got.Attempts)
			assert.Nil(t, got.Failure)
		})
	}
}
