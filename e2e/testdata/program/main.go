// Command program holds the Go functions of the whole-cluster tests, chosen by symbol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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
			} else if in == "reject" {
				return nil, worker.Reject("as asked")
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
	case "obey":
		return worker.Func(obey), nil
	case "relay":
		return worker.Func(relay), nil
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

type order struct {
	Do, Gate string
	N        int
}

// obey does what the Python function of that name does.
func obey(ctx context.Context, o order) (any, error) {
	if o.Gate != "" {
		notes, err := os.OpenFile(o.Gate+".started", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if _, unwritten := fmt.Fprintln(notes, o.N); errors.Join(err, unwritten, notes.Close()) != nil {
			return nil, errors.New("the call cannot be noted")
		}
	}
	switch {
	case o.Do == "path":
		return path(), nil
	case o.Do == "raise":
		return nil, errors.New("as asked")
	case o.Do == "crash" || (o.Do == "crash once" && worker.Attempt(ctx) == 0):
		os.Exit(9)
	}
	for ; o.Do == "wait" && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(o.Gate); err == nil {
			break
		}
	}
	return o.N, ctx.Err()
}

// path says how the worker got the call that it is serving.
func path() string {
	callers := make([]uintptr, 32)
	for _, pc := range callers[:runtime.Callers(0, callers)] {
		if _, kind, found := strings.Cut(runtime.FuncForPC(pc).Name(), "(*series).serve"); found {
			return map[byte]string{'R': "run", 'L': "lease"}[kind[0]]
		}
	}
	return "single"
}

// relay passes an order on to obey.
func relay(ctx context.Context, o json.RawMessage) (json.RawMessage, error) {
	result, err := worker.Cluster(ctx).Call(ctx, "obey", o)
	return result.Data, err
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
