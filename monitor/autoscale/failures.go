package autoscale

import (
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// MaxStartDelay is the longest wait between two tries at starting a version.
	MaxStartDelay = 30 * time.Second
	// maxUnpromptedStarts is how often a version that will not load is tried while nobody calls it.
	// After that, only a call or a waiting job brings another try.
	maxUnpromptedStarts = 3
	// crashLoopDeaths is how many early deaths in a row mean that callers should stop waiting.
	crashLoopDeaths = 5
)

var startDelay = backoff.Exponential{Min: 250 * time.Millisecond, Max: MaxStartDelay}

// Starts follows a version's failures to start, and delays the next start by twice as much after each.
type Starts struct {
	spec        *pb.Function
	err         *pb.Error
	failures    int // In a row.
	earlyDeaths int // How many of the failures since the last call were workers that loaded and then died.
	failedAt    time.Time
	retryAt     time.Time
}

// Err returns why the version does not start, or nil if it is not known to be broken.
func (s *Starts) Err() *pb.Error { return s.err }

// RetryAt returns when the present back-off ends.
func (s *Starts) RetryAt() time.Time { return s.retryAt }

// Failed notes a replica that did not load.
func (s *Starts) Failed(err *pb.Error, now time.Time) {
	s.backOff(now)
	s.err = err
}

// DiedEarly notes a worker that died soon after it loaded, with no call to blame.
func (s *Starts) DiedEarly(fault string, now time.Time) {
	if !s.backOff(now) {
		return
	}
	if s.earlyDeaths = min(s.earlyDeaths+1, s.failures); s.earlyDeaths >= crashLoopDeaths {
		s.err = pb.Errorf(pb.ErrLoadFailed, "%s loads but does not stay up: before any call, its worker %s; see `hotpin logs %[1]s`", s.spec.Name, fault)
	}
}

// Succeeded notes that a replica is ready. The back-off goes on, because the replica may yet die early.
func (s *Starts) Succeeded() { s.err = nil }

// Called notes that a replica has lived to take a call.
func (s *Starts) Called() { s.earlyDeaths = 0 }

// StorageReturned lets a version start at once if it had failed because its code could not be fetched.
func (s *Starts) StorageReturned() {
	if s.err.GetCode() == pb.ErrUnavailable {
		s.Forget()
	}
}

// Forget lets a version start at once, because what made it fail may have been put right.
func (s *Starts) Forget() { s.err, s.failures, s.retryAt = nil, 0, time.Time{} }

// backOff counts a failure, and reports whether it did. Replicas that started together fail together, and that counts once.
func (s *Starts) backOff(now time.Time) bool {
	if now.Before(s.retryAt) {
		return false
	}
	if now.Sub(s.failedAt) > 2*MaxStartDelay+s.spec.Options.StartupTimeoutOrDefault() {
		s.failures = 0
	}
	s.failedAt, s.retryAt = now, now.Add(startDelay.Delay(s.failures))
	s.failures++
	return true
}

// allowed reports whether another replica may start. Callers never wait for a back-off unless the version is known to be broken.
func (s *Starts) allowed(now, lastArrival time.Time, callersWait bool) bool {
	if s.err == nil {
		return callersWait || !now.Before(s.retryAt)
	}
	return !now.Before(s.retryAt) && (s.failures < maxUnpromptedStarts || lastArrival.After(s.failedAt))
}

// Replacements counts the replicas that were lost while they were still wanted, and that no pin has replaced yet.
type Replacements struct {
	count  int
	reason string
	lostAt time.Time
}

// Add notes a replica that went, or never came, without being unpinned. The reason will be that of the next pin.
func (r *Replacements) Add(reason string, now time.Time) {
	r.count++
	r.reason, r.lostAt = reason, now
}

// Started notes a new replica, which replaces one that was lost.
func (r *Replacements) Started() { r.count = max(0, r.count-1) }

// Pending reports whether any replica has yet to be replaced.
func (r *Replacements) Pending() bool { return r.count > 0 }

// LostAt returns when a replica was last lost.
func (r *Replacements) LostAt() time.Time { return r.lostAt }

// expire drops the replacements that max_replicas has no room for, and those of replicas that would have gone idle by now.
func (r *Replacements) expire(have int, options *pb.Options, now time.Time) {
	if r.count > 0 && now.Sub(r.lostAt) > max(options.IdleTimeoutOrDefault(), MaxStartDelay) {
		r.count = 0
	}
	if limit := int(options.GetMaxReplicas()); limit > 0 {
		r.count = min(r.count, max(0, limit-have))
	}
}
