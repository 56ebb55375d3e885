package launcher

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/hotpin/hotpin/messages/transport"
)

const (
	inheritedScheme = "fd://"
	firstInherited  = 3 // The descriptor that follows standard input, output and error.
)

// Listen binds HOST:PORT, or takes up a socket that a parent bound, given as
// fd://N. An error names setting as the remedy.
func Listen(address, setting string) (*net.TCPListener, error) {
	l, err := listen(address)
	if failure, ok := errors.AsType[*os.SyscallError](err); ok {
		err = failure.Err // The rest of it only repeats the address.
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; choose another with %s", address, err, setting)
	}
	return l, nil
}

// bindPort is the [bindFunc] that opens a real socket.
func bindPort(address, setting string) (*os.File, uint16, error) {
	l, err := Listen(address, setting)
	if err != nil {
		return nil, 0, err
	}
	defer l.Close()
	socket, err := l.File()
	if err != nil {
		return nil, 0, fmt.Errorf("pass %s to a member: %w", l.Addr(), err)
	}
	return socket, l.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

// IsInherited reports whether an address is of the form fd://N.
func IsInherited(address string) bool { return strings.HasPrefix(address, inheritedScheme) }

func listen(address string) (*net.TCPListener, error) {
	if !IsInherited(address) {
		resolved, err := net.ResolveTCPAddr("tcp", address)
		switch {
		case err != nil:
			return nil, err
		case resolved.IP == nil: // To leave the host out must not open the port to every network.
			return nil, errors.New("it names no host, such as 127.0.0.1 or 0.0.0.0")
		case resolved.IP.To4() != nil:
			return net.ListenTCP("tcp4", resolved) // With "tcp", 0.0.0.0 would take in IPv6 too.
		}
		return net.ListenTCP("tcp", resolved)
	}
	fd, err := strconv.ParseUint(strings.TrimPrefix(address, inheritedScheme), 10, 31)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), address)
	defer file.Close()
	l, err := net.FileListener(file)
	if tcp, ok := l.(*net.TCPListener); ok || err != nil {
		return tcp, err
	}
	return nil, errors.Join(errors.New("it is not a TCP socket"), l.Close())
}

// MechanismFor is the mechanism of a socket that is bound to a host, where no address names one.
func MechanismFor(host string) transport.Mechanism {
	if transport.IsLoopback(host) {
		return transport.Plain
	}
	return transport.Curve
}

// Reachable returns the host by which others reach a socket that is bound to
// host. For 0.0.0.0 that is the machine's address, if it has only one.
func Reachable(host string) (string, error) {
	bound, _ := netip.ParseAddr(host)
	if !bound.IsUnspecified() {
		return host, nil
	}
	all, err := net.InterfaceAddrs()
	if err != nil {
		return "", fmt.Errorf("list this machine's addresses: %w; name one with --advertise", err)
	}
	var hosts []string
	for _, address := range all {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && (network.IP.To4() != nil) == bound.Is4() {
			hosts = append(hosts, network.IP.String())
		}
	}
	if len(hosts) != 1 {
		return "", fmt.Errorf("%s stands for %d addresses beyond loopback %v; say which one others are to use, with --advertise", host, len(hosts), hosts)
	}
	return hosts[0], nil
}
