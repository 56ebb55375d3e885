package monitor

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// outcomeBytes bounds the answers that are remembered. It has room for that of the largest deploy.
	outcomeBytes = 32 << 20
	// leastOutcome is what a short answer counts for, so that there are never more than a few thousand.
	leastOutcome = 8 << 10
)

// outcome is how a client's change ended, or who waits to hear.
type outcome struct {
	request  uint64 // [pb.Sending]'s number.
	hadFirst bool   // A sending that is not a repeat has come.
	waiting  []func(*pb.Message)
	response *pb.Message
	size     int
}

// once makes a change for whichever sending of a request comes first, and gives its answer to them all.
// A second comes when a scheduler died before it could pass the answer on, or was only frozen and has thawed.
func (c *core) once(sending *pb.Sending, reply func(*pb.Message), change func(reply func(*pb.Message))) {
	if sending.GetRequest() == 0 {
		change(reply)
		return
	}
	if sending.Repeat {
		reply = c.afterStoringRepeat(sending, reply)
	}
	i := slices.IndexFunc(c.outcomes, func(o *outcome) bool { return o.request == sending.Request })
	if i < 0 {
		o := &outcome{request: sending.Request, hadFirst: !sending.Repeat, waiting: []func(*pb.Message){reply}}
		c.outcomes = append(c.outcomes, o)
		change(func(response *pb.Message) { c.conclude(o, response) })
		return
	}
	o := c.outcomes[i]
	if o.hadFirst && !sending.Repeat {
		reply(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "an earlier request had the sending.request %d, so this one was not carried out; give each a random number of its own", sending.Request)))
		return
	}
	c.log.Info("a request came again, and gets the same answer")
	if o.hadFirst = o.hadFirst || !sending.Repeat; o.response != nil {
		reply(o.response)
	} else {
		o.waiting = append(o.waiting, reply)
	}
}

// afterStoringRepeat holds a success back until storage has heard of the repeat, by a change of nothing. The next
// leader will not know this outcome, and storage is then all that keeps a thawed scheduler from undoing a later change.
func (c *core) afterStoringRepeat(sending *pb.Sending, reply func(*pb.Message)) func(*pb.Message) {
	return func(response *pb.Message) {
		if response.Err() != nil {
			reply(response)
			return
		}
		nothing := &pb.Message{Sending: sending, Body: &pb.Message_PutFunctions{PutFunctions: &pb.PutFunctions{}}}
		c.write(nil, nothing, func(*pb.Message) { reply(response) }) // The change is made, whatever storage says.
	}
}

func (c *core) conclude(o *outcome, response *pb.Message) {
	for _, reply := range o.waiting {
		reply(response)
	}
	o.waiting, o.response, o.size = nil, response, max(leastOutcome, response.SizeVT())
	if pb.FailoverOf(response.Err()) != pb.NoFailover { // It asks for another try.
		c.outcomes = slices.DeleteFunc(c.outcomes, func(other *outcome) bool { return other == o })
	}
	c.forgetOldOutcomes()
}

func (c *core) forgetOldOutcomes() {
	room := outcomeBytes
	for i, o := range slices.Backward(c.outcomes) {
		if room -= o.size; room < 0 {
			c.outcomes = slices.Delete(c.outcomes, 0, i+1)
			return
		}
	}
}
