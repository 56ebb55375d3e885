package monitor

import (
	"context"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sirupsen/logrus"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/activity"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/journal"
)

const (
	// settleTime is how long a new leader hears reports before it acts, so that
	// it adopts the replicas that are running instead of doubling them.
	settleTime = 300 * time.Millisecond
	// namesKept bounds what is remembered of departed members, and the functions whose output is.
	namesKept = 4096
)

// peer is a connection to a member. Send encodes its message before it returns.
type peer interface{ Send(*pb.Message) }

// core is the monitor's picture of the cluster, and what it does about it.
type core struct {
	self             *pb.Member
	heartbeatTimeout time.Duration
	policy           policy.Policy
	leave            func() // Makes this monitor drain.
	log              logrus.FieldLogger
	now              time.Time

	members   []*memberRecord // In the order that they joined.
	byPeer    map[peer]*memberRecord
	lastHeard time.Time                         // From any member.
	missing   *lru.Cache[uint64, absence]       // Gone, and not yet announced. By incarnation, as is departed.
	departed  *lru.Cache[uint64, *pb.Departure] // Announced.

	unanswered  map[*pb.Message]func(*pb.Message) // Clients' requests.
	requests    map[uint64]*request
	lastRequest uint64
	events      *journal.Journal[*pb.Event]
	outputs     *lru.Cache[string, *journal.Journal[*pb.LogLine]]
	activity    activity.Book
	counts      counts

	pools Pools
	// spawn runs work on another goroutine, and then what that returns on the core's.
	spawn func(timeout time.Duration, work func(context.Context) (then func())) (cancel func())

	candidacy
	reign
}

// reign is what a monitor knows only while it leads. A standby has the zero value.
type reign struct {
	epoch     uint64
	began     time.Time
	settled   bool // Its picture has become whole enough to act on.
	checkedAt time.Time
	// idleUntil is when a leader that was frozen acts again.
	idleUntil time.Time
	// storageLeft is true if the last storage member to depart did so on purpose.
	storageLeft bool
	// reportLate says that some member's was overdue at the latest plan. Every function's snapshot needs to know.
	reportLate bool

	functions map[string]*function
	sorted    []*function // By name.
	removed   []string    // Since schedulers last heard.
	catalog   catalog
	unsaved   []*function // Those of which more has been learned than is stored, in order.

	holdsCheckedAt time.Time

	outcomes []*outcome // Of clients' latest changes, oldest first.

	fleet
}

func newCore(self *pb.Member, heartbeatTimeout time.Duration, scaling policy.Policy, leave func(), log logrus.FieldLogger, now time.Time) *core {
	return &core{
		self:             self,
		heartbeatTimeout: heartbeatTimeout,
		policy:           scaling,
		leave:            leave,
		log:              log,
		now:              now,
		byPeer:           map[peer]*memberRecord{},
		missing:          newMemory[uint64, absence](),
		departed:         newMemory[uint64, *pb.Departure](),
		unanswered:       map[*pb.Message]func(*pb.Message){},
		requests:         map[uint64]*request{},
		events:           newEvents(),
		counts:           newCounts(),
		outputs:          newMemory[string, *journal.Journal[*pb.LogLine]](),
	}
}

func newMemory[K comparable, V any]() *lru.Cache[K, V] {
	memory, _ := lru.New[K, V](namesKept) // Fails only for a size under 1.
	return memory
}

// handle takes one message, and reports false if it is not one for a monitor.
func (c *core) handle(from peer, m *pb.Message) bool {
	switch body := m.Body.(type) {
	case *pb.Message_Report:
		c.report(from, body.Report)
	case *pb.Message_Output:
		c.output(body.Output)
	case *pb.Message_Response:
		c.takeResponse(from, m)
	case *pb.Message_Deploy, *pb.Message_Rollback, *pb.Message_DeleteFunction, *pb.Message_Drain, *pb.Message_GetStatus,
		*pb.Message_Explain, *pb.Message_GetActivity, *pb.Message_GetEvents, *pb.Message_GetLogs, *pb.Message_GetNodes, *pb.Message_ChangeNodes:
		c.unanswered[m] = func(response *pb.Message) {
			delete(c.unanswered, m)
			response.Id = m.Id
			from.Send(response)
		}
		c.serve(m, c.unanswered[m])
	default:
		return false
	}
	return true
}

// serve takes a client's request, as a scheduler has passed it on.
func (c *core) serve(m *pb.Message, reply func(*pb.Message)) {
	if !c.settled {
		reply(pb.Respond(0, pb.RetryElsewhere(pb.FailoverSafe, "no monitor is ready to lead: %s has yet to hear from storage and the executors; try again", c.self.Name)))
		return
	}
	switch body := m.Body.(type) {
	case *pb.Message_GetStatus:
		reply(pb.Answer(0, &pb.GenericResponse_Status{Status: c.status()}))
	case *pb.Message_Explain:
		reply(c.explain(body.Explain.Function))
	case *pb.Message_GetActivity:
		reply(c.activityOf(body.GetActivity.Function))
	case *pb.Message_GetEvents:
		reply(c.listEvents(body.GetEvents))
	case *pb.Message_GetLogs:
		reply(c.logs(body.GetLogs))
	case *pb.Message_GetNodes:
		reply(pb.Answer(0, &pb.GenericResponse_Nodes{Nodes: c.nodes.Status(c.now)}))
	default:
		c.once(m.Sending, reply, func(reply func(*pb.Message)) { c.serveChange(m, reply) })
	}
}

func (c *core) serveChange(m *pb.Message, reply func(*pb.Message)) {
	switch body := m.Body.(type) {
	case *pb.Message_Deploy:
		c.deploy(body.Deploy, m.Sending, reply)
	case *pb.Message_Rollback:
		c.rollback(body.Rollback, reply)
	case *pb.Message_DeleteFunction:
		c.delete(body.DeleteFunction.Name, "a client asked", m.Sending, reply)
	case *pb.Message_Drain:
		c.drain(body.Drain, reply)
	case *pb.Message_ChangeNodes:
		c.changeNodes(body.ChangeNodes, reply)
	}
}

// act does what the inputs so far and the time call for.
func (c *core) act() {
	c.dropSilentMembers()
	if !c.leading() || c.now.Before(c.idleUntil) {
		return
	}
	c.announceMissing()
	c.checkMembership()
	c.repeatRequests()
	if c.settled = c.settled || c.pictureIsWhole(); c.settled {
		c.expirePins()
		c.deleteAbandoned()
		awake := c.awakeFunctions()
		c.plan(awake)
		c.manageNodes()
		c.departThreads()
		c.publishRoutes(awake)
		c.letRest(awake)
		c.saveExperiences()
	}
}

// pictureIsWhole reports whether a new leader knows of every function, node and replica.
func (c *core) pictureIsWhole() bool {
	awaited := slices.ContainsFunc(c.missing.Values(), func(a absence) bool { return a.Member.Tier == pb.Executor })
	return c.catalog.listed && c.nodes != nil && (len(c.functions) == 0 || (!awaited && c.now.Sub(c.began) >= settleTime))
}

// sleep is how long the core can wait if no message comes.
func (c *core) sleep() time.Duration {
	sleep := longestSleep
	until := func(deadline time.Time) {
		if deadline.After(c.now) {
			sleep = min(sleep, deadline.Sub(c.now))
		}
	}
	until(c.began.Add(settleTime))
	until(c.idleUntil)
	until(c.nextStep)
	for _, m := range c.members {
		until(m.lastReport.Add(c.heartbeatTimeout))
	}
	return sleep
}
