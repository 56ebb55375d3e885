package state

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/awake"
)

const (
	// taskInterval is the pause after a background task has found nothing more to do.
	taskInterval = time.Second
	// taskTimeout is how long one step of a task may take.
	taskTimeout = 30 * time.Second
)

// A task takes one step of some work that no request waits for, and reports whether there may be more.
type task func(context.Context) (more bool, err error)

// Maintain runs the store's tasks until ctx ends. Each has a loop of its own, so one that fails or
// is slow holds up no other. Every storage member runs them all. They also read the clock every
// second, so even an idle member notices when the clock jumps.
func (s *Store) Maintain(ctx context.Context, log logrus.FieldLogger) {
	var running sync.WaitGroup
	for name, step := range s.tasks() {
		running.Go(func() { repeat(ctx, step, log.WithField("task", name)) })
	}
	running.Wait()
}

func (s *Store) tasks() map[string]task {
	return map[string]task{
		"collect blobs":     s.Blobs.Collect,
		"expire jobs":       s.Jobs.RemoveExpired,
		"expire values":     s.removeExpired,
		"count due jobs":    s.Jobs.CountDue,
		"sweep purged jobs": s.Jobs.SweepPurged,
		"repair damage":     s.repair,
	}
}

func repeat(ctx context.Context, step task, log logrus.FieldLogger) {
	for failing := false; ctx.Err() == nil; {
		bounded, cancel := context.WithTimeout(ctx, taskTimeout)
		more, err := step(bounded)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			log.WithError(err).Warn("a task failed, and will be tried again")
		}
		if failing = err != nil; !more {
			select {
			case <-time.After(awake.Align(taskInterval)):
			case <-ctx.Done():
			}
		}
	}
}

func (s *Store) repair(ctx context.Context) (more bool, err error) {
	if err := s.Jobs.Repair(ctx); err != nil {
		return false, err
	}
	return false, s.db.ForgetRepaired(ctx)
}
