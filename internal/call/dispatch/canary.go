package dispatch

import (
	"math/rand/v2"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	"github.com/hotpin/hotpin/internal/cluster/canary"
	pb "github.com/hotpin/hotpin/messages"
)

// A canary is a second [function], with its own queue, replicas and meter. A call is given to one of the two when it is
// admitted. When the canary ends, or is held back because it fails, its calls move to the stable version.

// canaryPause is how long a sender gives no calls to a canary that it has seen fail. That is time enough for the leader
// to withdraw it. If the leader does not, because other senders' calls succeed, this one tries the canary again.
const canaryPause = 2 * time.Second

// split is what a function and its canary share.
type split struct {
	stable, canary *function
	trial          canary.Trial
	pausedUntil    time.Time
}

// canary returns the function's canary, or nil.
func (f *function) canary() *function {
	if f.split == nil {
		return nil
	}
	return f.split.canary
}

// versions yields the function, and then its canary if it has one.
func (f *function) versions(yield func(*function) bool) {
	if yield(f) && f.split != nil {
		yield(f.split.canary)
	}
}

// isHeldBack reports whether f is a canary that must be sent no call just now.
func (f *function) isHeldBack() bool {
	return f == f.canary() && (time.Now().Before(f.split.pausedUntil) || f.split.trial.HasEnough(f.running))
}

// versionFor returns the function or its canary, whichever is to take a call. The job is nil unless the call is one, or a step of one.
func (f *function) versionFor(request *pb.Call, job *job) *function {
	next := f.canary()
	if next == nil || next.isHeldBack() {
		return f
	}
	if !next.hasMethodOf(request) {
		return f
	}
	if !f.hasMethodOf(request) {
		return next
	}
	key := request.Key
	if key == "" && job != nil { // A job may go back to storage, and must not get a second draw.
		key = job.attempt.GetId()
	}
	if share := next.spec.CanaryShare; (key == "" && rand.Float64() < share) || (key != "" && canary.Takes(share, f.spec.Name, key)) {
		return next
	}
	return f
}

func (f *function) hasMethodOf(request *pb.Call) bool {
	_, method := pb.SplitTarget(request.Function)
	_, unknown := f.spec.FindMethod(method)
	return unknown == nil
}

// judge counts a version's calls in its canary's trial, if there is one.
func (r *router) judge(f *function, ended canary.Tally) {
	s := f.split
	if s == nil {
		return
	}
	figures := canary.Figures{Stable: ended}
	if f == s.canary {
		figures = canary.Figures{Canary: ended}
	}
	if _, failed := s.trial.Add(figures); failed {
		s.trial, s.pausedUntil = canary.Trial{}, time.Now().Add(canaryPause)
		r.monitor.ReportSoon()
	}
}

// tallyOf returns the tally of some calls that had one outcome. The failure is nil for a success.
func tallyOf(calls uint64, failure *pb.Error) canary.Tally {
	if callstats.Failed(failure) {
		return canary.Tally{Calls: calls, Errors: calls}
	}
	return canary.Tally{Calls: calls}
}

// divertQueued gives the stable version the calls that wait for a canary.
func (r *router) divertQueued(from *function) {
	stable := from.split.stable
	for l := range lanes {
		for _, c := range from.queue.calls[l].all {
			c.moveTo(stable)
		}
	}
	if stable.failure != nil || stable.route.Deadlock != nil {
		r.failQueued(stable, stable.cannotQueue)
	}
	r.sendQueued(stable)
}

// moveTo makes an open call another version's. It leaves the count of running calls to its caller.
func (c *call) moveTo(to *function) {
	from, size := c.function, pb.BufferedSize(c.args)
	c.function = to
	from.argumentBytes, to.argumentBytes = from.argumentBytes-size, to.argumentBytes+size
	if c.isJob() {
		from.jobs, to.jobs = from.jobs-1, to.jobs+1
	}
	if c.state == queued {
		from.queue.remove(c)
		to.queue.add(c)
	}
}

// endCanary gives a function its canary's calls and counts, unless a new route has the same canary. The route is nil for a delete.
func (d *Dispatcher) endCanary(f *function, route *pb.Route) {
	ended := f.canary()
	if ended == nil || ended.spec.DeployId == route.GetCanary().GetFunction().GetDeployId() {
		return
	}
	for _, c := range d.router.open {
		if c.function == ended {
			c.moveTo(f)
		}
	}
	for _, c := range d.router.running { // A call that was withdrawn is no longer open.
		if c.function == ended {
			c.function = f
		}
	}
	f.running, f.backlog.jobs = f.running+ended.running, f.backlog.jobs+ended.backlog.jobs
	f.meter.Absorb(&ended.meter)
	if ended.spec.DeployId == route.GetFunction().GetDeployId() { // It is promoted, and its replicas keep their credit and their keys.
		f.replicas, ended.replicas = ended.replicas, f.replicas
	}
	d.replicas.Route(f.spec.Name, &ended.replicas, nil)
	f.split, ended.split = nil, nil
}

// routeCanary applies the route of a function's canary, which may be nil.
func (d *Dispatcher) routeCanary(f *function, route *pb.Route) {
	if route == nil {
		return
	}
	if f.split == nil {
		next := &function{}
		f.split = &split{stable: f, canary: next}
		next.split = f.split
		f.recallLeases(anyReplica) // Their calls would all go to the stable version.
	}
	next := f.canary()
	next.route, next.spec = route, route.Function
	d.reroute(next, route.Replicas, nil)
}
