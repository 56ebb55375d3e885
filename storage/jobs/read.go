package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

// briefSize is how much of a large value [Store.Describe] returns.
const briefSize = 4 << 10

// Get returns a job with its whole error and its traceback, and its arguments if they are kept. The caller must release those.
func (s *Store) Get(ctx context.Context, id string) (shown *pb.Job, args []*pb.Value, err error) {
	if shown, args, err = s.getStored(ctx, id); err != nil {
		return nil, nil, err
	}
	if args, err = s.blobs.GetValues(ctx, args); errors.Is(err, pb.ErrLost) {
		shown.ArgumentsKept = false
	} else if err != nil {
		return nil, nil, fmt.Errorf("the arguments of the job %s cannot be read: %w", id, err)
	}
	return shown, args, nil
}

// Describe is Get with only the beginning of each large value.
func (s *Store) Describe(ctx context.Context, id string) (shown *pb.Job, args []*pb.Value, err error) {
	if shown, args, err = s.getStored(ctx, id); err != nil {
		return nil, nil, err
	}
	for i, v := range args {
		if bulk.NeedsHandle(v) {
			start := s.beginningOf(ctx, v)
			args[i] = &pb.Value{Codec: v.Codec, Data: start, OmittedSize: uint64(v.Len() - len(start))}
			shown.ArgumentsCut = new(true)
		}
	}
	return shown, args, nil
}

// beginningOf returns the first bytes of a stored value that is JSON, if it can be read. No other kind is shown to people.
func (s *Store) beginningOf(ctx context.Context, stored *pb.Value) (start []byte) {
	if stored.Codec != pb.JSON {
		return nil
	}
	values, err := s.blobs.GetValues(ctx, []*pb.Value{stored})
	if err != nil {
		return nil
	}
	defer bulk.Release(values)
	if part, err := bulk.ReadPart(ctx, values[0], 0); err == nil {
		start = bytes.Clone(part.Data[:min(len(part.Data), briefSize)])
	}
	return start
}

// getStored is Get with large arguments in the form that is stored.
func (s *Store) getStored(ctx context.Context, id string) (shown *pb.Job, args []*pb.Value, err error) {
	err = s.transactRepairing(ctx, func(t txn) error {
		job, err := t.require(id, anyOwner)
		if err != nil {
			return err
		}
		shown, args = t.summarize(job), nil
		if job.Error != nil {
			response, err := t.response(job)
			if err != nil {
				return err
			}
			failure := response.GetResponse().GetError()
			shown.Error, shown.Traceback = failure.GetMessage(), failure.GetException().GetTraceback()
		}
		if job.ArgumentsDropped {
			return nil
		}
		payload, err := t.attachment(job, payloadKeys)
		args = payload.GetValues()
		return err
	})
	return shown, args, err
}

// summarize returns a job as a listing shows it.
func (t txn) summarize(job *pb.DurableCall) *pb.Job {
	t.toWall(job)
	shown := &pb.Job{Id: job.Id, Function: job.Function, State: job.JobState(), Attempts: job.Attempt, Submitted: job.Submitted, ArgumentsKept: !job.ArgumentsDropped}
	if job.Method != "" {
		shown.Method = &job.Method
	}
	switch job.State {
	case pb.DurableWaiting:
		shown.Due = job.Due
	case pb.DurableRunning:
		shown.Attempts, shown.Scheduler = job.Attempt+1, job.Claimant.GetName()
	default:
		shown.Ended, shown.Expires = job.Changed, job.Expires
	}
	if failure := errorOf(job); failure != nil {
		shown.Error, shown.Code = failure.Message, failure.Code.Word()
	}
	return shown
}

// anyOwner stands for a token, which sees every job.
const anyOwner = ""

// require returns the job with an id, or an error that says why there is none.
// An access key, which is given as the owner, cannot tell another's job from none.
func (t txn) require(id, owner string) (*pb.DurableCall, error) {
	switch job := t.job(id); {
	case job != nil && (owner == anyOwner || owner == job.Owner):
		return job, nil
	case t.Damaged(jobKeys + id):
		return nil, errDamaged
	default:
		return nil, pb.Errorf(pb.ErrNotFound, "no job %.64q; it may have expired, or the id is not one that a submit returned", id)
	}
}

// response returns how a job ended, or a bare success if it has not.
func (t txn) response(job *pb.DurableCall) (*pb.Message, error) {
	switch {
	case job.ResponseSize > 0:
		return t.attachment(job, responseKeys)
	case job.Error != nil:
		return pb.Respond(0, errorOf(job)), nil
	default:
		return pb.Succeed(0), nil
	}
}

// attachment returns a job's payload or its response, which must be there.
func (t txn) attachment(job *pb.DurableCall, prefix string) (*pb.Message, error) {
	key := prefix + job.Id
	value := t.attachments([]string{job.Id}, []string{key})[0]
	if m := records.Decode[pb.Message](t.Txn, key, value); m != nil {
		return m, nil
	}
	return nil, errDamaged
}

// attachments reads payloads or responses. keys[i] belongs to the job ids[i], whose record
// must have been fetched. An attachment that is missing counts as damaged, and is nil.
// The transaction starts again if a record has changed, as its attachments then may have.
func (t txn) attachments(ids, keys []string) [][]byte {
	all := make([]string, 0, 2*len(keys))
	for i, key := range keys {
		all = append(all, jobKeys+ids[i], key)
	}
	values := t.Peek(all...)
	found := make([][]byte, len(keys))
	for i, key := range keys {
		if string(values[2*i]) != string(t.Get(jobKeys+ids[i])) {
			t.Fail(engine.ErrChanged)
		} else if found[i] = values[2*i+1]; found[i] == nil {
			t.NoteDamage(key)
		}
	}
	return found
}
