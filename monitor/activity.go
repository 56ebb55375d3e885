package monitor

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/activity"
)

// noteActivity takes in how a scheduler's calls have ended. Standbys do too, so that the history outlives its leader.
func (c *core) noteActivity(tallies []*pb.Tally) {
	for _, t := range tallies {
		if !c.settled || c.functions[t.Function] != nil {
			c.activity.Add(t)
		}
	}
	c.activity.Sample(c.now, c.levels)
}

// levels goes by the reports alone, which are all that a standby has.
func (c *core) levels() map[string]activity.Level {
	levels := map[string]activity.Level{}
	for function, demand := range c.totalDemand() {
		levels[function] = activity.Level{Queued: demand.Queued, Running: demand.Running, OldestJobSeconds: float32(oldestJob(demand).Seconds())}
	}
	for _, m := range c.members {
		for _, t := range m.node.GetThreads() {
			if r := t.Replica; r.GetState() == pb.ReplicaReady {
				level := levels[r.Function]
				level.Replicas++
				levels[r.Function] = level
			}
		}
	}
	return levels
}

func (c *core) activityOf(name string) *pb.Message {
	f := c.functions[name]
	if f == nil {
		return pb.Respond(0, c.notFound(name))
	}
	recent := c.activity.Of(name)
	recent.Dag = proto.CloneOf(f.shown().Dag)
	for _, step := range recent.Dag.GetSteps() {
		for _, input := range step.Inputs {
			if input.GetJson() != "" || input.GetPickle() != nil { // It may be large, or a secret.
				input.Source = nil
			}
		}
	}
	return pb.Answer(0, &pb.GenericResponse_Activity{Activity: recent})
}
