package nodepool

import (
	"errors"
	"fmt"
	"time"

	"github.com/hotpin/hotpin/internal/base/backoff"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	minRetryDelay = time.Second
	maxPollDelay  = 5 * time.Minute
	// persistentFailures is how many failures in a row mean that callers should stop waiting. They take 15 s.
	persistentFailures = 5
)

// requestBackoff paces the retries of creating and deleting machines.
var requestBackoff = backoff.Exponential{Min: minRetryDelay, Max: 3 * time.Minute}

// retry records how often a request has failed in a row, and when it may next be made.
type retry struct {
	failures int
	err      error // The last failure.
	next     time.Time
}

// fail records a failure. If the provider has said how long to wait, that replaces the exponential delay.
func (r *retry) fail(err error, now time.Time, delays backoff.Exponential) {
	delay := delays.Delay(r.failures)
	if throttled, ok := errors.AsType[*provider.Throttled](err); ok {
		delay = min(throttled.RetryAfter, delays.Max)
	}
	*r = retry{r.failures + 1, err, now.Add(max(delay, minRetryDelay))}
}

func (r *retry) isDue(now time.Time) bool { return !now.Before(r.next) }

func (r *retry) isPersistent() bool { return r.failures >= persistentFailures }

// bootHistory records the recent failures to boot machines of one size.
type bootHistory struct {
	retry retry
	// hasQuota is true if the last failure was a quota error. The provider is then known to allow quota machines.
	hasQuota bool
	quota    int
	// refused is true if the provider refused the last request, and false if it made a machine that then failed.
	refused bool
}

// failed records a failed boot. The pool has the given number of other machines of this size.
func (h *bootHistory) failed(err error, machines int, now time.Time) {
	if h.hasQuota, h.refused = errors.Is(err, provider.ErrQuota), false; h.hasQuota {
		h.quota = machines
	}
	if h.retry.isDue(now) { // Boots that began together fail together, and count as one failure.
		h.retry.fail(err, now, requestBackoff)
	}
}

// accepted records that the provider accepted a request. If that reached the known quota, the next boot may try for one more.
func (h *bootHistory) accepted(machines int) {
	if h.hasQuota && machines >= h.quota {
		h.quota = machines + 1
	}
	if h.refused {
		h.succeeded()
	}
}

func (h *bootHistory) succeeded() {
	if h.retry.failures = 0; !h.hasQuota {
		*h = bootHistory{}
	}
}

// isExpired reports whether the last attempt was so long ago that the next one should start with no history.
func (h *bootHistory) isExpired(now time.Time) bool {
	return now.Sub(h.retry.next) > requestBackoff.Max
}

// obstacle returns why another boot must wait, or nil. After a failure, machines are requested one at a time.
func (h *bootHistory) obstacle(machines int, requestInFlight bool, now time.Time) *obstacle {
	if h.retry.err == nil || (h.hasQuota && machines < h.quota) || (h.retry.isDue(now) && !requestInFlight) {
		return nil
	}
	return h.backingOff()
}

func (h *bootHistory) backingOff() *obstacle {
	return &obstacle{fmt.Sprintf("backing off after %d failures, the last of which was: %v", h.retry.failures, h.retry.err), h.retry.isPersistent()}
}
