package jobs

import (
	"context"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// Claim records a scheduler's outcomes, and returns the jobs that it is to run, with their payloads.
func (s *Store) Claim(ctx context.Context, claim *pb.Claim, responses []*pb.Value) (*pb.Claimed, []*pb.Value, error) {
	unstored, err := s.settle(ctx, claim, responses)
	if err != nil {
		return nil, nil, err
	}
	s.claiming.Lock()
	defer s.claiming.Unlock()
	var g *grant
	err = s.transact(ctx, func(t txn) error {
		t.MarkUrgent()
		g = &grant{txn: t, scheduler: claim.Scheduler, answer: &pb.Claimed{Unstored: unstored, Backlog: map[string]uint32{}, AgeMicros: map[string]int64{}}}
		g.reconcile(claim.Held, unstored)
		room := map[string]uint32{}
		for function, slots := range claim.Room {
			room[function] = min(slots, records.PageSize)
		}
		g.takeFrom(t.fronts(room, claim.Survey), room)
		g.handOver()
		g.answer.NextDue = t.nextDue()
		return nil
	})
	return g.answer, g.payloads, err
}

// grant is the answer to a Claim, as it is put together.
type grant struct {
	txn       txn
	scheduler *pb.Member
	chosen    []*pb.DurableCall
	size      uint64 // Of the chosen jobs' arguments.
	answer    *pb.Claimed
	payloads  []*pb.Value
}

// reconcile compares the jobs that the scheduler says it has with those that it has been given.
func (g *grant) reconcile(held, unstored []string) {
	unmatched := map[string]bool{}
	for _, id := range slices.Concat(held, unstored) {
		unmatched[id] = true
	}
	var unheard []string
	for key := range g.txn.Under(claimsOf(g.scheduler)) {
		if !unmatched[idIn(key)] {
			unheard = append(unheard, key)
		}
		delete(unmatched, idIn(key))
	}
	g.answer.Revoked = slices.Collect(maps.Keys(unmatched))
	for _, job := range g.txn.records(unheard) {
		if g.txn.Has(queueOf(job).purgeKey()) {
			g.txn.requeue(job)
		} else {
			g.choose(job)
		}
	}
}

// takeFrom chooses the jobs that there is room for from the fronts of some queues, and reports what is left in each.
func (g *grant) takeFrom(fronts []front, room map[string]uint32) {
	var counters, wanted []string
	for _, f := range fronts {
		counters = append(counters, f.counter(countReady))
		if room[f.function] > 0 {
			wanted = append(wanted, f.purgeKey(), g.txn.host.FunctionKey(f.function))
		}
		for _, key := range f.keys[:min(len(f.keys), int(room[f.function]))] {
			wanted = append(wanted, jobKeys+idIn(key))
		}
	}
	g.txn.Fetch(wanted...) // One round trip, however many functions are busy.
	for i, ready := range g.txn.Counts(counters...) {
		f := fronts[i]
		taken, left := g.take(f, int(room[f.function]))
		room[f.function] -= uint32(taken)
		if len(left) > 0 { // The counter lags by a moment for jobs that were delayed.
			g.answer.Backlog[f.function] += uint32(max(ready-int64(taken), int64(len(left))))
			g.answer.AgeMicros[f.function] = max(g.answer.AgeMicros[f.function], g.txn.Now().Sub(dueIn(left[0])).Microseconds())
		}
	}
}

// take chooses up to room of the jobs at the front of a queue. It returns how many, and the keys of the rest.
func (g *grant) take(f front, room int) (taken int, left []string) {
	if room == 0 {
		return 0, f.keys
	}
	retries, err := g.txn.retriesOf(f.function)
	if err != nil || g.txn.Has(f.purgeKey()) {
		return 0, nil
	}
	for left = f.keys; len(left) > 0 && taken < room; left = left[1:] {
		for _, job := range g.txn.records(left[:1]) { // There is none if it is damaged, or has just been claimed.
			if job.Retries = retries; !g.choose(job) {
				return taken, left
			}
			taken++
		}
	}
	return taken, left
}

// retriesOf is how often a function's job may be run again whole, which for a DAG is the fewest of any step.
func (t txn) retriesOf(function string) (uint32, error) {
	f, err := t.function(function)
	if f.GetDag() == nil {
		return uint32(f.GetOptions().RetriesOrDefault()), err
	}
	fewest := uint32(math.MaxUint32)
	for _, name := range f.Dag.Functions() {
		step, err := t.function(name)
		if err != nil {
			return 0, err
		}
		fewest = min(fewest, uint32(step.Options.RetriesOrDefault()))
	}
	return fewest, nil
}

// choose adds a job to the answer, unless that is large enough already.
func (g *grant) choose(job *pb.DurableCall) bool {
	if g.size >= pb.BatchSize {
		return false
	}
	g.chosen, g.size = append(g.chosen, job), g.size+job.Size
	return true
}

// handOver makes the chosen jobs the scheduler's. One whose arguments are damaged fails instead.
func (g *grant) handOver() {
	ids, keys := make([]string, len(g.chosen)), make([]string, len(g.chosen))
	for i, job := range g.chosen {
		ids[i], keys[i] = job.Id, payloadKeys+job.Id
	}
	for i, payload := range g.txn.attachments(ids, keys) {
		job := g.chosen[i]
		if payload == nil {
			g.txn.failWithoutArguments(job)
			continue
		}
		if g.txn.Confirm(); job.State == pb.DurableWaiting {
			job.State, job.Claimant, job.Delayed = pb.DurableRunning, g.scheduler, false
			job.Claims++
			g.txn.save(job)
		}
		g.payloads = append(g.payloads, &pb.Value{Codec: pb.Bytes, Data: payload})
		g.answer.Calls = append(g.answer.Calls, &pb.Attempt{
			Id: job.Id, Function: job.Function, Claims: job.Claims, Attempt: job.Attempt, Excused: job.Excused,
			Accept: job.Accept, Alone: job.Alone, StepRetries: job.StepRetries, Traceparent: job.Traceparent,
		})
	}
}

// nextDue returns how long it is until the next delayed job is due, or nil if there is none.
func (t txn) nextDue() *durationpb.Duration {
	for _, key := range t.Between(records.PastAll(delayedKeys+records.Stamp(t.Now())), records.PastAll(delayedKeys), 1) {
		return durationpb.New(records.ParseStamp(part(key, 1)).Sub(t.Now()))
	}
	return nil
}
