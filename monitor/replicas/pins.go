package replicas

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/callstats"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/catalog"
	"github.com/hotpin/hotpin/monitor/membership"
)

const (
	// PinTimeout is how long an executor may take to show in a report that it has a pin.
	// Loading may take much longer, and the executor times that itself.
	PinTimeout = 10 * time.Second
	// exclusionTime is how long a thread that has refused a pin gets no other, so that the next pin goes elsewhere.
	exclusionTime = 2 * time.Second
)

// Pin asks a node for a replica of a version. The replica counts as capacity from now on, unless the node is draining.
func (t *Table) Pin(v *catalog.Version, n *Node, reservation *pb.Reservation, reason string) {
	thread := n.vacantThread(reservation.ThreadKind(), t.now())
	r := &Replica{
		Thread:      thread,
		Status:      &pb.ReplicaStatus{Id: rand.Uint64(), Function: v.Spec.Name, Version: v.Spec.Version, DeployId: v.Spec.DeployId, State: pb.ReplicaStarting, Reservation: reservation},
		pinnedAt:    t.now(),
		awaitingAck: true,
	}
	thread.replica, v.Pins.Last = r, t.now()
	if n.Member.Up() {
		v.Scaler.Replacements.Started()
	} else {
		r.state, thread.state = lastResort, inService
	}
	pin := &pb.PinFunction{Replica: r.Status.Id, Thread: thread.Status.Id, Function: t.catalog.WithSecrets(v.Spec.Alone()), Reservation: reservation, LastResort: r.LastResort()}
	pin.SecretsRevision = t.catalog.SecretsRevision(v.Spec)
	r.Status.SecretsRevision = pin.SecretsRevision
	n.Member.Request(&pb.Message{Body: &pb.Message_Pin{Pin: pin}}, func(response *pb.Message) {
		r.awaitingAck = false
		if err := response.Err(); err != nil {
			t.pinFailed(r, pb.AsError(err))
			return
		}
		took := t.now().Sub(r.pinnedAt)
		callstats.Time(t.pinTimes, took)
		// The time that a template saved is added back, because the next replica may be on a node that has no template.
		v.Usage.Startup = max(0, took-r.Status.StartWait.AsDuration()+r.Status.StartSaved.AsDuration())
		v.Scaler.NoteStartup(v.Usage.Startup)
		t.record(r.event("pin", fmt.Sprintf("%s (thread %d, ready in %s)", reason, thread.Status.Id, policy.Round(took))))
	})
}

func (t *Table) pinFailed(r *Replica, failure *pb.Error) {
	thread := r.Thread
	if thread.replica == r {
		thread.replica = nil
	}
	v := t.VersionOf(r)
	if v == nil || !r.Wanted() { // The replica was no longer needed, or its loss has been noted already.
		return
	}
	t.record(r.event("pin_failed", failure.Headline()))
	if !failedToStart(failure) {
		thread.excludedUntil, thread.refused = t.now().Add(exclusionTime), r.Status.Reservation
		t.markForReplacement(r, leaving, fmt.Sprintf("in place of the pin on %s, which failed", r.location()))
	} else if !t.deployer.TryReject(v, failure) {
		v.Scaler.Starts.Failed(failure, t.now())
		v.Pins.FailedOn = slices.DeleteFunc(v.Pins.FailedOn, func(m *membership.Member) bool { return m == thread.Node.Member || m.Gone() })
		v.Pins.FailedOn = append(v.Pins.FailedOn, thread.Node.Member)
	}
}

// failedToStart reports whether the executor accepted a pin, and the code then did not load or could not be fetched.
// Any other failure is a refusal.
func failedToStart(failure *pb.Error) bool {
	return failure.Code == pb.ErrLoadFailed || (failure.Code == pb.ErrUnavailable && failure.Failover == pb.NoFailover)
}

// ExpirePins gives up on the pins that no report has shown in time.
// If one lands after all, a report will show it and it is adopted. The scaler then removes any surplus.
func (t *Table) ExpirePins() {
	for r := range t.All() {
		if !r.reported && t.now().Sub(r.pinnedAt) >= PinTimeout {
			t.pinFailed(r, pb.Errorf(pb.ErrTimedOut, "%s did not take up the pin within %s", r.Thread.Node.Member.Name, PinTimeout))
		}
	}
}

// ExtendPins keeps a time for which the monitor was frozen from counting against the pins in flight.
func (t *Table) ExtendPins(frozen time.Duration) {
	for r := range t.All() {
		r.pinnedAt = r.pinnedAt.Add(frozen)
	}
}

// Unpin takes a wanted replica out of the routes. Its thread stays taken until the executor reports it free.
// If the replica makes room for another version, inFavourOf is that version.
func (t *Table) Unpin(r *Replica, inFavourOf *catalog.Version, reason string) {
	r.state = leaving
	if v := inFavourOf; v != nil && v.Spec.Name == r.Status.Function && v.RollingOut() {
		r.state = displaced
		v.Displaced++
	} else if r.outdated && v != nil && v == t.VersionOf(r) {
		v.Scaler.Replacements.Add(Renewing, t.now())
	}
	r.Thread.Node.Member.Request(&pb.Message{Body: &pb.Message_Unpin{Unpin: &pb.UnpinFunction{Replica: r.Status.Id}}}, func(response *pb.Message) {
		if response.Err() == nil { // Otherwise the node has departed, which has its own event.
			t.record(r.event("unpin", fmt.Sprintf("%s (thread %d)", reason, r.Thread.Status.Id)))
		}
	})
}
