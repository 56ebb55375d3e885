package workerproto

import (
	"bytes"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/messages/runs"
)

// The board's place in the worker's shared memory, in bytes.
const (
	BoardOffset = 128 << 10
	BoardSize   = 256 << 10
)

// The board's words, each of 64 bits.
const (
	// idWord is the id of the run or the lease that the rest is about. The worker writes it last.
	idWord = iota
	// progressWord is, for a run, the count of its results in the high half and their size in the low.
	// For a lease it is twice the number of calls that have succeeded, plus one while another runs.
	progressWord
	// deadlineWord is the time after which the worker begins no call of a run.
	deadlineWord
	// bodyWord is the start of a run's results. For a lease it starts a ring, which has when each call began and ended.
	bodyWord
)

const (
	// RunBudget is how long after the start of a run a worker may still begin one of its calls.
	RunBudget = 5 * time.Millisecond
	// MaxSeriesResult is the size from which a result is not left on the board, or put in a packet of a lease.
	MaxSeriesResult = 64 << 10
)

// ringSize is how many calls of a lease the board has the times of.
const ringSize = 8192

// Board is shared memory in which a worker shows how far it has got with a run or a lease. The executor can read it while the
// worker is blocked, and after it has died. Only the worker writes to it, so it needs no lock. Its times are nanoseconds of CLOCK_MONOTONIC.
type Board []byte

func (b Board) at(word int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&b[8*word])) }

func (b Board) word(i int) uint64 { return b.at(i).Load() }

// timesWord returns the index of the word that has when a lease's call began. The next has when it ended.
func timesWord(call uint64) int { return bodyWord + 2*int(call%ringSize) }

func monotonic() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every Linux has this clock.
	return uint64(now.Nano())
}

// Run returns the results that a run's calls have left so far. If isPastDeadline is true, the worker may be in the call that follows
// them, but will begin no later one. That is certain because it adds a result first, and only then compares its clock with the deadline.
func (b Board) Run(id uint64) (results runs.List, isPastDeadline bool) {
	if b.word(idWord) != id {
		return results, false
	}
	isPastDeadline = b.IsPastDeadline()
	progress, body := b.word(progressWord), b[8*bodyWord:]
	return runs.List{Count: int(progress >> 32), Items: bytes.Clone(body[:min(int(uint32(progress)), len(body))])}, isPastDeadline
}

// LeasedCall is a call that has succeeded on a lease.
type LeasedCall struct {
	// Age is how long ago it began.
	Age, Ran time.Duration
}

// LeaseProgress is what has happened on a lease.
type LeaseProgress struct {
	// Succeeded counts all the calls that have. Recent has the latest of them.
	Succeeded uint64
	Recent    []LeasedCall
	// InCall is true if the worker has begun another call, which has then run for CallAge.
	InCall  bool
	CallAge time.Duration
}

// maxRecent bounds the work that a worker can cause by writing nonsense on its board.
const maxRecent = 1 << 20

// Lease returns the progress of a lease, with the calls that have succeeded after the first known ones.
// If there are more of those than the ring holds, the oldest are given the times of later calls.
func (b Board) Lease(id, known uint64) (p LeaseProgress) {
	if p.Succeeded = known; b.word(idWord) != id {
		return p
	}
	progress, now := b.word(progressWord), monotonic()
	times := func(call uint64) (began, ended uint64) {
		return b.word(timesWord(call)), b.word(timesWord(call) + 1)
	}
	between := func(from, to uint64) time.Duration { return time.Duration(to - min(from, to)) }
	for ; p.Succeeded < progress/2 && len(p.Recent) < maxRecent; p.Succeeded++ {
		began, ended := times(p.Succeeded)
		p.Recent = append(p.Recent, LeasedCall{between(began, now), between(began, ended)})
	}
	if p.InCall = progress%2 == 1; p.InCall {
		began, _ := times(progress / 2)
		p.CallAge = between(began, now)
	}
	return p
}

// Begin clears the board for a run or a lease. Only the worker may call this method and those below.
func (b Board) Begin(id uint64) {
	b.at(progressWord).Store(0)
	b.at(deadlineWord).Store(monotonic() + uint64(RunBudget))
	b.at(idWord).Store(id)
}

// ShowResults shows a run's results, which must begin with those shown before. It reports false, and shows nothing new, if they do not fit.
func (b Board) ShowResults(results runs.List) bool {
	body, shown := b[8*bodyWord:], uint32(b.word(progressWord))
	if len(results.Items) > len(body) {
		return false
	}
	copy(body[shown:], results.Items[shown:])
	b.at(progressWord).Store(uint64(results.Count)<<32 | uint64(len(results.Items)))
	return true
}

// IsPastDeadline reports whether no more of a run's calls may begin.
func (b Board) IsPastDeadline() bool { return monotonic() > b.word(deadlineWord) }

// ShowLeasedCall shows that a call of a lease has begun or, the next time, that it has succeeded.
func (b Board) ShowLeasedCall() {
	progress := b.word(progressWord)
	b.at(timesWord(progress/2) + int(progress%2)).Store(monotonic())
	b.at(progressWord).Store(progress + 1)
}
