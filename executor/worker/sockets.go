package worker

import (
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// sendBuffer lets a full pipeline of calls wait in the socket. The kernel may grant less.
const sendBuffer = 4 << 20

// sockets are both ends of a worker's two socket pairs.
type sockets struct {
	packets, bulk             *net.UnixConn
	workerPackets, workerBulk *os.File
	// Raw access, for the calls that must not wait.
	rawPackets, rawWorkerPackets syscall.RawConn

	sending, receiving packets
	received           [packetBatch][]byte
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
	for i := range s.received {
		s.received[i] = make([]byte, headerSize+maxInline)
		s.receiving.set(i, s.received[i])
	}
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

// trySend writes the packets that there is room for, and returns how many.
func (s *sockets) trySend(batch [][]byte) (sent int) {
	for i, packet := range batch {
		s.sending.set(i, packet)
	}
	_ = s.rawPackets.Control(func(fd uintptr) { sent, _ = s.sending.move(unix.SYS_SENDMMSG, fd, len(batch)) })
	return sent
}

// receive waits for packets, which are valid until the next call. An empty one is the end.
func (s *sockets) receive() ([][]byte, error) {
	var count int
	var errno syscall.Errno
	err := s.rawPackets.Read(func(fd uintptr) bool {
		count, errno = s.receiving.move(unix.SYS_RECVMMSG, fd, packetBatch)
		return errno != syscall.EAGAIN
	})
	if err != nil {
		return nil, err
	} else if errno != 0 {
		return nil, errno
	}
	for i := range count {
		s.received[i] = s.received[i][:s.receiving.headers[i].length]
	}
	return s.received[:count], nil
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
