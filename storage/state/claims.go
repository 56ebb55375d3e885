package state

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// pageSize is how many calls of one function, or of a backup, are looked at in one go.
const pageSize = 256

// Claim records a scheduler's outcomes, and returns the calls that it is to run, with their payloads.
func (s *Store) Claim(ctx context.Context, claim *pb.Claim, outcomes []*pb.Value) (*pb.Claimed, []*pb.Value, error) {
	if len(outcomes) != len(claim.Ended) {
		return nil, nil, pb.Errorf(pb.ErrInvalid, "%d calls have ended, with %d responses", len(claim.Ended), len(outcomes))
	}
	err := s.transact(ctx, func(t *txn) error {
		t.settle(claim, outcomes)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	s.claiming.Lock()
	defer s.claiming.Unlock()
	var g *grant
	err = s.transact(ctx, func(t *txn) error {
		g = &grant{txn: t, Claim: claim, answer: &pb.Claimed{Backlog: map[string]uint32{}}}
		g.reconcile()
		for function, keys := g.nextQueue(queueKeys); keys != nil; function, keys = g.nextQueue(pastAll(queueOf(function))) {
			g.takeFrom(function, keys)
		}
		g.readPayloads()
		if max(t.forgetExpired(t.now()), t.forgetLapsed()) == pageSize {
			g.answer.NextDue = durationpb.New(0) // There may be more, which the next claim removes.
		}
		return nil
	})
	return g.answer, g.payloads, err
}

// settle ignores the outcome of an attempt that is no longer the scheduler's.
func (t *txn) settle(claim *pb.Claim, outcomes []*pb.Value) {
	var keys []string
	for _, attempt := range claim.Ended {
		keys = append(keys, callKeys+attempt.Id)
	}
	t.fetch(keys...)
	for i, attempt := range claim.Ended {
		call := t.call(attempt.Id)
		if call == nil || indexKey(call) != claimsOf(claim.Scheduler)+call.Id || call.Attempt != attempt.Attempt {
			continue
		}
		response := &pb.Message{}
		if err := pb.Unpack(outcomes[i:i+1], response); err != nil {
			response = pb.Respond(0, err)
		}
		switch failure := response.GetResponse().GetError(); {
		case failure.GetCode() == pb.ErrCrashed && failure.Step != "": // The step has had its retries.
			t.end(call, response)
		case failure.GetCode() == pb.ErrCrashed || failure.GetFailover() == pb.FailoverMayRepeat:
			t.retry(call, failure.Message)
		case failure.GetStep() != "" && (failure.Code == pb.ErrUnavailable || failure.Code == pb.ErrNoCapacity):
			t.retry(call, failure.Message) // Other steps may have run.
		case failure.GetCode() == pb.ErrUnavailable || failure.GetCode() == pb.ErrNoCapacity || failure.GetCode() == pb.ErrNotFound:
			t.requeue(call) // It did not start, and the queue is where a deleted function's calls end.
		default:
			t.end(call, response)
		}
	}
}

// grant is the answer to a Claim, as it is put together.
type grant struct {
	*txn
	*pb.Claim
	answer   *pb.Claimed
	size     uint64
	payloads []*pb.Value
}

// retriesOf is how often a function's call may be run again whole, which for a DAG is the fewest of any step.
func (t *txn) retriesOf(function string) uint32 {
	f := load[pb.Function](t, functionKeys+function)
	if f.GetDag() == nil {
		return uint32(f.GetOptions().RetriesOrDefault())
	}
	fewest := uint32(math.MaxUint32)
	for _, name := range f.Dag.Functions() {
		fewest = min(fewest, uint32(load[pb.Function](t, functionKeys+name).GetOptions().RetriesOrDefault()))
	}
	return fewest
}

// reconcile compares the calls that the scheduler says it has with those that it has been given.
func (g *grant) reconcile() {
	unmatched := map[string]bool{}
	for _, id := range g.Held {
		unmatched[id] = true
	}
	unheard := slices.DeleteFunc(g.under(claimsOf(g.Scheduler)), func(key string) bool {
		defer delete(unmatched, lastPart(key))
		return unmatched[lastPart(key)]
	})
	for id := range unmatched {
		g.answer.Revoked = append(g.answer.Revoked, id)
	}
	for _, call := range g.calls(unheard) {
		g.give(call)
	}
}

// nextQueue returns the front of the first queue from a key on.
func (g *grant) nextQueue(from string) (function string, keys []string) {
	keys = g.between(from, pastAll(queueKeys), pageSize)
	if len(keys) == 0 {
		return "", nil
	}
	function, _, _ = strings.Cut(strings.TrimPrefix(keys[0], queueKeys), "/")
	return function, slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, queueOf(function)) })
}

func (g *grant) takeFrom(function string, keys []string) {
	if g.get(functionKeys+function) == nil {
		for _, call := range g.calls(keys) {
			g.fail(call, pb.Errorf(pb.ErrNotFound, "%s was deleted before this call could run", function))
		}
		return
	}
	due, _ := slices.BinarySearch(keys, pastAll(queueOf(function)+stamp(g.now())))
	backlog := due
	for _, call := range g.calls(keys[:min(due, int(g.Room[function]))]) {
		if g.give(call) {
			backlog--
		}
	}
	if backlog > 0 {
		g.answer.Backlog[function] = uint32(backlog)
	}
	for _, call := range g.calls(keys[due:min(due+1, len(keys))]) {
		if wait := call.Due.AsTime().Sub(g.now()); g.answer.NextDue == nil || wait < g.answer.NextDue.AsDuration() {
			g.answer.NextDue = durationpb.New(wait)
		}
	}
}

// give makes a call the scheduler's, unless the answer is large enough already.
func (g *grant) give(call *pb.DurableCall) bool {
	if g.size >= pb.BatchSize {
		return false
	}
	g.size += call.Size
	call.State, call.Claimant = pb.DurableRunning, g.Scheduler
	call.Retries = g.retriesOf(call.Function)
	g.save(call)
	g.answer.Calls = append(g.answer.Calls, &pb.Attempt{Id: call.Id, Function: call.Function, Attempt: call.Attempt, Traceparent: call.Traceparent})
	return true
}

// readPayloads ends a call whose arguments are damaged, which would otherwise hold up all the rest.
func (g *grant) readPayloads() {
	given := g.answer.Calls
	keys := make([]string, len(given))
	for i, attempt := range given {
		keys[i] = payloadKeys + attempt.Id
	}
	g.answer.Calls = nil
	for i, sealed := range g.peek(keys...) {
		if payload, whole := unseal(keys[i], sealed); whole {
			g.answer.Calls, g.payloads = append(g.answer.Calls, given[i]), append(g.payloads, &pb.Value{Codec: pb.Bytes, Data: payload})
		} else if call := g.call(given[i].Id); call != nil {
			g.fail(call, pb.Errorf(pb.ErrInvalid, "the call's arguments were damaged in the store; submit it again, with another key if it had one"))
		}
	}
}

// Release takes back the claims of a scheduler that has departed, and returns
// how many it had. Each of those calls may have started.
func (s *Store) Release(ctx context.Context, departure *pb.Departure) (released int, err error) {
	err = s.transact(ctx, func(t *txn) error {
		calls := t.calls(t.under(claimsOf(departure.Member)))
		for _, call := range calls {
			t.retry(call, fmt.Sprintf("%s departed (%s)", call.Claimant.Name, departure.Reason))
		}
		released = len(calls)
		return nil
	})
	return released, err
}

// Claimants returns the schedulers that hold claims.
func (s *Store) Claimants(ctx context.Context) (schedulers []*pb.Member, err error) {
	err = s.transact(ctx, func(t *txn) error {
		for from := claimKeys; ; {
			first := t.between(from, pastAll(claimKeys), 1)
			if len(first) == 0 {
				return nil
			}
			for _, call := range t.calls(first) {
				schedulers = append(schedulers, call.Claimant)
			}
			from = pastAll(strings.TrimSuffix(first[0], lastPart(first[0])))
		}
	})
	return schedulers, err
}
