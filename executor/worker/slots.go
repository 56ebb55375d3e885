package worker

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/code/workerproto"
)

const (
	slotCount = workerproto.BoardOffset / slotSize
	slotSize  = 512
	noSlot    = -1
	// memorySize is that of the slots, and of the board that follows them.
	memorySize = workerproto.BoardOffset + workerproto.BoardSize
)

// resultSlots is memory shared with the worker, where it leaves small results. Unlike the worker's own
// memory, it can be read while the worker is blocked and after it has died. A burst of quick calls then
// costs one system call and one wake-up in all. The worker takes no lock, because a slot is read only
// once the sockets have shown that the worker has finished with it.
type resultSlots struct {
	file   *os.File
	memory []byte
	free   []int // Offsets of the slots that no call holds.
	slot   bytes.Reader
	reader workerproto.Reader // It reads from slot.
}

func newResultSlots() (*resultSlots, error) {
	fd, err := unix.MemfdCreate("hotpin-results", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a worker's shared memory: %w", err)
	}
	s := &resultSlots{file: os.NewFile(uintptr(fd), "results")}
	if err = s.file.Truncate(memorySize); err == nil {
		// If the worker could shrink the file, a read of the memory could crash the executor.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		s.memory, err = unix.Mmap(fd, 0, memorySize, unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		closeAll(s.file)
		return nil, fmt.Errorf("make a worker's shared memory: %w", err)
	}
	s.reader = workerproto.Reader{From: &s.slot, Limit: slotSize}
	for slot := range slotCount {
		s.free = append(s.free, slot*slotSize)
	}
	return s, nil
}

// reserve returns a slot's offset, or noSlot.
func (s *resultSlots) reserve() int {
	if len(s.free) == 0 {
		return noSlot
	}
	slot := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return slot
}

func (s *resultSlots) release(slot int) {
	if slot != noSlot {
		s.free = append(s.free, slot)
	}
}

// result returns what a call that has ended left in its slot, if it left anything.
func (s *resultSlots) result(slot int, call uint64) (workerproto.Frame, bool) {
	if slot == noSlot {
		return workerproto.Frame{}, false
	}
	s.slot.Reset(s.memory[slot : slot+slotSize])
	if frame, _ := workerproto.ParseHeader(s.memory[slot:]); frame.ID != call || frame.Kind != workerproto.Result {
		return workerproto.Frame{}, false
	}
	frame, err := s.reader.Read()
	return frame, err == nil
}

func (s *resultSlots) close() {
	_ = unix.Munmap(s.memory)
	closeAll(s.file)
}
