package member

import (
	"context"
	"errors"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/backoff"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// redial paces the attempts to reach a monitor. Its Max is less than the time for which a new leader gathers reports before it acts.
var redial = backoff.Exponential{Min: transport.RedialInterval, Max: 4 * transport.RedialInterval}

// stayConnected keeps a connection to one monitor until ctx ends.
func (l *Link) stayConnected(ctx context.Context, address string) {
	log := l.config.Log.WithField("address", address)
	for failures := 0; ctx.Err() == nil; sleep(ctx, redial.Delay(max(failures-1, 0))) {
		monitor, err := l.dial(ctx, address)
		if err == nil {
			log.Info("connected to a monitor")
			l.reportTo(ctx, monitor)
			failures = 0
			continue
		}
		if errors.Is(err, pb.ErrUnauthorized) || errors.Is(err, pb.ErrInvalid) {
			l.failUnlessJoined(err)
		}
		if failures++; failures == 1 && ctx.Err() == nil {
			log.WithError(err).Warn("cannot reach a monitor")
		}
	}
}

// failUnlessJoined ends a member that a monitor has refused, since its settings are wrong.
// If the member has joined, its settings are right, and those of that monitor are wrong.
func (l *Link) failUnlessJoined(refusal error) {
	if !l.monitors.hasJoined() {
		select {
		case l.fatal <- refusal:
		default:
		}
	}
}

// reportTo has a monitor get the member's reports, until the connection is lost or ctx ends.
func (l *Link) reportTo(ctx context.Context, monitor connection) {
	l.monitors.add(monitor)
	defer l.monitors.remove(monitor)
	l.Report()
	select {
	case <-monitor.Done():
	case <-ctx.Done():
	}
}

func (l *Link) keepReporting(ctx context.Context) {
	for heartbeat := time.NewTimer(awake.Align(ReportInterval)); ; {
		select {
		case <-heartbeat.C:
			heartbeat.Reset(awake.Align(ReportInterval))
		case <-l.reportWanted:
		case <-ctx.Done():
			return
		}
		l.Report()
	}
}

// Report sends a report now. Each monitor gets it before anything that the member sends afterwards.
func (l *Link) Report() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	report := &pb.Report{Member: l.Self(), State: l.state, Protocol: pb.Protocol, Warnings: l.config.Warnings}
	if l.tier.Report != nil {
		l.tier.Report(report)
	}
	// A monitor also hears of epochs from storage and from reports, so its tier may have set a higher one.
	if highest := l.monitors.observeEpoch(report.Epoch); !report.Leading {
		report.Epoch = highest
	}
	l.Notify(&pb.Message{Body: &pb.Message_Report{Report: report}})
}

// ReportSoon asks for a report without waiting for it, so it is safe under any lock.
func (l *Link) ReportSoon() {
	select {
	case l.reportWanted <- struct{}{}:
	default:
	}
}

// Notify sends a notice to every monitor that is connected.
func (l *Link) Notify(m *pb.Message) { l.monitors.broadcast(m) }
