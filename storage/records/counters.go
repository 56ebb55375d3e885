package records

import "strconv"

// unit is what a counter stores for each thing that it counts. The engine adds to a
// counter without reading it first, so it can have no checksum. Instead, a damaged
// counter is very unlikely to be a multiple of this prime.
const unit = 1_000_003

// Add changes a counter. Transactions that add to the same counter do not conflict.
func (t *Txn) Add(key string, delta int64) { t.change.Adds[key] += delta * unit }

// SetCount replaces a counter. Fetch it first, or another writer's Add may be lost.
func (t *Txn) SetCount(key string, count int64) {
	if t.Remove(key); count != 0 {
		t.change.Writes[key] = strconv.AppendInt(nil, count*unit, 10)
	}
}

// Counts reads counters at one moment, and does not make the change depend on them. One that is missing or damaged is zero.
func (t *Txn) Counts(keys ...string) []int64 {
	counts := make([]int64, len(keys))
	for i, stored := range t.read(keys) {
		if count, err := strconv.ParseInt(string(stored), 10, 64); err == nil && count%unit == 0 {
			counts[i] = count / unit
		} else if stored != nil {
			t.NoteDamage(keys[i])
		}
	}
	return counts
}
