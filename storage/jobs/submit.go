package jobs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// maxInlineArguments is the most that a job's arguments could be before large ones were blobs.
const maxInlineArguments = 1 << 30

// Submit stores a job, or returns the one that its key already stands for. It reads large arguments in parts, and does not release them.
func (s *Store) Submit(ctx context.Context, token *pb.Sending, submit *pb.Submit, args []*pb.Value) (*pb.DurableCall, error) {
	stored, err := s.blobs.PutValues(ctx, args)
	if err != nil {
		return nil, err
	}
	job, err := s.submit(ctx, token, submit, stored)
	if !errors.Is(err, pb.ErrConflict) || !bulk.HasHandle(stored) || !mayHaveInlineArguments(job) || pb.PayloadSize(args) > maxInlineArguments {
		return job, err
	}
	// The key may stand for the same job, submitted in format 1. Its digest then covers the data itself.
	inline, unread := bulk.Load(ctx, bulk.Retain(args))
	if unread != nil {
		return nil, pb.CutOff(unread, pb.FailoverSafe)
	} else if digest := sha256.Sum256(payloadOf(submit, inline)); !bytes.Equal(job.Digest, digest[:]) {
		return nil, err
	}
	return job, nil
}

// mayHaveInlineArguments reports whether a job may have large arguments that are not blobs. Format 1 did not keep their size once a job had ended.
func mayHaveInlineArguments(job *pb.DurableCall) bool {
	return job != nil && job.ArgumentBlobSize == 0 && (job.Size >= bulk.MinSize || job.Size == 0 && job.ArgumentsDropped)
}

func payloadOf(submit *pb.Submit, args []*pb.Value) []byte {
	message := &pb.Message{Values: args}
	if settings := submit.Settings(); settings != nil {
		message.Body = &pb.Message_Call{Call: settings}
	}
	return pb.Pack(message).Data
}

// submit is Submit for arguments in the form that is stored. If the key stands for a job with other arguments, it returns that job with the error.
func (s *Store) submit(ctx context.Context, token *pb.Sending, submit *pb.Submit, args []*pb.Value) (job *pb.DurableCall, err error) {
	payload := payloadOf(submit, args)
	function, method := pb.SplitTarget(submit.Function)
	digest, keyID := sha256.Sum256(payload), idFor(submit, submit.Key)

	err = s.transactRepairing(ctx, func(t txn) error {
		t.Fetch(jobKeys+keyID, successorKeys+keyID, currentKeys+function)
		id, applied := cmp.Or(string(t.Get(successorKeys+keyID)), keyID), t.host.AlreadyApplied(t.Txn, token)
		switch job = t.job(id); {
		case t.Damaged(jobKeys + id):
			return errDamaged
		case job != nil && t.holdsKey(job):
			if t.toWall(job); !bytes.Equal(job.Digest, digest[:]) {
				return pb.Errorf(pb.ErrConflict, "that key stands for the job %s of %s, which has other arguments or settings; use another key", id, job.Function)
			}
			return nil
		case applied:
			return pb.Errorf(pb.ErrConflict, "this request was sent more than once, and has already stored the job %s, which has since ended", id)
		case job != nil: // It failed, and stays listed under its id after its key is free.
			id = idFor(submit, rand.Text())
		}
		if f, err := t.function(function); err != nil {
			return err
		} else if _, unknown := f.FindMethod(method); unknown != nil {
			return unknown
		}
		job = &pb.DurableCall{
			Id:          id,
			Function:    function,
			Method:      method,
			Owner:       submit.Owner,
			Submitted:   timestamppb.New(t.Now()),
			ResultTtl:   submit.ResultTtl,
			Digest:      digest[:],
			Size:        uint64(len(payload)),
			Accept:      submit.Accept,
			Traceparent: submit.Traceparent,
			Objects:     objectsAmong(args),

			ArgumentBlobSize: blobs.TotalSize(blobs.UsedBy(args)),
		}
		if err := t.host.ClaimObjects(t.Txn, job.Objects); err != nil {
			return fmt.Errorf("the job was not stored, because of an argument: %w", err)
		}
		if id != keyID {
			job.KeyId = keyID
			t.Put(successorKeys+keyID, records.Raw(id))
		}
		t.releaseBlobs(payloadKeys+id, t.record(id).GetArgumentBlobSize()) // An expired job may still be stored under this id.
		t.Put(payloadKeys+id, records.Raw(payload))
		t.enqueue(job, submit.Delay.AsDuration())
		t.toWall(job)
		return blobs.HoldValues(t.Txn, payloadKeys+id, args)
	})
	return job, err
}

// idFor returns the id that a key stands for. An owner's keys are apart from all others, since no name or key, being UTF-8, has the byte 0xff.
func idFor(submit *pb.Submit, key string) string {
	name := strings.Replace(submit.Function, "/", ":", 1) + "/" + key // No name has a colon, so each method has keys of its own.
	if submit.Owner != "" {
		name = submit.Owner + "\xff" + name
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:16])
}

// holdsKey reports whether a job still has its key, so that another submit with that key returns it.
func (t txn) holdsKey(job *pb.DurableCall) bool {
	return job.State != pb.DurableEnded || job.ResultTtl != nil || t.Now().Sub(job.Changed.AsTime()) < pb.DefaultResultTTL
}

// Result returns the response to a GetResult that does not wait. The caller must release its values.
func (s *Store) Result(ctx context.Context, ask *pb.GetResult) (response *pb.Message, err error) {
	err = s.transactRepairing(ctx, func(t txn) error {
		job, err := t.require(ask.Id, ask.Owner)
		if err != nil {
			return err
		}
		if response, err = t.response(job); err != nil {
			return err
		}
		t.toWall(job)
		response.GetResponse().Detail = &pb.GenericResponse_DurableCall{DurableCall: job}
		return nil
	})
	if err != nil {
		return nil, err
	}
	form := pb.PlainForm
	if ask.PreferPickle {
		form = pb.ExactForm
	}
	if response.Values, err = s.blobs.GetValues(ctx, form(response.Values)); err != nil {
		return nil, fmt.Errorf("the result of the job %s cannot be read: %w", ask.Id, err)
	}
	return response, nil
}

// Cancel ends a job unless it has ended, and returns it as it was before. A job that is marked as damaged can be cancelled in any state.
func (s *Store) Cancel(ctx context.Context, token *pb.Sending, ask *pb.CancelSubmitted) (before *pb.DurableCall, err error) {
	err = s.transactRepairing(ctx, func(t txn) (err error) {
		if before, err = t.require(ask.Id, ask.Owner); err != nil {
			return err
		}
		t.MarkUrgent()
		job := proto.CloneOf(before)
		job.Cancelled, job.Damaged = true, false
		switch {
		case t.host.AlreadyApplied(t.Txn, token): // The job may have been retried since.
		case before.State == pb.DurableWaiting:
			t.fail(job, pb.Errorf(pb.ErrCancelled, "the job was cancelled while it waited"))
		case before.State == pb.DurableRunning:
			job.Attempt++
			t.fail(job, pb.Errorf(pb.ErrCancelled, "the job was cancelled when it may have started; any result was discarded"))
		case before.Damaged:
			t.fail(job, pb.Errorf(pb.ErrCancelled, "the job was cancelled after it was found damaged in the store"))
			before.State = pb.DurableRunning // So the caller hears that it is cancelled, and may have started.
		}
		t.toWall(before)
		return nil
	})
	return before, err
}
