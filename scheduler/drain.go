package scheduler

import (
	"context"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// farewellTime lets the requests that clients sent before they heard of a
// drain arrive and be refused, which unlike a lost connection spends no retry.
const farewellTime = 200 * time.Millisecond

// drain sends every client elsewhere and lets the accepted calls end, or cuts them if ctx ends.
// An executor that finds no other scheduler comes back, and is served for as long as any call is open here.
func (s *scheduler) drain(ctx context.Context, stopJobs func()) {
	await := func(ended <-chan struct{}) {
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
	heard := s.bidFarewell(false)
	await(s.dispatcher.Drain())
	if last := s.bidFarewell(true); !last.IsZero() {
		heard = last
	}
	if ctx.Err() == nil {
		await(s.dispatcher.Close())
	}
	s.dispatcher.Abort()
	stopJobs()
	time.Sleep(time.Until(heard))
}

// bidFarewell sends clients to the other schedulers. It returns when they will have heard, or zero if there are none.
func (s *scheduler) bidFarewell(forGood bool) (heard time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for client := range s.greeted {
		client.Send(&pb.Message{Body: &pb.Message_Departure{Departure: &pb.Departure{Member: s.link.Self(), Reason: "it is draining"}}})
		heard = time.Now().Add(farewellTime)
	}
	clear(s.greeted)
	s.closed = forGood
	return heard
}

// admit says why a client's request is refused, or returns nil. No client that was
// welcomed is refused before it has been told to go, since only then does it try elsewhere.
func (s *scheduler) admit(client *transport.Peer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, welcome := s.greeted[client]; welcome {
		return nil
	}
	return s.readiness()
}
