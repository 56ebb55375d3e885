package transport

import (
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	pb "github.com/hotpin/hotpin/messages"
)

// A dialer pings at each beat of a ticker, and each end gives the other up after
// some beats with no message. ZeroMQ's own heartbeats go by the clock, so they end
// every connection when both ends were frozen together. Here a freeze is one beat.
const (
	// silenceLimit ends a connection whose other end is frozen or cut off. It is
	// generous, because a ping waits behind the frame being sent; the monitor
	// notices a silent member much sooner.
	silenceLimit = 15 * time.Second
	// silentBeats is how many beats make up a limit on silence.
	silentBeats = 5
	// pingID is beyond the id of any request.
	pingID = math.MaxUint64
)

// beat calls f at each beat of a limit on silence, until done is closed.
func beat(silence time.Duration, done <-chan struct{}, f func()) {
	ticker := time.NewTicker(silence / silentBeats)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			f()
		case <-done:
			return
		}
	}
}

// ping has the reader judge the silence, since only it knows that no message is waiting.
func (d *dialer) ping() {
	d.peer.Send(&pb.Message{Id: pingID, Body: &pb.Message_Ping{Ping: &pb.Ping{}}})
	if d.peer.silence.Add(1) > silentBeats {
		d.peer.endpoint.wake()
	}
}

// dropSilent ends the connections whose peers have stopped pinging. One that has never pinged may be silent for good.
func (l *listener) dropSilent() {
	for fd, peers := range l.connections {
		for _, p := range peers {
			if p.pings && p.silence.Add(1) > silentBeats {
				l.hangUp(fd, p)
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
	// A disconnect is announced before its descriptor is closed, so without one the duplicate is still the peer's.
	if l.readEvents(); slices.Contains(l.connections[fd], p) {
		_ = unix.Shutdown(duplicate, unix.SHUT_RDWR)
	}
}
