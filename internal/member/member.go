// Package member is what schedulers, executors and storage members share: a
// name, and a control connection on which they report to the monitor.
package member

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// ReportInterval is the longest that a healthy member is silent.
	ReportInterval = 500 * time.Millisecond
	// RedialInterval is the pause between attempts to reach another member.
	RedialInterval = 50 * time.Millisecond
)

// Config is what every tier needs.
type Config struct {
	Name string
	// Network is the member's to use and, by the time it returns, to close.
	Network  *transport.Network
	Listener *net.TCPListener
	// Monitor is the address to join. A monitor has none.
	Monitor string
	Log     logrus.FieldLogger
	// Drain is closed to ask the member to finish its work and leave. The end of
	// the context that it runs under makes it leave at once.
	Drain <-chan struct{}
}

// Identity returns a new incarnation of the member.
func (c Config) Identity(tier pb.Tier) *pb.Member {
	return &pb.Member{
		Name:        c.Name,
		Tier:        tier,
		Incarnation: rand.Uint64(),
		Pid:         uint32(os.Getpid()),
		Address:     transport.Address(c.Listener),
	}
}

// Tier is a member's own part in the conversation with the monitor. Any of it may be nil.
type Tier struct {
	// Report adds the tier's figures to a report.
	Report func(*pb.Report)
	// Handle takes a message from the monitor, and must not block.
	Handle func(monitor *transport.Peer, m *pb.Message)
	// Departed acts on another member's departure, which is then acknowledged.
	Departed func(*pb.Departure)
}

// Link keeps a member joined: it reports, reconnects, and acknowledges departures.
type Link struct {
	// Storage follows the monitor's directory.
	Storage *transport.Remote

	config  Config
	tier    Tier
	self    atomic.Pointer[pb.Member]
	monitor atomic.Pointer[transport.Peer]
	news    chan struct{}

	reporting sync.Mutex // Makes reports leave in the order that they were made.
	state     pb.MemberState
}

// NewLink returns a link that does nothing until Run.
func NewLink(config Config, self *pb.Member, tier Tier) *Link {
	l := &Link{
		Storage: config.Network.Remote("storage"),
		config:  config,
		tier:    tier,
		news:    make(chan struct{}, 1),
		state:   pb.MemberUp,
	}
	l.self.Store(self)
	return l
}

// Run keeps the member joined until it is asked to drain or ctx ends. Then it
// calls finish, still joined, and tells the monitor that the member has left.
// It fails only for a fault that trying again cannot mend, such as a wrong token.
func (l *Link) Run(ctx context.Context, finish func()) (err error) {
	joined, leave := context.WithCancel(context.WithoutCancel(ctx))
	left := make(chan struct{})
	go func() {
		defer close(left)
		err = l.stayJoined(joined)
	}()
	select {
	case <-l.config.Drain:
	case <-ctx.Done():
	case <-left:
	}
	l.enter(pb.MemberDraining)
	finish()
	leave()
	<-left
	l.enter(pb.MemberLeft)
	return err
}

func (l *Link) enter(state pb.MemberState) {
	l.reporting.Lock()
	l.state = state
	l.reporting.Unlock()
	l.Report()
	l.config.Log.WithField("state", state.Word()).Info("state changed")
}

func (l *Link) stayJoined(ctx context.Context) error {
	for warned := false; ctx.Err() == nil; {
		monitor, err := l.config.Network.Dial(ctx, l.config.Monitor, transport.Handler{Message: l.handle})
		switch {
		case err == nil:
			warned = false
			l.config.Log.WithField("address", l.config.Monitor).Info("joined the monitor")
			l.monitor.Store(monitor)
			l.reportUntilLost(ctx, monitor)
		case errors.Is(err, pb.ErrUnauthorized), errors.Is(err, pb.ErrInvalid):
			return err
		case !warned && ctx.Err() == nil:
			warned = true
			l.config.Log.WithError(err).Warn("cannot reach the monitor; still trying")
		}
		select {
		case <-time.After(RedialInterval):
		case <-ctx.Done():
		}
	}
	return nil
}

func (l *Link) reportUntilLost(ctx context.Context, monitor *transport.Peer) {
	heartbeat := time.NewTicker(ReportInterval)
	defer heartbeat.Stop()
	for {
		l.Report()
		select {
		case <-heartbeat.C:
		case <-l.news:
		case <-monitor.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// Report sends a report, which the monitor gets before anything sent afterwards.
func (l *Link) Report() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	report := &pb.Report{Member: l.self.Load(), State: l.state}
	if l.tier.Report != nil {
		l.tier.Report(report)
	}
	l.Notify(&pb.Message{Body: &pb.Message_Report{Report: report}})
}

// ReportSoon asks for a report without waiting, so it is safe under any lock.
func (l *Link) ReportSoon() {
	select {
	case l.news <- struct{}{}:
	default:
	}
}

// Notify sends the monitor a notice, if it is connected.
func (l *Link) Notify(m *pb.Message) {
	if monitor := l.monitor.Load(); monitor != nil {
		monitor.Send(m)
	}
}

// Request asks the monitor and waits for its answer.
func (l *Link) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	monitor := l.monitor.Load()
	if monitor == nil || monitor.Lost() {
		return nil, pb.Errorf(pb.ErrUnavailable, "the monitor at %s is unreachable; pinned functions still answer, and this can be tried again", l.config.Monitor)
	}
	return monitor.Request(ctx, m)
}

func (l *Link) handle(monitor *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_Directory:
		l.Storage.SetAddresses(body.Directory.Storage)
	case *pb.Message_Departure:
		l.departed(body.Departure)
		if m.Id != 0 {
			monitor.Send(pb.Succeed(m.Id))
		}
	default:
		if l.tier.Handle != nil {
			l.tier.Handle(monitor, m)
		}
	}
}

func (l *Link) departed(departure *pb.Departure) {
	log := l.config.Log.WithField("reason", departure.Reason)
	if self := l.self.Load(); departure.GetMember().GetIncarnation() == self.Incarnation {
		// The others have written this incarnation off, and will not take it back.
		log.Warn("declared lost; joining as a new incarnation")
		self = proto.CloneOf(self)
		self.Incarnation = rand.Uint64()
		l.self.Store(self)
		l.ReportSoon()
		return
	}
	log.WithField("departed", departure.GetMember().GetName()).Info("member departed")
	if l.tier.Departed != nil {
		l.tier.Departed(departure)
	}
}
