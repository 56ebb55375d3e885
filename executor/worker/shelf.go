package worker

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/code/workerproto"
)

const (
	shelfSlots = 256
	slotSize   = 512
	noSlot     = -1
)

// shelf is memory shared with the worker, where it leaves small results. Unlike
// its own memory, it can be read while the worker is blocked and after it has died.
// A run of quick calls then costs one system call and one wake-up, and not one each.
// It needs no lock: a slot is read only once the sockets have shown that the worker has gone past it.
type shelf struct {
	file   *os.File
	memory []byte
	free   []int // Offsets of the slots that no call holds.
	slot   bytes.Reader
	reader workerproto.Reader // Of slot.
}

func newShelf() (*shelf, error) {
	fd, err := unix.MemfdCreate("hotpin-shelf", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make a worker's shared memory: %w", err)
	}
	s := &shelf{file: os.NewFile(uintptr(fd), "shelf")}
	if err = s.file.Truncate(shelfSlots * slotSize); err == nil {
		// If the worker could shrink it, reading it could fault the executor.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		s.memory, err = unix.Mmap(fd, 0, shelfSlots*slotSize, unix.PROT_READ, unix.MAP_SHARED)
	}
	if err != nil {
		closeAll(s.file)
		return nil, fmt.Errorf("make a worker's shared memory: %w", err)
	}
	s.reader = workerproto.Reader{From: &s.slot, Limit: slotSize}
	for slot := range shelfSlots {
		s.free = append(s.free, slot*slotSize)
	}
	return s, nil
}

// reserve returns a slot's offset, or noSlot.
func (s *shelf) reserve() int {
	if len(s.free) == 0 {
		return noSlot
	}
	slot := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return slot
}

func (s *shelf) release(slot int) {
	if slot != noSlot {
		s.free = append(s.free, slot)
	}
}

// result returns what a call that has ended left in its slot, if it left anything.
func (s *shelf) result(slot int, call uint64) (workerproto.Frame, bool) {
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

func (s *shelf) close() {
	_ = unix.Munmap(s.memory)
	closeAll(s.file)
}
