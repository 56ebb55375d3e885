package jobs

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// record returns a job as it is stored, or nil.
func (t txn) record(id string) *pb.DurableCall {
	return records.Load[pb.DurableCall](t.Txn, jobKeys+id)
}

// job returns a job as callers see it, or nil if there is none or it has expired.
func (t txn) job(id string) *pb.DurableCall { return t.visible(t.record(id)) }

// visible applies what has happened to a job since its record was written: a purge, or its expiry.
func (t txn) visible(record *pb.DurableCall) *pb.DurableCall {
	job := t.afterPurge(record)
	if job.GetState() == pb.DurableEnded && !t.Now().Before(job.Expires.AsTime()) {
		return nil
	}
	return job
}

// fetch reads some jobs' records together.
func (t txn) fetch(ids []string) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = jobKeys + id
	}
	t.Fetch(keys...)
}

// records returns the jobs that some index keys point to. It leaves out any job that has changed since the keys were listed.
func (t txn) records(keys []string) (found []*pb.DurableCall) {
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = idIn(key)
	}
	t.fetch(ids)
	for i, key := range keys {
		switch record := t.record(ids[i]); {
		case slices.Contains(indexKeys(record), key):
			found = append(found, record)
		case record == nil && t.Has(key):
			t.NoteDamage(jobKeys + ids[i])
		}
	}
	return found
}

// save stores a job, updates its index keys and counters, and removes a payload or a response that it no longer has.
func (t txn) save(job *pb.DurableCall) {
	before := t.record(job.Id)
	t.move(before, job)
	t.Put(jobKeys+job.Id, job)
	if job.ArgumentsDropped && !before.GetArgumentsDropped() {
		t.Remove(payloadKeys + job.Id)
		t.releaseBlobs(payloadKeys+job.Id, before.GetArgumentBlobSize())
	}
	if job.ResultBlobSize == 0 {
		t.releaseBlobs(responseKeys+job.Id, before.GetResultBlobSize())
	}
	if job.ResponseSize == 0 && before.GetResponseSize() > 0 {
		t.Remove(responseKeys + job.Id)
	}
}

// erase removes every trace of a job.
func (t txn) erase(record *pb.DurableCall) {
	t.move(record, nil)
	t.Remove(jobKeys+record.Id, payloadKeys+record.Id, responseKeys+record.Id)
	t.releaseBlobs(payloadKeys+record.Id, record.ArgumentBlobSize)
	t.releaseBlobs(responseKeys+record.Id, record.ResultBlobSize)
	if record.KeyId != "" && string(t.Get(successorKeys+record.KeyId)) == record.Id {
		t.Remove(successorKeys + record.KeyId)
	}
}

// releaseBlobs releases the blobs of a payload or a response. Their size spares the usual job, which has none, a read.
func (t txn) releaseBlobs(key string, size uint64) {
	if size > 0 {
		blobs.Release(t.Txn, key)
	}
}

// move changes a job's index keys and counters from one state to another. Either may be nil.
func (t txn) move(before, after *pb.DurableCall) {
	had, has := indexKeys(before), indexKeys(after)
	for _, key := range had {
		if !slices.Contains(has, key) {
			t.Remove(key)
		}
	}
	for _, key := range has {
		if !slices.Contains(had, key) {
			t.Put(key, records.Raw{})
		}
	}
	t.uses.move(before, after)
	if before != nil {
		t.Add(counterOf(t.afterPurge(before)), -1)
	}
	if after != nil {
		t.Add(counterOf(after), +1)
	}
}

// toWall moves the times of a job that leaves the store onto the wall clock.
func (t txn) toWall(job *pb.DurableCall) { t.ToWall(job.Submitted, job.Changed, job.Due, job.Expires) }
