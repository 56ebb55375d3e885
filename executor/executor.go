// Package executor is the tier that runs functions. It owns a node's threads, and is the authority on what is pinned there.
//
// This package takes the monitor's orders and the senders' messages, and passes each to a replica.
// Beneath it, launch starts a worker, replica decides when the worker ends, pipeline carries its
// calls, broker serves its own requests, and objects holds the results that stay on the node.
package executor

import (
	"context"
	"errors"
	"sync"

	"github.com/hotpin/hotpin/executor/broker"
	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/cpu/forecast"
	"github.com/hotpin/hotpin/executor/cpu/forecast/prediction"
	"github.com/hotpin/hotpin/executor/filecache"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/executor/launch"
	"github.com/hotpin/hotpin/executor/objects"
	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/replica"
	"github.com/hotpin/hotpin/executor/workdir"
	"github.com/hotpin/hotpin/executor/worker"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/call/failover"
	"github.com/hotpin/hotpin/internal/call/refs"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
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
	// Predictions, if set, override the forecasts that the executor learns.
	Predictions *prediction.Service
	// CacheDir holds the Python worker. No other executor may use it.
	CacheDir string
	// FilesDir holds the caches of bundles' files. Executors may share it.
	FilesDir string
	// FileCache is how many bytes of bundles' files it keeps, unless more are in use. Zero follows the disk.
	FileCache int64
	// WorkDir holds the functions' working folders, and keeps what they write. Executors may share it.
	WorkDir string
	// VenvDir is where virtual environments are built. Executors may share it.
	VenvDir string
	// ObjectCache is how many bytes of stored values and kept results it may hold.
	ObjectCache int
	// MaxPayload limits the values of a result. MaxBuffered limits those that are too small to have handles.
	MaxPayload, MaxBuffered int
}

type executor struct {
	config      Config
	link        *member.Link
	children    *reaper.Reaper
	cpus        *cpu.Manager
	gpus        *gpu.Inventory
	forecasts   *forecast.Forecaster
	launcher    *launch.Launcher
	files       *filecache.Cache
	cache       *objects.Cache
	results     *objects.Results
	threads     *threadTable
	replicaNode replica.Node
	machine     machineMeter
	running     sync.WaitGroup // Counts the calls of runReplica, and the departing threads that have yet to answer.
	senders     sync.Map       // Its keys are the senders that have asked for credit and have not been told of a stop.
	// unflushed are the replicas that have admitted calls from the current envelope. Only the listener's goroutine uses it.
	unflushed []*replica.Replica
}

// Run serves until the executor has drained or ctx ends. It leaves no process behind.
func Run(ctx context.Context, config Config) (err error) {
	defer config.Network.Close()
	config.Network.PassHandles()
	e := &executor{config: config, forecasts: forecast.New()}
	if e.children, err = reaper.New(); err != nil {
		return err
	}
	defer e.children.Close()
	// The cgroups are set up before nvidia-smi runs. Another executor would otherwise find an unknown process in the cgroup that they share.
	node := cpu.Executor{Name: config.Name, Descendants: e.children.Descendants, Changed: func() { e.link.ReportSoon() }, Log: config.Log}
	if e.cpus, err = cpu.New(config.Cores, node); err != nil {
		return err
	}
	e.gpus = gpu.Find(ctx, e.children.Output, config.GPUs)
	defer e.gpus.Lock(config.GPULocks)()
	config.Warnings = append(config.Warnings, e.gpus.Warnings...)
	gpus := len(e.gpus.Status())
	if config.Threads+gpus == 0 {
		return errors.New("--threads is 0 and it has no GPU, so nothing could run; raise --threads, or name a device with --gpus")
	}
	e.threads = newThreadTable(config.Threads, gpus)
	e.link = member.NewLink(config.Config, member.Tier{
		Tier:     pb.Executor,
		Report:   e.report,
		Measure:  e.measure,
		Handle:   func(monitor *transport.Peer, m *pb.Message) { e.handleMonitor(ctx, monitor, m) },
		StuckFor: e.cpus.BusyFor,
	})
	e.cache = objects.NewCache(config.ObjectCache, refs.NewFetcher(config.Network, e.link.Storage, e.link.CheckExecutor).Get)
	e.results = objects.NewResults(e.cache, e.link.Storage.Request)
	e.replicaNode = replica.Node{
		Name: config.Name, Drain: config.Drain,
		Host: pb.LeaseHost(samehost.Loopback()),
		Lend: func(leased workerproto.Frame) pipeline.LeaseSocket {
			return worker.NewLeaseSocket(leased.Socket, config.Network.SameHost())
		},
		Keep: e.keep, Report: e.link.Report, ReportSoon: e.link.ReportSoon, Coalesce: config.Network.Coalesce,
		Broker: broker.Node{
			Request: e.link.Schedulers.Request,
			Call: func(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
				return failover.Call(ctx, e.link.Schedulers, m, chunk)
			},
			Values: e.results, Drain: config.Drain, ReportSoon: e.link.ReportSoon,
		},
	}
	filesRoot := workdir.CacheRoot(config.WorkDir, config.FilesDir)
	if e.files, err = filecache.Open(filecache.Config{Root: filesRoot, Limit: config.FileCache, Storage: e.link.Storage.Request}); err != nil {
		return err
	}
	defer e.files.Close()
	folders, err := workdir.Open(ctx, workdir.Config{Root: config.WorkDir, Node: config.Name, Cache: e.files, Descendants: e.children.Descendants, Log: config.Log})
	if err != nil {
		return err
	}
	defer folders.Close()
	e.launcher, err = launch.New(launch.Config{
		Node: config.Name, MaxPayload: config.MaxPayload, MaxBuffered: config.MaxBuffered, CacheDir: config.CacheDir, VenvDir: config.VenvDir, Share: config.Share,
		Children: e.children, CPUs: e.cpus, Files: e.files, Folders: folders, Notify: e.link.Notify, Log: config.Log,
	})
	if err != nil {
		return err
	}
	defer e.startWatching(folders)()
	defer e.launcher.Close()
	if err := e.link.Serve(transport.Handler{Message: e.handleSender, Batch: e.handleEnvelope, Disconnect: e.senderLost}); err != nil {
		return err
	}
	return e.link.Run(ctx, func() { e.drain(ctx) })
}

// startWatching starts the loops that look after the machine. They must outlast the last replica, so they do not end with Run's context.
func (e *executor) startWatching(folders *workdir.Set) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { e.announceStopWhenAsked(ctx) })
	watching.Go(func() { e.cpus.Run(ctx) })
	watching.Go(func() { e.gpus.Watch(ctx, e.gpuLost) })
	watching.Go(func() { e.watchReplicas(ctx) })
	watching.Go(func() { folders.Run(ctx) })
	if e.config.Predictions != nil {
		watching.Go(func() { e.config.Predictions.Follow(ctx, e.forecasts.SetPredictions, e.config.Log) })
	}
	return func() {
		cancel()
		watching.Wait()
	}
}
