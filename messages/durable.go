package messages

import (
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
)

const (
	// DefaultResultTTL is how long a job is kept once it has ended, and how long its key refers to it.
	DefaultResultTTL = 24 * time.Hour
	// DefaultFailureTTL is how long a failed job is kept, so that it can be found and retried.
	DefaultFailureTTL = 7 * DefaultResultTTL
	// MaxResultWait is the longest that one GetResult waits.
	MaxResultWait = time.Minute
	// BatchSize is the size in bytes after which no more stored payloads are added to one message.
	BatchSize = 16 << 20
)

// ResultTTLOrDefault is how long the job's result is kept.
func (s *Submit) ResultTTLOrDefault() time.Duration {
	return durationOr(s.GetResultTtl(), DefaultResultTTL)
}

// Settings returns the method, routing key, store_as and timeout of the job's attempts, or nil if none is set.
func (s *Submit) Settings() *Call {
	_, method := SplitTarget(s.GetFunction())
	if method == "" && s.GetRoutingKey() == "" && s.GetStoreAs() == "" && s.GetTimeout() == nil {
		return nil
	}
	return &Call{Method: method, Key: s.RoutingKey, StoreAs: s.StoreAs, Timeout: s.Timeout}
}

// Validate reports what is wrong with a job about to be submitted.
func (s *Submit) Validate() error {
	if delay := s.GetDelay().AsDuration(); delay < 0 {
		return Errorf(ErrInvalid, "the delay (%s) must not be negative", delay)
	}
	if ttl := s.ResultTTLOrDefault(); ttl <= 0 {
		return Errorf(ErrInvalid, "the result's time to live (%s) must be above zero, or nobody could read it", ttl)
	}
	return s.Settings().ValidateSettings()
}

// The states of a job, as [Job] spells them.
const (
	JobWaiting   = "waiting"
	JobRunning   = "running"
	JobSucceeded = "succeeded"
	JobFailed    = "failed"
	JobCancelled = "cancelled"
)

// JobStates lists every state of a job.
var JobStates = []string{JobWaiting, JobRunning, JobSucceeded, JobFailed, JobCancelled}

// JobState returns the job's state, which is one of [JobStates].
func (c *DurableCall) JobState() string {
	switch {
	case c.GetState() != DurableEnded:
		return c.GetState().Word()
	case c.Cancelled:
		return JobCancelled
	case c.Error != nil:
		return JobFailed
	default:
		return JobSucceeded
	}
}

// Validate reports what is wrong with a request for a listing.
func (l *ListJobs) Validate() error {
	switch {
	case l.State != "" && !slices.Contains(JobStates, l.State):
		return Errorf(ErrInvalid, "%.64q is not a state of a job; use %s", l.State, english.WordSeries(JobStates, "or"))
	case l.Since != nil && l.Since.AsDuration() <= 0:
		return Errorf(ErrInvalid, "since (%s) must be above zero: it is how far back to look, such as 12h", l.Since.AsDuration())
	case l.Function != "" && !validName.MatchString(l.Function):
		return NotFound(l.Function, nil)
	}
	return nil
}

// Validate reports what is wrong with a request for a retry.
func (r *RetryJobs) Validate() error {
	switch {
	case (r.Function == "") == (len(r.Ids) == 0):
		return Errorf(ErrInvalid, "name either a function, to retry its failed jobs, or the ids of some jobs")
	case len(r.Ids) > MaxRetriedIDs:
		return Errorf(ErrInvalid, "%d jobs are named, and one request may name %d; retry them in parts", len(r.Ids), MaxRetriedIDs)
	}
	return nil
}
