// Package worker makes a Go program a function that `hotpin deploy PROGRAM` can serve:
//
//	func main() {
//		worker.Serve(worker.Func(func(ctx context.Context, name string) (string, error) {
//			return "Hello, " + name, nil
//		}))
//	}
//
// It needs neither cgo nor libzmq. Each replica is one run of the program, and the
// options concurrency and batch_size decide how many calls it has at once.
//
// A large value comes and goes in shared memory. The function is given a copy, which it may change and keep.
//
// What this package exports stays compatible in every later release.
package worker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/client/caller"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

const healthInterval = 2 * time.Second

// Settings are what a replica is told as it starts.
type Settings struct {
	// Name is the function's. Symbol is what followed the colon in PROGRAM:SYMBOL, if anything.
	Name, Symbol string
	// Init is the option of that name, or nil.
	Init json.RawMessage
}

// Serve answers calls until the replica is unpinned. If the program was not started by an executor, it says so and exits.
func Serve(f Function) {
	Load(func(context.Context, Settings) (Function, error) { return f, nil })
}

// Load is [Serve] for a function that has to be prepared first. An error fails the deploy, which shows it.
func Load(load func(context.Context, Settings) (Function, error)) {
	if err := run(load); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(load func(context.Context, Settings) (Function, error)) error {
	if kind, _ := syscall.GetsockoptInt(workerproto.CallsFD, syscall.SOL_SOCKET, syscall.SO_TYPE); kind != syscall.SOCK_SEQPACKET {
		return fmt.Errorf("this program is a hotpin function; run it with `hotpin deploy %s`", os.Args[0])
	}
	defer awake.Watch()()
	inherit := func(fd int) *os.File {
		syscall.CloseOnExec(fd)
		return os.NewFile(uintptr(fd), "hotpin")
	}
	descriptors, err := asSocket(inherit(workerproto.DescriptorsFD))
	if err != nil {
		return fmt.Errorf("the executor passed no socket for large values, so it may be older than this program; upgrade it: %w", err)
	}
	calls := inherit(workerproto.CallsFD)
	control := &workerproto.Reader{From: bufio.NewReader(inherit(workerproto.ControlFD)), Descriptors: descriptors, InWorker: true}
	r := newReplica(inherit(workerproto.RepliesFD))

	var settings workerproto.Settings
	if first, err := control.Read(); err != nil || len(first.Values) == 0 || first.Values[0].Decode(&settings) != nil {
		return errors.Join(errors.New("the executor did not send the function's settings"), err)
	}
	if r.maxBuffered = settings.MaxBuffered; settings.Memory == 0 {
		r.descriptors = descriptors
	}
	flags := workerproto.Flags(0)
	if series, ok := newSeries(r, descriptors, inherit(workerproto.ResultSlotsFD), settings); ok {
		r.series, flags = series, workerproto.TakesSeries
	}
	go r.readControl(control)
	cluster := caller.New(newLink(r.requests), func() int { return settings.MaxPayload })
	ctx := context.WithValue(context.Background(), clusterKey{}, cluster)

	f, err := catchPanic(func() (Function, error) { return load(ctx, Settings{settings.Name, settings.Symbol, settings.Init}) })
	if err == nil {
		err = f.check(settings)
	}
	if err != nil {
		r.send(failure(0, err))
		return nil
	}
	r.send(workerproto.Frame{Kind: workerproto.Ready, Flags: flags | f.hooks()})
	if f.CheckHealth != nil {
		go r.watchHealth(ctx, f.CheckHealth)
	}
	err = r.serve(ctx, calls, f, settings.Concurrency == 1)
	if f.Shutdown != nil {
		f.Shutdown(ctx)
	}
	return err
}

// asSocket takes over the file of a Unix socket.
func asSocket(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	socket, _ := conn.(*net.UnixConn)
	return socket, err
}

func (r *replica) watchHealth(ctx context.Context, check func(context.Context) error) {
	for ; ; time.Sleep(healthInterval) {
		if _, err := catchPanic(func() (any, error) { return nil, check(ctx) }); err != nil {
			r.send(workerproto.Frame{Kind: workerproto.Health, Values: failure(0, err).Values})
			return
		}
		r.send(workerproto.Frame{Kind: workerproto.Health})
	}
}

type (
	clusterKey struct{}
	callKey    struct{}
)

// Cluster returns the function's own cluster, given a context from this package. Its calls need such a context too.
func Cluster(ctx context.Context) *caller.Caller {
	cluster, _ := ctx.Value(clusterKey{}).(*caller.Caller)
	return cluster
}

// Attempt returns how many earlier attempts of the call may have started.
func Attempt(ctx context.Context) int { return int(callOf(ctx).Attempt) }

func callOf(ctx context.Context) workerproto.Frame {
	frame, _ := ctx.Value(callKey{}).(workerproto.Frame)
	return frame
}

// Args is the input of a function that takes any number of arguments.
type Args []caller.Result

func decode[In any](values []*pb.Value) (in In, err error) {
	if args, ok := any(&in).(*Args); ok {
		for _, v := range values {
			*args = append(*args, caller.Result{Codec: v.Codec, Data: v.Data})
		}
		return in, nil
	}
	for i, v := range values {
		if i > 0 {
			return in, invalidArguments{errors.New("it takes one argument; send an object or an array")}
		}
		if err := v.Decode(&in); err != nil {
			return in, invalidArguments{err}
		}
	}
	return in, nil
}
