package transport

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	zmq "github.com/pebbe/zmq4"
)

// closeLinger is how long a closing socket waits for a peer to take its last messages.
const closeLinger = time.Second

// endpoint is a socket together with ZeroMQ's events about its connections. One
// goroutine reads both, so that a peer's disconnect follows its last message.
type endpoint struct {
	socket    *socket
	events    *socket
	hasEvents atomic.Bool // It is true if there may be events to read.
	network   *Network
	handling  sync.Mutex // Is held while a function of the socket's Handler runs.
}

// open returns an endpoint that reports the given events. The caller must follow
// it with run, which Close waits for.
func (n *Network) open(kind zmq.Type, events zmq.Event, setUp func(*zmq.Socket) error) (*endpoint, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.endpoints == nil {
		return nil, errClosed
	}
	e := &endpoint{network: n}
	address := fmt.Sprintf("inproc://events-%d", endpointCount.Add(1))
	var err error
	// The socket for events is connected first, and has no limit: ZeroMQ's I/O thread blocks on an event that it cannot deliver.
	e.events, err = newSocket(n.zmq, zmq.PAIR, func(z *zmq.Socket) error {
		return errors.Join(z.SetRcvhwm(0), z.Connect(address))
	})
	if err != nil {
		return nil, err
	}
	e.socket, err = newSocket(n.zmq, kind, func(z *zmq.Socket) error {
		if err := z.Monitor(address, events); err != nil {
			return err
		}
		err := setUp(z)
		if err != nil {
			_ = z.Monitor("", 0)
		}
		return err
	})
	if err != nil {
		e.events.close(0)
		return nil, err
	}
	n.endpoints[e] = struct{}{}
	n.running.Add(1)
	return e, nil
}

var endpointCount atomic.Uint64

// run calls read whenever there may be messages or events, until stop. Then it
// calls finish, which says how long to linger, and closes the endpoint.
func (e *endpoint) run(read func(), finish func() time.Duration) {
	defer e.network.running.Done()
	var relay sync.WaitGroup
	relay.Go(func() {
		e.events.watch(func() {
			e.hasEvents.Store(true)
			e.socket.wake()
		})
	})
	e.socket.watch(read)
	e.events.stop()
	relay.Wait()

	linger := finish()
	_ = e.socket.use(func(z *zmq.Socket) error { return z.Monitor("", 0) })
	e.socket.close(linger)
	e.events.close(0)

	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	delete(e.network.endpoints, e)
}

// readEvents passes each waiting event, and the descriptor that it is about, to handle.
func (e *endpoint) readEvents(handle func(event zmq.Event, fd int)) {
	_ = e.events.use(func(z *zmq.Socket) error {
		for {
			event, _, fd, err := z.RecvEvent(zmq.DONTWAIT)
			if err != nil {
				return err
			}
			handle(event, fd)
		}
	})
}
