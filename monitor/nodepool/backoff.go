package nodepool

import (
	"errors"
	"fmt"
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	firstRetry, lastRetry = time.Second, 3 * time.Minute
	longestPoll           = 5 * time.Minute
	// persistent is how many failures in a row mean that callers should stop waiting. They take a quarter of a minute.
	persistent = 5
)

// backoff is a run of failures.
type backoff struct {
	failures int
	err      error
	retryAt  time.Time
}

// fail waits from first, and twice as long each time up to last, unless the provider says how long.
func (b *backoff) fail(err error, now time.Time, first, last time.Duration) {
	wait := first << min(b.failures, 16)
	if throttled, ok := errors.AsType[*provider.Throttled](err); ok {
		wait = throttled.RetryAfter
	}
	b.failures, b.err, b.retryAt = b.failures+1, err, now.Add(min(max(wait, firstRetry), last))
}

// trouble is how boots of one size have lately gone.
type trouble struct {
	backoff
	// quota is how many machines of it the provider is known to allow, if limited.
	quota   int
	limited bool
	// refused says that the last failure was of a request, and not of a machine.
	refused bool
}

// failed takes in a boot that did, when there are some other machines of the size.
func (t *trouble) failed(err error, machines int, now time.Time) {
	if t.limited, t.refused = errors.Is(err, provider.ErrQuota), false; t.limited {
		t.quota = machines
	}
	if !now.Before(t.retryAt) { // Boots that began together fail together, and that is one failure.
		t.fail(err, now, firstRetry, lastRetry)
	}
}

// created lets the next boot try for one more than a quota that has been reached.
func (t *trouble) created(machines int) {
	if t.limited && machines >= t.quota {
		t.quota = machines + 1
	}
	if t.refused {
		t.succeeded()
	}
}

func (t *trouble) succeeded() {
	if t.failures = 0; !t.limited {
		*t = trouble{}
	}
}

// isOver reports whether it is so long since anything was tried that the next try should start afresh.
func (t *trouble) isOver(now time.Time) bool { return now.Sub(t.retryAt) > lastRetry }

// hold says why a boot must wait, if it must. After a failure they go one at a time.
func (t *trouble) hold(machines int, creating bool, now time.Time) *hold {
	if t.err == nil || (t.limited && machines < t.quota) || (!now.Before(t.retryAt) && !creating) {
		return nil
	}
	return t.backingOff()
}

func (t *trouble) backingOff() *hold {
	return &hold{fmt.Sprintf("backing off after %d failures, the last of which was: %v", t.failures, t.err), t.failures >= persistent}
}
