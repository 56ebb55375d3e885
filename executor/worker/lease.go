package worker

import (
	"os"
	"syscall"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// LeaseSocket is the executor's copy of the socket on which a lease's holder sends its calls.
type LeaseSocket struct {
	file   *os.File
	server *samehost.Server
	offer  *pb.SameHost
}

// NewLeaseSocket takes over the socket of a Leased frame, and offers it on a server.
func NewLeaseSocket(file *os.File, server *samehost.Server) *LeaseSocket {
	return &LeaseSocket{file, server, server.Offer(func(use func(*os.File)) { use(file) })}
}

// Offer returns how the holder can get the socket, or nil if it cannot.
func (s *LeaseSocket) Offer() *pb.SameHost { return s.offer }

// Close makes the holder's next send fail, so it knows that the call did not start. The worker still
// answers a call that was sent before, and then reads the end of the socket. The kernel puts the two in order.
func (s *LeaseSocket) Close() {
	s.server.Withdraw(s.offer)
	if conn, err := s.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	}
	closeAll(s.file)
}
