package monitor

import pb "github.com/hotpin/hotpin/messages"

// outcome is how a client's change ended, or who waits to hear.
type outcome struct {
	response *pb.Message
	waiting  []func(*pb.Message)
	hadFirst bool // A sending that is not a repeat has come.
}

// once makes a change for whichever sending of a request comes first, and gives its answer to them all.
// A second comes when a scheduler died before it could pass the answer on, or was only frozen and has thawed.
func (c *core) once(sending *pb.Sending, reply func(*pb.Message), change func(reply func(*pb.Message))) {
	if sending.GetRequest() == 0 {
		change(reply)
		return
	}
	o, known := c.outcomes.Get(sending.Request)
	if !known {
		o = &outcome{waiting: []func(*pb.Message){reply}, hadFirst: !sending.Repeat}
		c.outcomes.Add(sending.Request, o)
		change(o.end)
		return
	}
	if o.hadFirst && !sending.Repeat {
		reply(pb.Respond(0, pb.Errorf(pb.ErrInvalid, "an earlier request had the sending.request %d, so this one was not carried out; give each a random number of its own", sending.Request)))
		return
	}
	c.log.Info("a request came again, and gets the same answer")
	o.waiting, o.hadFirst = append(o.waiting, reply), o.hadFirst || !sending.Repeat
	if o.response != nil {
		o.end(o.response)
	}
}

func (o *outcome) end(response *pb.Message) {
	for _, reply := range o.waiting {
		reply(response)
	}
	o.response, o.waiting = response, nil
}
