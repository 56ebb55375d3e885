package state

import (
	"crypto/rand"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/jobs"
	"github.com/hotpin/hotpin/storage/records"
)

// An object outlasts its expiry while a job needs it, and a delete then only makes it expire.

// overdueCopyTTL is how long an executor may keep its copy of an object that has expired, and that a job still needs.
const overdueCopyTTL = 5 * time.Minute

// neededByJob reports whether a job needs the object under a key. The transaction starts again if another job claims it meanwhile.
func (t txn) neededByJob(key string) bool {
	if !pb.IsObject(key) {
		return false
	}
	t.Fetch(claimedKeys + key)
	return jobs.UsesObject(t.Txn, key)
}

// claimObjects implements [jobs.Host]. It writes a record that it has not read, so jobs that share an object do not conflict.
func claimObjects(within *records.Txn, keys []string) error {
	t := txn{within}
	entries := make([]string, len(keys))
	for i, key := range keys {
		entries[i] = entryKeys + key
	}
	t.Fetch(entries...)
	for _, key := range keys {
		if !t.isLive(t.entry(key)) {
			return pb.Errorf(pb.ErrLost, "the object %.64s was dropped or has expired; put it again", key)
		}
		t.Put(claimedKeys+key, records.Raw(rand.Text()))
	}
	return nil
}

// releaseObject implements [jobs.Host]. It has [Store.removeExpired] look at the object, which leaves one that is live.
func releaseObject(t *records.Txn, key string) {
	t.Put(expiryKey(&pb.Entry{Key: key, Expires: timestamppb.New(t.Now())}), records.Raw{})
}

// expire makes an entry expire now.
func (t txn) expire(entry *pb.Entry) {
	t.Remove(expiryKey(entry))
	entry.Expires = timestamppb.New(t.Now())
	t.Put(entryKeys+entry.Key, entry)
	t.Put(expiryKey(entry), records.Raw{})
}
