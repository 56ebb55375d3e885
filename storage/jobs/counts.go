package jobs

import (
	"context"
	"maps"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// Count says how many of a function's jobs are in each state. If function is empty, it does so for every function.
func (s *Store) Count(ctx context.Context, function string) (all *pb.JobCounts, err error) {
	err = s.transact(ctx, func(t txn) error {
		purged, keys := t.index.purgedQueues(function), slices.Collect(t.Under(scope(countKeys, function)))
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
// depends on the counters, so it commits only if none of them has changed meanwhile.
func (x index) recount(function string) {
	for q := range x.purgedQueues(function) {
		if len(x.txn.First(q.prefix(), 1)) > 0 { // The sweep moves jobs without changing a counter, so it has to finish first.
			return
		}
	}
	counts := map[string]int64{}
	for key := range x.txn.Under(scope(countKeys, function)) {
		counts[key] = 0
	}
	x.txn.Fetch(slices.Collect(maps.Keys(counts))...)
	for key := range x.txn.Under(listKeys + function + "/") {
		if group := part(key, 2); group != groupOpen {
			counts[endedCounter(function, group)]++
		}
	}
	delayed := map[string]bool{}
	for key := range x.txn.Under(delayedKeys) {
		delayed[idIn(key)] = true
	}
	for key := range x.txn.Under(waitingKeys + function + "/") {
		kind := countReady
		if delayed[idIn(key)] {
			kind = countDelayed
		}
		counts[parseQueue(key).counter(kind)]++
	}
	for _, job := range x.peekRunning() {
		if job.Function == function {
			counts[counterOf(job)]++
		}
	}
	for key, count := range counts {
		x.txn.Fetch(key)
		x.txn.SetCount(key, count)
	}
}

// closePurge forgets a purged queue in which no job waits, and reports whether it did. It does not while a job is running that could come back to the queue.
func (x index) closePurge(q queue) bool {
	counters := []string{q.counter(countReady), q.counter(countDelayed), q.counter(countRunning)}
	counts := x.txn.Counts(counters...)
	if counts[2] != 0 || x.txn.Damaged(counters...) {
		return false
	}
	x.txn.Add(counters[0], -counts[0])
	x.txn.Add(counters[1], -counts[1])
	x.txn.Add(endedCounter(q.function, pb.JobCancelled), counts[0]+counts[1])
	x.txn.Remove(q.purgeKey())
	return true
}
