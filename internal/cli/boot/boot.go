// Package boot turns loaded settings into running parts. [Member] opens one member's ports and runs its tier,
// and [Cluster] configures the launcher of a whole cluster.
package boot

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/hotpin/hotpin/executor"
	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/scheduler"
	"github.com/hotpin/hotpin/storage"
)

// Parent says which processes started a member. The zero value is for one that a user started.
type Parent struct {
	// Launcher is true if the member belongs to a cluster that `up` runs.
	Launcher bool
	// Keeper is true if the member is an executor, and the child of the process that cleans up after it.
	Keeper bool
}

// Member runs one member until it has drained or ctx ends.
func Member(ctx context.Context, m *config.Member, parent Parent) error {
	if parent.Launcher {
		lock, err := launcher.RegisterMember(m.Home, m.Name)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	defer awake.Watch()()
	if m.Tier == pb.Executor && !parent.Keeper { // This process becomes the keeper, and runs the executor as its child.
		ctx, stop := shutdown.OnSignals(ctx, m.Shared.DrainTimeout)
		return launcher.SuperviseExecutor(ctx, stop.Begun(), m.Home, append(os.Args[1:], "--name="+m.Name))
	}

	config.UnsetVariables()
	common, token, err := openNetwork(m)
	if err != nil {
		return err
	}
	tuneRuntime()
	ctx, common.Drain = shutdown.OnSignals(ctx, m.Shared.DrainTimeout)
	if m.Tier != pb.Executor {
		go cpu.AvoidDedicatedCPUs(ctx, m.Home.CPULocks())
	}
	switch m.Tier {
	case pb.Monitor:
		return runMonitor(ctx, m, common, token)
	case pb.Scheduler:
		return runScheduler(ctx, m, common, token)
	case pb.Executor:
		return runExecutor(ctx, m, common, token)
	default:
		return runStorage(ctx, m, common, parent)
	}
}

// openNetwork returns the configuration that all tiers have in common, with its port bound, and the cluster's token.
func openNetwork(m *config.Member) (common member.Config, token string, err error) {
	common = member.Config{Name: m.Name, Log: m.Shared.Log.Logger().WithField("member", m.Name)}
	if common.Monitors, err = m.Monitors(); err != nil {
		return common, "", setting.WithOrigins(err, m.Flags)
	}
	if token, err = m.Home.Token(); err != nil {
		return common, "", err
	}
	if err := openPort(m, token, &common); err != nil {
		return common, "", setting.WithOrigins(err, m.Flags)
	}
	if common.Network, err = transport.New(token, common.Log); err != nil {
		return common, "", err
	}
	if m.Tier == pb.Scheduler || m.Tier == pb.Executor {
		common.Network.EnableZeroCopy()
	}
	return common, token, nil
}

func runMonitor(ctx context.Context, m *config.Member, common member.Config, token string) error {
	monitors := common.Monitors
	if monitors == nil { // The pools' executors join this monitor, which is the only one.
		self := &pb.Member{}
		common.Advertise(self)
		monitors = []string{self.Address}
	}
	pools, err := openPools(m.Pools, m.Home, token, monitors)
	if err != nil {
		return err
	}
	s := &m.Shared
	return monitor.Run(ctx, monitor.Config{Config: common, HeartbeatTimeout: s.HeartbeatTimeout, Policy: policy.Named(s.Policy, s.LatePrice), Pools: pools})
}

func runScheduler(ctx context.Context, m *config.Member, common member.Config, token string) error {
	sizes := m.Sizes(config.Limits().Memory)
	c := scheduler.Config{
		Config:       common,
		Token:        token,
		CallToken:    home.CallToken(token),
		MetricsToken: home.MetricsToken(token),
		MaxPayload:   sizes.MaxPayload,
		MaxBuffered:  sizes.MaxBuffered,
		OTLPEndpoint: m.Shared.OTLPEndpoint,
	}
	if err := openHTTP(m, &c); err != nil {
		return setting.WithOrigins(err, m.Flags)
	}
	return scheduler.Run(ctx, c)
}

func runExecutor(ctx context.Context, m *config.Member, common member.Config, token string) (err error) {
	sizes := m.Sizes(config.Limits().Memory)
	c := executor.Config{
		Config:      common,
		Threads:     m.Shared.Threads,
		GPUs:        m.Shared.GPUs,
		GPULocks:    m.Home.Locks(),
		Share:       config.Limits(),
		CacheDir:    m.Home.Cache(m.Name),
		FilesDir:    m.Home.Files(),
		FileCache:   int64(min(m.Shared.FileCache, 1<<60)),
		WorkDir:     m.Home.Work(),
		VenvDir:     m.Home.Venvs(),
		ObjectCache: sizes.ObjectCache,
		MaxPayload:  sizes.MaxPayload,
		MaxBuffered: sizes.MaxBuffered,
	}
	if m.CPUs > 0 {
		c.Share.Usable, c.Share.CPUsFrom = int(m.CPUs), "its share"
	}
	if m.Memory > 0 {
		c.Share.Memory, c.Share.MemoryFrom = int64(min(m.Memory, 1<<60)), "its share"
	}
	c.Predictions, _ = m.Shared.CPU.Predictions() // The settings have been checked.
	if c.Cores, err = m.Shared.CPU.Manager(m.Home, token, int(m.CPUs)); err != nil {
		return err
	}
	return executor.Run(ctx, c)
}

func runStorage(ctx context.Context, m *config.Member, common member.Config, parent Parent) error {
	c := storage.Config{Config: common, Store: m.Store.Location(m.Home)}
	if parent.Launcher {
		var lock *os.File
		defer func() { _ = lock.Close() }()
		c.Opened = func() (err error) {
			lock, err = launcher.NoteStoreOpen(m.Home)
			return err
		}
	}
	return storage.Run(ctx, c)
}

// tuneRuntime suits the Go runtime to a process that shares its machine with workers, and that
// forwards more data than it keeps. The variables GOMAXPROCS and GOGC override it.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, config.Limits().Usable/2)) // More OS threads would spin, looking for work, on CPUs that workers need.
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300) // With so little live heap, the default collects hundreds of times a second.
	}
}
