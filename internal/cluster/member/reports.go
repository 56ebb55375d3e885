package member

import (
	"context"
	"errors"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// longestRedial is less than the time for which a new leader hears reports before it acts.
const longestRedial = 4 * transport.RedialInterval

func (l *Link) stayConnected(ctx context.Context, address string) {
	log := l.config.Log.WithField("address", address)
	for failures := 0; ctx.Err() == nil; failures++ {
		monitor, err := l.config.Network.Dial(ctx, address, transport.Handler{Message: l.handle})
		switch {
		case err == nil:
			log.Info("connected to a monitor")
			l.reportTo(ctx, monitor)
			failures = -1
		case errors.Is(err, pb.ErrUnauthorized), errors.Is(err, pb.ErrInvalid):
			l.refuse(err)
			fallthrough
		default:
			if failures == 0 && ctx.Err() == nil {
				log.WithError(err).Warn("cannot reach a monitor")
			}
		}
		select {
		case <-time.After(min(time.Duration(max(failures, 1))*transport.RedialInterval, longestRedial)):
		case <-ctx.Done():
		}
	}
}

// refuse ends a member that is set up wrongly. One that has joined is not: the monitor that refuses it is.
func (l *Link) refuse(err error) {
	if !l.hasJoined() {
		select {
		case l.refused <- err:
		default:
		}
	}
}

func (l *Link) reportTo(ctx context.Context, monitor *transport.Peer) {
	l.mu.Lock()
	l.monitors[monitor] = struct{}{}
	l.mu.Unlock()
	l.Report()
	select {
	case <-monitor.Done():
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.monitors, monitor)
	if l.term != nil && l.term.leader == monitor {
		l.term.lost = awake.Now()
	}
}

func (l *Link) keepReporting(ctx context.Context) {
	heartbeat := time.NewTicker(ReportInterval)
	defer heartbeat.Stop()
	for {
		select {
		case <-heartbeat.C:
		case <-l.news:
		case <-ctx.Done():
			return
		}
		l.Report()
	}
}

// Report sends a report, which each monitor gets before anything sent afterwards.
func (l *Link) Report() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	report := &pb.Report{Member: l.Self(), State: l.state, Protocol: pb.Protocol, Warnings: l.config.Warnings}
	if l.tier.Report != nil {
		l.tier.Report(report)
	}
	l.mu.Lock()
	l.epoch = max(l.epoch, report.Epoch) // A monitor hears of epochs in other ways too.
	if !report.Leading {
		report.Epoch = l.epoch
	}
	l.mu.Unlock()
	l.Notify(&pb.Message{Body: &pb.Message_Report{Report: report}})
}

// ReportSoon asks for a report without waiting, so it is safe under any lock.
func (l *Link) ReportSoon() {
	select {
	case l.news <- struct{}{}:
	default:
	}
}

// Notify sends a notice to every monitor that is connected.
func (l *Link) Notify(m *pb.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for monitor := range l.monitors {
		monitor.Send(m)
	}
}
