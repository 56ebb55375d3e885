//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// padding makes a value large, so that it is a blob of several parts.
var padding = strings.Repeat(" ", 3<<19)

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
	l.keepWriting(time.Second, largeRegister(l.connect(true), "large"))
	// A deploy of what is being called, so that calls cross versions, and of what is not, for a quicker pace.
	l.keepWriting(3*time.Second, deployRegister(l.connect(true), again))
	l.keepWriting(time.Second, deployRegister(l.connect(true), newTestFunction("uncalled", "Answer", 0, nil)))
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

// largeRegister is a value that is a blob. Each write leaves the last one to be collected.
func largeRegister(through *client.Client, key string) *register {
	return &register{
		name:    "the value " + key,
		promise: keepsValues,
		write:   func(ctx context.Context, n int) error { return through.Store().Set(ctx, key, itoa(n)+padding, 0) },
		read: func(ctx context.Context) (int, error) {
			var text string
			value, err := through.Store().Get(ctx, key)
			if errors.Is(err, pb.ErrNotFound) || errors.Is(err, pb.ErrLost) {
				return 0, nil
			} else if err != nil {
				return 0, err
			}
			_ = value.Decode(&text)
			n, _ := strconv.Atoi(strings.TrimSuffix(text, padding)) // Anything else reads as missing.
			return n, nil
		},
	}
}

func deployRegister(through *client.Client, v *testFunction) *register {
	return &register{
		name:    "the function " + v.Name,
		promise: keepsDeploys,
		write: func(ctx context.Context, n int) error {
			numbered := proto.CloneOf(v.Function)
			numbered.Options.Env = map[string]string{"N": itoa(n)}
			return tryDeploy(ctx, through, numbered)
		},
		read: func(ctx context.Context) (int, error) {
			for cursor := ""; ; {
				part, next, err := through.Export(ctx, cursor) // It is read from the store, where a route may lag.
				for _, entry := range part.GetEntries() {
					if f := entry.GetFunction(); f.GetName() == v.Name {
						return strconv.Atoi(cmp.Or(f.Options.Env["N"], "0"))
					}
				}
				if cursor = next; cursor == "" {
					return 0, err
				}
			}
		},
	}
}

// checkStored reads back all that was acknowledged.
func (l *load) checkStored() {
	for _, r := range l.registers {
		l.require(r.promise, l.await(func(ctx context.Context) error { return l.verify(ctx, r) }))
	}
}
