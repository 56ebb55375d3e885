package e2e

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/client"
)

// load keeps calling the fixture "steady", by Call and by Map, and checks every result.
type load struct {
	c       *cluster
	callers *errgroup.Group
	failed  context.Context
	stopped atomic.Bool
	called  atomic.Int64
	mapped  atomic.Int64
	slowest [5]time.Duration // Each caller's slowest call, with the Map's last. They may be read only after stop.
}

func (c *cluster) startLoad() *load {
	const function = "steady"
	l := &load{c: c}
	l.callers, l.failed = errgroup.WithContext(c.ctx)
	check := func(n int64, result client.Result, err error) error {
		if err == nil && string(result.Data) != strconv.FormatInt(n, 10) {
			return fmt.Errorf("call %d returned %s", n, result.Data)
		}
		return err
	}
	var last atomic.Int64
	for caller := range len(l.slowest) - 1 {
		l.callers.Go(func() error {
			for ; !l.stopped.Load(); l.called.Add(1) {
				n, began := last.Add(1), time.Now()
				if result, err := c.Call(l.failed, function, n); check(n, result, err) != nil {
					return check(n, result, err)
				}
				l.slowest[caller] = max(l.slowest[caller], time.Since(began))
			}
			return nil
		})
	}
	l.callers.Go(func() error {
		numbers := func(yield func(any) bool) {
			for n := 0; n < 16 && yield(n); {
				n++
			}
		}
		for !l.stopped.Load() {
			n, began := int64(0), time.Now() // All of its calls are sent at once.
			for result, err := range c.Map(l.failed, function, numbers) {
				if err := check(n, result, err); err != nil {
					return err
				}
				n++
			}
			l.mapped.Add(n)
			l.slowest[4] = max(l.slowest[4], time.Since(began))
		}
		return nil
	})
	l.goesOn()
	return l
}

// goesOn waits for more calls to end, and fails the test if any so far has failed.
func (l *load) goesOn() {
	l.c.t.Helper()
	called, mapped := l.called.Load(), l.mapped.Load()
	l.c.await("more calls to end", func() bool {
		return l.failed.Err() != nil || (l.called.Load() > called+20 && l.mapped.Load() > mapped+16)
	})
	require.NoError(l.c.t, context.Cause(l.failed))
}

// stop returns how long the slowest call took.
func (l *load) stop() time.Duration {
	l.c.t.Helper()
	l.goesOn()
	l.stopped.Store(true)
	require.NoError(l.c.t, l.callers.Wait())
	if testing.Verbose() {
		l.c.t.Logf("%d calls, each with its right result", l.called.Load()+l.mapped.Load())
	}
	return slices.Max(l.slowest[:])
}
