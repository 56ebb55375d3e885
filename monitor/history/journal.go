package history

// journal keeps the newest entries of a stream, within a budget.
type journal[T any] struct {
	budget  int
	sizeOf  func(T) int
	size    int
	entries []T
	dropped uint64
}

// add appends an entry, whose size must not change, and drops the oldest entries that no longer fit.
func (j *journal[T]) add(entry T) {
	j.entries = append(j.entries, entry)
	j.size += j.sizeOf(entry)
	for j.size > j.budget {
		j.size -= j.sizeOf(j.entries[0])
		clear(j.entries[:1])
		j.entries = j.entries[1:]
		j.dropped++
	}
}

// after returns the entries that came after a cursor, and the cursor that follows them.
// A cursor of zero gives every entry. The slice is valid until the next add.
func (j *journal[T]) after(cursor uint64) ([]T, uint64) {
	end := j.dropped + uint64(len(j.entries))
	return j.entries[min(max(cursor, j.dropped), end)-j.dropped:], end
}
