package jobs

import (
	"context"
	"maps"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// Count says how many jobs are in each state, for one function or, if that is empty, for each.
func (s *Store) Count(ctx context.Context, function string) (all *pb.JobCounts, err error) {
	err = s.transact(ctx, func(t txn) error {
		purged, keys := t.purgedQueues(function), slices.Collect(t.Under(scope(countKeys, function)))
		totals := map[string]map[string]int64{}
		for i, count := range t.Counts(keys...) {
			q, state := queue{part(keys[i], 1), part(keys[i], 3)}, part(keys[i], 2)
			if state == countReady || state == countDelayed {
				if state = pb.JobWaiting; purged[q] {
					state = pb.JobCancelled
				}
			}
			if totals[q.function] == nil {
				totals[q.function] = map[string]int64{}
			}
			totals[q.function][state] += count
		}
		all = &pb.JobCounts{}
		for _, name := range slices.Sorted(maps.Keys(totals)) {
			of := func(state string) uint32 { return uint32(max(totals[name][state], 0)) }
			all.Functions = append(all.Functions, &pb.JobCount{
				Function: name, Waiting: of(pb.JobWaiting), Running: of(pb.JobRunning),
				Succeeded: of(pb.JobSucceeded), Failed: of(pb.JobFailed), Cancelled: of(pb.JobCancelled),
			})
		}
		return nil
	})
	return all, err
}

// recount sets all of a function's counters from its listings. The transaction
// depends on the counters, so it is made only in a moment when none of them changes.
func (t txn) recount(function string) {
	for q := range t.purgedQueues(function) {
		if len(t.First(q.prefix(), 1)) > 0 { // The sweep moves jobs without changing a counter, so it has to finish first.
			return
		}
	}
	counts := map[string]int64{}
	for key := range t.Under(scope(countKeys, function)) {
		counts[key] = 0
	}
	t.Fetch(slices.Collect(maps.Keys(counts))...)
	for key := range t.Under(listKeys + function + "/") {
		if group := part(key, 2); group != groupOpen {
			counts[endedCounter(function, group)]++
		}
	}
	delayed := map[string]bool{}
	for key := range t.Under(delayedKeys) {
		delayed[idIn(key)] = true
	}
	for key := range t.Under(waitingKeys + function + "/") {
		kind := countReady
		if delayed[idIn(key)] {
			kind = countDelayed
		}
		counts[parseQueue(key).counter(kind)]++
	}
	for _, job := range t.peekRunning() {
		if job.Function == function {
			counts[counterOf(job)]++
		}
	}
	for key, count := range counts {
		t.Fetch(key)
		t.SetCount(key, count)
	}
}
