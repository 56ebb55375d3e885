package worker

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
)

// sendBuffer lets a full pipeline of calls wait in the socket. The kernel may grant less.
const sendBuffer = 4 << 20

// sockets are both ends of a worker's two socket pairs.
type sockets struct {
	packets, bulk             *net.UnixConn
	workerPackets, workerBulk *os.File
	// Raw access, for the calls that must not wait.
	rawPackets, rawWorkerPackets syscall.RawConn
}

func newSockets() (*sockets, error) {
	s := &sockets{}
	var err error
	if s.packets, s.workerPackets, err = socketPair(syscall.SOCK_SEQPACKET); err != nil {
		return nil, err
	}
	if s.bulk, s.workerBulk, err = socketPair(syscall.SOCK_STREAM); err != nil {
		closeAll(s.packets, s.workerPackets)
		return nil, err
	}
	s.rawPackets, _ = s.packets.SyscallConn() // These fail only for nil.
	s.rawWorkerPackets, _ = s.workerPackets.SyscallConn()
	return s, nil
}

// socketPair returns our end, which uses the netpoller, and the worker's, which blocks.
func socketPair(kind int) (*net.UnixConn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a worker's socket: %w", err)
	}
	for _, fd := range fds {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, sendBuffer)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "executor"), os.NewFile(uintptr(fds[1]), "worker")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		closeAll(theirs)
		return nil, nil, fmt.Errorf("make a worker's socket: %w", err)
	}
	return conn.(*net.UnixConn), theirs, nil
}

// trySend writes a packet if there is room for it.
func (s *sockets) trySend(packet []byte) (sent bool) {
	_ = s.rawPackets.Control(func(fd uintptr) {
		sent = syscall.Sendto(int(fd), packet, syscall.MSG_DONTWAIT|syscall.MSG_NOSIGNAL, nil) == nil
	})
	return sent
}

// trySteal reads the start of a packet from the worker's own end, if one waits there.
func (s *sockets) trySteal(start []byte) (stolen bool) {
	_ = s.rawWorkerPackets.Control(func(fd uintptr) {
		n, _, err := syscall.Recvfrom(int(fd), start, syscall.MSG_DONTWAIT)
		stolen = err == nil && n > 0
	})
	return stolen
}

// hangUp makes reads end once they have returned what was already sent.
func (s *sockets) hangUp() {
	_ = s.packets.CloseRead()
	_ = s.bulk.CloseRead()
	_ = s.bulk.CloseWrite()
}

func (s *sockets) close() { closeAll(s.packets, s.bulk, s.workerPackets, s.workerBulk) }

func closeAll(closers ...io.Closer) {
	for _, c := range closers {
		_ = c.Close()
	}
}
