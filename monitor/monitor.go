// Package monitor is the only tier that decides. It tracks members, runs the
// replica policy, sends pins and unpins, adds and drains nodes, and broadcasts departures. It is off
// the call path, and holds nothing that it cannot rebuild from storage and from
// the members' reports, except its history of events and output.
//
// Every monitor hears every report, and the one that holds the lease acts.
//
// All of its state is in [core], which one goroutine drives with messages and
// the time. The core never waits: each request that it sends has a callback.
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
)

// longestSleep is how long the core goes without a look at its deadlines.
const longestSleep = member.ReportInterval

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
	link     *member.Link
	core     *core
	inbox    chan func() // Work for the core's goroutine.
	deciding context.Context
	calls    sync.WaitGroup // To providers.
	standing atomic.Pointer[standing]
}

// Run serves until the monitor is asked to drain or ctx ends.
func Run(ctx context.Context, config Config) error {
	defer config.Network.Close()
	deciding, stop := context.WithCancel(ctx)
	defer stop()

	m := &monitor{inbox: make(chan func(), 1024), deciding: deciding}
	m.standing.Store(&standing{})
	m.link = member.NewLink(config.Config, member.Tier{
		Tier:    pb.Monitor,
		Measure: m.measure,
		Report: func(report *pb.Report) {
			s := m.standing.Load()
			report.Epoch, report.Leading = s.epoch, s.leading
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
	m.core = newCore(m.link.Self(), config.HeartbeatTimeout, config.Policy, config.Drain.Begin, config.Log, time.Now())
	m.core.pools, m.core.spawn = config.Pools, m.spawn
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
	var driving sync.WaitGroup
	driving.Go(m.drive)
	return m.link.Run(ctx, func() { // A standby takes over on hearing that this one has left, so it stops deciding first.
		stop()
		driving.Wait()
		m.calls.Wait()
	})
}

func (m *monitor) enqueue(work func()) {
	select {
	case m.inbox <- work:
	case <-m.deciding.Done():
	}
}

func (m *monitor) measure() metrics.Readings {
	readings := make(chan metrics.Readings, 1)
	m.enqueue(func() { readings <- m.core.measure() })
	select {
	case r := <-readings:
		return r
	case <-m.deciding.Done():
		return nil
	}
}

func (m *monitor) spawn(timeout time.Duration, work func(context.Context) (then func())) (cancel func()) {
	ctx, cancel := awake.WithTimeout(m.deciding, timeout, fmt.Errorf("it did not answer within %s", timeout))
	m.calls.Go(func() {
		defer cancel()
		m.enqueue(work(ctx))
	})
	return cancel
}

func (m *monitor) drive() {
	c := m.core
	wake := time.NewTimer(longestSleep)
	defer wake.Stop()
	var plans pace
	var frozen time.Duration
	for {
		work := func() {}
		select {
		case work = <-m.inbox:
		case <-wake.C:
		case <-m.deciding.Done():
			return
		}
		c.now = time.Now()
		if total := awake.Frozen(); total > frozen {
			c.thaw(total - frozen)
			frozen = total
		}
		c.become(m.link.Self())
		work()
		for range len(m.inbox) { // One plan serves all that has come.
			(<-m.inbox)()
		}
		m.link.SetRouting(c.routing())
		if began := time.Now(); plans.wait(began) > 0 {
			wake.Reset(plans.wait(began))
		} else {
			c.act()
			plans.planned(began, time.Now())
			wake.Reset(c.sleep())
		}
		if s := c.standing(); s != *m.standing.Load() {
			m.standing.Store(&s)
			m.link.ReportSoon()
		}
	}
}
