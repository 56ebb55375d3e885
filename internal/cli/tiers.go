package cli

import (
	"context"
	"os"

	"github.com/hotpin/hotpin/executor"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/scheduler"
	"github.com/hotpin/hotpin/storage"
)

func newMembers() []*memberCommand {
	return []*memberCommand{newMonitor(), newScheduler(), newExecutor(), newStorage()}
}

func newMonitor() *memberCommand {
	m := newMemberCommand(pb.Monitor, "Run a monitor, which decides what runs where or stands by to", defaultMonitor)
	m.example = "  hotpin monitor --config cluster.yaml\n  hotpin monitor --listen curve://0.0.0.0:7472 --join curve://10.0.0.1:7472,curve://10.0.0.2:7472"
	m.run = func(ctx context.Context) error {
		return m.serve(ctx, func(ctx context.Context, config member.Config) error {
			monitors := config.Monitors
			if self := (&pb.Member{}); monitors == nil {
				config.Advertise(self)
				monitors = []string{self.Address}
			}
			pools, err := m.pools.open(m.home, m.token, monitors)
			if err != nil {
				return err
			}
			return monitor.Run(ctx, monitor.Config{Config: config, HeartbeatTimeout: m.heartbeatTimeout, Policy: policy.Named(m.policy, m.latePrice), Pools: pools})
		})
	}
	return m
}

func newScheduler() *memberCommand {
	m := newMemberCommand(pb.Scheduler, "Run a scheduler, which takes calls and routes them", defaultScheduler)
	m.example = "  hotpin scheduler --listen curve://0.0.0.0:7470 --join curve://10.0.0.1:7472\n  hotpin scheduler --http 0.0.0.0:7471 --tls-cert cert.pem --tls-key key.pem"
	httpAddress := m.configurable.String("http", defaultHTTP, "its HTTP `address`")
	m.run = func(ctx context.Context) error {
		return m.serve(ctx, func(ctx context.Context, config member.Config) error {
			settings := scheduler.Config{
				Config:       config,
				Token:        m.token,
				CallToken:    home.CallToken(m.token),
				MetricsToken: home.MetricsToken(m.token),
				MaxPayload:   int(m.maxPayload),
				OTLPEndpoint: m.otlpEndpoint,
			}
			if err := m.openHTTP(&settings, *httpAddress); err != nil {
				return setting.Trace(err, m.configurable)
			}
			return scheduler.Run(ctx, settings)
		})
	}
	return m
}

func newExecutor() *memberCommand {
	m := newMemberCommand(pb.Executor, "Run an executor, which holds replicas", anyPort)
	m.example = "  hotpin executor --threads 4\n  hotpin executor --listen curve://0.0.0.0:0 --join curve://10.0.0.1:7472 --gpus 0,1"
	cpus := m.configurable.Uint16("cpus", 0, "the `number` of CPUs that count as its own, if it shares the machine (default all that it may use)")
	var memory setting.Size
	m.configurable.Var(&memory, "memory", "the memory that counts as its own, of which replicas' limits are reserved (default all that it may use)")
	m.run = func(ctx context.Context) error {
		if !m.supervised {
			ctx, stop := shutdown.OnSignals(ctx, m.drainTimeout)
			return launcher.Keep(ctx, stop.Begun(), m.home, append(os.Args[1:], "--name="+m.name))
		}
		return m.serve(ctx, func(ctx context.Context, config member.Config) (err error) {
			settings := executor.Config{
				Config:      config,
				Threads:     m.threads,
				GPUs:        m.gpus,
				GPULocks:    m.home.Locks(),
				Share:       limits(),
				CacheDir:    m.home.Cache(m.name),
				WorkDir:     m.home.Work(),
				VenvDir:     m.home.Venvs(),
				ObjectCache: int(m.objectCache),
				MaxPayload:  int(m.maxPayload),
			}
			if *cpus > 0 {
				settings.Share.Usable, settings.Share.CPUsFrom = int(*cpus), "its share"
			}
			if memory > 0 {
				settings.Share.Memory, settings.Share.MemoryFrom = int64(min(memory, 1<<60)), "its share"
			}
			settings.Predictions, _ = m.predictions() // It has been checked.
			if settings.Cores, err = m.steward(m.home, m.token); err != nil {
				return err
			}
			if *cpus > 0 && m.dedicate == "all" {
				settings.Cores.MostDedicated = int(*cpus) - 1
			}
			return executor.Run(ctx, settings)
		})
	}
	return m
}

func newStorage() *memberCommand {
	m := newMemberCommand(pb.Storage, "Run a storage member, which keeps functions and jobs", anyPort)
	m.example = "  hotpin storage --store redis://10.0.0.9:6379 --listen curve://0.0.0.0:0 --join curve://10.0.0.1:7472"
	store := storeFlag(m.configurable)
	m.run = func(ctx context.Context) error {
		return m.serve(ctx, func(ctx context.Context, config member.Config) error {
			settings := storage.Config{Config: config, Store: store(m.home)}
			if m.launched {
				var held *os.File
				defer func() { _ = held.Close() }()
				settings.Opened = func() (err error) {
					held, err = launcher.NoteStoreOpen(m.home)
					return err
				}
			}
			return storage.Run(ctx, settings)
		})
	}
	return m
}
