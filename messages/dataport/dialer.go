package dataport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// connectTimeout is what a firewall that drops packets costs, once in each retryDelay.
	connectTimeout = time.Second
	retryDelay     = time.Minute
)

var (
	errOtherLoopback = errors.New("it is on the loopback of another host or container")
	errWrongProof    = errors.New("another program answers there")
)

// Dialer connects to data ports, and for a while leaves alone those that it could not reach. It is safe from any goroutine.
type Dialer struct {
	loopback    string
	log         logrus.FieldLogger
	unreachable sync.Map // Its keys are addresses.
}

// NewDialer returns a Dialer for a process whose loopback network has the given name.
func NewDialer(loopback string, log logrus.FieldLogger) *Dialer {
	return &Dialer{loopback: loopback, log: log}
}

// Dial returns the connection that a ticket admits, or nil if it cannot make it.
func (d *Dialer) Dial(ctx context.Context, ticket *pb.Ticket) *Conn {
	address := net.JoinHostPort(ticket.Host, strconv.Itoa(int(ticket.Port)))
	if _, failed := d.unreachable.Load(address); failed || len(ticket.Key) != secretSize {
		return nil
	}
	conn, err := d.connect(ctx, address, ticket)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) // The member is there, and the ticket has ended.
	if err == nil || hungUp || ctx.Err() != nil {
		return conn
	}
	if _, known := d.unreachable.LoadOrStore(address, nil); !known {
		time.AfterFunc(retryDelay, func() { d.unreachable.Delete(address) })
		d.log.WithError(err).WithField("address", address).Warn("cannot reach a data port, so its large values take a slower way")
	}
	return nil
}

func (d *Dialer) connect(ctx context.Context, address string, ticket *pb.Ticket) (*Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, Control: func(_, resolved string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(resolved)
		isLocal := err != nil || target.Addr().IsLoopback() || target.Addr().IsUnspecified()
		if isLocal && (d.loopback == "" || d.loopback != ticket.Loopback) {
			return errOtherLoopback
		}
		return nil
	}}
	tcp, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
	conn, err := newConn(tcp.(*net.TCPConn), ticket)
	if err == nil {
		err = present(tcp, ticket)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return conn, nil
}

// present sends a ticket's key, and checks that the answer is its proof.
func present(conn net.Conn, ticket *pb.Ticket) error {
	if _, err := conn.Write(ticket.Key); err != nil {
		return err
	}
	proof, err := readSecret(conn)
	if err == nil && !bytes.Equal(proof, ticket.Proof) {
		return errWrongProof
	}
	return err
}
