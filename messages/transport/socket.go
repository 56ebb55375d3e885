package transport

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	zmq "github.com/pebbe/zmq4"
	"golang.org/x/sys/unix"
)

var (
	errFull   = errors.New("the peer's queue is full")
	errClosed = errors.New("the socket is closed")
)

// socket makes a ZeroMQ socket safe to share, and lets its reader sleep in Go's
// netpoller. Every call into ZeroMQ is non-blocking and made under one mutex, so
// a sender needs no goroutine between itself and the socket.
type socket struct {
	signal  *os.File // A duplicate of ZMQ_FD.
	stopped atomic.Bool

	mu  sync.Mutex
	zmq *zmq.Socket // Nil once closed.
}

// newSocket opens a socket and lets setUp configure and connect it.
func newSocket(context *zmq.Context, kind zmq.Type, setUp func(*zmq.Socket) error) (*socket, error) {
	raw, err := context.NewSocket(kind)
	if err != nil {
		return nil, fmt.Errorf("open a ZeroMQ socket: %w", err)
	}
	fd, err := raw.GetFd()
	if err = errors.Join(err, raw.SetLinger(0), raw.SetMaxmsgsize(maxFrame)); err == nil {
		err = setUp(raw)
	}
	if err == nil {
		fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return &socket{zmq: raw, signal: os.NewFile(uintptr(fd), "zmq")}, nil
}

// watch calls drain whenever there may be input, until stop. ZMQ_FD signals
// only edges, so it stays silent until somebody has read the socket empty.
func (s *socket) watch(drain func()) {
	conn, _ := s.signal.SyscallConn() // Fails only for a nil file.
	for {
		// Cleared before stopped is read, so that the wake from a stop is never lost.
		_ = s.signal.SetReadDeadline(time.Time{})
		if s.stopped.Load() {
			return
		}
		_ = conn.Read(func(uintptr) bool { // Returns only when woken.
			drain()
			return false
		})
	}
}

// wake makes watch drain once more.
func (s *socket) wake() { _ = s.signal.SetReadDeadline(time.Unix(1, 0)) }

// stop makes watch return.
func (s *socket) stop() {
	s.stopped.Store(true)
	s.wake()
}

// use runs f with the socket to itself.
func (s *socket) use(f func(*zmq.Socket) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.zmq == nil {
		return errClosed
	}
	return f(s.zmq)
}

// receive returns the frames of the next message, or nil if none waits.
func (s *socket) receive() (frames [][]byte) {
	_ = s.use(func(z *zmq.Socket) (err error) {
		frames, err = z.RecvMessageBytes(zmq.DONTWAIT)
		return err
	})
	if len(frames) == 0 {
		return nil
	}
	return frames
}

// send hands one message to ZeroMQ, whole or not at all.
func (s *socket) send(frames ...[]byte) error {
	return s.use(func(z *zmq.Socket) error {
		err := sendFrames(z, frames)
		// A send can swallow the edge that announced input.
		if events, _ := z.GetEvents(); events&zmq.POLLIN != 0 {
			s.wake()
		}
		return err
	})
}

func sendFrames(z *zmq.Socket, frames [][]byte) error {
	for i, frame := range frames {
		flags := zmq.DONTWAIT
		if i < len(frames)-1 {
			flags |= zmq.SNDMORE
		}
		if _, err := z.SendBytes(frame, flags); zmq.AsErrno(err) == zmq.Errno(syscall.EAGAIN) {
			return errFull
		} else if err != nil {
			return err
		}
	}
	return nil
}

// close releases the socket. What ZeroMQ has not yet written gets linger to leave.
func (s *socket) close(linger time.Duration) {
	_ = s.use(func(z *zmq.Socket) error {
		s.zmq = nil
		return errors.Join(z.SetLinger(linger), z.Close(), s.signal.Close())
	})
}
