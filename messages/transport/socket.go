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

	mu  sync.Mutex  // Guards zmq, and is held for each call into it.
	zmq *zmq.Socket // It is nil once the socket is closed.
}

// newSocket opens a socket and lets setUp configure and connect it.
func newSocket(context *zmq.Context, kind zmq.Type, setUp func(*zmq.Socket) error) (*socket, error) {
	raw, err := context.NewSocket(kind)
	if err != nil {
		return nil, fmt.Errorf("open a ZeroMQ socket: %w; if this process has run out of files, raise `ulimit -n`", err)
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

// watch calls read whenever there may be input, until stop. ZMQ_FD signals
// only edges, so it stays silent until somebody has read the socket empty.
func (s *socket) watch(read func()) {
	conn, _ := s.signal.SyscallConn() // Fails only for a nil file.
	for {
		// The deadline is cleared before stopped is read, so that the wake from a stop is never lost.
		_ = s.signal.SetReadDeadline(time.Time{})
		if s.stopped.Load() {
			return
		}
		_ = conn.Read(func(uintptr) bool { // Returns only when woken.
			read()
			return false
		})
	}
}

// wake makes watch call read once more.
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

// receive returns the next message, if one waits.
func (s *socket) receive() (d incoming, ok bool) {
	err := s.use(func(z *zmq.Socket) (err error) {
		if d.envelope, err = z.RecvBytes(zmq.DONTWAIT); err == nil {
			d.payloads = receivePayloads(z)
		}
		return err
	})
	return d, err == nil
}

// send hands one message to ZeroMQ, whole or not at all. Only a ROUTER has an identity to send it to.
func (s *socket) send(identity []byte, p outgoing) error {
	return s.use(func(z *zmq.Socket) error {
		err := sendFrames(z, identity, p)
		// A send can swallow the edge that announced input.
		if events, _ := z.GetEvents(); events&zmq.POLLIN != 0 {
			s.wake()
		}
		if zmq.AsErrno(err) == zmq.Errno(syscall.EAGAIN) {
			return errFull
		}
		return err
	})
}

func sendFrames(z *zmq.Socket, identity []byte, p outgoing) (err error) {
	flags := func(following int) zmq.Flag {
		if following > 0 {
			return zmq.DONTWAIT | zmq.SNDMORE
		}
		return zmq.DONTWAIT
	}
	if identity != nil {
		if _, err := z.SendBytes(identity, flags(1)); err != nil {
			return err
		}
	}
	_, err = z.SendBytes(p.envelope, flags(len(p.payloads)))
	for i := 0; err == nil && i < len(p.payloads); i++ {
		err = sendPayload(z, p.payloads[i], flags(len(p.payloads)-i-1))
	}
	return err
}

// close releases the socket. ZeroMQ goes on writing its unsent messages for up to linger.
func (s *socket) close(linger time.Duration) {
	_ = s.use(func(z *zmq.Socket) error {
		s.zmq = nil
		return errors.Join(z.SetLinger(linger), z.Close(), s.signal.Close())
	})
}
