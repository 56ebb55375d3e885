package jobs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/blobs"
	"github.com/hotpin/hotpin/storage/records"
)

// FirstCursor is where [Store.Export] begins. Its other cursors have this prefix.
const FirstCursor = jobKeys

// Export returns a part of a backup with the jobs that follow a cursor, and the next cursor, which is empty at the end.
func (s *Store) Export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error) {
	err = s.transact(ctx, func(t txn) error {
		part = &pb.BackupPart{}
		var page []*pb.DurableCall
		page, next = t.pageFrom(cursor, part)

		var ids, keys []string
		for _, job := range page {
			if !job.ArgumentsDropped {
				ids, keys = append(ids, job.Id), append(keys, payloadKeys+job.Id)
			}
			if job.ResponseSize > 0 {
				ids, keys = append(ids, job.Id), append(keys, responseKeys+job.Id)
			}
		}
		values := map[string][]byte{}
		for i, value := range t.attachments(ids, keys) {
			values[keys[i]] = value
		}
		for _, job := range page {
			if t.Damaged(responseKeys+job.Id) || (t.Damaged(payloadKeys+job.Id) && job.JobState() != pb.JobSucceeded) {
				part.LeftOut = append(part.LeftOut, describeDamage(job.Id))
				continue
			} else if t.Damaged(payloadKeys + job.Id) {
				job.ArgumentsDropped = true
				part.LeftOut = append(part.LeftOut, fmt.Sprintf("the arguments of the job %s were damaged, and are dropped; its result is whole", job.Id))
			}
			job.Queue = "" // It joins the queue of the store that it is restored into.
			t.toWall(job)
			entry := &pb.BackupEntry{Kind: &pb.BackupEntry_Call{Call: job}, Data: values[payloadKeys+job.Id], Response: values[responseKeys+job.Id]}
			if job.ArgumentBlobSize+job.ResultBlobSize > 0 {
				entry.Blobs = slices.Concat(blobs.UsedByMessage(entry.Data), blobs.UsedByMessage(entry.Response))
			}
			part.Entries = append(part.Entries, entry)
		}
		return nil
	})
	return part, next, err
}

// pageFrom returns as many jobs as fit in one message, and the key of the next. It notes the damaged ones in part.
func (t txn) pageFrom(cursor string, part *pb.BackupPart) (page []*pb.DurableCall, next string) {
	keys := t.Between(cursor, records.PastAll(jobKeys), records.PageSize+1)
	t.Fetch(keys...)
	var size uint64
	for i, key := range keys {
		if i == records.PageSize || size >= pb.BatchSize {
			return page, key
		}
		id := strings.TrimPrefix(key, jobKeys)
		job := t.record(id)
		if job.GetState() == pb.DurableRunning && t.Has(queueOf(job).purgeKey()) { // A restore must not run it again.
			job.State, job.Claimant, job.Attempt = pb.DurableWaiting, nil, job.Attempt+1
		}
		if job = t.visible(job); job != nil {
			page, size = append(page, job), size+job.Size+job.ResponseSize+job.ArgumentBlobSize+job.ResultBlobSize
		} else if t.Damaged(key) {
			part.LeftOut = append(part.LeftOut, describeDamage(id))
		}
	}
	return page, ""
}

// Import stores the jobs in a part of a backup that the store lacks, as part of another transaction. Their blobs must be there.
func (s *Store) Import(within *records.Txn, part *pb.BackupPart) error {
	t := s.within(within)
	var ids []string
	for _, entry := range part.Entries {
		if job := entry.GetCall(); job != nil {
			ids = append(ids, job.Id)
		}
	}
	t.fetch(ids)
	for _, entry := range part.Entries {
		if entry.GetCall() == nil || t.Has(jobKeys+entry.GetCall().Id) {
			continue
		}
		job, response := proto.CloneOf(entry.GetCall()), entry.Response
		t.FromWall(job.Submitted, job.Changed, job.Due, job.Expires)
		if part.Format == 1 {
			response = t.upgrade(job, entry.Data)
		}
		if !job.ArgumentsDropped {
			t.Put(payloadKeys+job.Id, records.Raw(entry.Data))
		}
		if entry.Blobs != nil {
			arguments, result := blobs.UsedByMessage(entry.Data), blobs.UsedByMessage(response)
			if err := cmp.Or(blobs.Hold(t.Txn, payloadKeys+job.Id, arguments), blobs.Hold(t.Txn, responseKeys+job.Id, result)); err != nil {
				return err
			}
		}
		if t.insert(job, response); job.State == pb.DurableRunning {
			t.interrupt(job, "it was running when its backup was made")
		}
	}
	return nil
}

// insert adds a job from a backup or from an older format. Its payload must already be stored.
func (t txn) insert(job *pb.DurableCall, response []byte) {
	if job.State != pb.DurableEnded {
		job.Queue = t.currentQueue(job.Function)
	}
	if job.ResponseSize > 0 {
		t.Put(responseKeys+job.Id, records.Raw(response))
	}
	if job.KeyId != "" {
		successor := t.record(string(t.Get(successorKeys + job.KeyId)))
		if successor == nil || successor.Submitted.AsTime().Before(job.Submitted.AsTime()) {
			t.Put(successorKeys+job.KeyId, records.Raw(job.Id))
		}
	}
	t.save(job)
}
