// Package launcher runs a cluster on one machine, each member as a process of
// this binary, and restarts any that dies.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/host/systemd"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	startTimeout = 30 * time.Second
	readyPoll    = 5 * time.Millisecond
	// slowOpen is how long storage may take to open the store before the user is told.
	slowOpen = 5 * time.Second
)

var errStopped = errors.New("stopped before the cluster was ready")

// stopOrder lets each tier finish its work while the tiers that it needs are
// still there. The monitors go before the executors, so that no replica is moved.
var stopOrder = []pb.Tier{pb.Scheduler, pb.Monitor, pb.Executor, pb.Storage}

// Config describes a local cluster.
type Config struct {
	Home home.Dir
	// Bind is the host that every member listens on, and Advertise the one that others are given, if it differs.
	Bind, Advertise string
	// HTTPBind is the host of the schedulers' HTTP ports: Bind, or loopback if those must not be reached from other machines.
	HTTPBind string
	// Port and HTTPPort are the first scheduler's, and MonitorPort the first of the
	// monitors'. Zero takes a free one, as every other listener does.
	Port, HTTPPort, MonitorPort     int
	HTTPS                           bool
	Monitors, Schedulers, Executors int
	// Store is storage's, or empty for the embedded one.
	Store string
	// Flags are passed to every member of a tier, and then Shares to each executor.
	Flags  map[pb.Tier][]string
	Shares [][]string
	// MonitorEnv is added to the monitors' environment.
	MonitorEnv []string
	// Remote says that some executors may not see this machine's files.
	Remote bool
	// Release, if set, ends the machines that the monitors have made, once every member has stopped.
	Release func() error
	Log     logrus.FieldLogger
	// Drain is closed to stop the cluster gracefully. The end of Run's context cuts that short.
	Drain <-chan struct{}
	// Waiting is told what holds the start up.
	Waiting func(string)
	// Ready is called once every member has joined.
	Ready func(home.Cluster)
}

// Run starts the cluster and supervises it until it has been stopped. It leaves no process.
func Run(ctx context.Context, config Config) (err error) {
	held, err := lock(config.Home, config.Home.Lock())
	if err != nil {
		return err
	}
	defer held.Close()
	defer os.Remove(config.Home.ClusterFile())
	if err := config.clearWay(ctx); err != nil {
		return err
	}

	// It lasts through the stop: after `hotpin down`, systemd would take a silent drain for a hang, and restart the cluster.
	running, ended := context.WithCancel(context.WithoutCancel(ctx))
	defer ended()

	c := &cluster{Config: config}
	defer c.closeListeners()
	if err := c.layOut(); err != nil {
		return err
	}
	if c.Release != nil {
		if err := c.warnOfMachines(errors.New("the cluster that had them was killed")); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.release()) }() // After the reaper, which would wait for a provider's programs.
	}
	children, err := reaper.New()
	if err != nil {
		return err
	}
	defer children.Close()

	starting, failStart := context.WithCancelCause(ctx)
	defer failStart(nil)
	processes, file := slices.Clone(c.processes), c.file()
	for _, p := range processes {
		go p.supervise(ctx, children, c.mayLeave, failStart)
	}
	defer stopAll(processes)

	if err := config.awaitStore(starting); err != nil {
		return err
	}
	if err := awaitReady(starting, config.Drain, file, len(processes)); err != nil {
		return err
	}
	if err := config.Home.WriteCluster(file); err != nil {
		return fmt.Errorf("write the cluster file: %w", err)
	}
	config.Ready(file)
	go systemd.Attend(running, func() bool { return true }, func() time.Duration { return c.longestStuck(running) })
	select {
	case <-config.Drain:
	case <-ctx.Done():
	}
	config.Log.Info("stopping")
	return nil
}

// clearWay stops the members of an earlier cluster whose supervisor was killed. Their calls may still be using its folders and its store.
func (c Config) clearWay(ctx context.Context) error {
	earlier, err := findMembers(c.Home)
	if err != nil || len(earlier) == 0 {
		return err
	}
	defer earlier.release()
	c.Waiting(fmt.Sprintf("The last `hotpin up` was killed. Waiting for its members (%s) to end their calls and stop; `hotpin down --timeout 0s` cuts the calls short.",
		strings.Join(slices.Sorted(maps.Keys(earlier)), ", ")))
	earlier.stop(ctx)
	select {
	case <-c.Drain:
		return errStopped
	default:
		return nil
	}
}

// warnOfMachines leaves word for [Stop], which stands until they are known to be gone, since a machine that is left costs money.
func (c *cluster) warnOfMachines(cause error) error {
	const format = "some of the pools' machines may be left: %v\nTo end them, run `hotpin up` with the pools that made them, and then `hotpin down`. If they are gone, remove %s"
	return os.WriteFile(c.Home.MachinesLeft(), fmt.Appendf(nil, format, cause, c.Home.MachinesLeft()), 0o600)
}

func (c *cluster) release() error {
	if err := c.Release(); err != nil {
		return errors.Join(fmt.Errorf("some of the pools' machines may be left: %w", err), c.warnOfMachines(err))
	}
	return os.Remove(c.Home.MachinesLeft())
}

func stopAll(processes []*process) {
	for _, tier := range stopOrder {
		var stopping sync.WaitGroup
		for _, p := range processes {
			if p.tier == tier {
				stopping.Go(p.stop)
			}
		}
		stopping.Wait()
	}
}

// awaitStore returns once storage has opened the store. It sets no limit, since a store that cannot be opened ends the storage member.
func (c Config) awaitStore(ctx context.Context) error {
	for slow := time.After(slowOpen); ; {
		if pid, err := holder(c.Home, c.Home.StoreOpenLock()); pid != 0 || err != nil {
			return err
		}
		select {
		case <-time.After(readyPoll):
		case <-slow:
			c.Waiting("Waiting for storage to open the store. If an older hotpin wrote it, it is being upgraded, which takes minutes for a million jobs " +
				"and is safe to interrupt. The progress is in " + c.Home.Log(memberName(pb.Storage, 0)))
		case <-c.Drain:
			return errStopped
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitReady returns once the monitor lists every member and each scheduler has its routes.
func awaitReady(ctx context.Context, drain <-chan struct{}, cluster home.Cluster, members int) error {
	ctx, cancel := awake.WithTimeout(ctx, startTimeout, errors.New("the cluster was not ready in "+startTimeout.String()+"; its logs may say why"))
	defer cancel()
	for !isReady(ctx, cluster, members) {
		select {
		case <-time.After(readyPoll):
		case <-drain:
			return errStopped
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func isReady(ctx context.Context, cluster home.Cluster, members int) bool {
	for _, door := range cluster.Schedulers {
		if len(membersAt(ctx, door, cluster.Token)) < members {
			return false
		}
	}
	return true
}

// membersAt returns none if the cluster does not answer.
func membersAt(ctx context.Context, door home.Door, token string) []*pb.MemberSummary {
	c, err := client.Connect(ctx, client.Config{Addresses: []string{door.Address}, Token: token})
	if err != nil {
		return nil
	}
	defer c.Close()
	status, _ := c.Status(ctx)
	return status.GetMembers()
}

// longestStuck is of this process's executors' placement queues. A member that does not answer is its to restart, and not systemd's.
func (c *cluster) longestStuck(ctx context.Context) (longest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	c.mu.Lock()
	processes, door := slices.Clone(c.processes), c.file().Door
	c.mu.Unlock()
	for _, m := range membersAt(ctx, door, c.token) {
		if slices.ContainsFunc(processes, func(p *process) bool { return p.name == m.Name }) {
			longest = max(longest, time.Duration(m.Resources.GetPlacement().GetBusySeconds()*float64(time.Second)))
		}
	}
	return longest
}
