package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

const greetingTimeout = 500 * time.Millisecond

// errHandshake is a handshake that broke off with no reason given.
var errHandshake = errors.New("the handshake broke off")

// wireNames are what ZeroMQ calls the mechanisms.
var wireNames = map[Mechanism]string{Plain: "PLAIN", Curve: "CURVE"}

func errWrongToken(address string) error {
	return pb.Errorf(pb.ErrUnauthorized, "%s refused the token; use the one in that cluster's cluster.json", address)
}

// explainHandshake finds out why a handshake broke off. A CURVE server that cannot
// decrypt just hangs up, as does one that is dying, so only a listener that
// still answers afterwards has refused.
func explainHandshake(ctx context.Context, a Address, hostPort string) error {
	offered := offeredMechanism(ctx, hostPort)
	if offered == wireNames[Curve] && a.Mechanism == Curve {
		return errWrongToken(a.String())
	}
	for mechanism, name := range wireNames {
		if offered == name && mechanism != a.Mechanism {
			return pb.Errorf(pb.ErrInvalid, "%s listens with %s; write its address as %s://%[1]s", a.HostPort(), name, mechanism)
		}
	}
	return pb.Errorf(pb.ErrUnavailable, "%s did not complete a ZeroMQ handshake", a)
}

// offeredMechanism returns the name in a listener's ZMTP greeting (ZeroMQ RFC 37), or "" if it sends none.
func offeredMechanism(ctx context.Context, hostPort string) string {
	const (
		opening            = "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03" // The signature, and major version 3.
		nameStart, nameEnd = 12, 32
	)
	conn, err := (&net.Dialer{Timeout: greetingTimeout}).DialContext(ctx, "tcp", hostPort)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	_, _ = io.WriteString(conn, opening) // If it fails, so does the read.
	greeting := make([]byte, nameEnd)
	if _, err := io.ReadFull(conn, greeting); err != nil {
		return ""
	}
	return string(bytes.TrimRight(greeting[nameStart:], "\x00"))
}
