// Command program holds the Go functions of the whole-cluster tests, chosen by symbol.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/client/worker"
)

func main() { worker.Load(load) }

func load(_ context.Context, s worker.Settings) (worker.Function, error) {
	switch s.Symbol {
	case "echo":
		return worker.Func(func(_ context.Context, in any) (any, error) {
			if in == "panic" {
				panic("as asked")
			}
			return in, nil
		}), nil
	case "sizes":
		return worker.Batch(func(_ context.Context, in []int) (out []int, _ error) {
			for _, n := range in {
				out = append(out, n*len(in))
			}
			return out, nil
		}), nil
	case "count":
		return worker.Stream(func(_ context.Context, to int, send func(int) error) (err error) {
			for n := 0; n < to && err == nil; n++ {
				err = send(n)
			}
			return err
		}), nil
	case "wait":
		return worker.Func(wait), nil
	case "nested":
		return worker.Func(nested), nil
	case "large":
		return worker.Func(large), nil
	case "mortal":
		return mortal(s), nil
	}
	return worker.Function{}, fmt.Errorf("no function %q", s.Symbol)
}

func wait(ctx context.Context, key string) (bool, error) {
	_, hasDeadline := ctx.Deadline()
	<-ctx.Done()
	return false, worker.Cluster(ctx).Store().Set(context.WithoutCancel(ctx), key, hasDeadline, 0)
}

// nested stores the sum of a stream under a key.
func nested(ctx context.Context, args worker.Args) (sum int, _ error) {
	var key string
	var to int
	if err := errors.Join(args[0].Decode(&key), args[1].Decode(&to)); err != nil {
		return 0, err
	}
	cluster := worker.Cluster(ctx)
	for item, err := range cluster.Stream(ctx, caller.Request{Function: "count"}, to) {
		var n int
		if err = errors.Join(err, item.Decode(&n)); err != nil {
			return 0, err
		}
		sum += n
	}
	return sum, cluster.Store().Set(ctx, key, sum, 0)
}

// kept has every argument that large has been given.
var kept [][]byte

// large adds one to the first byte of its argument, and keeps it. It returns all that it has kept, by way of the store.
func large(ctx context.Context, in []byte) ([]byte, error) {
	in[0]++
	kept = append(kept, in)
	runtime.GC()
	store := worker.Cluster(ctx).Store()
	if err := store.Set(ctx, "kept", slices.Concat(kept...), 0); err != nil {
		return nil, err
	}
	stored, err := store.Get(ctx, "kept")
	return stored.Data, err
}

// mortal is unwell once it has been called, and stores its init as it shuts down.
func mortal(s worker.Settings) worker.Function {
	var called atomic.Bool
	f := worker.Func(func(context.Context, any) (int, error) {
		called.Store(true)
		return os.Getpid(), nil
	})
	f.CheckHealth = func(context.Context) error {
		if called.Load() {
			return errors.New("worn out")
		}
		return nil
	}
	f.Shutdown = func(ctx context.Context) { _ = worker.Cluster(ctx).Store().Set(ctx, "farewell", s.Init, 0) }
	return f
}
