// Package member is what every tier shares: a member's identity, and the [Link] on
// which it reports to every monitor, follows the leader and hears of other members.
package member

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/host/systemd"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// ReportInterval is the longest that a healthy member is silent.
	ReportInterval = 500 * time.Millisecond
	// storageRestartTimeout is how long a request waits for a storage member that has died to restart.
	storageRestartTimeout = 2 * time.Second
	// plannedRestartTimeout replaces it after a planned stop, when the restart may have to wait for a container or a disk.
	plannedRestartTimeout = 30 * time.Second
	// routingPoll is how often a member that was signalled checks whether the schedulers have stopped.
	routingPoll = 5 * time.Millisecond
)

// Config is what every tier needs.
type Config struct {
	Name string
	// Network belongs to the member, which must close it before it returns.
	Network   *transport.Network
	Listener  *net.TCPListener
	Mechanism transport.Mechanism
	// Advertise sets the addresses at which others reach an incarnation. It is
	// called for each, since a host that was cut off may come back with others.
	Advertise func(*pb.Member)
	// Monitors are the addresses to report to.
	Monitors []string
	// Warnings say what is unsafe in the member's settings. They are logged, and shown in the status.
	Warnings []string
	Log      logrus.FieldLogger
	Drain    *shutdown.Drain
}

// Tier is the part of a member that differs between tiers. Any function may be nil.
type Tier struct {
	Tier pb.Tier
	// Report adds the tier's figures to a report.
	Report func(*pb.Report)
	// Handle takes a message from a monitor, one at a time, and must not block.
	Handle func(monitor *transport.Peer, m *pb.Message)
	// Departed acts on another member's departure. The leader repeats the news until it is acknowledged.
	Departed func(departure *pb.Departure, acknowledge func())
	// Measure takes the tier's readings, for a scrape.
	Measure func() metrics.Readings
	// StuckFor returns how long the tier has been busy with work that should be quick. It is for systemd's watchdog.
	StuckFor func() time.Duration
}

// Link keeps a member joined to its cluster. It is safe from any goroutine.
type Link struct {
	// Storage and Schedulers reach those tiers, at the addresses in the leader's latest directory.
	Storage, Schedulers *transport.Remote

	config       Config
	tier         Tier
	dial         func(ctx context.Context, address string) (connection, error)
	self         atomic.Pointer[pb.Member]
	monitors     *monitors
	roster       roster
	routing      atomic.Int32 // The state of the scheduler tier as a whole, as a [pb.MemberState].
	reportWanted chan struct{}
	fatal        chan error // It gets a fault that trying again cannot fix.

	receiving sync.Mutex // Is held for each message, so that a deposed leader's cannot take effect after its successor's.
	reporting sync.Mutex // Guards state, and makes reports leave in the order that they were made.
	state     pb.MemberState
}

// NewLink returns a link that does nothing until Run.
func NewLink(config Config, tier Tier) *Link {
	l := &Link{
		Storage:      config.Network.Remote(pb.Storage, storageRestartTimeout),
		Schedulers:   config.Network.SchedulersForFunctions(),
		config:       config,
		tier:         tier,
		monitors:     newMonitors(config.Monitors),
		roster:       roster{members: map[uint64]*pb.Member{}},
		reportWanted: make(chan struct{}, 1),
		fatal:        make(chan error, 1),
		state:        pb.MemberUp,
	}
	l.dial = func(ctx context.Context, address string) (connection, error) {
		return config.Network.Dial(ctx, address, transport.Handler{Message: l.receive})
	}
	l.newIncarnation(&pb.Member{Name: config.Name, Tier: tier.Tier, Pid: uint32(os.Getpid())})
	return l
}

func (l *Link) newIncarnation(earlier *pb.Member) {
	self := proto.CloneOf(earlier)
	self.Incarnation = rand.Uint64()
	l.config.Advertise(self)
	l.self.Store(self)
}

// HasLeader reports whether a monitor leads, or a standby is about to.
func (l *Link) HasLeader() bool { return l.monitors.hasLeader() }

// Request asks the leader and waits for its answer. The request must be safe to
// repeat: if the leader is replaced meanwhile, the new leader is asked.
func (l *Link) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	return l.monitors.request(ctx, m)
}

// Self is the member's present incarnation.
func (l *Link) Self() *pb.Member { return l.self.Load() }

// Serve opens the member's port. The link answers GetMetrics. It answers Hello too, except in a scheduler, whose answer says more.
func (l *Link) Serve(handler transport.Handler) error {
	serve := handler.Message
	handler.Message = func(from *transport.Peer, m *pb.Message) {
		switch {
		case m.GetGetMetrics() != nil:
			go func() { from.Send(l.answerMetrics(m.Id)) }() // Gathering metrics must not hold up calls.
		case m.GetHello() != nil && l.tier.Tier != pb.Scheduler:
			from.Send(pb.Respond(m.Id, l.readiness()))
		default:
			serve(from, m)
		}
	}
	for _, warning := range l.config.Warnings {
		l.config.Log.Warn(warning)
	}
	l.config.Log.WithField("address", l.Self().Address).Info("listening")
	l.config.Network.OfferDataPort(l.config.Listener.Addr().(*net.TCPAddr), func() string { return l.Self().Address })
	return l.config.Network.Serve(l.config.Listener, l.config.Mechanism, handler)
}

func (l *Link) readiness() error {
	switch {
	case l.config.Drain.HasBegun():
		return pb.Errorf(pb.ErrUnavailable, "%s is draining", l.config.Name)
	case !l.monitors.hasJoined():
		return pb.Errorf(pb.ErrUnavailable, "%s has yet to hear of a leading monitor, and a monitor needs a storage member to lead", l.config.Name)
	}
	return nil
}

// Run keeps the member joined until it is asked to drain or ctx ends. Then it
// calls finish, still joined, and tells the monitors that the member has left.
// It fails only for a fault that trying again cannot fix, such as a wrong token.
func (l *Link) Run(ctx context.Context, finish func()) (err error) {
	if l.tier.Tier != pb.Scheduler {
		l.config.Drain.WaitFirst(l.awaitSchedulers)
	}
	joined, leave := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	for _, address := range l.config.Monitors {
		running.Go(func() { l.stayConnected(joined, address) })
	}
	running.Go(func() { l.keepReporting(joined) })
	go systemd.Notify(joined, l.monitors.hasJoined, l.tier.StuckFor)

	select {
	case <-l.config.Drain.Begun():
	case <-ctx.Done():
		l.config.Drain.Begin()
	case err = <-l.fatal:
		l.config.Drain.Begin()
	}
	l.enter(pb.MemberDraining)
	finish()
	l.enter(pb.MemberLeft)
	leave()
	running.Wait()
	return err
}

func (l *Link) enter(state pb.MemberState) {
	l.reporting.Lock()
	l.state = state
	l.reporting.Unlock()
	l.Report()
	l.config.Log.WithField("state", state.Word()).Info("state changed")
}

// awaitSchedulers delays a signalled member's drain while the schedulers are draining, since their calls
// need all the other tiers. So a cluster stops in order even if all its members are signalled at once.
func (l *Link) awaitSchedulers(ctx context.Context) {
	l.config.Log.Info("signalled to stop; any draining schedulers go first")
	for signalled := awake.Now(); l.schedulersMayBeStopping(awake.Since(signalled)); {
		if !sleep(ctx, routingPoll) {
			return
		}
	}
}

func (l *Link) schedulersMayBeStopping(waited time.Duration) bool {
	if l.tier.Tier != pb.Monitor && !l.monitors.anyConnected() { // No monitor would say when they have stopped.
		return false
	}
	routing := pb.MemberState(l.routing.Load())
	return routing == pb.MemberDraining || (routing == pb.MemberUp && waited < shutdown.SignalSpread)
}
