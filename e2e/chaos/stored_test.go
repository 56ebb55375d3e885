//go:build chaos

package chaos

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// stored is the part of the load that hotpin promises to keep.
type stored struct {
	registers []*register

	mu        sync.Mutex
	submitted map[int]string // The ids that storage gave to calls.
}

// register is something with one writer, which gives it the numbers 1, 2, 3 and so on.
type register struct {
	name    string
	promise promise
	write   func(ctx context.Context, n int) error
	read    func(ctx context.Context) (int, error) // Zero if it is not there.

	next, acknowledged int
	doubtful           []int // A write that failed may land at any time.
}

func (l *load) step(ctx context.Context, r *register) {
	_ = l.verify(ctx, r)
	if r.next++; r.write(ctx, r.next) == nil {
		r.acknowledged = r.next
	} else {
		r.doubtful = append(r.doubtful, r.next)
	}
}

func (l *load) verify(ctx context.Context, r *register) error {
	n, err := r.read(ctx)
	if err == nil && n != r.acknowledged && !slices.Contains(r.doubtful, n) {
		l.violate(r.promise, "%s is %d, after %d was acknowledged", r.name, n, r.acknowledged)
	}
	return err
}

func (l *load) startStoring() {
	for _, key := range []string{"left", "right"} {
		l.keepWriting(20*time.Millisecond, valueRegister(l.connect(true), key))
	}
	// A deploy of what is being called, so that calls cross versions, and of what is not, for a quicker pace.
	l.keepWriting(3*time.Second, deployRegister(l.connect(true), victim("again", "Answer", uint32(retriesOf["again"]))))
	l.keepWriting(time.Second, deployRegister(l.connect(true), victim("uncalled", "Answer", 0)))
}

func (l *load) keepWriting(pause time.Duration, r *register) {
	l.registers = append(l.registers, r)
	l.repeat(pause, func(ctx context.Context) { l.step(ctx, r) })
}

func valueRegister(through *client.Client, key string) *register {
	return &register{
		name:    "the value " + key,
		promise: keepsValues,
		write:   func(ctx context.Context, n int) error { return through.Store().Set(ctx, key, n, 0) },
		read: func(ctx context.Context) (n int, err error) {
			value, err := through.Store().Get(ctx, key)
			if errors.Is(err, pb.ErrNotFound) {
				return 0, nil
			} else if err == nil {
				err = value.Decode(&n)
			}
			return n, err
		},
	}
}

func deployRegister(through *client.Client, d client.Deployment) *register {
	return &register{
		name:    "the function " + d.Name,
		promise: keepsDeploys,
		write: func(ctx context.Context, n int) error {
			d.Options.Env = map[string]string{"N": itoa(n)}
			_, err := through.Deploy(ctx, d)
			return err
		},
		read: func(ctx context.Context) (n int, err error) {
			part, _, err := through.Export(ctx, "") // It is read from the store, where a route may lag.
			for _, entry := range part.GetEntries() {
				if f := entry.GetFunction(); f.GetName() == d.Name {
					n, _ = strconv.Atoi(f.Options.Env["N"])
				}
			}
			return n, err
		},
	}
}

func (l *load) submit(ctx context.Context, through *client.Client, function string) {
	id := l.begin("durable", retriesOf[function])
	if receipt, err := through.Submit(ctx, client.Submission{Function: function}, id); err != nil {
		l.end(id, "", "", err)
	} else {
		l.noteSubmitted(id, receipt)
	}
}

func (s *stored) noteSubmitted(id int, receipt string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.submitted[id] = receipt
}

// checkStored reads back all that was acknowledged.
func (l *load) checkStored() {
	for _, r := range l.registers {
		l.require(r.promise, l.await(func(ctx context.Context) error { return l.verify(ctx, r) }))
	}
	ctx, cancel := context.WithTimeoutCause(l.t.Context(), patience+time.Duration(len(l.submitted))*10*time.Millisecond, errors.New("it never ended"))
	defer cancel()
	for id, receipt := range l.submitted {
		result, err := l.admin.Result(ctx, receipt)
		if errors.Is(err, pb.ErrNotFound) || errors.Is(err, pb.ErrUnavailable) || ctx.Err() != nil { // The cluster has recovered, so the second is damage.
			l.violate(keepsDurable, "call %d: %v", id, err)
		}
		l.end(id, string(result.Data), answerTo(id), err)
	}
}
