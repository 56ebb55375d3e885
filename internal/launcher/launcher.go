// Package launcher runs a cluster on one machine, each member as a process of this binary.
// It lays out the members' ports and flags, restarts any member that dies, and stops them tier by tier.
// It also runs such a cluster in the background, and finds and stops it from another process.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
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
	// Store is the location of the store, or empty for the embedded one.
	Store string
	// Blobs is the location of the blob store, or empty for the default.
	Blobs string
	// Flags are passed to every member of a tier, and then Shares to each executor.
	Flags  map[pb.Tier][]string
	Shares [][]string
	// MonitorEnv is added to the monitors' environment.
	MonitorEnv []string
	// Remote is true if some executors may not see this machine's files.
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
	stopWatching := awake.Watch()
	defer func() { stopWatching() }()
	held, err := lock(config.Home, config.Home.Lock())
	if err != nil {
		return err
	}
	defer held.Close()
	defer os.Remove(config.Home.ClusterFile())
	if err := config.stopOrphans(ctx); err != nil {
		return err
	}

	// The watchdog is pinged through the stop. After `hotpin down`, systemd would take a silent drain for a hang, and restart the cluster.
	running, ended := context.WithCancel(context.WithoutCancel(ctx))
	defer ended()

	token, err := config.Home.Token()
	if err != nil {
		return err
	}
	members, err := layOut(config, bindPort)
	for _, m := range members {
		defer m.closeListeners()
	}
	if err != nil {
		return err
	}
	if config.Release != nil {
		if err := config.warnOfMachines(errors.New("the cluster that had them was killed")); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, config.releaseMachines()) }() // It runs after the reaper closes, which would wait for a provider's programs.
	}
	children, err := reaper.New()
	if err != nil {
		return err
	}
	defer children.Close()

	starting, failStart := context.WithCancelCause(ctx)
	defer failStart(nil)
	file := clusterFile(config, token, members)
	s := &supervisor{runner: processRunner{config.Home, children}, log: config.Log, members: members, died: failStart, left: func(remaining []*member) {
		if err := config.Home.WriteCluster(clusterFile(config, token, remaining)); err != nil {
			config.Log.WithError(err).Warn("the cluster file still names a member that has left")
		}
	}}
	stop := s.start(ctx)
	defer stop()

	if err := config.awaitStore(starting); err != nil {
		return err
	}
	if err := awaitReady(starting, config.Drain, file, len(members)); err != nil {
		return err
	}
	if err := config.Home.WriteCluster(file); err != nil {
		return fmt.Errorf("write the cluster file: %w", err)
	}
	config.Ready(file)
	go systemd.Notify(running, func() bool { return true }, func() time.Duration { return placementStuckFor(running, config, token, s.remaining()) })
	stopWatching() // Only the start and the stop have timeouts, so in between the supervisor need never wake.
	select {
	case <-config.Drain:
	case <-ctx.Done():
	}
	stopWatching = awake.Watch()
	config.Log.Info("stopping")
	return nil
}

// stopOrphans stops the members of an earlier cluster whose supervisor was killed. Their calls may still be using its folders and its store.
func (c Config) stopOrphans(ctx context.Context) error {
	earlier, err := findMembers(c.Home)
	if err != nil || len(earlier) == 0 {
		return err
	}
	defer earlier.release()
	c.Waiting(fmt.Sprintf("The last `hotpin up` was killed. Waiting for its members (%s) to end their calls and stop; `hotpin down --timeout 0s` cuts the calls short.",
		strings.Join(slices.Sorted(maps.Keys(earlier)), ", ")))
	earlier.stop(ctx)
	if isClosed(c.Drain) {
		return errStopped
	}
	return nil
}

// warnOfMachines writes a warning for [Stop] to show. It stays until the pools' machines are known to be gone, since they cost money.
func (c Config) warnOfMachines(cause error) error {
	const format = "some of the pools' machines may be left: %v\nTo end them, run `hotpin up` with the pools that made them, and then `hotpin down`. If they are gone, remove %s"
	return os.WriteFile(c.Home.MachinesLeft(), fmt.Appendf(nil, format, cause, c.Home.MachinesLeft()), 0o600)
}

func (c Config) releaseMachines() error {
	if err := c.Release(); err != nil {
		return errors.Join(fmt.Errorf("some of the pools' machines may be left: %w", err), c.warnOfMachines(err))
	}
	return os.Remove(c.Home.MachinesLeft())
}

// awaitStore returns once storage has opened the store. It sets no limit, since a store that cannot be opened ends the storage member.
func (c Config) awaitStore(ctx context.Context) error {
	for slow := time.After(slowOpen); ; {
		if pid, err := lockHolder(c.Home, c.Home.StoreOpenLock()); pid != 0 || err != nil {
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
	for _, scheduler := range cluster.Schedulers {
		if len(membersAt(ctx, scheduler, cluster.Token)) < members {
			return false
		}
	}
	return true
}

// membersAt returns the members that a scheduler lists, or none if it does not answer.
func membersAt(ctx context.Context, scheduler home.Endpoint, token string) []*pb.MemberSummary {
	c, err := client.Connect(ctx, client.Config{Addresses: []string{scheduler.Address}, Token: token})
	if err != nil {
		return nil
	}
	defer c.Close()
	status, _ := c.Status(ctx)
	return status.GetMembers()
}

// placementStuckFor returns the longest time for which one of these members has been busy with one step of its CPU placement.
// A member that does not answer counts for nothing, since the launcher restarts its members, and systemd must not.
func placementStuckFor(ctx context.Context, config Config, token string, members []*member) (longest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, listed := range membersAt(ctx, clusterFile(config, token, members).Endpoint, token) {
		if slices.ContainsFunc(members, func(m *member) bool { return m.name == listed.Name }) {
			longest = max(longest, time.Duration(listed.Resources.GetPlacement().GetBusySeconds()*float64(time.Second)))
		}
	}
	return longest
}
