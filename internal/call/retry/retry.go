// Package retry decides whether a call may run again. [Decide] is the only place that has
// the rule, and clients, dispatchers, DAG runs and storage all ask it. It keeps these promises:
//
//   - An attempt that did not start spends no retry.
//   - A call that may have started runs again at most as many times as its function has retries.
//   - An exception or a time-out is the call's own outcome, and is not retried.
//   - A job does not fail because of a planned stop or another call's crash.
//     But with no retries it never runs twice, whatever cut it short.
package retry

import pb "github.com/hotpin/hotpin/messages"

// Kind says what sort of call is being decided, and who holds it.
type Kind int

const (
	// Plain is a call at a dispatcher that is no part of a job.
	Plain Kind = iota
	// JobStep is a step of a DAG's job, at a dispatcher.
	JobStep
	// ClaimedJob is a job at a dispatcher. Storage counts a job's retries, so the
	// dispatcher repeats only an attempt that did not start, and passes any other response on.
	ClaimedJob
	// StoredJob is a job at storage, which has been given that response.
	StoredJob
	// AtClient is a call at the client that made it. A client does not know the function's retries.
	// It only counts attempts, and the next scheduler refuses a call whose attempts [Attempts.Exceed] them.
	AtClient
	// Series is a run or a lease at a dispatcher, which repeats only one that did not start.
	// Its client knows which of its calls a failure is about.
	Series
	// InSeries is such a call at its client, which counts the attempt as it does for AtClient.
	InSeries
)

// Attempts counts the attempts of a call that have ended and may have started.
type Attempts struct {
	Started uint32
	// Excused is how many of those attempts spent no retry.
	Excused uint32
}

// Spent returns how many retries the attempts have spent.
func (a Attempts) Spent() uint32 { return a.Started - a.Excused }

// Exceed reports whether the attempts leave no retry for another.
func (a Attempts) Exceed(retries int) bool { return int(a.Spent()) > retries }

// Call describes a call whose attempt has just ended.
type Call struct {
	Kind     Kind
	Function string
	Retries  int
	// Attempts does not count the attempt that has just ended.
	Attempts Attempts
	// Streamed is true if the caller has received a chunk, which another attempt would repeat.
	Streamed bool
	// SchedulerGone is true if a client's scheduler is lost, or has said that it is leaving.
	SchedulerGone bool
}

// Verdict says what becomes of a call.
type Verdict int

const (
	// Final ends the call with the attempt's response.
	Final Verdict = iota
	// Fail ends the call with [Decision.Failure] in place of the response.
	Fail
	// NotStarted runs the call again, as if the attempt had never been made.
	NotStarted
	// Excuse runs the call again and spends no retry, although the attempt may have started.
	Excuse
	// Retry runs the call again and spends a retry.
	Retry
)

// RunsAgain reports whether the call gets another attempt.
func (v Verdict) RunsAgain() bool { return v >= NotStarted }

// Decision is a verdict and what follows from it.
type Decision struct {
	Verdict Verdict
	// Attempts replaces [Call.Attempts].
	Attempts Attempts
	// Failure is set if the verdict is Fail.
	Failure *pb.Error
}

// errWorkerStuck replaces the time-out of a job in a worker where every call was stuck.
// The job runs again alone, so that only the job that was at fault times out.
var errWorkerStuck = &pb.Error{Code: pb.ErrCrashed, Interrupted: true, Shared: true, Message: "its worker was killed because one of its calls ran past the timeout"}

// Decide says what becomes of a call whose attempt ended with a failure, which is nil for a success.
// If a call runs again after a failure that is Shared, its holder must give it a replica to itself.
func Decide(c Call, failure *pb.Error) Decision {
	if failure == nil {
		return Decision{Final, c.Attempts, nil}
	}
	if failure.Code == pb.ErrTimedOut && failure.Shared && c.Retries > 0 && (c.Kind == JobStep || c.Kind == ClaimedJob) {
		if failure = errWorkerStuck; c.Kind == ClaimedJob {
			return Decision{Fail, c.Attempts, failure}
		}
	}
	switch {
	case c.didNotStart(failure):
		return Decision{NotStarted, c.Attempts, nil}
	case !c.wasCutShort(failure):
		return Decision{Final, c.Attempts, nil}
	case c.Streamed:
		return Decision{Fail, c.Attempts, pb.Errorf(pb.ErrCrashed, "%s crashed partway through its stream, so it is not run again: %s", c.Function, failure.Message)}
	}

	after := Attempts{c.Attempts.Started + 1, c.Attempts.Excused}
	// A crash of a shared worker may be another call's fault. It spends a job's retries, but never ends the job.
	excusable := (c.Kind == JobStep || c.Kind == StoredJob) && (failure.Interrupted || failure.Shared && after.Exceed(c.Retries))
	switch {
	case excusable && c.Retries > 0:
		after.Excused++
		return Decision{Excuse, after, nil}
	case excusable && c.Kind == StoredJob:
		return Decision{Fail, after, pb.Errorf(pb.ErrCrashed,
			"%s was cut short when it may have started, and is not run again since its retries is 0: %s", c.Function, failure.Message)}
	case c.Kind != AtClient && c.Kind != InSeries && after.Exceed(c.Retries):
		last := pb.OutOfRetries(c.Function, after.Spent(), c.Retries, failure.Message)
		last.Interrupted = failure.Interrupted
		return Decision{Fail, after, last}
	}
	return Decision{Retry, after, nil}
}

// didNotStart reports whether a failure shows that the attempt did not start, and that another might.
func (c Call) didNotStart(failure *pb.Error) bool {
	switch c.Kind {
	case StoredJob:
		return IsClusterFault(failure) && !c.wasCutShort(failure)
	case AtClient, InSeries: // A client's own dispatcher gives ErrNotStarted for a call that should go through a scheduler.
		return failure.Code == pb.ErrNotStarted || c.canResend(failure) && failure.Failover == pb.FailoverSafe
	default:
		return failure.Code == pb.ErrNotStarted
	}
}

// wasCutShort reports whether the attempt may have started, and was ended by something other than its own code.
func (c Call) wasCutShort(failure *pb.Error) bool {
	crashed := IsCrash(failure)
	switch c.Kind {
	case Plain:
		return crashed
	case JobStep:
		return crashed || failure.Interrupted
	case StoredJob:
		if crashed && failure.Step != "" { // The dispatcher has already given that step its retries.
			return failure.Interrupted
		}
		return crashed || failure.Interrupted || failure.Failover == pb.FailoverMayRepeat
	case AtClient:
		return c.canResend(failure) && failure.Failover == pb.FailoverMayRepeat
	case InSeries:
		return crashed || c.canResend(failure) && failure.Failover == pb.FailoverMayRepeat
	default:
		return false
	}
}

func (c Call) canResend(failure *pb.Error) bool {
	return (c.SchedulerGone || failure.CutOff) && !c.Streamed
}

// IsCrash reports whether a failure, which may be nil, says that an attempt's worker or its node was lost.
func IsCrash(failure *pb.Error) bool {
	return failure.GetCode() == pb.ErrCrashed || (failure.GetCutOff() && failure.Failover == pb.FailoverMayRepeat)
}

// IsClusterFault reports whether a failure is about the cluster or a whole function, and so is never one job's outcome.
// A dispatcher must mark such a failure as Interrupted if part of the job may have run, or storage takes the job as not started.
func IsClusterFault(failure *pb.Error) bool {
	switch failure.GetCode() {
	case pb.ErrUnavailable, pb.ErrNoCapacity, pb.ErrLoadFailed, pb.ErrQueueFull:
		return true
	case pb.ErrNotFound:
		return !failure.NoMethod
	default:
		return false
	}
}
