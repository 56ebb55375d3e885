package transport

import (
	"crypto/subtle"

	zmq "github.com/pebbe/zmq4"
)

const zapAddress = "inproc://zeromq.zap.01" // Fixed by ZeroMQ RFC 27.

// startTokenCheck starts the handler that ZeroMQ asks about each incoming handshake. The
// binding's own handler is not used, because it admits unknown users.
func (n *Network) startTokenCheck() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.endpoints == nil {
		return errClosed
	}
	if n.zap != nil {
		return nil
	}
	n.zap, err = newSocket(n.zmq, zmq.REP, func(z *zmq.Socket) error { return z.Bind(zapAddress) })
	if err != nil {
		return err
	}
	n.running.Go(func() {
		defer n.zap.close(0)
		n.zap.watch(func() {
			_ = n.zap.use(func(z *zmq.Socket) error {
				for {
					request, err := z.RecvMessageBytes(zmq.DONTWAIT)
					if err != nil {
						return err
					}
					_, _ = z.SendMessageDontwait(n.zapReply(request)) // If the reply cannot be sent, the handshake fails.
				}
			})
		})
	})
	return nil
}

// zapReply answers a ZAP request, whose frames are the version, id, domain, address, identity, mechanism and credentials.
func (n *Network) zapReply(request [][]byte) [][]byte {
	status, text := "400", "wrong token"
	if n.credentials.admits(Mechanism(request[2]), string(request[5]), request[6:]) {
		status, text = "200", "OK"
	} else {
		n.log.WithField("address", string(request[3])).Warn("connection refused: wrong token")
	}
	return [][]byte{request[0], request[1], []byte(status), []byte(text), nil, nil}
}

func (c credentials) admits(demanded Mechanism, used string, proof [][]byte) bool {
	switch {
	case used != wireNames[demanded]:
		return false
	case demanded == Plain:
		return len(proof) == 2 && subtle.ConstantTimeCompare(proof[1], []byte(c.token)) == 1
	default:
		return len(proof) == 1 && subtle.ConstantTimeCompare(proof[0], c.client.PublicKey().Bytes()) == 1
	}
}
