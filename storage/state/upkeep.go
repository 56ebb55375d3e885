package state

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// choreInterval is the pause after a chore has found nothing more to do.
	choreInterval = time.Second
	// choreTimeout is how long one step of a chore may take.
	choreTimeout = 30 * time.Second
)

// A chore takes one step of some work that no request waits for, and reports whether there may be more.
type chore func(context.Context) (more bool, err error)

// Maintain does the store's chores until ctx ends. Each has a loop of its own, so one that fails or
// is slow holds up no other. Every storage member does them all. They also read the clock every
// second, by which even an idle member notices when it jumps.
func (s *Store) Maintain(ctx context.Context, log logrus.FieldLogger) {
	var running sync.WaitGroup
	for name, step := range s.chores() {
		running.Go(func() { repeat(ctx, step, log.WithField("chore", name)) })
	}
	running.Wait()
}

func (s *Store) chores() map[string]chore {
	return map[string]chore{
		"expire jobs":       s.Jobs.ForgetExpired,
		"expire values":     s.forgetLapsed,
		"count due jobs":    s.Jobs.CountDue,
		"sweep purged jobs": s.Jobs.SweepPurged,
		"mend damage":       s.mend,
	}
}

func repeat(ctx context.Context, step chore, log logrus.FieldLogger) {
	for failing := false; ctx.Err() == nil; {
		bounded, cancel := context.WithTimeout(ctx, choreTimeout)
		more, err := step(bounded)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			log.WithError(err).Warn("a chore failed, and will be tried again")
		}
		if failing = err != nil; !more {
			select {
			case <-time.After(choreInterval):
			case <-ctx.Done():
			}
		}
	}
}

func (s *Store) mend(ctx context.Context) (more bool, err error) {
	if err := s.Jobs.Mend(ctx); err != nil {
		return false, err
	}
	return false, s.db.ForgetMended(ctx)
}
