package monitor

import (
	"maps"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/journal"
)

const (
	// settleTime is how long a new monitor hears reports before it acts, so that
	// it adopts the replicas that are running instead of doubling them.
	settleTime = 300 * time.Millisecond

	eventBudget    = 4 << 20 // Bytes.
	entryWeight    = 200     // About what an event or a line of output costs besides its text.
	departuresKept = 4096
)

// peer is a connection to a member. Send encodes its message before it returns.
type peer interface{ Send(*pb.Message) }

// core is the monitor's picture of the cluster, and what it does about it.
type core struct {
	self             *pb.Member
	heartbeatTimeout time.Duration
	log              logrus.FieldLogger
	started, now     time.Time

	members  []*memberRecord // In the order that they joined.
	byPeer   map[peer]*memberRecord
	departed *lru.Cache[uint64, *pb.Departure] // By incarnation.

	functions map[string]*function
	loaded    bool                 // Storage has listed its functions.
	routes    map[string]*pb.Route // As schedulers last heard them.

	requests    map[uint64]*request
	lastRequest uint64
	events      *journal.Journal[*pb.Event]
}

// request is one that a member has yet to answer.
type request struct {
	to *memberRecord
	// done gets the response or, if the member departs first, one that says so.
	done    func(response *pb.Message)
	message *pb.Message
	// repeatAt is when to send it again, or zero for never.
	repeatAt time.Time
}

func newCore(self *pb.Member, heartbeatTimeout time.Duration, log logrus.FieldLogger, now time.Time) *core {
	departed, _ := lru.New[uint64, *pb.Departure](departuresKept) // Fails only for a size under 1.
	return &core{
		self:             self,
		heartbeatTimeout: heartbeatTimeout,
		log:              log,
		started:          now,
		now:              now,
		byPeer:           map[peer]*memberRecord{},
		departed:         departed,
		functions:        map[string]*function{},
		routes:           map[string]*pb.Route{},
		requests:         map[uint64]*request{},
		events:           journal.New(eventBudget, func(e *pb.Event) int { return entryWeight + len(e.Reason) }),
	}
}

// advance sets the time for the inputs that follow.
func (c *core) advance(now time.Time) {
	// If the monitor itself was frozen, the silence is its own and not the members'.
	if gap := now.Sub(c.now); gap > 2*longestSleep {
		for _, m := range c.members {
			m.lastReport = m.lastReport.Add(gap)
		}
	}
	c.now = now
}

// handle takes one message, and reports false if it is not one for a monitor.
func (c *core) handle(from peer, m *pb.Message) bool {
	reply := func(response *pb.Message) {
		response.Id = m.Id
		from.Send(response)
	}
	switch body := m.Body.(type) {
	case *pb.Message_Report:
		c.report(from, body.Report)
	case *pb.Message_Output:
		c.output(body.Output)
	case *pb.Message_Response:
		if r := c.requests[m.Id]; r != nil && r.to.peer == from {
			delete(c.requests, m.Id)
			r.done(m)
		}
	case *pb.Message_Deploy:
		c.deploy(body.Deploy.GetFunction(), reply)
	case *pb.Message_DeleteFunction:
		c.delete(body.DeleteFunction.Name, reply)
	case *pb.Message_GetStatus:
		reply(pb.Answer(0, &pb.GenericResponse_Status{Status: c.status()}))
	case *pb.Message_GetEvents:
		events, _ := c.events.After(0)
		reply(pb.Answer(0, &pb.GenericResponse_Events{Events: &pb.EventList{Events: events}}))
	case *pb.Message_GetLogs:
		reply(c.logs(body.GetLogs))
	default:
		return false
	}
	return true
}

// act does what the inputs so far and the time call for.
func (c *core) act() {
	c.dropSilentMembers()
	c.repeatRequests()
	if c.settled() {
		c.expirePins()
		c.plan()
		c.publishRoutes()
	}
}

// sleep is how long the core can wait if no message comes.
func (c *core) sleep() time.Duration {
	sleep := longestSleep
	until := func(deadline time.Time) {
		if deadline.After(c.now) {
			sleep = min(sleep, deadline.Sub(c.now))
		}
	}
	until(c.started.Add(settleTime))
	for _, m := range c.members {
		until(m.lastReport.Add(c.heartbeatTimeout))
	}
	return sleep
}

// settled reports whether the picture is whole enough to act on.
func (c *core) settled() bool {
	if c.loaded && len(c.functions) == 0 {
		c.started = time.Time{} // No function, so no replica to wait for.
	}
	return c.loaded && c.now.Sub(c.started) >= settleTime
}

func (c *core) request(to *memberRecord, m *pb.Message, done func(response *pb.Message)) *request {
	c.lastRequest++
	m.Id = c.lastRequest
	r := &request{to: to, done: done, message: m}
	c.requests[m.Id] = r
	to.peer.Send(m)
	return r
}

// failRequests ends, in the order sent, what a departed member had not answered.
func (c *core) failRequests(to *memberRecord, err error) {
	for _, id := range slices.Sorted(maps.Keys(c.requests)) {
		if r := c.requests[id]; r.to == to {
			delete(c.requests, id)
			r.done(pb.Respond(id, err))
		}
	}
}

func (c *core) record(event *pb.Event) *pb.Event {
	event.Time = timestamppb.New(c.now)
	c.events.Add(event)
	c.log.WithFields(logrus.Fields{"function": event.Function, "node": event.Member, "reason": event.Reason}).Info(event.Kind)
	return event
}
