package monitor

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/history/activity"
	"github.com/hotpin/hotpin/monitor/reconcile"
)

// query answers a request that changes nothing.
func (l *leader) query(request *pb.Message) *pb.Message {
	about := func(name string, answer func(*catalog.Function) *pb.Message) *pb.Message {
		if f := l.catalog.Get(name); f != nil {
			return answer(f)
		}
		return pb.Respond(0, l.catalog.NotFound(name))
	}
	switch body := request.Body.(type) {
	case *pb.Message_GetStatus:
		return pb.Answer(0, &pb.GenericResponse_Status{Status: l.status()})
	case *pb.Message_GetEvents:
		return pb.Answer(0, &pb.GenericResponse_Events{Events: l.history.List(body.GetEvents)})
	case *pb.Message_GetNodes:
		return pb.Answer(0, &pb.GenericResponse_Nodes{Nodes: l.pools.Status()})
	case *pb.Message_ListSecrets:
		return pb.Answer(0, &pb.GenericResponse_Secrets{Secrets: l.listSecrets()})
	case *pb.Message_Explain:
		return about(body.Explain.Function, l.explain)
	case *pb.Message_ListVersions:
		return about(body.ListVersions.Name, func(f *catalog.Function) *pb.Message {
			return pb.Answer(0, &pb.GenericResponse_Functions{Functions: &pb.FunctionList{Functions: f.Versions()}})
		})
	case *pb.Message_GetActivity:
		return about(body.GetActivity.Function, l.activity)
	case *pb.Message_GetLogs:
		return about(body.GetLogs.Function, func(f *catalog.Function) *pb.Message {
			page := &pb.LogPage{LastVersion: f.LastVersion()}
			page.Lines, page.Cursor = l.history.Output(f.Name, body.GetLogs.After)
			return pb.Answer(0, &pb.GenericResponse_Logs{Logs: page})
		})
	}
	return pb.Respond(0, pb.Errorf(pb.ErrInvalid, "a monitor cannot answer a %T", request.Body))
}

func (l *leader) explain(f *catalog.Function) *pb.Message {
	explanation := l.planner.Explain(f, l.now())
	for _, name := range f.Shown().Spec.Dag.Functions() {
		if step := l.catalog.Get(name); step != nil {
			explanation.Steps = append(explanation.Steps, l.planner.Explain(step, l.now()))
		}
	}
	return pb.Answer(0, &pb.GenericResponse_Explanation{Explanation: explanation})
}

func (l *leader) activity(f *catalog.Function) *pb.Message {
	recent := l.history.Activity.Of(f.Name)
	recent.Dag = proto.CloneOf(f.Shown().Spec.Dag)
	for _, step := range recent.Dag.GetSteps() {
		for _, input := range step.Inputs {
			if input.GetJson() != "" || input.GetPickle() != nil { // A constant may be large, or a secret.
				input.Source = nil
			}
		}
	}
	return pb.Answer(0, &pb.GenericResponse_Activity{Activity: recent})
}

// levels returns each function's present load. It goes by the reports alone, because a standby has nothing else.
func (c *core) levels() map[string]activity.Level {
	levels := map[string]activity.Level{}
	for function, demand := range c.members.Demand() {
		queued, running := demand.Calls()
		levels[function] = activity.Level{Queued: queued, Running: running, OldestJobSeconds: float32(reconcile.OldestJob(demand).Seconds())}
	}
	for _, m := range c.members.All() {
		for _, t := range m.Report.Node.GetThreads() {
			if r := t.Replica; r.GetState() == pb.ReplicaReady {
				level := levels[r.Function]
				level.Replicas++
				levels[r.Function] = level
			}
		}
	}
	return levels
}
