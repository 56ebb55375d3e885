package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

// Submit stores a durable call, or returns the one that its key already stands for.
func (s *Store) Submit(ctx context.Context, submit *pb.Submit, args []*pb.Value) (call *pb.DurableCall, err error) {
	name := sha256.Sum256([]byte(submit.Function + "/" + submit.Key))
	id := hex.EncodeToString(name[:16])
	payload := &pb.Message{Values: args}
	if settings := submit.Settings(); settings != nil {
		payload.Body = &pb.Message_Call{Call: settings}
	}
	digest := sha256.Sum256(pb.Pack(payload).Data)

	err = s.transact(ctx, func(t *txn) error {
		t.fetch(callKeys+id, functionKeys+submit.Function)
		if call = t.call(id); call != nil && !t.expired(call) {
			if !bytes.Equal(call.Digest, digest[:]) {
				return pb.Errorf(pb.ErrConflict, "that key stands for the call %s of %s, which has other arguments or settings; use another key", id, call.Function)
			}
			t.toWall(call.Due, call.Expires)
			return nil
		}
		f := load[pb.Function](t, functionKeys+submit.Function)
		if f == nil {
			return t.noFunction(submit.Function)
		}
		call = &pb.DurableCall{
			Id:          id,
			Function:    f.Name,
			State:       pb.DurableWaiting,
			Due:         timestamppb.New(t.now().Add(submit.Delay.AsDuration())),
			ResultTtl:   durationpb.New(submit.ResultTTLOrDefault()),
			Digest:      digest[:],
			Traceparent: submit.Traceparent,
		}
		t.saveWith(call, payload)
		t.toWall(call.Due)
		return nil
	})
	return call, err
}

func (t *txn) noFunction(name string) error {
	known := t.under(functionKeys)
	for i, key := range known {
		known[i] = lastPart(key)
	}
	return pb.NotFound(name, known)
}

// Result returns the response to a GetResult that does not wait.
func (s *Store) Result(ctx context.Context, id string) (response *pb.Message, err error) {
	err = s.transact(ctx, func(t *txn) error {
		call, outcome := t.call(id), pb.Succeed(0)
		if call.GetState() == pb.DurableEnded {
			var payload []byte
			call, payload = loadWithPayload[pb.DurableCall](t, callKeys+id, payloadKeys+id)
			outcome = decode[pb.Message](t, payloadKeys+id, payload)
		}
		if call == nil || t.expired(call) || outcome.GetResponse() == nil {
			return errNoCall(id)
		}
		t.toWall(call.Due, call.Expires)
		response = outcome
		response.GetResponse().Detail = &pb.GenericResponse_DurableCall{DurableCall: call}
		return nil
	})
	return response, err
}

// Cancel ends a call unless it has ended, and returns it as it was before.
func (s *Store) Cancel(ctx context.Context, id string) (before *pb.DurableCall, err error) {
	err = s.transact(ctx, func(t *txn) error {
		if before = t.call(id); before == nil || t.expired(before) {
			return errNoCall(id)
		}
		switch before.State {
		case pb.DurableWaiting:
			t.fail(proto.CloneOf(before), pb.Errorf(pb.ErrCancelled, "the call was cancelled while it waited"))
		case pb.DurableRunning:
			t.fail(proto.CloneOf(before), pb.Errorf(pb.ErrCancelled, "the call was cancelled when it may have started; any result was discarded"))
		}
		t.toWall(before.Due, before.Expires)
		return nil
	})
	return before, err
}

func errNoCall(id string) error {
	return pb.Errorf(pb.ErrNotFound, "no durable call %.64q; its result may have expired, or the id is not one that a submit returned", id)
}

func (t *txn) call(id string) *pb.DurableCall { return load[pb.DurableCall](t, callKeys+id) }

// calls returns the calls that these keys end with, less any that have gone since the keys were listed.
func (t *txn) calls(keys []string) (calls []*pb.DurableCall) {
	records := make([]string, len(keys))
	for i, key := range keys {
		records[i] = callKeys + lastPart(key)
	}
	t.fetch(records...)
	for _, key := range keys {
		if call := t.call(lastPart(key)); call != nil && indexKey(call) == key {
			calls = append(calls, call)
		}
	}
	return calls
}

func (t *txn) expired(call *pb.DurableCall) bool {
	return call.State == pb.DurableEnded && !t.now().Before(call.Expires.AsTime())
}

// indexKey is the one key by which a call in its present state is found.
func indexKey(call *pb.DurableCall) string {
	switch call.State {
	case pb.DurableWaiting:
		return queueOf(call.Function) + stamp(call.Due.AsTime()) + "/" + call.Id
	case pb.DurableRunning:
		return claimsOf(call.Claimant) + call.Id
	default:
		return expiryKeys + stamp(call.Expires.AsTime()) + "/" + call.Id
	}
}

func queueOf(function string) string { return queueKeys + function + "/" }

func claimsOf(scheduler *pb.Member) string { return claimKeys + incarnation(scheduler) + "/" }

// save stores a call, and moves it to the index of its state.
func (t *txn) save(call *pb.DurableCall) {
	if before := t.call(call.Id); before != nil {
		t.remove(indexKey(before))
	}
	t.put(callKeys+call.Id, call)
	t.put(indexKey(call), raw{})
}

func (t *txn) saveWith(call *pb.DurableCall, payload encoder) {
	call.Size = uint64(payload.SizeVT())
	t.put(payloadKeys+call.Id, payload)
	t.save(call)
}

// end replaces a call's arguments with its response.
func (t *txn) end(call *pb.DurableCall, response encoder) {
	if err := t.checkSize(response); err != nil {
		response = pb.Respond(0, err)
	}
	call.State, call.Claimant, call.Expires = pb.DurableEnded, nil, timestamppb.New(t.now().Add(call.ResultTtl.AsDuration()))
	t.saveWith(call, response)
}

func (t *txn) fail(call *pb.DurableCall, err error) { t.end(call, pb.Respond(0, err)) }

// requeue puts a call back in its old place in the queue.
func (t *txn) requeue(call *pb.DurableCall) {
	call.State, call.Claimant = pb.DurableWaiting, nil
	t.save(call)
}

// retry spends a retry on a call that may have started, or ends one that has none left.
func (t *txn) retry(call *pb.DurableCall, cause string) {
	if call.Attempt++; call.Attempt > call.Retries {
		t.fail(call, pb.OutOfRetries(call.Function, call.Attempt, int(call.Retries), cause))
	} else {
		t.requeue(call)
	}
}

// forgetExpired removes some of the calls whose results were to be kept until before now, and returns how many.
func (t *txn) forgetExpired(now time.Time) int {
	calls := t.calls(t.between(expiryKeys, expiryKeys+stamp(now), pageSize))
	for _, call := range calls {
		t.remove(indexKey(call))
		t.remove(callKeys + call.Id)
		t.remove(payloadKeys + call.Id)
	}
	return len(calls)
}
