package transport

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	pb "github.com/hotpin/hotpin/messages"
)

const scheme = "tcp://"

// ParseAddress reads an address such as tcp://127.0.0.1:7470.
func ParseAddress(address string) (netip.AddrPort, error) {
	hostPort, ok := strings.CutPrefix(address, scheme)
	if !ok {
		return netip.AddrPort{}, pb.Errorf(pb.ErrInvalid, "address %q must look like tcp://127.0.0.1:7470", address)
	}
	return ParseLoopback(hostPort)
}

// ParseLoopback reads a host and port, and refuses any but this machine's own:
// both PLAIN and HTTP send the token in the clear.
func ParseLoopback(hostPort string) (netip.AddrPort, error) {
	parsed, err := netip.ParseAddrPort(strings.Replace(hostPort, "localhost:", "127.0.0.1:", 1))
	if err != nil || !parsed.Addr().IsLoopback() {
		return netip.AddrPort{}, pb.Errorf(pb.ErrInvalid,
			"%q is not a loopback address and port, such as 127.0.0.1:7470; the token is not encrypted, so it may not leave this machine", hostPort)
	}
	return parsed, nil
}

// Address is where peers reach a socket that [Network.Serve] took over.
func Address(l net.Listener) string { return fmt.Sprint(scheme, l.Addr()) }
