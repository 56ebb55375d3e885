package jobs

import (
	"slices"
	"time"

	"github.com/hotpin/hotpin/storage/records"
)

// lookAhead is how many keys beyond those that it needs a claim reads, so that it can pass over damaged jobs and short queues.
const lookAhead = 16

// front is the first keys of a queue.
type front struct {
	queue
	keys []string
}

// fronts returns the due jobs at the front of the queues that have not been purged, with more keys than there is room for
// where there are so many. It reads the queues of the functions in room or, for a survey, of all.
func (t txn) fronts(room map[string]uint32, survey bool) (fronts []front) {
	purged := t.purgedQueues("")
	if survey {
		fronts = t.allFronts(room)
	} else {
		for function, slots := range room {
			fronts = append(fronts, t.frontOf(function, int(slots), purged))
		}
	}
	for i := range fronts {
		fronts[i].keys = slices.DeleteFunc(fronts[i].keys, func(key string) bool { return dueIn(key).After(t.Now()) })
	}
	return slices.DeleteFunc(fronts, func(f front) bool { return len(f.keys) == 0 || purged[f.queue] })
}

// frontOf returns the front of a function's first queue that has not been purged. It has no keys if there is none.
func (t txn) frontOf(function string, room int, purged map[queue]bool) front {
	prefix := scope(waitingKeys, function)
	for from := prefix; ; {
		f := firstFront(t.Between(from, records.PastAll(prefix), room+lookAhead))
		if !purged[f.queue] {
			return f
		}
		from = records.PastAll(f.prefix())
	}
}

// allFronts returns the front of every queue. It reads many short queues at once, and skips the rest of a long one.
func (t txn) allFronts(room map[string]uint32) (fronts []front) {
	for from, more := waitingKeys, true; more; {
		keys := t.Between(from, records.PastAll(waitingKeys), lookAhead)
		for more = len(keys) == lookAhead; len(keys) > 0; {
			f := firstFront(keys)
			if keys = keys[len(f.keys):]; more && len(keys) == 0 && int(room[f.function]) >= len(f.keys) { // The read may have ended inside this queue.
				f.keys = t.First(f.prefix(), int(room[f.function])+lookAhead)
			}
			fronts, from = append(fronts, f), records.PastAll(f.prefix())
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
