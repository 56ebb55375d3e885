package worker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// sendBuffer lets a full pipeline of calls wait in a socket. The kernel may grant less.
	sendBuffer = 4 << 20
	readBuffer = 32 << 10
)

// sockets are both ends of a worker's socket pairs. Each carries frames only one
// way, since a thread that waits to read a socket is also woken when its writes are read.
type sockets struct {
	// Calls have a pair to themselves so that our end can stay out of Go's
	// netpoller, which would wake a thread each time that the worker read one.
	calls                                     *os.File
	replies, control                          *net.UnixConn
	workerCalls, workerReplies, workerControl *os.File
	descriptors                               *net.UnixConn
	workerDescriptors                         *os.File
	// These give raw access, for the system calls that must not wait.
	rawCalls, rawWorkerCalls syscall.RawConn

	sending packets
	unread  *bufio.Reader // It reads from replies.
}

func newSockets() (*sockets, error) {
	s := &sockets{}
	var errs [4]error
	s.calls, s.workerCalls, errs[0] = socketPair(syscall.SOCK_SEQPACKET)
	s.replies, s.workerReplies, errs[1] = polled(socketPair(syscall.SOCK_STREAM))
	s.control, s.workerControl, errs[2] = polled(socketPair(syscall.SOCK_STREAM))
	s.descriptors, s.workerDescriptors, errs[3] = polled(socketPair(syscall.SOCK_SEQPACKET))
	if err := errors.Join(errs[:]...); err != nil {
		s.close()
		return nil, fmt.Errorf("make a worker's sockets: %w", err)
	}
	s.rawCalls, _ = s.calls.SyscallConn() // These fail only for nil.
	s.rawWorkerCalls, _ = s.workerCalls.SyscallConn()
	s.unread = bufio.NewReaderSize(s.replies, readBuffer)
	return s, nil
}

func socketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	for _, fd := range fds {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, sendBuffer)
	}
	return os.NewFile(uintptr(fds[0]), "executor"), os.NewFile(uintptr(fds[1]), "worker"), nil
}

// polled moves our end of a pair into the netpoller.
func polled(ours, theirs *os.File, err error) (*net.UnixConn, *os.File, error) {
	if err != nil {
		return nil, nil, err
	}
	defer ours.Close()
	conn, err := net.FileConn(ours)
	unixConn, _ := conn.(*net.UnixConn)
	return unixConn, theirs, err
}

// trySend writes the packets that there is room for, and returns how many.
func (s *sockets) trySend(batch [][]byte) (sent int) {
	for i, packet := range batch {
		s.sending.set(i, packet)
	}
	_ = s.rawCalls.Control(func(fd uintptr) { sent = s.sending.send(fd, len(batch)) })
	return sent
}

// tryWithdraw reads the start of a call from the worker's own end, if one waits there.
func (s *sockets) tryWithdraw(start []byte) (found bool) {
	_ = s.rawWorkerCalls.Control(func(fd uintptr) {
		n, _, err := syscall.Recvfrom(int(fd), start, syscall.MSG_DONTWAIT)
		found = err == nil && n > 0
	})
	return found
}

// endCalls makes the worker read the end of its input, after the calls already sent.
func (s *sockets) endCalls() {
	_ = s.rawCalls.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
}

// hangUp makes reads end once they have returned what was already sent.
func (s *sockets) hangUp() {
	_ = errors.Join(s.replies.CloseRead(), s.control.CloseWrite(), s.descriptors.CloseRead(), s.descriptors.CloseWrite())
}

func (s *sockets) close() {
	closeAll(s.calls, s.workerCalls, s.workerReplies, s.workerControl, s.workerDescriptors)
	for _, conn := range []*net.UnixConn{s.replies, s.control, s.descriptors} {
		if conn != nil {
			closeAll(conn)
		}
	}
}

func closeAll(closers ...io.Closer) {
	for _, c := range closers {
		_ = c.Close()
	}
}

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
