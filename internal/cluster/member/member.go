// Package member is what every tier shares: an identity, and a [Link] on which
// it reports to every monitor and follows the one that leads.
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

	"github.com/hotpin/hotpin/internal/cluster/metrics"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	"github.com/hotpin/hotpin/internal/host/systemd"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// ReportInterval is the longest that a healthy member is silent.
	ReportInterval = 500 * time.Millisecond
	// storagePatience covers the restart of a storage member.
	storagePatience = 2 * time.Second
	// restartPatience covers a planned one, which may have to wait for a container or a disk.
	restartPatience = 30 * time.Second
)

// Config is what every tier needs.
type Config struct {
	Name string
	// Network is the member's to use and, by the time it returns, to close.
	Network   *transport.Network
	Listener  *net.TCPListener
	Mechanism transport.Mechanism
	// Advertise sets the addresses at which others reach an incarnation. It is
	// called for each, since a host that was cut off may come back with others.
	Advertise func(*pb.Member)
	// Monitors are the addresses to report to.
	Monitors []string
	// Warnings say what is unsafe in its settings. They are logged, and shown in the status.
	Warnings []string
	Log      logrus.FieldLogger
	Drain    *shutdown.Drain
}

// Tier is a member's own part in the conversation with the monitors. Any function may be nil.
type Tier struct {
	Tier pb.Tier
	// Report adds the tier's figures to a report.
	Report func(*pb.Report)
	// Handle takes a message from a monitor, one at a time, and must not block.
	Handle func(monitor *transport.Peer, m *pb.Message)
	// Departed acts on another member's departure. Until it acknowledges, it is told again.
	Departed func(departure *pb.Departure, acknowledge func())
	// Measure takes the tier's readings, for a scrape.
	Measure func() metrics.Readings
	// StuckFor is how long the tier has been at something that should be quick. It is for systemd's watchdog.
	StuckFor func() time.Duration
}

// Link keeps a member joined.
type Link struct {
	// Storage and Schedulers follow the leader's directory.
	Storage, Schedulers *transport.Remote

	config  Config
	tier    Tier
	self    atomic.Pointer[pb.Member]
	news    chan struct{}
	refused chan error // A fault that trying again cannot mend.

	handling  sync.Mutex // Keeps a deposed leader's message from overtaking its successor's.
	reporting sync.Mutex // Makes reports leave in the order that they were made.
	state     pb.MemberState

	mu       sync.Mutex // Is taken last, so any lock may be held around it.
	monitors map[*transport.Peer]struct{}
	epoch    uint64 // The highest heard of.
	term     *term  // The latest, if there has been one.
	roster   map[uint64]*pb.Member
	routing  pb.MemberState // That of the scheduler tier, as in a Directory.
}

// NewLink returns a link that does nothing until Run.
func NewLink(config Config, tier Tier) *Link {
	l := &Link{
		Storage:    config.Network.Remote(transport.Service{Tier: pb.Storage, Patience: storagePatience}),
		Schedulers: config.Network.SchedulersForFunctions(),
		config:     config,
		tier:       tier,
		news:       make(chan struct{}, 1),
		refused:    make(chan error, 1),
		state:      pb.MemberUp,
		monitors:   map[*transport.Peer]struct{}{},
		roster:     map[uint64]*pb.Member{},
	}
	l.incarnate(&pb.Member{Name: config.Name, Tier: tier.Tier, Pid: uint32(os.Getpid())})
	return l
}

func (l *Link) incarnate(earlier *pb.Member) {
	self := proto.CloneOf(earlier)
	self.Incarnation = rand.Uint64()
	l.config.Advertise(self)
	l.self.Store(self)
}

// Self is the member's present incarnation.
func (l *Link) Self() *pb.Member { return l.self.Load() }

// Serve opens the member's port. It answers GetMetrics itself, and Hello except for a scheduler, which has more to say.
func (l *Link) Serve(handler transport.Handler) error {
	serve := handler.Message
	handler.Message = func(from *transport.Peer, m *pb.Message) {
		switch {
		case m.GetGetMetrics() != nil:
			go func() { from.Send(l.answerMetrics(m.Id)) }() // Calls are behind it.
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
	return l.config.Network.Serve(l.config.Listener, l.config.Mechanism, handler)
}

func (l *Link) readiness() error {
	switch {
	case l.config.Drain.HasBegun():
		return pb.Errorf(pb.ErrUnavailable, "%s is draining", l.config.Name)
	case !l.hasJoined():
		return pb.Errorf(pb.ErrUnavailable, "%s has yet to hear of a leading monitor, and a monitor needs a storage member to lead", l.config.Name)
	}
	return nil
}

// Run keeps the member joined until it is asked to drain or ctx ends. Then it
// calls finish, still joined, and tells the monitors that the member has left.
// It fails only for a fault that trying again cannot mend, such as a wrong token.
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
	go systemd.Attend(joined, l.hasJoined, l.tier.StuckFor)

	select {
	case <-l.config.Drain.Begun():
	case <-ctx.Done():
		l.config.Drain.Begin()
	case err = <-l.refused:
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
