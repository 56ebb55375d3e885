// Package executor is the tier that runs functions. It owns a node's threads and
// their worker processes, and is the authority on what is pinned there.
package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/executor/objects"
	"github.com/hotpin/hotpin/internal/entries"
	"github.com/hotpin/hotpin/internal/member"
	"github.com/hotpin/hotpin/internal/reaper"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// Config is an executor's settings.
type Config struct {
	member.Config
	// Threads is the number of CPU threads.
	Threads int
	// GPUs are the devices, each of which gets a thread of its own.
	GPUs []string
	// CPUs is how many the node may use.
	CPUs int
	// CacheDir is where bundles are unpacked. It is this executor's alone.
	CacheDir string
	// VenvDir is where virtual environments are built. Executors may share it.
	VenvDir string
	// ObjectCache is how many bytes of stored values and kept results it may hold.
	ObjectCache int
	MaxPayload  int
}

type executor struct {
	Config
	link     *member.Link
	children *reaper.Reaper
	cache    *cache
	objects  *objects.Cache[*transport.Peer]
	spilled  sync.Map // The keys of the results that a drain has left with storage.
	starts   startTurns
	cpus     cpuMeter
	memory   memoryMeter
	lives    sync.WaitGroup // Of replicas, and of the requests that wait for them.
	unfed    []*replica     // Those that the envelope in hand has calls for. Only the listener touches it.

	mu       sync.RWMutex
	threads  []*thread
	replicas map[uint64]*replica
}

type thread struct {
	id       uint32
	kind     pb.ThreadKind
	device   string
	replica  *replica // Nil when free.
	departed bool     // Or it will have, once its replica is gone.
}

// Run serves until the executor has drained or ctx ends. It leaves no process behind.
func Run(ctx context.Context, config Config) error {
	defer config.Network.Close()
	e := &executor{Config: config, starts: make(startTurns, max(1, config.CPUs)), replicas: map[uint64]*replica{}}
	for range config.Threads {
		e.threads = append(e.threads, &thread{id: uint32(len(e.threads)), kind: pb.CPU})
	}
	for _, device := range config.GPUs {
		e.threads = append(e.threads, &thread{id: uint32(len(e.threads)), kind: pb.GPU, device: device})
	}
	e.link = member.NewLink(config.Config, member.Tier{
		Tier:   pb.Executor,
		Report: e.report,
		Handle: func(monitor *transport.Peer, m *pb.Message) { e.handleControl(ctx, monitor, m) },
	})

	e.objects = objects.New[*transport.Peer](config.ObjectCache, entries.NewFetcher(config.Network, e.link.Storage).Get)

	var err error
	if e.cache, err = openCache(config.CacheDir, e.link.Storage); err != nil {
		return err
	}
	if e.children, err = reaper.New(); err != nil {
		return err
	}
	defer e.children.Close()
	handler := transport.Handler{Message: e.handleCalls, Batch: e.handleBatch, Disconnect: e.senderLost}
	if err := e.link.Serve(handler); err != nil {
		return err
	}
	return e.link.Run(ctx, func() { e.drain(ctx) })
}

func (e *executor) handleControl(ctx context.Context, monitor *transport.Peer, m *pb.Message) {
	// The monitor acts on reports, so each answer follows one that shows its effect.
	acknowledge := func(err error) {
		e.link.Report()
		monitor.Send(pb.Respond(m.Id, err))
	}
	switch body := m.Body.(type) {
	case *pb.Message_Pin:
		if err := e.pin(ctx, body.Pin, acknowledge); err != nil {
			acknowledge(err)
		}
	case *pb.Message_Unpin:
		if !e.unpin(body.Unpin.Replica, acknowledge) {
			acknowledge(nil)
		}
	case *pb.Message_DepartThread:
		e.departThread(body.DepartThread.Thread, func(err error) { monitor.Send(pb.Respond(m.Id, err)) })
	}
}

// pin takes the thread and starts the replica's life, unless it refuses.
func (e *executor) pin(ctx context.Context, pin *pb.PinFunction, loaded func(error)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, err := e.freeThread(pin)
	if err != nil {
		return pb.Errorf(pb.ErrNoCapacity, "%s refused the pin: %v", e.Name, err)
	}
	r := newReplica(e, pin.Replica, pin.Function, t)
	t.replica, e.replicas[r.id] = r, r
	e.lives.Go(func() { e.live(ctx, r, loaded) })
	return nil
}

func (e *executor) freeThread(pin *pb.PinFunction) (*thread, error) {
	if e.Drain.HasBegun() {
		return nil, errors.New("it is draining")
	}
	if int(pin.Thread) >= len(e.threads) {
		return nil, fmt.Errorf("it has no thread %d", pin.Thread)
	}
	t := e.threads[pin.Thread]
	if t.replica != nil {
		return nil, fmt.Errorf("thread %d holds %s", t.id, t.replica.function.Name)
	}
	if kind := pin.GetFunction().GetOptions().ThreadKind(); kind != t.kind {
		return nil, fmt.Errorf("thread %d is not a %s thread", t.id, kind.Word())
	}
	return t, nil
}

// unpin retires a replica and calls gone when its thread is free. It reports
// false if there is no such replica.
func (e *executor) unpin(id uint64, gone func(error)) bool {
	e.mu.RLock()
	defer e.mu.RUnlock()
	r := e.replicas[id]
	if r == nil {
		return false
	}
	r.retire()
	e.lives.Go(func() {
		<-r.gone
		gone(nil)
	})
	return true
}

// free gives back the thread of a replica whose processes are gone.
func (e *executor) free(r *replica) {
	e.mu.Lock()
	defer e.mu.Unlock()
	r.thread.replica = nil
	delete(e.replicas, r.id)
	close(r.gone)
}

func (e *executor) pinned() (replicas []*replica) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, t := range e.threads {
		if t.replica != nil {
			replicas = append(replicas, t.replica)
		}
	}
	return replicas
}

func (e *executor) replica(id uint64) *replica {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.replicas[id]
}

// handleBatch admits an envelope's calls, and then writes each worker's share at once.
func (e *executor) handleBatch(handle func()) {
	e.Network.Coalesce(handle)
	for _, r := range e.unfed {
		r.feedAdmitted()
	}
	e.unfed = slices.Delete(e.unfed, 0, len(e.unfed))
}

func (e *executor) handleCalls(sender *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		switch r := e.replica(body.Call.Replica); {
		case r == nil:
			sender.Send(closedCredit(body.Call.Replica))
			sender.Send(pb.Respond(m.Id, errNotStarted))
		case !r.admit(sender, m):
			sender.Send(pb.Respond(m.Id, errNotStarted))
		case !slices.Contains(e.unfed, r):
			e.unfed = append(e.unfed, r)
		}
	case *pb.Message_Want:
		if r := e.replica(body.Want.Replica); r == nil || !r.want(sender, body.Want.Backlog) {
			sender.Send(closedCredit(body.Want.Replica))
		}
	case *pb.Message_Cancel:
		if r := e.replica(body.Cancel.Replica); r != nil {
			r.steer(sender, body.Cancel.Call, r.cancel)
		}
	case *pb.Message_More:
		if r := e.replica(body.More.Replica); r != nil {
			r.steer(sender, body.More.Call, r.allowChunk)
		}
	case *pb.Message_Get:
		if values, err := e.objects.Held(body.Get.Key); err != nil {
			sender.Send(pb.Respond(m.Id, err))
		} else {
			sender.Send(pb.Answer(m.Id, &pb.GenericResponse_Entry{Entry: &pb.Entry{Key: body.Get.Key}}, values...))
		}
	case *pb.Message_Delete:
		e.drop(body.Delete.Key)
	default:
		sender.Refuse(m, pb.Executor)
	}
}

func (e *executor) senderLost(sender *transport.Peer) {
	for _, r := range e.pinned() {
		r.senderLost(sender)
	}
	e.objects.Disown(sender)
}
