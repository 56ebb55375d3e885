package bulk

import (
	"io"
	"runtime/debug"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// maxSpare is the most memory that large values must leave for everything else. A small machine keeps less.
const maxSpare = 64 << 20

// memory returns the ledger of this process.
var memory = sync.OnceValue(func() *ledger {
	limits := topology.Here.Limits()
	return &ledger{measure: limits.Room, spare: int(min(limits.Memory/64, maxSpare))}
})

// Room returns how many more bytes this process could take now, or zero if that is unknown.
func Room() int { return int(memory().measure()) }

// ledger decides whether there is room for a value, so that the kernel does not kill a process for taking
// too much. The kernel counts only memory that has been written, so the ledger counts what is about to be.
type ledger struct {
	measure func() int64 // It returns the room, or zero if that is unknown.
	spare   int

	mu         sync.Mutex // Guards the fields below, and each reservation's.
	unwritten  int        // What the open reservations have yet to write.
	unmeasured int        // What has been reserved since the room was last found to be enough.
}

// reservation is room for one value that is being written.
type reservation struct {
	ledger    *ledger
	unwritten int
}

// reserve returns a reservation that the caller must end.
func (l *ledger) reserve(size int) (*reservation, error) {
	if r, _ := l.tryReserve(size); r != nil {
		return r, nil
	}
	debug.FreeOSMemory() // Earlier values may be garbage by now.
	r, room := l.tryReserve(size)
	if r == nil {
		return nil, pb.Errorf(pb.ErrTooLarge, "a value of %s does not fit in the %s of memory that is free on the machine that must hold it; "+
			"send less or fewer at once, or give that machine more memory", humanize.IBytes(uint64(size)), humanize.IBytes(uint64(room)))
	}
	return r, nil
}

// tryReserve returns either a reservation, or nil and the room that there is.
func (l *ledger) tryReserve(size int) (_ *reservation, room int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Measuring costs about as much as copying 1 MiB, so it is put off until the spare memory may have been taken.
	if l.unmeasured += size; l.unmeasured > l.spare {
		measured := int(l.measure())
		if room = max(0, measured-l.unwritten-l.spare); measured > 0 && size > room {
			l.unmeasured = l.spare
			return nil, room
		}
		l.unmeasured = 0
	}
	l.unwritten += size
	return &reservation{l, size}, 0
}

// settle stops counting up to n bytes, which have been written or never will be.
func (r *reservation) settle(n int) {
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	n = min(n, r.unwritten)
	r.unwritten -= n
	r.ledger.unwritten -= n
}

func (r *reservation) end() { r.settle(r.unwritten) }

// writer returns a writer to the reserved memory.
func (r *reservation) writer(to io.Writer) io.Writer { return settlingWriter{to, r} }

type settlingWriter struct {
	to   io.Writer
	room *reservation
}

func (w settlingWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data)
	w.room.settle(n)
	return n, err
}
