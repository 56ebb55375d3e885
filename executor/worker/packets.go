package worker

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// packetBatch is the most packets that one system call moves. For calls that take
// microseconds, a system call for each would cost more than all the other work.
const packetBatch = 32

// mmsghdr is the kernel's struct of that name, which x/sys does not have.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// packets is the argument of sendmmsg.
type packets struct {
	headers [packetBatch]mmsghdr
	vectors [packetBatch]unix.Iovec
}

// set makes buffer, which must not be empty, the content of packet i.
func (p *packets) set(i int, buffer []byte) {
	p.vectors[i].Base = &buffer[0]
	p.vectors[i].SetLen(len(buffer))
	p.headers[i].Iov = &p.vectors[i]
	p.headers[i].SetIovlen(1)
}

// send sends up to count packets without waiting, and returns how many it did.
func (p *packets) send(fd uintptr, count int) int {
	// The system call cannot block, so it skips the Go scheduler's bookkeeping, which shows in a profile.
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&p.headers[0])), uintptr(count), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}
