package jobs

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// Claim records a scheduler's outcomes, and returns the jobs that it is to run, with their payloads and then the large values that those name.
// The caller must release the values.
func (s *Store) Claim(ctx context.Context, claim *pb.ClaimJobs, responses []*pb.Value) (*pb.ClaimedJobs, []*pb.Value, error) {
	unstored, err := s.recordOutcomes(ctx, claim, responses)
	if err != nil {
		return nil, nil, err
	}
	s.claiming.Lock()
	defer s.claiming.Unlock()
	b := &claimBuilder{}
	err = s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		bulk.Release(b.large) // They are those of an earlier try.
		b = &claimBuilder{txn: t, scheduler: claim.Scheduler, answer: &pb.ClaimedJobs{Unstored: unstored, Backlog: map[string]uint32{}, AgeMicros: map[string]int64{}}}
		b.reconcile(claim.Running, unstored)
		slots := map[string]uint32{}
		for function, free := range claim.Capacity {
			slots[function] = min(free, records.PageSize)
		}
		b.takeFrom(t.index.fronts(slots, claim.AllBacklogs), slots)
		b.assign(func(used []*pb.Blob) ([]*pb.Value, error) { return s.blobs.Get(ctx, used) })
		b.answer.NextDue = t.index.nextDue()
		return nil
	})
	if err != nil {
		bulk.Release(b.large)
		return nil, nil, err
	}
	return b.answer, append(b.payloads, b.large...), nil
}

// claimBuilder builds the answer to a Claim.
type claimBuilder struct {
	txn       txn
	scheduler *pb.Member
	chosen    []*pb.DurableCall
	size      uint64 // The bytes in the chosen jobs' payloads.
	answer    *pb.ClaimedJobs
	payloads  []*pb.Value
	large     []*pb.Value
}

// reconcile compares the jobs that the scheduler says it has with those that the store has given it.
// A job that the scheduler should not have is revoked. One that it never received is given again.
func (b *claimBuilder) reconcile(held, unstored []string) {
	unmatched := map[string]bool{}
	for _, id := range slices.Concat(held, unstored) {
		unmatched[id] = true
	}
	var undelivered []string
	for key := range b.txn.Under(claimsOf(b.scheduler)) {
		if !unmatched[idIn(key)] {
			undelivered = append(undelivered, key)
		}
		delete(unmatched, idIn(key))
	}
	b.answer.Revoked = slices.Collect(maps.Keys(unmatched))
	for _, job := range b.txn.records(undelivered) {
		if b.txn.Has(queueOf(job).purgeKey()) {
			b.txn.requeue(job)
		} else {
			b.choose(job)
		}
	}
}

// takeFrom chooses the jobs that there are free slots for from the fronts of some queues, and reports what is left in each.
func (b *claimBuilder) takeFrom(fronts []front, slots map[string]uint32) {
	var counters, wanted []string
	for _, f := range fronts {
		counters = append(counters, f.queue.counter(countReady))
		if slots[f.queue.function] > 0 {
			wanted = append(wanted, f.queue.purgeKey(), b.txn.host.FunctionKey(f.queue.function), departedKey(b.scheduler))
		}
		for _, key := range f.keys[:min(len(f.keys), int(slots[f.queue.function]))] {
			wanted = append(wanted, jobKeys+idIn(key))
		}
	}
	b.txn.Fetch(wanted...) // One round trip, however many functions are busy.
	for i, ready := range b.txn.Counts(counters...) {
		f := fronts[i]
		taken, left := b.take(f, int(slots[f.queue.function]))
		slots[f.queue.function] -= uint32(taken)
		if len(left) > 0 { // The counter lags by a moment for jobs that were delayed.
			b.answer.Backlog[f.queue.function] += uint32(max(ready-int64(taken), int64(len(left))))
			b.answer.AgeMicros[f.queue.function] = max(b.answer.AgeMicros[f.queue.function], b.txn.Now().Sub(dueIn(left[0])).Microseconds())
		}
	}
}

// take chooses as many jobs from the front of a queue as there are slots. It returns how many, and the keys of the rest.
func (b *claimBuilder) take(f front, slots int) (taken int, left []string) {
	if slots == 0 || hasDeparted(b.txn.Txn, departedKey(b.scheduler)) {
		return 0, f.keys
	}
	retries, err := b.retriesOf(f.queue.function)
	if err != nil || b.txn.Has(f.queue.purgeKey()) {
		return 0, nil
	}
	for left = f.keys; len(left) > 0 && taken < slots; left = left[1:] {
		for _, job := range b.txn.records(left[:1]) { // There is none if it is damaged, or has just been claimed.
			if job.Retries = retries; !b.choose(job) {
				return taken, left
			}
			taken++
		}
	}
	return taken, left
}

// retriesOf returns how often a function's job may be run again from its start. For a DAG, that is the fewest retries of any step.
func (b *claimBuilder) retriesOf(function string) (uint32, error) {
	f, err := b.txn.function(function)
	if f.GetDag() == nil {
		return uint32(f.GetOptions().RetriesOrDefault()), err
	}
	fewest := uint32(math.MaxUint32)
	for _, name := range f.Dag.Functions() {
		step, err := b.txn.function(name)
		if err != nil {
			return 0, err
		}
		fewest = min(fewest, uint32(step.Options.RetriesOrDefault()))
	}
	return fewest, nil
}

// choose adds a job to the answer, and reports false if the answer is too large to take it.
func (b *claimBuilder) choose(job *pb.DurableCall) bool {
	if b.size >= pb.BatchSize {
		return false
	}
	b.chosen, b.size = append(b.chosen, job), b.size+job.Size
	return true
}

// assign marks the chosen jobs as running on the scheduler. A job whose arguments are damaged fails instead.
// One whose large arguments cannot be opened just now is left for a later claim.
func (b *claimBuilder) assign(open func([]*pb.Blob) ([]*pb.Value, error)) {
	ids, keys := make([]string, len(b.chosen)), make([]string, len(b.chosen))
	for i, job := range b.chosen {
		ids[i], keys[i] = job.Id, payloadKeys+job.Id
	}
	for i, payload := range b.txn.attachments(ids, keys) {
		job := b.chosen[i]
		if payload == nil {
			b.txn.failWithoutArguments(job)
			continue
		}
		if job.ArgumentBlobSize > 0 {
			large, err := open(blobs.UsedByMessage(payload))
			if errors.Is(err, pb.ErrNotFound) {
				b.txn.failWithoutArguments(job)
			}
			if err != nil {
				continue
			}
			b.large = append(b.large, large...)
		}
		if b.txn.Confirm(); job.State == pb.DurableWaiting {
			job.State, job.Claimant, job.Delayed = pb.DurableRunning, b.scheduler, false
			job.Claims++
			b.txn.save(job)
		}
		b.payloads = append(b.payloads, &pb.Value{Codec: pb.Bytes, Data: payload})
		b.answer.Jobs = append(b.answer.Jobs, &pb.Attempt{
			Id: job.Id, Function: job.Function, Claims: job.Claims, Attempt: job.Attempt, ExcusedAttempts: job.ExcusedAttempts,
			Accept: job.Accept, Exclusive: job.Exclusive, StepRetries: job.StepRetries, Traceparent: job.Traceparent,
		})
	}
}
