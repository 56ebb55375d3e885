package jobs

import (
	"net/url"
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// A job keeps the stored objects among its arguments for as long as it may run, whether or not they are dropped or expire.

// UsesObject reports whether any job needs an object. The transaction does not depend on the answer.
func UsesObject(t *records.Txn, key string) bool { return len(t.First(usersOf(key), 1)) > 0 }

// usersOf is the prefix of the keys that say which jobs use an object. The object's key is escaped, since it has slashes.
func usersOf(object string) string { return useKeys + url.PathEscape(object) + "/" }

// objectsAmong returns the keys of the stored objects that some arguments refer to, in order and without repeats.
func objectsAmong(args []*pb.Value) (keys []string) {
	for _, arg := range args {
		if ref := arg.Reference(); pb.IsObject(ref.Key) && ref.Holder == "" {
			keys = append(keys, ref.Key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// objectsIn is [objectsAmong] for a stored payload.
func objectsIn(payload []byte) []string {
	var m pb.Message
	if m.UnmarshalVT(payload) != nil { // Whoever runs the job reports that.
		return nil
	}
	return objectsAmong(m.Values)
}

// objectsUsedBy returns the objects that a job keeps in its present state. A cancelled job keeps none, since a purge is how a user makes room.
func objectsUsedBy(job *pb.DurableCall) []string {
	if job == nil || job.ArgumentsDropped || (job.State == pb.DurableEnded && job.JobState() != pb.JobFailed) {
		return nil
	}
	return job.Objects
}

// uses keeps the keys that say which jobs use which objects.
type uses struct {
	*records.Txn
	host Host
}

// move is the part of [txn.move] that is about objects.
func (u uses) move(before, after *pb.DurableCall) {
	had, has := objectsUsedBy(before), objectsUsedBy(after)
	if slices.Equal(had, has) {
		return
	}
	for _, object := range had {
		u.end(usersOf(object) + before.Id)
	}
	for _, object := range has {
		u.Put(usersOf(object)+after.Id, records.Raw{})
	}
}

// end removes a key that says that a job uses an object.
func (u uses) end(key string) {
	u.Remove(key)
	if object, err := url.PathUnescape(part(key, 1)); err == nil {
		u.host.ReleaseObject(u.Txn, object)
	}
}
