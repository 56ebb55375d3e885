package monitor

import (
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/history"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/provision"
	"github.com/hotpin/hotpin/monitor/reconcile"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// settleTime is how long a new leader hears reports before it acts, so that it adopts the running replicas instead of doubling them.
const settleTime = 300 * time.Millisecond

// leader holds the parts that a monitor has only while it leads. Each term begins with new ones.
type leader struct {
	members *membership.Table
	history *history.History
	drop    func(*membership.Member, *pb.Departure)
	log     logrus.FieldLogger
	now     func() time.Time

	announcer *membership.Announcer
	drains    *membership.Drains
	catalog   *catalog.Catalog
	deployer  *catalog.Deployer
	replicas  *replicas.Table
	pools     *provision.Provisioner
	planner   *reconcile.Planner
	router    *reconcile.Router

	began       time.Time
	ready       bool      // True once the leader knows of every function, node and replica.
	pausedUntil time.Time // When a leader that was frozen acts again.
	responses   idempotency.Cache
	rotations   []rotation
	unanswered  map[*pb.Message]func(*pb.Message) // Clients' requests, and the function that answers each.
}

func newLeader(s settings, members *membership.Table, h *history.History, pinTimes *pb.CallStats, drop func(*membership.Member, *pb.Departure)) *leader {
	l := &leader{members: members, history: h, drop: drop, log: s.log, now: s.now, began: s.now(), unanswered: map[*pb.Message]func(*pb.Message){}}
	l.announcer = membership.NewAnnouncer(members, h)
	l.drains = membership.NewDrains(members, h.Record, s.drainSelf)
	l.catalog = catalog.New(members, s.policy, s.log, s.now)
	l.deployer = catalog.NewDeployer(l.catalog, l, h.Record)
	l.replicas = replicas.NewTable(l.catalog, l.deployer, h.Record, pinTimes, s.now)
	l.pools = provision.New(provision.Config{
		Pools: s.pools, Spawn: s.spawn, Members: members, Drains: l.drains, Replicas: l.replicas, Record: h.Record, Log: s.log, Now: s.now,
	})
	l.planner = reconcile.NewPlanner(members, l.deployer, l.replicas, l.pools, h.Record)
	l.router = reconcile.NewRouter(members, l.catalog, l.replicas)
	for _, executor := range members.OfTier(pb.Executor) {
		l.replicas.Update(executor, executor.Report)
	}
	return l
}

// isReady reports whether l is a leader that can answer clients. It may be called on nil.
func (l *leader) isReady() bool { return l != nil && l.ready }

// stop ends the term, and sends the clients that wait for an answer to the next leader.
func (l *leader) stop() {
	deposed := pb.RetryElsewhere(pb.FailoverMayRepeat, "%s stopped leading before it could answer; try again", l.members.Self.Name)
	for _, reply := range l.unanswered {
		reply(pb.Respond(0, deposed))
	}
	l.pools.Stop()
}

// takeReport acts on a member's latest report. The previous report is nil if the member has just joined.
func (l *leader) takeReport(m *membership.Member, previous *pb.Report) {
	l.announcer.Update(m, previous)
	l.drains.Update(m, previous)
	if previous == nil {
		l.catalog.RestartPeriods()
	}
	switch {
	case m.Tier == pb.Executor:
		l.replicas.Update(m, previous)
	case m.Tier == pb.Scheduler:
		l.catalog.NoteDemand(m.Report.Demand)
		l.catalog.NoteOutcomes(m.Report.CallStats)
	case m.Tier == pb.Storage && previous == nil:
		l.catalog.StorageReturned()
	}
}

// releaseMember announces a departure, has the member's replicas replaced, and answers those who wait for its drain.
func (l *leader) releaseMember(m *membership.Member, departure *pb.Departure) {
	l.announcer.Departed(m, departure)
	if m.Tier == pb.Executor {
		l.replicas.Remove(m)
	}
	l.catalog.RestartPeriods() // Calls that were counted with this member are not comparable with those counted without it.
	l.drains.Departed(m, departure)
}

// thaw keeps a leader that was frozen from judging anything by the time that has passed, until the members have reported again.
func (l *leader) thaw(frozen time.Duration) {
	l.replicas.ExtendPins(frozen)
	if frozen > membership.PartitionTimeout {
		l.pausedUntil = l.now().Add(membership.PartitionTimeout)
	}
}

// deadlines returns the times at which the leader has work to do even if no message comes.
func (l *leader) deadlines() []time.Time {
	return []time.Time{l.began.Add(settleTime), l.pausedUntil, l.pools.NextStep()}
}

// step makes all the leader's decisions, and acts on them.
func (l *leader) step() {
	now := l.now()
	if now.Before(l.pausedUntil) {
		return
	}
	l.announcer.Step()
	if l.ready = l.ready || l.knowsCluster(); !l.ready {
		return
	}
	l.replicas.ExpirePins()
	l.deployer.DeleteAbandoned()
	active := l.activeFunctions()
	l.planner.Plan(active, now)
	l.pools.Step()
	reconcile.Evacuate(l.members, l.replicas, l.drop, now)
	l.router.Publish(active, now)
	l.finishRotations()
	for _, f := range active {
		f.MarkIdle(now)
	}
	l.catalog.SaveProfiles()
}

// knowsCluster reports whether a new leader knows of every function, node and replica.
// With no functions there are no replicas to wait for.
func (l *leader) knowsCluster() bool {
	return l.catalog.Listed() && l.pools.Loaded() &&
		(len(l.catalog.All()) == 0 || (!l.members.ExecutorPending() && l.now().Sub(l.began) >= settleTime))
}

// activeFunctions returns the functions that a plan has to look at. One that has a replica or a call is never idle.
func (l *leader) activeFunctions() []*catalog.Function {
	for r := range l.replicas.All() {
		l.replicas.FunctionOf(r).MarkDirty()
	}
	for _, m := range l.members.All() {
		for _, d := range m.Report.Demand {
			l.catalog.Get(d.Function).MarkDirty()
		}
	}
	return l.catalog.Active()
}

// PublishRoutes implements [catalog.Cluster].
func (l *leader) PublishRoutes() { l.router.Publish(l.activeFunctions(), l.now()) }

// Warnings implements [catalog.Cluster].
func (l *leader) Warnings(v *catalog.Version) []string { return l.planner.Warnings(v) }

// serve takes a client's request, which a scheduler has passed on.
func (l *leader) serve(from membership.Peer, request *pb.Message) {
	reply := func(response *pb.Message) {
		delete(l.unanswered, request)
		response.Id = request.Id
		from.Send(response)
	}
	if !pb.KindOf(request).Cached {
		reply(l.query(request))
		return
	}
	l.unanswered[request] = reply
	if idempotency.MustPersist(request.Sending) {
		reply = l.afterPersisting(request.Sending, reply)
	}
	duplicate := l.responses.Do(request.Sending, reply, func(reply func(*pb.Message)) { l.change(request, reply) })
	if duplicate {
		l.log.Info("a request came again, and gets the same answer")
	}
}

// afterPersisting returns a reply that holds back a success until storage has recorded the token. The next leader will not
// have this one's responses. Only storage can then keep a thawed scheduler's first attempt from undoing a later change.
func (l *leader) afterPersisting(token *pb.Sending, reply func(*pb.Message)) func(*pb.Message) {
	return func(response *pb.Message) {
		if response.Err() != nil {
			reply(response)
			return
		}
		l.catalog.PersistToken(token, func() { reply(response) }) // The change has been made, whatever storage answers.
	}
}

func (l *leader) change(request *pb.Message, reply func(*pb.Message)) {
	switch body := request.Body.(type) {
	case *pb.Message_Deploy:
		l.deployer.Deploy(body.Deploy, request.Sending, reply)
	case *pb.Message_Promote:
		l.deployer.Promote(body.Promote.Name, request.Sending, reply)
	case *pb.Message_Rollback:
		l.deployer.Rollback(body.Rollback, reply)
	case *pb.Message_DeleteFunction:
		l.deployer.Delete(body.DeleteFunction.Name, "a client asked", request.Sending, reply)
	case *pb.Message_SetSecret:
		l.setSecret(body.SetSecret, request.Sending, reply)
	case *pb.Message_DeleteSecret:
		l.deployer.DeleteSecret(body.DeleteSecret.Name, request.Sending, reply)
	case *pb.Message_Drain:
		l.drains.Serve(body.Drain, reply)
	case *pb.Message_ChangeNodes:
		l.pools.Change(body.ChangeNodes, reply)
	}
}
