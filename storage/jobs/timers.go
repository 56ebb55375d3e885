package jobs

import "context"

// RemoveExpired removes some of the jobs that have been kept for long enough, and reports whether there may be more.
func (s *Store) RemoveExpired(ctx context.Context) (more bool, err error) {
	return s.clean(ctx, func(t txn, limit int) int {
		keys := t.index.untilNow(endedKeys, limit)
		for _, job := range t.records(keys) {
			t.erase(job)
		}
		return len(keys)
	})
}

// CountDue moves some delayed jobs whose time has come to the count of those that are
// ready, and reports whether there may be more. A claim takes a due job without waiting for this.
func (s *Store) CountDue(ctx context.Context) (more bool, err error) {
	return s.clean(ctx, func(t txn, limit int) int {
		keys := t.index.untilNow(delayedKeys, limit)
		for _, job := range t.records(keys) {
			job.Delayed = false
			t.save(t.afterPurge(job))
		}
		return len(keys)
	})
}
