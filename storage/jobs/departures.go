package jobs

import (
	"context"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// departedFor is how long a scheduler that has departed is given no jobs. It may go on claiming until it hears that it was declared lost,
// and those jobs would be released in their turn, so that one loss spent two retries. The time is bounded because
// the scheduler may never hear: a leader that knows nothing of the departure takes it back as the same incarnation.
const departedFor = 30 * time.Second

// Release takes back the claims of a scheduler that has departed, and returns how many it had.
// Each of those jobs may have started. It spends a retry only if the scheduler was lost.
func (s *Store) Release(ctx context.Context, departure *pb.Departure) (released int, err error) {
	_ = s.transact(ctx, func(t txn) error { // The claims must be released even if the store has no room for this.
		t.MarkUrgent()
		markDeparted(t.Txn, departure.Member)
		return nil
	})
	for more := true; more; {
		var page []*pb.DurableCall
		more, err = s.clean(ctx, func(t txn, limit int) int {
			keys := t.First(claimsOf(departure.Member), limit)
			page = t.records(keys)
			for _, job := range page {
				failure := pb.Errorf(pb.ErrCrashed, "%s departed (%s)", job.Claimant.Name, departure.Reason)
				failure.Interrupted = !departure.Lost
				t.apply(job, pb.Respond(0, failure))
			}
			return len(keys)
		})
		released += len(page)
	}
	return released, err
}

// markDeparted records that a scheduler departs now, and removes the records of departures that no longer count.
func markDeparted(t *records.Txn, scheduler *pb.Member) {
	earlier := t.First(departedKeys, records.PageSize)
	t.Fetch(earlier...)
	for _, key := range earlier {
		if !hasDeparted(t, key) {
			t.Remove(key)
		}
	}
	t.Put(departedKey(scheduler), records.Raw(records.Stamp(t.Now())))
}

// hasDeparted reports whether the scheduler that has a [departedKey] has departed lately.
func hasDeparted(t *records.Txn, key string) bool {
	stamp := t.Get(key)
	return stamp != nil && t.Now().Sub(records.ParseStamp(string(stamp))) < departedFor
}

// Claimants returns the schedulers that hold claims.
func (s *Store) Claimants(ctx context.Context) (schedulers []*pb.Member, err error) {
	err = s.transact(ctx, func(t txn) error {
		for from := runningKeys; ; {
			first := t.Between(from, records.PastAll(runningKeys), 1)
			if len(first) == 0 {
				return nil
			}
			for _, job := range t.records(first) {
				schedulers = append(schedulers, job.Claimant)
			}
			from = records.PastAll(runningKeys + part(first[0], 1) + "/")
		}
	})
	return schedulers, err
}
