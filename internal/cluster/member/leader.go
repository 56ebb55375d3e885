package member

import (
	"context"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/resend"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// electionTime is how long a standby may take to replace a leader, and
	// restartTime how long a monitor is waited for when none is connected.
	electionTime = 5 * time.Second
	restartTime  = time.Second
)

// term is the time for which one connection leads to the leader.
type term struct {
	leader *transport.Peer
	epoch  uint64
	lost   awake.Time      // When the connection was, if it has been.
	over   context.Context // Ends when the next term begins.
	end    func()
}

// follow takes the sender of a message for the leader, unless its epoch is over.
func (l *Link) follow(monitor *transport.Peer, epoch uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch < l.epoch {
		return pb.Deposed(epoch, l.epoch)
	}
	if last := l.term; last != nil {
		if last.leader == monitor && last.epoch == epoch {
			return nil
		}
		last.end()
	}
	l.epoch, l.term = epoch, &term{leader: monitor, epoch: epoch}
	l.term.over, l.term.end = context.WithCancel(context.Background())
	l.config.Log.WithField("epoch", epoch).Info("following a leader")
	l.ReportSoon() // It shows the leader all that its predecessor did, and the predecessor that it is deposed.
	return nil
}

func (l *Link) hasJoined() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch != 0
}

// Led reports whether a monitor leads, or a standby is about to.
func (l *Link) Led() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term != nil && len(l.monitors) > 0 && (l.term.lost.IsZero() || awake.Since(l.term.lost) < electionTime)
}

// Request asks the leader and waits for its answer. It must be safe to repeat:
// if the leader is replaced meanwhile, the new one is asked.
func (l *Link) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	for attempts, since := resend.Start(m), awake.Now(); ; {
		response, err := l.askLeader(ctx, m)
		outcome := resend.OutcomeOf(err)
		switch outcome {
		case resend.Answered:
			return response, err
		case resend.Lost:
			since = awake.Now()
		}
		if !attempts.Again(outcome) || awake.Since(since) >= l.patience() {
			return nil, err
		}
		select {
		case <-time.After(transport.RedialInterval / 2):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Link) patience() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.monitors) == 0 {
		return restartTime
	}
	return electionTime
}

func (l *Link) askLeader(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	l.mu.Lock()
	term, connected := l.term, len(l.monitors)
	l.mu.Unlock()
	const remedy = "pinned functions still answer, and this can be tried again"
	switch {
	case connected == 0:
		return nil, pb.RetryElsewhere(pb.FailoverSafe, "no monitor answers at %s; %s", strings.Join(l.config.Monitors, " or "), remedy)
	case term == nil || term.leader.Lost():
		return nil, pb.RetryElsewhere(pb.FailoverSafe, "no monitor leads, and one needs a storage member and its store to take over; %s", remedy)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(term.over, func() {
		cancel(pb.RetryElsewhere(pb.FailoverMayRepeat, "the leader was replaced before it answered; the request may or may not have been carried out"))
	})()
	return term.leader.Request(ctx, m)
}
