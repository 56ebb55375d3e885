package leases

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/call/failover"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// grantTimeout is how long a call waits for a lease.
const grantTimeout = 100 * time.Millisecond

// lease carries one call at a time. It belongs to the goroutine that has taken it.
type lease struct {
	withdraw func()          // It cancels the lease's request.
	ended    context.Context // It ends once response and err are set.
	response *pb.Message
	err      error
	isOver   atomic.Bool // True once no more calls may be sent.

	// targets has the method number of each name that may be called.
	targets map[string]pb.MethodNumber

	socket *os.File // It blocks, which wakes the caller sooner than Go's netpoller would.
	packet []byte
	unread bytes.Reader
}

// fits reports whether a call's arguments can go in one packet.
func fits(m *pb.Message) bool {
	return workerproto.Frame{Values: m.Values}.Size() <= workerproto.MaxLeasePacket
}

// ask returns a lease on one of a function's replicas, or nil.
func ask(ctx context.Context, request Request, function string) *lease {
	ctx, cancel := context.WithTimeout(ctx, grantTimeout)
	defer cancel()
	wanted, withdraw := context.WithCancel(context.Background())
	ended, end := context.WithCancel(context.Background())
	l, offers := &lease{withdraw: withdraw, ended: ended}, make(chan []*pb.Value, 1)
	go func() {
		defer end()
		defer l.cancel()
		m, call := pb.NewCall(0, nil)
		call.Function, call.Lease = function, samehost.Loopback()
		l.response, l.err = request(wanted, m, func(offer []*pb.Value, _ func()) {
			if len(offers) == 0 {
				offers <- offer
			}
		})
	}()
	select {
	case values := <-offers:
		if offer := (workerproto.LeaseOffer{SameHost: &pb.SameHost{}}); len(values) == 1 && values[0].Decode(&offer) == nil {
			l.socket, l.targets = samehost.FetchSocket(ctx, offer.SameHost), offer.Targets
		}
	case <-ended.Done():
	case <-ctx.Done():
	}
	if l.socket == nil {
		l.cancel()
		return nil
	}
	l.packet = make([]byte, workerproto.MaxLeasePacket)
	context.AfterFunc(ended, func() {
		l.shutDown()
		_ = l.socket.Close() // A read that is under way keeps the descriptor open.
	})
	return l
}

// shutDown ends a wait for a result. One that has come can still be read.
func (l *lease) shutDown() {
	if conn, err := l.socket.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
}

func (l *lease) cancel() {
	l.isOver.Store(true)
	l.withdraw()
}

// call sends a call, and waits for its outcome.
func (l *lease) call(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	method, isKnown := l.targets[m.GetCall().Function]
	if !isKnown {
		return nil, ErrSendElsewhere
	}
	stayed := func() bool { return true }
	if ctx.Done() != nil {
		stayed = context.AfterFunc(ctx, l.shutDown)
	}
	result, mayHaveStarted := l.exchange(m, method)
	if !stayed() {
		l.cancel()
		return nil, context.Cause(ctx)
	} else if result != nil {
		return pb.Succeed(0, result...), nil
	}
	if l.isOver.Store(true); !mayHaveStarted {
		return nil, ErrSendElsewhere
	}
	select {
	case <-l.ended.Done():
	case <-ctx.Done():
		l.cancel()
		return nil, context.Cause(ctx)
	}
	if pb.EndsNoCall(l.response) || (l.err != nil && new(failover.Resends).AgainAfterSeries(m, l.err, true)) {
		return nil, ErrSendElsewhere
	}
	return l.response, l.err
}

// exchange returns a call's result, or nil if the socket ends without one.
func (l *lease) exchange(m *pb.Message, method pb.MethodNumber) (result []*pb.Value, mayHaveStarted bool) {
	call := workerproto.Frame{Kind: workerproto.Call, Method: method, Values: m.Values}
	if timeout := m.GetCall().Timeout; timeout != nil {
		call.Extra = workerproto.CallExtra(0, uint32(min(max(timeout.AsDuration().Milliseconds(), 1), math.MaxUint32)))
	}
	conn, err := l.socket.SyscallConn()
	if err != nil {
		return nil, false
	}
	var size int
	// The descriptor stays open throughout, so a result that has come is read even if the lease has ended meanwhile.
	_ = conn.Control(func(fd uintptr) {
		if mayHaveStarted = syscall.Sendto(int(fd), call.Append(l.packet[:0]), syscall.MSG_NOSIGNAL, nil) == nil; !mayHaveStarted {
			return
		}
		for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
			size, err = syscall.Read(int(fd), l.packet)
		}
		mayHaveStarted = !errors.Is(err, syscall.ECONNRESET) // The worker's end was closed with the call still unread.
	})
	if size <= 0 {
		return nil, mayHaveStarted
	}
	l.unread.Reset(l.packet[:size])
	reply, _ := (&workerproto.Reader{From: &l.unread}).Read() // A reply with no value is an error to the caller.
	return append([]*pb.Value{}, reply.Values...), true
}
