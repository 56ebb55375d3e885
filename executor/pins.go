package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/launch"
	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/replica"
	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// handleMonitor acts on an order from the leader.
func (e *executor) handleMonitor(ctx context.Context, monitor *transport.Peer, m *pb.Message) {
	respond := func(err error) { monitor.Send(pb.Respond(m.Id, err)) }
	// The monitor acts on reports, so the answer to a pin or an unpin follows a report that shows its effect.
	acknowledge := func(err error) {
		e.link.Report()
		respond(err)
	}
	switch body := m.Body.(type) {
	case *pb.Message_Pin:
		e.pin(ctx, body.Pin, acknowledge)
	case *pb.Message_Unpin:
		e.unpin(e.threads.find(body.Unpin.Replica), (*replica.Replica).Unpin, acknowledge)
	case *pb.Message_DeleteFunction:
		e.launcher.FunctionDeleted(body.DeleteFunction.Name)
	case *pb.Message_DeleteSecret:
		e.launcher.SecretChanged(body.DeleteSecret.Name)
	case *pb.Message_DepartThread:
		e.departThread(ctx, body.DepartThread.Thread, respond)
	}
}

// pin takes a thread and starts a replica on it. It calls done once: when the
// pin is refused, when the replica is ready, or when it has failed and its thread is free.
func (e *executor) pin(ctx context.Context, pin *pb.PinFunction, done func(error)) {
	secrets := launch.NewRedactor(pin.GetFunction().GetOptions())
	err := e.threads.take(pin, e.resources(), e.config.Drain.HasBegun(), func() *pinned {
		p := e.newPinned(pin, secrets)
		e.running.Go(func() { e.runReplica(ctx, p, secrets, done) }) // This is under the table's lock, so a drain cannot miss it.
		return p
	})
	if err != nil {
		done(pb.Errorf(pb.ErrNoCapacity, "%s refused the pin: %v", e.config.Name, err))
	}
}

func (e *executor) newPinned(pin *pb.PinFunction, secrets *strings.Replacer) *pinned {
	f := pin.Function
	p := &pinned{pin: pin, history: e.forecasts.History(f)}
	p.cpus = e.cpus.NewAllocation(cpu.Request{
		ID:            strconv.FormatUint(pin.Replica, 16),
		Function:      f.Name,
		CPUs:          int(pin.Reservation.GetCpus()),
		GPUNode:       e.numaNodeOf(pin.Reservation),
		Opportunistic: f.Options.GetOpportunistic(),
		Memory:        f.Options.GetMemory(),
		Forecast:      p.history.Forecast,
		CallAge:       func() (time.Duration, bool) { return p.replica.CallAge() },
	})
	p.replica = replica.New(e.replicaNode, replica.Spec{Pin: pin, Allocation: p.cpus, Secrets: secrets, OnRun: p.history.RecordCall})
	return p
}

// runReplica takes a replica from its pin to the end of its last process.
func (e *executor) runReplica(ctx context.Context, p *pinned, secrets *strings.Replacer, done func(error)) {
	f := p.pin.Function
	log := e.config.Log.WithFields(logrus.Fields{"function": f.Name, "thread": p.pin.Thread})
	l := e.launcher.NewLaunch(launch.Spec{
		Pin: p.pin, Replica: p.replica, Allocation: p.cpus, VisibleGPUs: e.gpus.Visible(p.pin.Reservation.GetGpus()), Serial: pipeline.IsSerial(f.Options), Secrets: secrets,
	})
	start := func(ctx context.Context) (replica.Worker, launch.Timing, error) {
		if err := p.cpus.Acquire(ctx); err != nil {
			return nil, launch.Timing{}, cmp.Or[error](context.Cause(ctx), pb.Errorf(pb.ErrNoCapacity, "%s could not give the pin its CPUs: %v", e.config.Name, err))
		}
		return l.Start(ctx)
	}
	loaded := false
	err := p.replica.Run(ctx, replica.Launch{Fetch: l.Fetch, Start: start}, func() {
		loaded = true
		log.Info("replica pinned")
		done(nil)
	})

	l.Close(ctx) // The thread, and so its GPU, is given out again only when no process can be using it.
	p.cpus.Release()
	log.WithField("reason", err).Info("replica ended")
	if e.threads.free(p); loaded {
		e.link.Report()
	} else {
		done(err)
	}
}

// unpin ends a replica, which may be nil, in the given way. It calls done once the replica's thread is free.
func (e *executor) unpin(p *pinned, end func(*replica.Replica), done func(error)) {
	if p == nil {
		done(nil)
		return
	}
	end(p.replica)
	e.threads.whenFree(p, func() { done(nil) })
}

// numaNodeOf returns the NUMA node of a reservation's first GPU, or nil if that is unknown.
func (e *executor) numaNodeOf(reservation *pb.Reservation) *int {
	for _, device := range e.gpus.Status() {
		if slices.Contains(reservation.GetGpus(), device.Id) && device.Node != topology.Unknown {
			return new(int(device.Node))
		}
	}
	return nil
}

// gpuLost kills the replicas on a device that has vanished, since their calls might otherwise hang.
func (e *executor) gpuLost(id string) {
	for _, p := range e.threads.all() {
		if slices.Contains(p.pin.Reservation.GetGpus(), id) {
			p.replica.Kill(fmt.Sprintf("was killed because its GPU, %s, has vanished", id))
		}
	}
}
