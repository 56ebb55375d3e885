// Package leases sends a client's calls straight to workers on its machine, while a scheduler lends it their replicas' credit.
//
// A lease is a request to the scheduler that stays open. Its one chunk says how to get a socket to the worker. Results
// come back on that socket. Any other outcome of a call ends the lease, and comes as the response to its request.
package leases

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// A request for a lease is paid for from a balance, which the function's calls add to. Asking for a lease and losing it cost a few
// calls through a scheduler. So a caller whose leases last can afford to ask at once, and one who is refused or soon recalled asks rarely.
const (
	price           = 128
	earnedOnLease   = 32
	earnedElsewhere = 1
	firstBalance    = price - 8*earnedElsewhere
	maxBalance      = 2048
)

// ErrSendElsewhere says that a call has no outcome yet, and must go through a dispatcher. If it may have started, its attempt has been counted.
var ErrSendElsewhere = errors.New("no lease has answered the call")

var errOverdue = errors.New("the call's timeout has passed")

// Request sends a call to a scheduler and waits for its response, as [failover.Call] does.
type Request func(ctx context.Context, call *pb.Message, chunk func(values []*pb.Value, taken func())) (*pb.Message, error)

// Leases is those of one client or worker. It is safe from any goroutine, and its leases end with their requests.
type Leases struct {
	request Request
	allowed atomic.Bool

	mu        sync.Mutex // Guards functions, and all that it points to.
	functions map[string]*function
}

type function struct {
	idle    []*lease // The last is used first, so that a surplus one expires.
	balance int
	asking  bool // True while a call asks for a lease. Callers that came together would otherwise all pay for a refusal.
}

// New returns a set that asks for no lease until it is allowed to.
func New(request Request) *Leases {
	return &Leases{request: request, functions: map[string]*function{}}
}

// Allow says whether leases may be asked for.
func (l *Leases) Allow(allowed bool) {
	l.allowed.Store(allowed && samehost.Enabled() && samehost.Loopback() != "")
}

// Call makes a plain call, if it has a lease or can get one. Otherwise it returns [ErrSendElsewhere].
func (l *Leases) Call(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if !l.allowed.Load() || !m.IsPlainCall() || !fits(m) {
		return nil, ErrSendElsewhere
	}
	call := m.GetCall()
	function := pb.FunctionOf(call.Function) // All its methods share its leases.
	held, shouldAsk := l.take(function)
	if held == nil && !shouldAsk {
		return nil, ErrSendElsewhere
	}
	timeout := call.Timeout.AsDuration()
	if timeout > 0 {
		var stop func()
		deadline := awake.Now().Add(timeout)
		ctx, stop = awake.WithTimeout(ctx, timeout, errOverdue)
		defer stop()
		defer func() { call.Timeout = failover.TimeoutIn(awake.Until(deadline)) }()
	}
	if held == nil {
		held = ask(ctx, l.request, function)
		if l.endAsking(function); held == nil {
			return nil, ErrSendElsewhere
		}
	}
	response, err := held.call(ctx, m)
	if errors.Is(err, errOverdue) {
		return nil, pb.Errorf(pb.ErrTimedOut, "%s did not end within the call's timeout of %s, and was cancelled; allow more", call.Function, timeout)
	}
	l.release(function, held)
	return response, err
}

// take returns an idle lease, or else whether to ask for one.
func (l *Leases) take(name string) (_ *lease, shouldAsk bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.functions[name]
	if f == nil {
		f = &function{balance: firstBalance}
		l.functions[name] = f
	}
	for len(f.idle) > 0 {
		last := f.idle[len(f.idle)-1]
		if f.idle = f.idle[:len(f.idle)-1]; !last.isOver.Load() {
			f.balance = min(f.balance+earnedOnLease, maxBalance)
			return last, false
		}
	}
	if f.balance < price || f.asking {
		f.balance = min(f.balance+earnedElsewhere, maxBalance)
		return nil, false
	}
	f.balance, f.asking = f.balance-price, true
	return nil, true
}

func (l *Leases) endAsking(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.functions[name].asking = false
}

func (l *Leases) release(name string, held *lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.functions[name]; !held.isOver.Load() {
		f.idle = append(f.idle, held)
	}
}
