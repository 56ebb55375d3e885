package jobs

import (
	"cmp"
	"crypto/rand"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// A job goes through these states, and this file has each step but the claim.
//
//	enqueue ──▶ waiting ──claim──▶ running ──end──▶ succeeded, failed or cancelled
//	               ▲                  │                            │
//	               └─────requeue──────┘                            │
//	               └─────────────────enqueue, by a retry───────────┘

const (
	// maxKeptArgumentBytes is the size up to which a job's arguments are kept after it has succeeded or been cancelled.
	maxKeptArgumentBytes = 64 << 10
	// maxSummaryLength is how many characters of a job's error are in its record.
	maxSummaryLength = 1024
)

// enqueue makes a job wait in its function's queue, to run after a delay.
func (t txn) enqueue(job *pb.DurableCall, delay time.Duration) {
	job.State, job.Queue = pb.DurableWaiting, t.currentQueue(job.Function)
	job.Changed, job.Due, job.Delayed = timestamppb.New(t.Now()), timestamppb.New(t.Now().Add(delay)), delay > 0
	t.save(job)
}

// currentQueue returns the name of the queue that a function's new jobs join. The
// transaction depends on it, so no job can join a queue that has been purged.
func (t txn) currentQueue(function string) string {
	name := t.Get(currentKeys + function)
	if name == nil {
		name = []byte(rand.Text()[:12])
		t.Put(currentKeys+function, records.Raw(name))
	}
	return string(name)
}

// requeue puts a running job back in its old place in its queue. If that has been purged, the job is cancelled with it.
func (t txn) requeue(job *pb.DurableCall) {
	job.State, job.Claimant = pb.DurableWaiting, nil
	if job = t.afterPurge(job); job.State == pb.DurableEnded {
		markEnded(job, t.Now(), job.Error) // The purge may have been longer ago than the job is kept.
	}
	t.save(job)
}

func (t txn) fail(job *pb.DurableCall, failure *pb.Error) { t.end(job, pb.Respond(0, failure)) }

// end stores a job's response.
func (t txn) end(job *pb.DurableCall, response *pb.Message) {
	if err := t.CheckSize(response); err != nil {
		response = pb.Respond(0, err)
	}
	failure := response.GetResponse().GetError()
	markEnded(job, t.Now(), failure)
	if failure == nil || !proto.Equal(failure, job.Error) {
		job.ResponseSize = uint64(response.SizeVT())
		t.Put(responseKeys+job.Id, response)
		job.ResultBlobSize = blobs.TotalSize(blobs.UsedBy(response.Values))
		t.Fail(blobs.HoldValues(t.Txn, responseKeys+job.Id, response.Values))
	}
	t.save(job)
}

// markEnded changes a job's record to say that it has ended, with a failure or with nil.
func markEnded(job *pb.DurableCall, at time.Time, failure *pb.Error) {
	job.State, job.Claimant, job.Delayed = pb.DurableEnded, nil, false
	job.Error, job.ResponseSize, job.ResultBlobSize = nil, 0, 0
	if failure != nil {
		job.Error = pb.Errorf(failure.Code, "%.*s", maxSummaryLength, failure.Headline())
	}
	kept := pb.DefaultResultTTL
	if job.JobState() == pb.JobFailed {
		kept = pb.DefaultFailureTTL
	} else if job.Size+job.ArgumentBlobSize > maxKeptArgumentBytes {
		job.ArgumentsDropped = true
	}
	job.Damaged = job.Damaged && failure != nil // A job that has succeeded has no more need of its arguments.
	job.Changed, job.Expires = timestamppb.New(at), timestamppb.New(at.Add(cmp.Or(job.ResultTtl.AsDuration(), kept)))
}
