package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/command"
	"github.com/hotpin/hotpin/monitor/provider/docker"
	"github.com/hotpin/hotpin/monitor/provider/kubernetes"
	"github.com/hotpin/hotpin/monitor/provider/process"
	"github.com/hotpin/hotpin/storage/state"
)

const (
	// poolsVariable is how `up` gives its monitors the pools, so that one that restarts does not read a file that has changed since.
	poolsVariable = "HOTPIN_POOLS"
	releaseWait   = 2 * time.Minute
)

// localPools are the pools of `up`.
type localPools struct {
	Pools []poolConfig
	// GPUs are for the process provider to deal out. If nil, it discovers them.
	GPUs []string
}

func inheritedPools() (p localPools, err error) {
	if text := os.Getenv(poolsVariable); text != "" {
		err = json.Unmarshal([]byte(text), &p)
	}
	return p, err
}

// passOn has each pool's executors set up as flags say, unless the pool's own args say otherwise.
func (p localPools) passOn(flags *pflag.FlagSet) {
	for i, pool := range p.Pools {
		names := slices.Concat([]string{"object-cache"}, callSettingNames, logSettingNames)
		if pool.Provider == "process" { // The others' CPUs and files are not this machine's.
			names = slices.Concat(names, coreSettingNames, []string{allowPlainHTTP})
		}
		p.Pools[i].Args = append(setting.Arguments(flags, names...), pool.Args...)
	}
}

// checkDaemons refuses a Docker daemon that is reached over plain HTTP beyond loopback, since each request for a container holds the token.
func (p localPools) checkDaemons(allowPlain bool) error {
	var f faults
	for _, pool := range p.Pools {
		f.require(allowPlain || pool.Provider != "docker" || !exposesTokens(pool.Docker.DaemonURL()),
			"the Docker daemon of pool %s is beyond loopback, where plain HTTP would expose the token; set DOCKER_CERT_PATH, %s", pool.Name, orAllowPlainHTTP)
	}
	return errors.Join(f...)
}

// dealsGPUs reports whether this machine's devices are a pool's to give out.
func (p localPools) dealsGPUs() bool {
	return slices.ContainsFunc(p.Pools, func(pool poolConfig) bool {
		return pool.Provider == "process" && slices.ContainsFunc(pool.Sizes, func(s provider.Size) bool { return s.GPUs > 0 })
	})
}

// open makes the providers, and contacts none.
func (p localPools) open(dir home.Dir, token string, monitors []string) (pools monitor.Pools, err error) {
	pools.Providers = map[string]provider.Provider{}
	for _, config := range p.Pools {
		executor := provider.Executor{Monitors: monitors, Token: token, Args: config.Args}
		var made provider.Provider
		switch config.Provider {
		case "process":
			local := &process.Provider{Executor: executor, Home: dir, CPUs: limits().Allowed, GPUs: p.devices}
			local.Binary, err = os.Executable()
			made = local
			config.Sizes = withMemory(config.Sizes, limits().Memory)
		case "docker":
			made, err = docker.New(config.Docker, executor)
		case "kubernetes":
			made, err = kubernetes.New(config.Kubernetes, executor)
		case "command":
			env := []string{"HOTPIN_HOME=" + string(dir), poolsVariable + "=", "NOTIFY_SOCKET=", reaper.Independent}
			made = &command.Provider{Programs: config.Command, Executor: executor, Env: env}
		}
		if err != nil {
			return pools, fmt.Errorf("pool %s: %w", config.Name, err)
		}
		pools.Pools, pools.Providers[config.Name] = append(pools.Pools, config.Pool), made
	}
	return pools, nil
}

// withMemory gives the machine's to each size that declares none.
func withMemory(sizes []provider.Size, memory int64) []provider.Size {
	sizes = slices.Clone(sizes)
	for i, size := range sizes {
		if size.Memory == 0 {
			sizes[i].Memory = memory
		}
	}
	return sizes
}

func (p localPools) devices(ctx context.Context) (ids []string) {
	for _, device := range gpu.Find(ctx, output, p.GPUs).Status() {
		ids = append(ids, device.Id)
	}
	return ids
}

// release ends the machines of a cluster whose members have all stopped. It needs no leader, so a stop never depends on one.
func (p localPools) release(dir home.Dir, location string) error {
	ctx, cancel := context.WithTimeout(context.Background(), releaseWait)
	defer cancel()
	token, noToken := dir.Token()
	pools, noProvider := p.open(dir, token, []string{defaultMonitor})
	if err := errors.Join(noToken, noProvider); err != nil {
		return err
	}
	store, err := state.Open(ctx, location, new(logSettings).logger())
	if err != nil {
		return err
	}
	defer store.Close()
	registry, err := store.Registry(ctx)
	if err != nil || registry.Cluster == "" {
		return err
	}
	now := time.Now()
	manager := nodepool.New(pools.Pools, registry, now, now, rand.Uint64)
	again, err := manager.Release(ctx, pools.Providers, now)
	if time.Sleep(min(again, releaseWait)); again > 0 {
		_, last := manager.Release(ctx, pools.Providers, now.Add(again))
		err = cmp.Or(last, context.Cause(ctx))
	}
	return errors.Join(err, store.PutRegistry(context.WithoutCancel(ctx), math.MaxUint64, manager.Registry()))
}
