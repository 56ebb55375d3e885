// Package samehost passes the file descriptors of large values and of leases between processes on one machine, as [pb.SameHost] describes.
// A process that cannot get a descriptor reads the value over the network, so no failure here is an error.
package samehost

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	namePrefix = "hotpin-values-"
	secretSize = 16

	regularFile fs.FileMode = 0 // Its type has no bit of its own.

	// A reader waits fetchTimeout for a descriptor, and as long again as a copy into shared memory takes at slowCopyRate.
	fetchTimeout = 2 * time.Second
	slowCopyRate = 256 << 20 // Bytes a second.
)

// Enabled reports whether this process may share memory with others. HOTPIN_SAME_HOST=0 makes it use the network.
func Enabled() bool { return os.Getenv("HOTPIN_SAME_HOST") != "0" }

// Loopback names this process's loopback network, which is one namespace of one running kernel. It is "" if it cannot be told.
var Loopback = sync.OnceValue(func() string {
	kernel, unread := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, err := os.Readlink("/proc/self/ns/net")
	if unread != nil || err != nil {
		return ""
	}
	return strings.TrimSpace(string(kernel)) + " " + namespace
})

// Opener passes an offer's file to use. It may fail to, and it may take time.
type Opener func(use func(*os.File))

type offer struct {
	open  Opener
	proof []byte
}

// Server gives out descriptors. It opens its socket at the first offer. It is safe from any goroutine.
type Server struct {
	name    string
	serving sync.WaitGroup

	mu     sync.Mutex // Guards the fields below.
	socket *net.UnixConn
	offers map[string]offer // By key. It is nil once the server is closed.
}

// NewServer returns a Server, which the caller must close.
func NewServer() *Server { return &Server{name: namePrefix + rand.Text(), offers: map[string]offer{}} }

// Offer returns how a reader on this machine can get a file until [Server.Withdraw], or nil if none can.
func (s *Server) Offer(open Opener) *pb.SameHost {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offers == nil || !Enabled() {
		return nil
	}
	if s.socket == nil {
		socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@" + s.name})
		if err != nil {
			return nil
		}
		s.socket = socket
		s.serving.Go(func() { s.serve(socket) })
	}
	secrets := make([]byte, 2*secretSize)
	_, _ = rand.Read(secrets) // It never fails.
	key, proof := secrets[:secretSize], secrets[secretSize:]
	s.offers[string(key)] = offer{open, proof}
	return &pb.SameHost{Socket: s.name, Key: key, Proof: proof}
}

// Withdraw ends an offer. It ignores nil, and another server's offer.
func (s *Server) Withdraw(offered *pb.SameHost) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offered.GetSocket() == s.name {
		delete(s.offers, string(offered.Key))
	}
}

// Close ends every offer.
func (s *Server) Close() {
	s.mu.Lock()
	if s.offers = nil; s.socket != nil {
		_ = s.socket.Close()
	}
	s.mu.Unlock()
	s.serving.Wait()
}

func (s *Server) serve(socket *net.UnixConn) {
	for key := make([]byte, secretSize); ; {
		n, reader, err := socket.ReadFromUnix(key)
		if err != nil {
			return
		}
		s.mu.Lock()
		o, ok := s.offers[string(key[:n])]
		s.mu.Unlock()
		if !ok {
			reply(socket, reader, nil, nil)
			continue
		}
		s.serving.Go(func() {
			opened := false
			o.open(func(file *os.File) {
				opened = true
				_ = withRights(file, func(rights []byte) { reply(socket, reader, o.proof, rights) })
			})
			if !opened {
				reply(socket, reader, nil, nil)
			}
		})
	}
}

// reply never waits for a reader, since any user of the machine can send to the socket.
func reply(socket *net.UnixConn, reader *net.UnixAddr, proof, rights []byte) {
	if conn, err := socket.SyscallConn(); err == nil && reader != nil {
		_ = conn.Control(func(fd uintptr) {
			_ = unix.Sendmsg(int(fd), proof, rights, &unix.SockaddrUnix{Name: reader.Name}, unix.MSG_DONTWAIT)
		})
	}
}

// Fetch returns a file that starts with a handle's data, or nil if it cannot get one.
func Fetch(ctx context.Context, h *pb.Handle) *os.File {
	return fetch(ctx, h.GetSameHost(), regularFile, fetchTimeout+time.Duration(h.GetSize()/slowCopyRate)*time.Second)
}

// FetchSocket returns a socket that has been offered, or nil if it cannot get it.
func FetchSocket(ctx context.Context, offered *pb.SameHost) *os.File {
	return fetch(ctx, offered, fs.ModeSocket, fetchTimeout)
}

func fetch(ctx context.Context, offered *pb.SameHost, kind fs.FileMode, timeout time.Duration) *os.File {
	if !strings.HasPrefix(offered.GetSocket(), namePrefix) || !Enabled() {
		return nil
	}
	socket, err := net.DialUnix("unixgram", &net.UnixAddr{Name: "@hotpin-reader-" + rand.Text()}, &net.UnixAddr{Name: "@" + offered.Socket})
	if err != nil {
		return nil
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_ = socket.SetDeadline(time.Now().Add(timeout))
	if _, err := socket.Write(offered.Key); err != nil {
		return nil
	}
	proof := make([]byte, secretSize)
	file, _ := receive(socket, proof, kind)
	if file != nil && !bytes.Equal(proof, offered.Proof) {
		_ = file.Close()
		return nil
	}
	return file
}

// Send sends a file's descriptor over a connected socket, in a message of one byte.
func Send(socket *net.UnixConn, file *os.File) (err error) {
	closed := withRights(file, func(rights []byte) { _, _, err = socket.WriteMsgUnix([]byte{0}, rights, nil) })
	return errors.Join(closed, err)
}

// withRights passes send the control message that gives a file to another process.
func withRights(file *os.File, send func(rights []byte)) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Control(func(fd uintptr) { send(unix.UnixRights(int(fd))) })
}

// Receive reads one message into data, and returns the regular file that came with it, or nil if none did.
func Receive(socket *net.UnixConn, data []byte) (*os.File, error) {
	return receive(socket, data, regularFile)
}

// ReceiveSocket reads a message of one byte, and returns the socket that came with it, or nil if none did.
func ReceiveSocket(socket *net.UnixConn) (*os.File, error) {
	return receive(socket, make([]byte, 1), fs.ModeSocket)
}

func receive(socket *net.UnixConn, data []byte, kind fs.FileMode) (*os.File, error) {
	control := make([]byte, unix.CmsgLen(4)) // It has room for one descriptor, so the kernel closes any others.
	_, n, _, _, err := socket.ReadMsgUnix(data, control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) == 0 {
		return nil, err
	}
	file := os.NewFile(uintptr(fds[0]), "a large value")
	if info, err := file.Stat(); err != nil || info.Mode().Type() != kind {
		return nil, file.Close()
	}
	return file, nil
}
