package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/storage/state"
)

// releaseTimeout bounds the time that a stopping cluster spends on deleting its pools' machines.
const releaseTimeout = 2 * time.Minute

// Cluster returns the launcher's configuration for loaded settings, and any warnings about this machine's GPUs.
// The caller adds the callbacks that report progress, and the channel that starts a drain.
func Cluster(ctx context.Context, up *config.Up, dir home.Dir) (c launcher.Config, warnings []string, err error) {
	c = up.Cluster
	if c.Shares, warnings, err = divideMachine(ctx, &up.Shared, c.Executors); err != nil {
		return c, warnings, err
	}
	config.UnsetVariables()
	store := up.Store.Location(dir)
	c.Home, c.Store, c.Blobs = dir, store.Store, store.Blobs
	c.Flags, c.Log = up.MemberArgs(), up.Shared.Log.Logger()
	c.HTTPS, c.HTTPBind = up.Shared.HTTPS.Cert != "", up.HTTPBind()
	if up.Pools.Pools != nil {
		c.Remote = up.Pools.HasRemote()
		c.Release = func() error { return releaseMachines(up.Pools, dir, store) }
		c.MonitorEnv, err = up.Pools.Environment()
	}
	return c, warnings, err
}

// divideMachine returns, for each executor, the arguments that give it its part of this machine.
func divideMachine(ctx context.Context, s *config.Shared, executors int) (args [][]string, warnings []string, err error) {
	args = make([][]string, executors)
	if executors == 1 && s.GPUs != nil {
		args[0] = []string{"--gpus=" + strings.Join(s.GPUs, ",")}
	}
	if executors <= 1 {
		return args, nil, nil
	}
	m, err := topology.Here.Read()
	if err != nil {
		return nil, nil, err
	}
	dedicable, _ := s.CPU.Dedicable() // The settings have been checked.
	shares := allocate.Divide(m.Only(dedicable), min(dedicable.Size(), m.Limits.Usable-1), executors)
	gpus := FindGPUs(ctx, s.GPUs)
	devices := make([][]string, executors)
	for i, device := range gpus.Status() {
		devices[i%executors] = append(devices[i%executors], device.Id)
	}
	if s.Threads == 0 && len(gpus.Status()) < executors {
		return nil, gpus.Warnings, fmt.Errorf("with --threads 0, each of the %d executors needs a GPU, and there are %d; lower --executors", executors, len(gpus.Status()))
	}
	for i := range args {
		args[i] = []string{
			fmt.Sprintf("--cpus=%d", max(1, m.Limits.Usable/executors)),
			fmt.Sprintf("--memory=%d", m.Limits.Memory/int64(executors)),
			"--dedicate=" + cmp.Or(shares[i].String(), "none"),
			"--gpus=" + strings.Join(devices[i], ","),
		}
	}
	return args, gpus.Warnings, nil
}

// FindGPUs returns those of this machine's GPUs that a value of --gpus chooses.
func FindGPUs(ctx context.Context, chosen []string) *gpu.Inventory {
	return gpu.Find(ctx, func(ctx context.Context, name string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.WaitDelay = time.Second
		return cmd.CombinedOutput()
	}, chosen)
}

func openPools(set pools.Set, dir home.Dir, token string, monitors []string) (monitor.Pools, error) {
	gpus := func(ctx context.Context) (ids []string) {
		for _, device := range FindGPUs(ctx, set.GPUs).Status() {
			ids = append(ids, device.Id)
		}
		return ids
	}
	return set.Open(pools.Host{Home: dir, Token: token, Monitors: monitors, Limits: config.Limits(), GPUs: gpus})
}

// releaseMachines deletes the machines of a cluster whose members have all stopped.
// It opens the store itself, so that a stop never depends on there being a leader.
func releaseMachines(set pools.Set, dir home.Dir, location state.Location) error {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	token, noToken := dir.Token()
	opened, noProvider := openPools(set, dir, token, []string{config.DefaultMonitor})
	if err := errors.Join(noToken, noProvider); err != nil {
		return err
	}
	store, err := state.Open(ctx, location, config.Log{}.Logger())
	if err != nil {
		return err
	}
	defer store.Close()
	registry, err := store.Registry(ctx)
	if err != nil || registry.Cluster == "" {
		return err
	}
	now := time.Now()
	manager := nodepool.New(opened.Pools, registry, now, now, rand.Uint64)
	retryAfter, err := manager.Release(ctx, opened.Providers, now)
	if retryAfter > 0 {
		time.Sleep(min(retryAfter, releaseTimeout))
		_, last := manager.Release(ctx, opened.Providers, now.Add(retryAfter))
		err = cmp.Or(last, context.Cause(ctx))
	}
	return errors.Join(err, store.PutRegistry(context.WithoutCancel(ctx), math.MaxUint64, manager.Registry()))
}
