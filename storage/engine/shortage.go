package engine

import (
	"sync"
	"time"
)

const (
	// minFreeBytes is the room below which a database counts as full, whatever it was last asked to take.
	minFreeBytes = 64 << 10
	// refusalTTL is how long a refused change keeps a database full. One value that is far too large must not do so for good.
	refusalTTL = 10 * time.Second
)

// Size is the number of bytes in the keys and values that a change stores.
func (c Change) Size() (size int64) {
	for key, value := range c.Writes {
		if len(value) > 0 {
			size += int64(len(key) + len(value))
		}
	}
	return size
}

// Shortage helps an engine to say whether it is full. A database that refuses
// large values is full although some room is left. The zero value is ready for use.
type Shortage struct {
	mu        sync.Mutex // Guards the rest.
	needed    int64
	refusedAt time.Time
}

// Note records that a change was refused, which needed so many free bytes.
func (s *Shortage) Note(needed int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needed, s.refusedAt = needed, time.Now()
}

// Full is true if there are too few free bytes for a small change, or for the one that was just refused.
func (s *Shortage) Full(free int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.refusedAt) < refusalTTL {
		free -= s.needed
	}
	return free < minFreeBytes
}
