package jobs

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// index answers questions about many jobs from their index keys and counters. It changes no job.
type index struct{ txn *records.Txn }

// lookAhead is how many keys beyond those that it needs a claim reads, so that it can pass over damaged jobs and short queues.
const lookAhead = 16

// front is the first keys of a queue.
type front struct {
	queue queue
	keys  []string
}

// fronts returns the due jobs at the front of the queues that have not been purged, and more keys than a function has free slots
// if its queue has that many. It reads the queues of the functions in slots or, for a survey, of all functions.
func (x index) fronts(slots map[string]uint32, survey bool) (fronts []front) {
	purged := x.purgedQueues("")
	if survey {
		fronts = x.allFronts(slots)
	} else {
		for function, free := range slots {
			fronts = append(fronts, x.frontOf(function, int(free), purged))
		}
	}
	for i := range fronts {
		fronts[i].keys = slices.DeleteFunc(fronts[i].keys, func(key string) bool { return dueIn(key).After(x.txn.Now()) })
	}
	return slices.DeleteFunc(fronts, func(f front) bool { return len(f.keys) == 0 || purged[f.queue] })
}

// frontOf returns the front of a function's first queue that has not been purged. It has no keys if there is none.
func (x index) frontOf(function string, slots int, purged map[queue]bool) front {
	prefix := scope(waitingKeys, function)
	for from := prefix; ; {
		f := firstFront(x.txn.Between(from, records.PastAll(prefix), slots+lookAhead))
		if !purged[f.queue] {
			return f
		}
		from = records.PastAll(f.queue.prefix())
	}
}

// allFronts returns the front of every queue. It reads many short queues at once, and skips the rest of a long one.
func (x index) allFronts(slots map[string]uint32) (fronts []front) {
	for from, more := waitingKeys, true; more; {
		keys := x.txn.Between(from, records.PastAll(waitingKeys), lookAhead)
		for more = len(keys) == lookAhead; len(keys) > 0; {
			f := firstFront(keys)
			if keys = keys[len(f.keys):]; more && len(keys) == 0 && int(slots[f.queue.function]) >= len(f.keys) { // The read may have ended inside this queue.
				f.keys = x.txn.First(f.queue.prefix(), int(slots[f.queue.function])+lookAhead)
			}
			fronts, from = append(fronts, f), records.PastAll(f.queue.prefix())
		}
	}
	return fronts
}

// firstFront returns the leading keys of a list that are in one queue.
func firstFront(keys []string) (f front) {
	for _, key := range keys {
		if f.keys != nil && parseQueue(key) != f.queue {
			break
		}
		f.queue, f.keys = parseQueue(key), append(f.keys, key)
	}
	return f
}

func dueIn(waitingKey string) time.Time { return records.ParseStamp(part(waitingKey, 3)) }

// nextDue returns how long it is until the next delayed job is due, or nil if there is none.
func (x index) nextDue() *durationpb.Duration {
	for _, key := range x.txn.Between(records.PastAll(delayedKeys+records.Stamp(x.txn.Now())), records.PastAll(delayedKeys), 1) {
		return durationpb.New(records.ParseStamp(part(key, 1)).Sub(x.txn.Now()))
	}
	return nil
}

// untilNow lists the first keys under a prefix whose times, which follow the prefix, have come.
func (x index) untilNow(prefix string, limit int) []string {
	return x.txn.Between(prefix, records.PastAll(prefix+records.Stamp(x.txn.Now())), limit)
}

// purgedQueues returns the purged queues of a function, or of every function, that have yet to be swept.
func (x index) purgedQueues(function string) map[queue]bool {
	purged := map[queue]bool{}
	for key := range x.txn.Under(scope(purgeKeys, function)) {
		purged[parseQueue(key)] = true
	}
	return purged
}

// peekRunning returns every running job, and does not make the transaction depend on them.
func (x index) peekRunning() (running []*pb.DurableCall) {
	var keys []string
	for key := range x.txn.Under(runningKeys) {
		keys = append(keys, jobKeys+idIn(key))
	}
	slices.Sort(keys)
	keys = slices.Compact(keys) // A job may have gone from one scheduler to another meanwhile.
	for i, value := range x.txn.Peek(keys...) {
		if job := records.Decode[pb.DurableCall](x.txn, keys[i], value); job.GetState() == pb.DurableRunning {
			running = append(running, job)
		}
	}
	return running
}
