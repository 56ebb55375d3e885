package monitor

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

func (c *core) explain(name string) *pb.Message {
	f := c.functions[name]
	if f == nil {
		return pb.Respond(0, c.notFound(name))
	}
	live, demand := c.liveReplicas(), c.totalDemand()
	explanation := &pb.Explanation{Function: name, Policy: c.policy.Name()}
	if dag := f.shown().Dag; dag == nil {
		explanation = c.explainFunction(f, live, demand[name])
	} else {
		explanation.Measured = describeBacklog(demand[name])
	}
	for _, step := range f.shown().Dag.Functions() {
		if g := c.functions[step]; g != nil {
			explanation.Steps = append(explanation.Steps, c.explainFunction(g, live, demand[step]))
		}
	}
	return pb.Answer(0, &pb.GenericResponse_Explanation{Explanation: explanation})
}

// describeBacklog returns a fact about the jobs in storage, if there are any.
func describeBacklog(demand *pb.Demand) []string {
	jobs := int(demand.GetStored())
	if jobs == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s waiting, the oldest for %s", english.Plural(jobs, "job is", "jobs are"), policy.Round(oldestJob(demand)))}
}

func (c *core) explainFunction(f *function, live map[*version][]*replica, demand *pb.Demand) *pb.Explanation {
	v := f.shown()
	snapshot := c.snapshot(f, v, live[v], demand)
	told := c.policy.Explain(snapshot, c.now)
	e := &pb.Explanation{
		Function: f.name,
		Policy:   c.policy.Name(),
		Measured: append(describeBacklog(demand), f.learned.Measured(c.now)...),
		Replicas: uint32(len(live[v])),
		Wanted:   uint32(told.Replicas),
		Reason:   told.Why,
		Next:     told.Next,
	}
	if v.profile.Known() {
		e.Measured = append(e.Measured, map[bool]string{true: "calls mostly compute", false: "calls mostly wait"}[v.profile.CPUBound()])
	}
	if v.memory > 0 {
		e.Measured = append(e.Measured, "a replica holds "+humanize.IBytes(v.memory))
	}
	unbounded := snapshot
	unbounded.Max = 0
	switch more := c.policy.Decide(unbounded, c.now).Replicas; {
	case v.rejected:
		e.Wanted, e.Reason, e.Limit, e.Next = 0, "its deploy failed", v.failure.Headline(), "nothing starts until it is deployed again"
	case v.failure != nil && demand.GetQueued() > 0:
		e.Limit, e.Next = v.failure.Headline(), "its jobs wait until it loads, and it is being tried again now"
		if wait := v.retryAt.Sub(c.now); wait > 0 {
			e.Next = fmt.Sprintf("its jobs wait until it loads, and it is tried again in %s", policy.Round(wait))
		}
		e.Wanted, e.Reason = 1, "one replica at a time finds out whether it loads again"
	case v.failure != nil:
		e.Limit, e.Next = v.failure.Headline(), "it is tried again, at the latest when it is called"
	case v.held != "":
		e.Limit = v.held
	case told.Replicas > len(live[v]):
		e.Limit = "it waits for a replica that is leaving to give up its place"
	case more > told.Replicas && demand.GetStored() > 0: // One decision provides for only part of a long backlog, so its number would mislead.
		e.Limit = fmt.Sprintf("max_replicas is %d, and its jobs could use more", snapshot.Max)
	case more > told.Replicas:
		e.Limit = fmt.Sprintf("max_replicas is %d, and it would take %d", snapshot.Max, more)
	}
	if f.deploying != nil {
		e.Next = fmt.Sprintf("version %d takes the calls once it has loaded", f.deploying.Version)
	}
	return e
}
