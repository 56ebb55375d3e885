package idempotency

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func respondWith(response *pb.Message) func(func(*pb.Message)) {
	return func(reply func(*pb.Message)) { reply(response) }
}

func ignore(*pb.Message) {}

func TestOnlyTheFirstAttemptToArriveIsCarriedOut(t *testing.T) {
	for name, repeats := range map[string][2]bool{
		"a repeat after the first": {false, true},
		"a repeat after a repeat":  {true, true},
		"the first after a repeat": {true, false},
	} {
		var cache Cache
		var finish func(*pb.Message)
		var replies []*pb.Message
		reply, response := func(m *pb.Message) { replies = append(replies, m) }, pb.Succeed(0)
		assert.False(t, cache.Do(&pb.Sending{Request: 1, Repeat: repeats[0]}, reply, func(reply func(*pb.Message)) { finish = reply }), name)
		assert.True(t, cache.Do(&pb.Sending{Request: 1, Repeat: repeats[1]}, reply, nil), name)
		assert.Empty(t, replies, name)
		finish(response)
		assert.True(t, cache.Do(&pb.Sending{Request: 1, Repeat: true}, reply, nil), name)
		assert.Equal(t, []*pb.Message{response, response, response}, replies, name)

		cache.Do(&pb.Sending{Request: 1}, ignore, nil)
		assert.False(t, cache.Do(&pb.Sending{Request: 1}, reply, nil), name)
		require.ErrorContains(t, replies[3].Err(), "a random number of its own", name)
	}
}

func TestARequestIsCarriedOutAgainIfItHasNoTokenOrWasToldToTryAgain(t *testing.T) {
	var cache Cache
	for range 2 {
		assert.False(t, cache.Do(nil, ignore, respondWith(pb.Succeed(0))))
		assert.False(t, cache.Do(&pb.Sending{Request: 1, Repeat: true}, ignore, respondWith(pb.Respond(0, pb.Deposed(1, 2)))))
	}
}

func TestACacheEvictsItsOldestResponses(t *testing.T) {
	for size, kept := range map[int]int{0: maxCacheBytes / minEntryBytes, maxCacheBytes / 4: 3} {
		var cache Cache
		change := respondWith(pb.Succeed(0, &pb.Value{Data: make([]byte, size)}))
		for request := range uint64(kept + 2) {
			cache.Do(&pb.Sending{Request: request + 1}, ignore, change)
		}
		require.Len(t, cache.entries, kept)
		assert.EqualValues(t, 3, cache.entries[0].request)
	}
}
