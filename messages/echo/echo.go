// Package echo is the baseline that the benchmark compares hotpin with: one ZeroMQ
// hop on blocking sockets, with no token, no encoding and no routing.
package echo

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	zmq "github.com/pebbe/zmq4"
)

// replyTimeout keeps a client from waiting for ever on a server that died.
const replyTimeout = 10 * time.Second

// Serve returns each message to its sender until the process exits. It first
// binds a free loopback port, and passes its address to listening.
func Serve(listening func(address string)) error {
	socket, err := zmq.NewSocket(zmq.ROUTER)
	if err != nil {
		return err
	}
	if err := socket.Bind("tcp://127.0.0.1:*"); err != nil {
		return err
	}
	address, err := socket.GetLastEndpoint()
	if err != nil {
		return err
	}
	listening(address)
	for {
		for _, flags := range [...]zmq.Flag{zmq.SNDMORE, 0} { // The identity, then the payload.
			frame, err := socket.RecvBytes(0)
			if err == nil {
				_, err = socket.SendBytes(frame, flags)
			}
			if err != nil {
				return err
			}
		}
	}
}

// Client is a connection to Serve, for one goroutine.
type Client struct {
	context *zmq.Context
	socket  *zmq.Socket
}

// Dial connects to a server. The caller must Close the result.
func Dial(address string) (*Client, error) {
	context, err := zmq.NewContext()
	if err != nil {
		return nil, err
	}
	socket, err := context.NewSocket(zmq.DEALER)
	if err != nil {
		return nil, errors.Join(err, context.Term())
	}
	c := &Client{context, socket}
	if err := errors.Join(socket.SetLinger(0), socket.SetRcvtimeo(replyTimeout), socket.Connect(address)); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() error { return errors.Join(c.socket.Close(), c.context.Term()) }

// Exchange sends payload count times, with at most inFlight unanswered, and checks each reply.
func (c *Client) Exchange(payload []byte, count, inFlight int) error {
	for sent, received := 0, 0; received < count; received++ {
		for ; sent < count && sent-received < inFlight; sent++ {
			if _, err := c.socket.SendBytes(payload, 0); err != nil {
				return fmt.Errorf("send to the echo: %w", err)
			}
		}
		reply, err := c.socket.RecvBytes(0)
		if err != nil {
			return fmt.Errorf("receive from the echo: %w", err)
		}
		if !bytes.Equal(reply, payload) {
			return errors.New("the echo changed the payload")
		}
	}
	return nil
}
