// Package pools reads the pools of a configuration file, and makes their providers.
//
// Everything that differs between providers is a row of the table in providers.go.
// No other code of the CLI asks which provider a pool has.
package pools

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/monitor"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/command"
	"github.com/hotpin/hotpin/monitor/provider/docker"
	"github.com/hotpin/hotpin/monitor/provider/kubernetes"
)

// variable carries the pools from `up` to its monitors, so that a monitor that restarts does not read a file that has since changed.
const variable = "HOTPIN_POOLS"

// Pool is one pool as a file declares it.
type Pool struct {
	// Rules are what the node manager needs to know of the pool.
	Rules nodepool.Pool
	// Args are added to the command line of each of the pool's executors.
	Args []string

	// Only the settings of the pool's own provider are set.
	Docker     docker.Config
	Kubernetes kubernetes.Config
	Command    command.Config
}

// factory is never nil, because [Read] refuses an unknown provider.
func (p *Pool) factory() *factory { return factoryNamed(p.Rules.Provider) }

func (p *Pool) wantsGPUs() bool {
	return slices.ContainsFunc(p.Rules.Sizes, func(s provider.Size) bool { return s.GPUs > 0 })
}

// Set is the pools of one cluster.
type Set struct {
	Pools []Pool
	// GPUs are the devices of this machine that local pools may use. If it is nil, they may use all that are found.
	GPUs []string
}

// Inherited returns the set that `up` passed to this monitor. It is empty if `up` passed none.
func Inherited() (s Set, err error) {
	if text := os.Getenv(variable); text != "" {
		err = json.Unmarshal([]byte(text), &s)
	}
	return s, err
}

// Environment returns the variables from which a child's [Inherited] gets the set.
func (s Set) Environment() ([]string, error) {
	text, err := json.Marshal(s)
	return []string{variable + "=" + string(text)}, err
}

// PrependArgs gives every pool's executors args, and those that run on this machine localArgs too. A pool's own args override both.
func (s Set) PrependArgs(args, localArgs []string) {
	for i := range s.Pools {
		p := &s.Pools[i]
		if p.factory().local {
			p.Args = slices.Concat(localArgs, p.Args)
		}
		p.Args = slices.Concat(args, p.Args)
	}
}

// HasRemote reports whether any pool's executors run on another machine or in a container.
func (s Set) HasRemote() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool { return !p.factory().local })
}

// UsesLocalGPUs reports whether any pool gives this machine's GPUs to its executors.
func (s Set) UsesLocalGPUs() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool { return p.factory().local && p.wantsGPUs() })
}

// Network is how a cluster is reached, as far as that can rule a pool out.
type Network struct {
	// AllowPlainHTTP is true if the token may cross a network unencrypted.
	AllowPlainHTTP bool
	// LoopbackOnly is true if the cluster is known to listen only on loopback.
	LoopbackOnly bool
}

// Check refuses each pool whose executors could not reach the cluster, or whose provider would expose the token.
func (s Set) Check(network Network) error {
	var faults setting.Faults
	for _, p := range s.Pools {
		if check := p.factory().check; check != nil {
			check(&p, network, &faults)
		}
	}
	return faults.Err()
}

// Host is what providers need to know of the cluster, and of the machine that they run on.
type Host struct {
	Home     home.Dir
	Token    string
	Monitors []string
	Limits   topology.Limits
	// GPUs returns the ids of the devices that local pools may use.
	GPUs func(context.Context) []string
}

// Open makes the providers. It contacts none of them.
func (s Set) Open(host Host) (monitor.Pools, error) {
	opened := monitor.Pools{Providers: map[string]provider.Provider{}}
	for _, p := range s.Pools {
		made, err := p.factory().open(&p, provider.Executor{Monitors: host.Monitors, Token: host.Token, Args: p.Args}, host)
		if err != nil {
			return opened, fmt.Errorf("pool %s: %w", p.Rules.Name, err)
		}
		opened.Pools, opened.Providers[p.Rules.Name] = append(opened.Pools, p.Rules), made
	}
	return opened, nil
}
