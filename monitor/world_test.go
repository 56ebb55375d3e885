package monitor

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

// tick is how often the members of a world report.
const tick = 100 * time.Millisecond

var adaptive = policy.Adaptive{Price: policy.DefaultPrice}

// world drives the core in virtual time, with the test playing every member.
type world struct {
	core     *core
	now      time.Time
	t        testing.TB
	fakes    []*fake
	storage  *fake
	lease    *pb.Lease
	stored   []*pb.Function
	secrets  []*pb.Secret
	learned  map[string]*pb.LearnedProfile
	left     bool
	listings int // How often storage has been asked for its functions.
}

// fake is a member that the test plays.
type fake struct {
	w      *world
	report *pb.Report
	inbox  []*pb.Message
	silent bool
}

func (f *fake) Send(m *pb.Message) { f.inbox = append(f.inbox, proto.CloneOf(m)) }

// newStandby returns a monitor whose storage, which holds a function f, says that another has the lease.
func newStandby(t testing.TB, options *pb.Options) *world {
	log := logrus.New()
	log.SetOutput(io.Discard)
	w := &world{t: t, now: time.Unix(1000, 0), lease: &pb.Lease{Leader: &pb.Member{Incarnation: 999}, Epoch: 1, Live: true}}
	w.core = newCore(&pb.Member{Name: "monitor", Tier: pb.Monitor, Incarnation: 1000}, settings{
		heartbeatTimeout: 3 * time.Second, policy: policy.Threshold{}, drainSelf: func() { w.left = true }, log: log, now: func() time.Time { return w.now },
	})
	w.stored = []*pb.Function{{Name: "f", Version: 1, DeployId: 1, Options: options}}
	w.storage = w.add("storage", pb.Storage, 0)
	return w
}

// newWorld returns such a monitor once it has taken over. It has the threshold policy.
func newWorld(t testing.TB, options *pb.Options) *world {
	return newStandby(t, options).takeOver(policy.Threshold{})
}

// takeOver frees the lease, so that the standby leads with a policy.
func (w *world) takeOver(p policy.Policy) *world {
	w.core.settings.policy, w.lease.Live = p, false
	w.storage.sendReport()
	require.True(w.t, w.leading())
	return w
}

// playStorage answers what a monitor asks of storage as a matter of routine.
func (f *fake) playStorage() {
	for _, m := range take(f, (*pb.Message).GetTakeLease) {
		ask, lease := m.GetTakeLease(), f.w.lease
		if ask.Ttl != nil && (!lease.Live || lease.Epoch == ask.VacatedEpoch) {
			lease.Leader, lease.Epoch, lease.Live = ask.Monitor, max(lease.Epoch, ask.HighestOtherEpoch)+1, true
		}
		f.say(pb.Answer(m.Id, &pb.GenericResponse_Lease{Lease: lease}))
	}
	for _, m := range take(f, (*pb.Message).GetGetRegistry) {
		f.say(pb.Answer(m.Id, &pb.GenericResponse_Registry{}))
	}
	for _, m := range take(f, (*pb.Message).GetListFunctions) {
		f.w.listings++
		f.say(pb.Answer(m.Id, &pb.GenericResponse_Functions{Functions: &pb.FunctionList{Functions: f.w.stored, Profiles: f.w.learned, Secrets: f.w.secrets}}))
	}
}

func (w *world) add(name string, tier pb.Tier, threads int) *fake {
	f := &fake{w: w, report: &pb.Report{
		Member:   &pb.Member{Name: name, Tier: tier, Incarnation: uint64(len(w.fakes) + 1)},
		State:    pb.MemberUp,
		Protocol: pb.Protocol,
		Node:     &pb.NodeStatus{Cpus: 64},
	}}
	for id := range threads {
		f.report.Node.Threads = append(f.report.Node.Threads, &pb.ThreadStatus{Id: uint32(id), Kind: pb.CPU})
	}
	w.fakes = append(w.fakes, f)
	f.sendReport()
	return f
}

func (w *world) pass(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		w.now = w.now.Add(tick)
		w.core.step()
		for _, f := range w.fakes {
			if !f.silent {
				f.sendReport()
			}
		}
	}
}

// say sends the monitor a message, and has it take a step.
func (f *fake) say(m *pb.Message) {
	f.w.core.handle(f, proto.CloneOf(m))
	f.w.core.step()
	if f.report.Member.Tier == pb.Storage {
		f.playStorage()
	}
}

func (f *fake) sendReport() { f.say(&pb.Message{Body: &pb.Message_Report{Report: f.report}}) }

// take removes and returns the messages of one kind that a member has been sent.
func take[Body any](f *fake, body func(*pb.Message) *Body) (taken []*pb.Message) {
	f.inbox = slices.DeleteFunc(f.inbox, func(m *pb.Message) bool {
		if body(m) != nil {
			taken = append(taken, m)
		}
		return body(m) != nil
	})
	return taken
}

func only[Body any](f *fake, body func(*pb.Message) *Body) *pb.Message {
	f.w.t.Helper()
	taken := take(f, body)
	require.Len(f.w.t, taken, 1)
	return taken[0]
}

func (f *fake) pins() []*pb.Message { return take(f, (*pb.Message).GetPin) }

// failLoads lets time pass, in which the executors fail to load each pin. It returns the pins' executors and times.
func (w *world) failLoads(d time.Duration) (executors []string, times []time.Time) {
	for end := w.now.Add(d); w.now.Before(end); w.pass(tick) {
		for _, f := range w.fakes {
			for _, pin := range f.pins() {
				executors, times = append(executors, f.report.Member.Name), append(times, w.now)
				f.say(pb.Respond(pin.Id, pb.Errorf(pb.ErrLoadFailed, "no weights")))
			}
		}
	}
	return executors, times
}

// vacate has an executor report that its first thread is free.
func (f *fake) vacate() {
	f.report.Node.Threads[0].Replica = nil
	f.sendReport()
}

// show has an executor report the replica of a pin.
func (f *fake) show(m *pb.Message, state pb.ReplicaState) *pb.ReplicaStatus {
	pin := m.GetPin()
	r := &pb.ReplicaStatus{Id: pin.Replica, Function: pin.Function.Name, DeployId: pin.Function.DeployId, SecretsRevision: pin.SecretsRevision, State: state}
	f.report.Node.Threads[pin.Thread].Replica = r
	f.sendReport()
	return r
}

// load has an executor report the replica of a pin as ready, and acknowledge the pin.
func (f *fake) load(pin *pb.Message) *pb.ReplicaStatus {
	r := f.show(pin, pb.ReplicaReady)
	f.say(pb.Succeed(pin.Id))
	return r
}

func deployOf(name string, options *pb.Options) *pb.Message {
	return &pb.Message{Id: 9, Body: &pb.Message_Deploy{Deploy: &pb.Deploy{Functions: []*pb.Function{{Name: name, File: "f.py", Symbol: "f", Options: options}}}}}
}

func (w *world) eventsOf(kind string) []*pb.Event {
	return slices.DeleteFunc(slices.Clone(w.core.history.Events()), func(e *pb.Event) bool { return e.Kind != kind })
}

func (w *world) leading() bool { return w.core.leader != nil }

func (w *world) epoch() uint64 { return w.core.election.Status().Epoch }

func (w *world) route(function string) *pb.Route { return w.core.leader.router.Published(function) }

func (w *world) status() *pb.FunctionSummary { return w.core.leader.status().Functions[0] }

func (w *world) explain() *pb.Explanation {
	return w.core.leader.explain(w.core.leader.catalog.Get("f")).GetResponse().GetExplanation()
}
