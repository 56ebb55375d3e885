package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/backoff"
	pb "github.com/hotpin/hotpin/messages"
)

// minUptime is how long a member must have run for its death not to count as a failure to start.
const minUptime = 2 * time.Second

var (
	// restartDelay paces the restarts of a member that keeps failing to start. Its first restart is at once.
	restartDelay = backoff.Exponential{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	// stopOrder lets each tier finish its work while the tiers that it needs are
	// still there. The monitors stop before the executors, so that no replica is moved.
	stopOrder = []pb.Tier{pb.Scheduler, pb.Monitor, pb.Executor, pb.Storage}
)

// runner runs the processes of members.
type runner interface {
	// run returns when a member's process has exited. It asks the process to drain when drain is closed, and cuts that short when ctx ends.
	run(ctx context.Context, m *member, drain <-chan struct{}) error
	// lastLogLine usually says why a member died.
	lastLogLine(m *member) string
}

// supervisor keeps the members of a cluster running.
type supervisor struct {
	runner runner
	log    logrus.FieldLogger
	// died is told of each death.
	died func(error)
	// left is given the remaining members each time that one leaves. Its calls never overlap.
	left func(remaining []*member)

	mu      sync.Mutex // Guards members.
	members []*member  // Those that have not left.
}

// start runs every member. The function that it returns stops them, tier by tier. The end of ctx cuts that short.
func (s *supervisor) start(ctx context.Context) (stop func()) {
	stops := map[pb.Tier][]func(){}
	for _, m := range s.remaining() {
		drain, done := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(done)
			s.supervise(ctx, m, drain)
		}()
		stops[m.tier] = append(stops[m.tier], func() {
			close(drain)
			<-done
		})
	}
	return func() { stopByTier(stops) }
}

// stopByTier calls the functions of each tier side by side, and waits for them before it goes on to the next tier.
func stopByTier(stops map[pb.Tier][]func()) {
	for _, tier := range stopOrder {
		var stopping sync.WaitGroup
		for _, stop := range stops[tier] {
			stopping.Go(stop)
		}
		stopping.Wait()
	}
}

func (s *supervisor) remaining() []*member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.members)
}

// supervise restarts a member until drain is closed, or until the member leaves.
func (s *supervisor) supervise(ctx context.Context, m *member, drain <-chan struct{}) {
	defer m.closeListeners() // Otherwise callers would wait on a port that will not be served again.
	log := s.log.WithField("member", m.name)
	for restarts := 0; ; restarts++ {
		started := time.Now()
		err := s.runner.run(ctx, m, drain)
		if isClosed(drain) {
			return
		}
		if err == nil && s.letLeave(m) {
			log.Info("member left; it is not restarted")
			return
		}
		err = cmp.Or(err, errors.New("exited"))
		s.died(fmt.Errorf("%s %w: %s", m.name, err, s.runner.lastLogLine(m)))
		log.WithField("reason", err).Warn("member died; restarting it")
		if restarts == 0 || time.Since(started) > minUptime {
			restarts = 0
			continue
		}
		select {
		case <-time.After(restartDelay.Delay(restarts - 1)):
		case <-drain:
			return
		}
	}
}

// letLeave removes a member that has drained, and reports whether it did. The last member of a tier stays, unless it is an executor.
func (s *supervisor) letLeave(leaver *member) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if leaver.tier != pb.Executor && !slices.ContainsFunc(s.members, func(m *member) bool { return m != leaver && m.tier == leaver.tier }) {
		return false
	}
	s.members = slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return m == leaver })
	s.left(s.members)
	return true
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
