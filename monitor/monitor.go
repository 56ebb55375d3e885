// Package monitor is the only tier that decides. It is off the path of a call. Every monitor hears every member's
// reports, and the one that holds the lease acts on them. It holds nothing but history that it could not rebuild from
// storage and from those reports.
//
// This package runs the one event loop, and wires together the packages that own the state:
//
//   - On every monitor: membership (who is there), election (who leads) and history (events, output and activity).
//   - On the leader: catalog (functions and deploys), autoscale (how many replicas), replicas (what runs where),
//     reconcile (pins, drains and routes) and provision (nodes).
//
// None of them waits or reads a clock. Each request that they send has a callback, and the loop tells them the time,
// so tests run the whole monitor in virtual time.
package monitor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/election"
	"github.com/hotpin/hotpin/monitor/provision"
)

// maxStepInterval is the longest that the core goes without a step.
const maxStepInterval = member.ReportInterval

// Pools are where more nodes come from.
type Pools = provision.Pools

// Config is a monitor's settings.
type Config struct {
	member.Config
	// HeartbeatTimeout is how long a member may be silent before it is declared lost, and how long a lease lasts.
	HeartbeatTimeout time.Duration
	// Policy decides how many replicas each function should have.
	Policy policy.Policy
	Pools  Pools
}

// monitor connects a core to the network. To other monitors it is a member like any other.
type monitor struct {
	link    *member.Link
	core    *core
	now     time.Time       // When the event loop last woke.
	inbox   chan func()     // Work for the event loop.
	running context.Context // Ends when the event loop should.
	spawned sync.WaitGroup
	status  atomic.Pointer[election.Status] // For the goroutine that sends this monitor's reports.
}

// Run serves until the monitor is asked to drain or ctx ends.
func Run(ctx context.Context, config Config) error {
	defer config.Network.Close()
	running, stop := context.WithCancel(ctx)
	defer stop()

	m := &monitor{inbox: make(chan func(), 1024), running: running, now: time.Now()}
	m.status.Store(&election.Status{})
	m.link = member.NewLink(config.Config, member.Tier{
		Tier:    pb.Monitor,
		Measure: m.measure,
		Report: func(report *pb.Report) {
			s := m.status.Load()
			report.Epoch, report.Leading = s.Epoch, s.Leading
		},
		Handle: func(_ *transport.Peer, notice *pb.Message) {
			m.enqueue(func() { m.core.takeHistory(notice.GetHistory()) })
		},
		Departed: func(departure *pb.Departure, acknowledge func()) {
			m.enqueue(func() {
				m.core.takeDeparture(departure)
				acknowledge()
			})
		},
	})
	m.core = newCore(m.link.Self(), settings{
		heartbeatTimeout: config.HeartbeatTimeout, policy: config.Policy, pools: config.Pools,
		spawn: m.spawn, drainSelf: config.Drain.Begin, log: config.Log, now: func() time.Time { return m.now },
	})
	err := m.link.Serve(transport.Handler{
		Message: func(from *transport.Peer, message *pb.Message) {
			m.enqueue(func() {
				if !m.core.handle(from, message) {
					from.Refuse(message, pb.Monitor)
				}
			})
		},
		Disconnect: func(from *transport.Peer) { m.enqueue(func() { m.core.disconnected(from) }) },
	})
	if err != nil {
		return err
	}
	var looping sync.WaitGroup
	looping.Go(m.loop)
	return m.link.Run(ctx, func() { // A standby takes over on hearing that this monitor has left, so the loop must stop first.
		stop()
		looping.Wait()
		m.spawned.Wait()
	})
}

func (m *monitor) enqueue(work func()) {
	select {
	case m.inbox <- work:
	case <-m.running.Done():
	}
}

func (m *monitor) measure() metrics.Readings {
	readings := make(chan metrics.Readings, 1)
	m.enqueue(func() { readings <- m.core.measure() })
	select {
	case r := <-readings:
		return r
	case <-m.running.Done():
		return nil
	}
}

// spawn is a [provision.Spawn].
func (m *monitor) spawn(timeout time.Duration, work func(context.Context) (then func())) (cancel func()) {
	ctx, cancel := awake.WithTimeout(m.running, timeout, fmt.Errorf("it did not answer within %s", timeout))
	m.spawned.Go(func() {
		defer cancel()
		m.enqueue(work(ctx))
	})
	return cancel
}

// loop is the event loop. It is the only goroutine that touches the core.
func (m *monitor) loop() {
	c := m.core
	wake := time.NewTimer(maxStepInterval)
	defer wake.Stop()
	var plans pacer
	var frozen time.Duration
	for {
		work := func() {}
		select {
		case work = <-m.inbox:
		case <-wake.C:
		case <-m.running.Done():
			return
		}
		m.now = time.Now()
		if total := awake.Frozen(); total > frozen {
			if c.leader != nil {
				c.leader.thaw(total - frozen)
			}
			frozen = total
		}
		c.setSelf(m.link.Self())
		work()
		for range len(m.inbox) { // One step serves all the messages that have come.
			(<-m.inbox)()
		}
		m.link.SetRouting(c.members.Routing())
		if began := time.Now(); plans.wait(began) > 0 {
			wake.Reset(plans.wait(began))
		} else {
			c.step()
			plans.planned(began, time.Now())
			wake.Reset(c.untilNextStep())
		}
		if s := c.election.Status(); s != *m.status.Load() {
			m.status.Store(&s)
			m.link.ReportSoon()
		}
	}
}
