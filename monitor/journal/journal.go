// Package journal keeps the newest entries of a stream, within a budget.
package journal

// Journal is a bounded history. It is not safe to share.
type Journal[T any] struct {
	budget  int
	weigh   func(T) int
	weight  int
	entries []T
	dropped uint64
}

// New returns a journal that drops its oldest entries to keep their weight within budget.
func New[T any](budget int, weigh func(T) int) *Journal[T] {
	return &Journal[T]{budget: budget, weigh: weigh}
}

// Add appends an entry, whose weight must not change.
func (j *Journal[T]) Add(entry T) {
	j.entries = append(j.entries, entry)
	j.weight += j.weigh(entry)
	for j.weight > j.budget {
		j.weight -= j.weigh(j.entries[0])
		clear(j.entries[:1])
		j.entries = j.entries[1:]
		j.dropped++
	}
}

// After returns the entries kept that came after a cursor, which is zero for
// all of them, and the cursor that follows them. They are valid until the next Add.
func (j *Journal[T]) After(cursor uint64) ([]T, uint64) {
	end := j.dropped + uint64(len(j.entries))
	return j.entries[min(max(cursor, j.dropped), end)-j.dropped:], end
}
