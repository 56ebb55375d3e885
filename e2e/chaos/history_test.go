//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// promise is a guarantee of hotpin that a run may find broken.
type promise string

const (
	ends            promise = "every call ends"
	endsOnce        promise = "no call ends twice"
	rightResult     promise = "a result is its own call's"
	statedError     promise = "an error has a code that fits, and a message"
	withinRetry     promise = "a call runs at most once more than its retries"
	didNotRun       promise = "a call that is said not to have run did not"
	keepsDeploys    promise = "an acknowledged deploy is kept"
	keepsValues     promise = "an acknowledged value is kept"
	keepsJobs       promise = "an accepted job is kept"
	jobEnds         promise = "every job ends"
	ownOutcome      promise = "a job ends only by its own outcome, a cancel or a delete"
	jobRepeats      promise = "a job runs again only after a crash or a cut, and within its retries"
	withdrawsAtOnce promise = "a cancel, a purge or a delete takes effect at once, and says what it ended"
	staysDeleted    promise = "a deleted function's job never runs on a later deploy"
	listed          promise = "listings and counts agree with what happened"
	oneOwner        promise = "a thread or a GPU has one owner"
	recovers        promise = "the cluster recovers"
	gaugesAtZero    promise = "gauges return to zero"
	noProcess       promise = "no process is left"
	noDescriptor    promise = "no descriptor is left"
	noSharedFile    promise = "no shared-memory file is left"
	noPanic         promise = "no member panics or logs the token"
)

// history is what the clients saw. It is safe from any goroutine.
type history struct {
	mu     sync.Mutex
	calls  []record // By id.
	broken map[promise][]string
}

type record struct {
	kind    string
	retries int
	endings int
	err     error
}

func newHistory() *history { return &history{broken: map[promise][]string{}} }

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }

func (h *history) violate(p promise, format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.broken[p] = append(h.broken[p], clock(time.Now())+" "+fmt.Sprintf(format, args...))
}

func (h *history) require(p promise, err error) {
	if err != nil {
		h.violate(p, "%v", err)
	}
}

// hasStalled reports whether something that the test waited for never came, so that going on would show little.
func (h *history) hasStalled() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.broken[recovers])+len(h.broken[jobEnds]) > 0
}

// begin returns the id of a new call, which is also its argument.
func (h *history) begin(kind string, retries int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, record{kind: kind, retries: retries})
	return len(h.calls) - 1
}

func (h *history) count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.calls)
}

// end notes a call's outcome: a result, which is to equal want, or an error.
func (h *history) end(id int, got, want string, err error) {
	if err == nil && got != want {
		h.violate(rightResult, "call %d returned %.80s, and not %.80s", id, got, want)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls[id].endings++
	h.calls[id].err = err
}

var (
	// excusable are the codes that a fault can explain. No call raises, and no function that is called is deleted.
	excusable = []pb.ErrorCode{pb.ErrCrashed, pb.ErrUnavailable, pb.ErrNoCapacity, pb.ErrQueueFull, pb.ErrLost}
	denial    = regexp.MustCompile(`retry (elsewhere )?is safe|(did|was) not run[,;]`)
	doubt     = regexp.MustCompile(`may (or may not )?have`)
)

// checkCalls compares what callers saw with the ids that the functions noted as they ran.
func (h *history) checkCalls(noted []string) {
	h.mu.Lock()
	all := slices.Clone(h.calls)
	h.mu.Unlock()
	runs := make([]int, len(all))
	for _, line := range noted {
		id, _ := strconv.Atoi(line)
		runs[id]++
	}
	for id, c := range all {
		failure, isCoded := errors.AsType[*pb.Error](c.err)
		about := func(p promise, broken bool) {
			if broken {
				h.violate(p, "%s call %d ran %d times and ended %d times, with the error: %v", c.kind, id, runs[id], c.endings, c.err)
			}
		}
		about(ends, c.endings == 0)
		about(endsOnce, c.endings > 1)
		about(withinRetry, runs[id] > c.retries+1)
		about(rightResult, c.endings > 0 && c.err == nil && runs[id] == 0)
		if c.err != nil {
			about(statedError, !isCoded || !slices.Contains(excusable, failure.Code) || failure.Message == "")
			denies := errors.Is(c.err, pb.ErrQueueFull) || errors.Is(c.err, pb.ErrNoCapacity) || denial.MatchString(c.err.Error())
			about(didNotRun, runs[id] > 0 && denies && !doubt.MatchString(c.err.Error()))
		}
	}
}

// outcomes counts the calls of each kind by how they ended.
func (h *history) outcomes() map[string]map[string]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	counts := map[string]map[string]int{}
	for _, c := range h.calls {
		countOutcome(counts, c.kind+" calls", c.err)
	}
	return counts
}

func countOutcome(counts map[string]map[string]int, kind string, err error) {
	if counts[kind] == nil {
		counts[kind] = map[string]int{}
	}
	outcome := "ok"
	if err != nil {
		outcome = pb.AsError(err).Code.Word()
	}
	counts[kind][outcome]++
}

func (h *history) describeViolations() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var text strings.Builder
	for _, p := range slices.Sorted(maps.Keys(h.broken)) {
		cases := h.broken[p]
		fmt.Fprintf(&text, "Broken %d times: %s\n  %s\n", len(cases), p, strings.Join(cases[:min(8, len(cases))], "\n  "))
	}
	return text.String()
}
