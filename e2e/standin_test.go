package e2e

import (
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/cluster/member"
	"github.com/hotpin/hotpin/internal/host/shutdown"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// standInRun is how long a stand-in says that each call ran.
const standInRun = time.Millisecond

// standIn is an executor with no processes. It has a real one's link to the monitor and a port of
// its own; its replicas load at once, and return their arguments.
type standIn struct {
	link   *member.Link
	model  *pb.Resources
	pinned *atomic.Int64 // Replicas, on all the stand-ins together.
	asked  atomic.Bool   // A scheduler has asked it for credit.

	mu      sync.Mutex
	threads []*standInReplica // Nil where free.
}

type standInReplica struct {
	*pb.PinFunction
	state    pb.ReplicaState
	lastCall time.Time
	calls    uint64 // Since the last report.
}

// realResources returns what a real executor reports of itself once a function has run there.
func realResources(t testing.TB) (resources *pb.Resources) {
	c := newCluster(t)
	c.up()
	c.deploy("echo", "--min-replicas=1")
	c.await("a forecast", func() bool {
		call[int](c, "echo", 1)
		resources = c.resources()
		return len(resources.GetForecasts()) > 0 && resources.Forecasts[0].Durations != nil
	})
	c.hotpin("down")
	return resources
}

// joinStandIns starts stand-ins that last as long as the test, and counts their replicas.
func (c *cluster) joinStandIns(count, threads int) (all []*standIn, pinned *atomic.Int64) {
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	network, err := transport.New(c.file.Token, silent)
	require.NoError(c.t, err)
	var running sync.WaitGroup
	c.t.Cleanup(func() {
		network.Close()
		running.Wait()
	})

	model, pinned := realResources(c.t), new(atomic.Int64)
	for n := range count {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(c.t, err)
		address := transport.BoundAddress(transport.Plain, listener).String()
		ctx, stop := shutdown.New(c.t.Context(), 0)
		s := &standIn{model: model, pinned: pinned, threads: make([]*standInReplica, threads)}
		s.link = member.NewLink(member.Config{
			Name: fmt.Sprint("stand-in-", n), Network: network, Listener: listener, Mechanism: transport.Plain,
			Advertise: func(m *pb.Member) { m.Address = address }, Monitors: c.file.Monitors, Log: silent, Drain: stop,
		}, member.Tier{Tier: pb.Executor, Report: s.report, Handle: s.handleControl})
		require.NoError(c.t, s.link.Serve(transport.Handler{Message: s.handleCalls}), "each takes 13 files; see ulimit -Hn")
		running.Go(func() { assert.NoError(c.t, s.link.Run(ctx, func() {})) })
		all = append(all, s)
		time.Sleep(member.ReportInterval / time.Duration(count)) // Real executors' heartbeats are not in step.
	}
	return all, pinned
}

func (s *standIn) report(report *pb.Report) {
	resources := proto.CloneOf(s.model)
	forecast := resources.Forecasts[0]
	resources.Forecasts = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	report.Node = &pb.NodeStatus{Resources: resources, Cpus: uint32(len(s.threads)), CpuUtilization: 0.1, AvailableMemory: 16 << 30}
	for id, r := range s.threads {
		thread := &pb.ThreadStatus{Id: uint32(id), Kind: pb.CPU}
		report.Node.Threads = append(report.Node.Threads, thread)
		if r == nil {
			continue
		}
		thread.Replica = r.status()
		thread.Utilization = float64(thread.Replica.Busy.AsDuration()) / float64(member.ReportInterval)
		if name := r.Function.Name; !slices.ContainsFunc(resources.Forecasts, func(f *pb.Forecast) bool { return f.Function == name }) {
			resources.Forecasts = append(resources.Forecasts, &pb.Forecast{Function: name, Cpus: forecast.Cpus, Durations: forecast.Durations, Source: forecast.Source})
		}
	}
}

func (r *standInReplica) status() *pb.ReplicaStatus {
	f := r.Function
	status := &pb.ReplicaStatus{Id: r.Replica, Function: f.Name, Version: f.Version, DeployId: f.DeployId, State: r.state, Reservation: r.Reservation,
		Pid: 100_000 + r.Thread, StartWait: durationpb.New(0)}
	if r.state == pb.ReplicaReady {
		status.Idle, status.Memory = durationpb.New(time.Since(r.lastCall)), 10<<20
	}
	if r.calls > 0 {
		busy := durationpb.New(time.Duration(r.calls) * standInRun)
		status.Completions, status.RunTime, status.Busy, status.Cpu, status.CpuWait = r.calls, busy, busy, busy, durationpb.New(0)
		r.calls = 0
	}
	return status
}

// handleControl sends as many reports as a real executor: one as a worker starts or ends, and one before each answer.
func (s *standIn) handleControl(monitor *transport.Peer, m *pb.Message) {
	var err error
	switch body := m.Body.(type) {
	case *pb.Message_Pin:
		if err = s.pin(body.Pin); err == nil {
			s.link.Report()
			s.with(body.Pin.Replica, func(r *standInReplica) { r.state, r.lastCall = pb.ReplicaReady, time.Now() })
			defer s.pinned.Add(1)
		}
	case *pb.Message_Unpin:
		if s.with(body.Unpin.Replica, func(r *standInReplica) { s.threads[r.Thread] = nil }) {
			s.link.Report()
			defer s.pinned.Add(-1)
		}
	default:
		return
	}
	s.link.Report()
	monitor.Send(pb.Respond(m.Id, err))
}

func (s *standIn) pin(pin *pb.PinFunction) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if int(pin.Thread) >= len(s.threads) || s.threads[pin.Thread] != nil {
		return pb.Errorf(pb.ErrNoCapacity, "thread %d is not free", pin.Thread)
	}
	s.threads[pin.Thread] = &standInReplica{PinFunction: pin, state: pb.ReplicaStarting}
	return nil
}

// with changes a replica, and reports whether it is here.
func (s *standIn) with(id uint64, change func(*standInReplica)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.threads, func(r *standInReplica) bool { return r != nil && r.Replica == id })
	if i >= 0 {
		change(s.threads[i])
	}
	return i >= 0
}

func (s *standIn) handleCalls(scheduler *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_CreditRequest:
		if s.asked.Store(true); body.CreditRequest.Backlog {
			scheduler.Send(&pb.Message{Body: &pb.Message_Credit{Credit: &pb.Credit{Replica: body.CreditRequest.Replica, Window: 1}}})
		}
	case *pb.Message_Call:
		if s.with(body.Call.Replica, func(r *standInReplica) { r.calls, r.lastCall = r.calls+1, time.Now() }) {
			scheduler.Send(pb.Succeed(m.Id, m.Values...))
		} else {
			scheduler.Send(pb.Respond(m.Id, pb.Errorf(pb.ErrNotFound, "the call went to a stand-in that does not have its replica")))
		}
	}
}

// freeze stops its reports, and leaves its connections open.
func (s *standIn) freeze() (thaw func()) {
	s.mu.Lock()
	return s.mu.Unlock
}
