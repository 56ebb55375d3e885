// Package executor is the tier that runs functions. It owns a node's threads and
// their worker processes, and is the authority on what is pinned there.
package executor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/cpu/forecast"
	"github.com/hotpin/hotpin/executor/cpu/forecast/prediction"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/executor/objects"
	"github.com/hotpin/hotpin/executor/workdir"
	"github.com/hotpin/hotpin/internal/call/refs"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// Config is an executor's settings.
type Config struct {
	member.Config
	// Threads is the number of CPU threads.
	Threads int
	// GPUs are the devices to offer. If it is nil, they are discovered.
	GPUs []string
	// GPULocks is a folder that the executors on this machine share.
	GPULocks string
	// Cores says how CPUs are dedicated and shared.
	Cores cpu.Settings
	// Share is how many of the machine's CPUs, and how much of its memory, count as this executor's.
	Share topology.Limits
	// Predictions, if set, outrank what is learned.
	Predictions *prediction.Service
	// CacheDir is where bundles are unpacked. It is this executor's alone.
	CacheDir string
	// WorkDir holds the functions' working folders, and keeps what they write. Executors may share it.
	WorkDir string
	// VenvDir is where virtual environments are built. Executors may share it.
	VenvDir string
	// ObjectCache is how many bytes of stored values and kept results it may hold.
	ObjectCache int
	MaxPayload  int
}

type executor struct {
	Config
	link      *member.Link
	children  *reaper.Reaper
	cache     *cache
	objects   *objects.Cache[*transport.Peer]
	spilled   sync.Map // The keys of the results that a drain has left with storage.
	senders   sync.Map // The peers that have asked for credit, and have not been told of a stop.
	starts    startTurns
	templates templates
	steward   *cpu.Manager
	gpus      *gpu.Fleet
	forecasts *forecast.Book
	machine   machineMeter
	lives     sync.WaitGroup // Of replicas, and of the requests that wait for them.
	unfed     []*replica     // Those that the envelope in hand has calls for. Only the listener touches it.

	mu       sync.RWMutex
	threads  []*thread
	replicas map[uint64]*replica
	emptied  bool // The replicas that it had when its drain began have gone.
}

// Run serves until the executor has drained or ctx ends. It leaves no process behind.
func Run(ctx context.Context, config Config) (err error) {
	defer config.Network.Close()
	e := &executor{Config: config, starts: make(startTurns, max(1, config.Share.Usable)), forecasts: forecast.NewBook(), replicas: map[uint64]*replica{}}
	if e.children, err = reaper.New(); err != nil {
		return err
	}
	defer e.children.Close()
	// This comes before nvidia-smi is run, which a neighbour would take for a stranger in the cgroup.
	node := cpu.Node{Name: e.Name, Families: e.children.Families, Changed: func() { e.link.ReportSoon() }, Log: e.Log}
	if e.steward, err = cpu.New(config.Cores, node); err != nil {
		return err
	}
	e.gpus = gpu.Find(ctx, e.children.Output, config.GPUs)
	defer e.gpus.Claim(config.GPULocks)()
	e.Warnings = append(e.Warnings, e.gpus.Warnings...)
	e.addThreads(config.Threads, pb.CPU)
	if e.addThreads(len(e.gpus.Status()), pb.GPU); len(e.threads) == 0 {
		return errors.New("--threads is 0 and it has no GPU, so nothing could run; raise --threads, or name a device with --gpus")
	}
	e.link = member.NewLink(e.Config.Config, member.Tier{
		Tier:     pb.Executor,
		Report:   e.report,
		Measure:  e.measure,
		Handle:   func(monitor *transport.Peer, m *pb.Message) { e.handleControl(ctx, monitor, m) },
		StuckFor: func() time.Duration { return e.steward.BusyFor() },
	})
	e.objects = objects.New[*transport.Peer](config.ObjectCache, refs.NewFetcher(config.Network, e.link.Storage, e.link.CheckExecutor).Get)
	folders, err := workdir.Open(ctx, config.WorkDir, e.Name, e.Log)
	if err != nil {
		return err
	}
	defer folders.Close()
	if e.cache, err = openCache(config.CacheDir, e.link.Storage, folders, e.templates.endIdle); err != nil {
		return err
	}
	defer e.startWatching()()
	defer e.templates.close()
	handler := transport.Handler{Message: e.handleCalls, Batch: e.handleBatch, Disconnect: e.senderLost}
	if err := e.link.Serve(handler); err != nil {
		return err
	}
	return e.link.Run(ctx, func() { e.drain(ctx) })
}

// startWatching starts what looks after the machine, which must outlast the last replica.
func (e *executor) startWatching() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { e.announceStop(ctx) })
	watching.Go(func() { e.steward.Run(ctx) })
	watching.Go(func() { e.gpus.Watch(ctx, e.gpuLost) })
	watching.Go(func() { e.watchReplicas(ctx) })
	watching.Go(func() { e.cache.folders.Run(ctx) })
	if e.Predictions != nil {
		watching.Go(func() { e.Predictions.Follow(ctx, e.forecasts.Override, e.Log) })
	}
	return func() {
		cancel()
		watching.Wait()
	}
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
	case *pb.Message_DeleteFunction:
		e.templates.disown(body.DeleteFunction.Name)
	case *pb.Message_DepartThread:
		e.departThread(body.DepartThread.Thread, func(err error) { monitor.Send(pb.Respond(m.Id, err)) })
	}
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
		e.noteSender(sender)
		if r := e.replica(body.Want.Replica); r == nil || !r.want(sender, body.Want.Backlog) {
			sender.Send(closedCredit(body.Want.Replica))
		}
	case *pb.Message_Cancel:
		if r := e.replica(body.Cancel.Replica); r != nil && body.Cancel.Interrupt {
			r.steer(sender, body.Cancel.Call, r.interrupt)
		} else if r != nil {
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
	e.senders.Delete(sender)
}
