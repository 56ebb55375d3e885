package transport

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/base/awake"
	pb "github.com/hotpin/hotpin/messages"
)

// A dialer pings at each heartbeat, and each end closes the connection after some heartbeats
// with no message. ZeroMQ's own heartbeats go by the clock, so they would end every connection
// after both ends were frozen together. Here a freeze of any length counts as one heartbeat.
const (
	// silenceTimeout ends a connection whose other end is frozen or cut off. It is
	// generous, because a ping waits behind the frame being sent; the monitor
	// notices a silent member much sooner.
	silenceTimeout = 15 * time.Second
	// maxSilentBeats is how many heartbeats make up that timeout.
	maxSilentBeats = 5
	// pingID is beyond the id of any request.
	pingID = math.MaxUint64
)

// beat calls f at each heartbeat, maxSilentBeats times in each timeout, until done is closed.
func beat(timeout time.Duration, done <-chan struct{}, f func()) {
	for {
		select {
		case <-time.After(awake.Align(timeout / maxSilentBeats)):
			f()
		case <-done:
			return
		}
	}
}

// ping sends a heartbeat. After too long a silence it only wakes the reader, since only that knows whether a message is waiting.
func (d *dialer) ping() {
	d.peer.outbox.post(&pb.Message{Id: pingID, Body: &pb.Message_Ping{Ping: &pb.Ping{}}})
	if d.peer.silentBeats.Add(1) > maxSilentBeats {
		d.endpoint.socket.wake()
	}
}

// dropSilent ends the connections whose peers have stopped pinging. A peer that has never pinged may stay silent
// for any time, but a read of its values then fails, so that a suspended client does not hold up a replica.
func (l *listener) dropSilent() {
	for fd, peers := range l.connections {
		for _, p := range peers {
			switch {
			case !p.pings && !p.values.imports.isReading(), p.silentBeats.Add(1) <= maxSilentBeats:
			case p.pings:
				l.hangUp(fd, p)
			default:
				p.silentBeats.Store(0)
				p.values.imports.failReads(errStalled)
			}
		}
	}
}

// hangUp shuts a peer's connection down beneath ZeroMQ, which has no call for that and then reports a disconnect.
func (l *listener) hangUp(fd int, p *Peer) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return // It is closed already, or the next beat tries again.
	}
	defer unix.Close(duplicate)
	// A disconnect is announced before its descriptor is closed, so if none has been, the duplicate is still the peer's.
	if l.readEvents(); slices.Contains(l.connections[fd], p) {
		_ = unix.Shutdown(duplicate, unix.SHUT_RDWR)
	}
}
