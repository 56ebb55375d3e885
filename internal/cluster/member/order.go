package member

import (
	"context"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
)

// routingPoll is how often a member that was signalled looks whether the schedulers have stopped.
const routingPoll = 5 * time.Millisecond

// SetRouting notes the state of the scheduler tier. A monitor knows it at first hand, and other members get it in a Directory.
func (l *Link) SetRouting(state pb.MemberState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.routing = state
}

// awaitSchedulers keeps a member that was signalled at work while every scheduler is draining, since
// their calls need all the other tiers. So a cluster stops in order even if its members are signalled at once.
func (l *Link) awaitSchedulers(ctx context.Context) {
	l.config.Log.Info("signalled to stop; any draining schedulers go first")
	for signalled := awake.Now(); l.schedulersMayBeStopping(awake.Since(signalled)); {
		select {
		case <-time.After(routingPoll):
		case <-ctx.Done():
			return
		}
	}
}

func (l *Link) schedulersMayBeStopping(waited time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tier.Tier != pb.Monitor && len(l.monitors) == 0 { // Nobody would say when they have stopped.
		return false
	}
	return l.routing == pb.MemberDraining || (l.routing == pb.MemberUp && waited < shutdown.SignalSpread)
}
