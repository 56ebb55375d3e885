package member

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/resend"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// electionTimeout is how long a standby may take to replace a leader.
	electionTimeout = 5 * time.Second
	// monitorRestartTimeout is how long a request waits when no monitor is connected.
	monitorRestartTimeout = time.Second
)

// connection leads to one monitor. Outside tests it is a [transport.Peer].
type connection interface {
	Send(*pb.Message)
	Request(context.Context, *pb.Message) (*pb.Message, error)
	Done() <-chan struct{}
}

// term is the time for which one connection leads to the leader.
type term struct {
	leader connection
	epoch  uint64
	lostAt awake.Time      // It is zero while the connection lasts.
	ctx    context.Context // It ends when the next term begins.
	end    func()
}

// monitors knows which monitors a member is connected to, and which of them leads.
// It is safe from any goroutine, and the caller may hold any lock.
type monitors struct {
	addresses []string

	mu        sync.Mutex // Guards the fields below.
	connected map[connection]struct{}
	epoch     uint64 // The highest epoch that the member has heard of.
	term      *term  // The latest term, or nil if there has been none.
}

func newMonitors(addresses []string) *monitors {
	return &monitors{addresses: addresses, connected: map[connection]struct{}{}}
}

func (ms *monitors) add(monitor connection) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.connected[monitor] = struct{}{}
}

func (ms *monitors) remove(monitor connection) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	delete(ms.connected, monitor)
	if ms.term != nil && ms.term.leader == monitor {
		ms.term.lostAt = awake.Now()
	}
}

func (ms *monitors) anyConnected() bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return len(ms.connected) > 0
}

func (ms *monitors) broadcast(m *pb.Message) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for monitor := range ms.connected {
		monitor.Send(m)
	}
}

// follow takes a monitor for the leader, unless its epoch is over. It reports whether that begins a new term.
func (ms *monitors) follow(monitor connection, epoch uint64) (newTerm bool, err error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if epoch < ms.epoch {
		return false, pb.Deposed(epoch, ms.epoch)
	}
	if last := ms.term; last != nil {
		if last.leader == monitor && last.epoch == epoch {
			return false, nil
		}
		last.end()
	}
	ms.epoch, ms.term = epoch, &term{leader: monitor, epoch: epoch}
	ms.term.ctx, ms.term.end = context.WithCancel(context.Background())
	return true, nil
}

// observeEpoch notes that an epoch has begun, and returns the highest that the member has heard of.
func (ms *monitors) observeEpoch(epoch uint64) uint64 {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.epoch = max(ms.epoch, epoch)
	return ms.epoch
}

// hasJoined reports whether the member has ever heard of a leader.
func (ms *monitors) hasJoined() bool { return ms.observeEpoch(0) != 0 }

func (ms *monitors) hasLeader() bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.term != nil && len(ms.connected) > 0 && (ms.term.lostAt.IsZero() || awake.Since(ms.term.lostAt) < electionTimeout)
}

// request sends a request to each leader in turn, until one answers or there has been no leader for too long.
func (ms *monitors) request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	for attempts, since := resend.Start(m), awake.Now(); ; {
		response, err := ms.askLeader(ctx, m)
		outcome := resend.OutcomeOf(err)
		switch outcome {
		case resend.Answered:
			return response, err
		case resend.Lost:
			since = awake.Now()
		}
		timeout := monitorRestartTimeout
		if ms.anyConnected() {
			timeout = electionTimeout
		}
		if !attempts.Again(outcome) || awake.Since(since) >= timeout {
			return nil, err
		}
		if !sleep(ctx, transport.RedialInterval/2) {
			return nil, context.Cause(ctx)
		}
	}
}

func (ms *monitors) askLeader(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	term, err := ms.currentTerm()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(term.ctx, func() {
		cancel(pb.RetryElsewhere(pb.FailoverMayRepeat, "the leader was replaced before it answered; the request may or may not have been carried out"))
	})()
	return term.leader.Request(ctx, m)
}

// currentTerm returns the term of a leader that is connected, or an error that says why there is none.
func (ms *monitors) currentTerm() (*term, error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	const remedy = "pinned functions still answer, and this can be tried again"
	switch {
	case len(ms.connected) == 0:
		return nil, pb.RetryElsewhere(pb.FailoverSafe, "no monitor answers at %s; %s", strings.Join(ms.addresses, " or "), remedy)
	case ms.term == nil || !ms.term.lostAt.IsZero():
		return nil, pb.RetryElsewhere(pb.FailoverSafe, "no monitor leads, and one needs a storage member and its store to take over; %s", remedy)
	}
	return ms.term, nil
}

// sleep waits for a time, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
