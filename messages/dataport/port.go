package dataport

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// acceptPause is the pause after a failure to accept, as when the process has too many open files.
	acceptPause = 100 * time.Millisecond
	// maxUnknown is how many connections may have yet to send a key, besides one for each open ticket.
	maxUnknown = 64
)

// Port is a member's data port. It takes any free port number when it gives out its first ticket. It is safe from any goroutine.
type Port struct {
	ip       net.IP
	host     func() string
	loopback string
	serving  sync.WaitGroup

	mu       sync.Mutex // Guards the fields below.
	listener *net.TCPListener
	awaited  map[string]*Invitation // By the keys of their tickets.
	unknown  []*net.TCPConn         // The connections that have yet to send a key, oldest first.
	closed   bool
}

// NewPort returns a Port on an IP address, which the caller must close. Host returns the name
// by which others reach that address, and loopback names this process's loopback network.
func NewPort(ip net.IP, host func() string, loopback string) *Port {
	return &Port{ip: ip, host: host, loopback: loopback, awaited: map[string]*Invitation{}}
}

// Invitation awaits the connection of one ticket.
type Invitation struct {
	Ticket  *pb.Ticket
	port    *Port
	arrived chan *Conn
}

// Invite returns an invitation that the caller must withdraw, or nil if the port is closed or cannot be opened.
func (p *Port) Invite() *Invitation {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || (p.listener == nil && p.listen() != nil) {
		return nil
	}
	ticket := &pb.Ticket{
		Host: p.host(), Port: uint32(p.listener.Addr().(*net.TCPAddr).Port), Loopback: p.loopback,
		Key: newSecret(), Proof: newSecret(), CipherKey: newSecret(),
	}
	i := &Invitation{Ticket: ticket, port: p, arrived: make(chan *Conn, 1)}
	p.awaited[string(ticket.Key)] = i
	return i
}

func newSecret() []byte {
	secret := make([]byte, secretSize)
	_, _ = rand.Read(secret) // It never fails.
	return secret
}

// Accept returns the ticket's connection, or nil if it does not come soon.
func (i *Invitation) Accept(ctx context.Context) *Conn {
	select {
	case conn := <-i.arrived:
		return conn
	case <-time.After(silenceTimeout):
	case <-ctx.Done():
	}
	return nil
}

// Withdraw ends the ticket, and closes its connection if that has come and has not been accepted.
func (i *Invitation) Withdraw() {
	i.port.mu.Lock()
	defer i.port.mu.Unlock()
	delete(i.port.awaited, string(i.Ticket.Key))
	select {
	case conn := <-i.arrived:
		conn.close()
	default:
	}
}

// Close stops listening. The connections that have been accepted go on.
func (p *Port) Close() {
	p.mu.Lock()
	p.closed = true
	if p.listener != nil {
		_ = p.listener.Close()
	}
	p.trimUnknown()
	p.mu.Unlock()
	p.serving.Wait()
}

func (p *Port) listen() (err error) {
	network := "tcp"
	if p.ip.To4() != nil {
		network = "tcp4" // Otherwise 0.0.0.0 would open the port on IPv6 too.
	}
	if p.listener, err = net.ListenTCP(network, &net.TCPAddr{IP: p.ip}); err == nil {
		p.serving.Go(p.serve)
	}
	return err
}

func (p *Port) serve() {
	for {
		switch tcp, err := p.listener.AcceptTCP(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			p.addUnknown(tcp)
			p.serving.Go(func() {
				if !p.admit(tcp) {
					_ = tcp.Close()
				}
			})
		}
	}
}

func (p *Port) addUnknown(tcp *net.TCPConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unknown = append(p.unknown, tcp)
	p.trimUnknown()
}

// trimUnknown closes the oldest connections that have sent no key, so that strangers cannot use up the process's open files.
// Whoever has a ticket sends its key at once, and so is not among the oldest. The caller holds the lock.
func (p *Port) trimUnknown() {
	for len(p.unknown) > 0 && (p.closed || len(p.unknown) > len(p.awaited)+maxUnknown) {
		_ = p.unknown[0].Close()
		p.unknown = p.unknown[1:]
	}
}

// admit passes a connection to the invitation whose key it begins with, and reports whether there was one.
func (p *Port) admit(tcp *net.TCPConn) bool {
	key, err := readSecret(tcp)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unknown = slices.DeleteFunc(p.unknown, func(other *net.TCPConn) bool { return other == tcp })
	i := p.awaited[string(key)]
	if err != nil || i == nil {
		return false
	}
	delete(p.awaited, string(key))
	conn, err := newConn(tcp, i.Ticket)
	if err != nil {
		return false
	}
	if _, err := tcp.Write(i.Ticket.Proof); err != nil { // It cannot wait, since nothing else has been written.
		return false
	}
	i.arrived <- conn
	return true
}
