package transport

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/samehost"
)

// Mechanism is how a connection proves that it has the token. It is the scheme of an address.
type Mechanism string

const (
	// Plain sends the token as it is, so it is for loopback only.
	Plain Mechanism = "tcp"
	// Curve encrypts the connection, with keys derived from the token.
	Curve Mechanism = "curve"
)

// Address is where a member listens, and how to connect to it.
type Address struct {
	Mechanism Mechanism
	Host      string // A name or an IP address.
	Port      uint16
}

// ParseAddress reads an address such as tcp://127.0.0.1:7470 or curve://head.example:7470.
func ParseAddress(text string) (Address, error) {
	scheme, hostPort, _ := strings.Cut(text, "://")
	host, digits, err := net.SplitHostPort(hostPort)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	a := Address{Mechanism(scheme), host, uint16(port)}
	if err != nil || portErr != nil || host == "" || (a.Mechanism != Plain && a.Mechanism != Curve) {
		return Address{}, pb.Errorf(pb.ErrInvalid, "the address %q must look like tcp://127.0.0.1:7470 or curve://HOST:7470", text)
	}
	return a, a.check()
}

func (a Address) check() error {
	if a.Mechanism == Plain && !IsLoopback(a.Host) {
		return pb.Errorf(pb.ErrInvalid, "%s is not on loopback, and tcp:// does not encrypt the token; use curve://%s", a, a.HostPort())
	}
	return nil
}

// IsLoopback reports whether a host is this machine, reached without a network.
func IsLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// Loopback is [samehost.Loopback].
var Loopback = samehost.Loopback

// BoundAddress is the address of a listening socket.
func BoundAddress(mechanism Mechanism, l net.Listener) Address {
	bound := l.Addr().(*net.TCPAddr)
	return Address{mechanism, bound.IP.String(), uint16(bound.Port)}
}

// HostPort is the address without its mechanism.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

func (a Address) String() string { return string(a.Mechanism) + "://" + a.HostPort() }
