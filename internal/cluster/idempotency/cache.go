package idempotency

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// maxCacheBytes bounds the responses in a cache. It has room for the response to the largest deploy.
	maxCacheBytes = 32 << 20
	// minEntryBytes is what a short response counts for, so that a cache never has more than a few thousand.
	minEntryBytes = 8 << 10
)

// Cache remembers the responses to recent requests. It belongs to one goroutine, and its zero value is empty.
type Cache struct {
	entries []*entry // The oldest is first.
}

type entry struct {
	request  uint64              // The number in the token.
	hadFirst bool                // It is true once an attempt that is not a repeat has arrived.
	waiting  []func(*pb.Message) // They get the response, once there is one.
	response *pb.Message
	size     int
}

// Do calls change for whichever attempt at a request arrives first, and gives its response to every attempt.
// The change may respond at once or later. Do reports whether this attempt gets the response to an earlier one.
func (c *Cache) Do(token *pb.Sending, reply func(*pb.Message), change func(reply func(*pb.Message))) (duplicate bool) {
	if !IsSet(token) {
		change(reply)
		return false
	}
	i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.request == token.Request })
	if i < 0 {
		e := &entry{request: token.Request, hadFirst: !token.Repeat, waiting: []func(*pb.Message){reply}}
		c.entries = append(c.entries, e)
		change(func(response *pb.Message) { c.finish(e, response) })
		return false
	}
	e := c.entries[i]
	if e.hadFirst && !token.Repeat { // A request has only one first attempt, so the sender has given two requests the same number.
		reply(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "an earlier request had the sending.request %d, so this one was not carried out; give each a random number of its own", token.Request)))
		return false
	}
	e.hadFirst = e.hadFirst || !token.Repeat
	if e.response != nil {
		reply(e.response)
	} else {
		e.waiting = append(e.waiting, reply)
	}
	return true
}

func (c *Cache) finish(e *entry, response *pb.Message) {
	for _, reply := range e.waiting {
		reply(response)
	}
	e.waiting, e.response, e.size = nil, response, max(minEntryBytes, response.SizeVT())
	if pb.FailoverOf(response.Err()) != pb.NoFailover { // The response asks for another attempt, which must be carried out.
		c.entries = slices.DeleteFunc(c.entries, func(other *entry) bool { return other == e })
	}
	c.evict()
}

func (c *Cache) evict() {
	free := maxCacheBytes
	for i, e := range slices.Backward(c.entries) {
		if free -= e.size; free < 0 {
			c.entries = slices.Delete(c.entries, 0, i+1)
			return
		}
	}
}
