package replicas

import (
	"fmt"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
)

// state is what the monitor intends for a replica. Only a wanted replica counts as capacity, and none becomes wanted again.
type state int

const (
	wanted     state = iota
	leaving          // The replica has been unpinned, or lost.
	displaced        // It has been unpinned to make room for a new version of its function.
	evacuating       // Its node is draining. It takes calls until its thread departs.
	lastResort       // Like evacuating, but it was pinned during the drain, because a call on the node waits for it.
)

// Replica is a replica as the monitor sees it, which may be ahead of its executor's reports.
// It begins with a pin or with its adoption from a report, and ends when a report shows its thread free.
type Replica struct {
	Thread *Thread
	Status *pb.ReplicaStatus // As last reported or, until then, as pinned.
	// Busy is the time that the replica has spent in calls during its scaler's current period.
	Busy time.Duration

	state       state
	function    *catalog.Function // As last looked up.
	reported    bool              // True once a report has shown the replica.
	awaitingAck bool              // True while its pin is unanswered.
	outdated    bool              // True if one of its secrets had changed when the latest plan began.
	pinnedAt    time.Time
	readyAt     time.Time
}

// Wanted reports whether the replica counts as capacity.
func (r *Replica) Wanted() bool { return r.state == wanted }

// LastResort reports whether the replica was pinned on a node that was already draining.
func (r *Replica) LastResort() bool { return r.state == lastResort }

// Ready reports whether the replica is wanted and has loaded.
func (r *Replica) Ready() bool { return r.Wanted() && r.Status.State == pb.ReplicaReady }

// AwaitingAck reports whether the executor has yet to answer the replica's pin.
func (r *Replica) AwaitingAck() bool { return r.awaitingAck }

// Serving reports whether schedulers should send the replica calls.
func (r *Replica) Serving() bool {
	onDrainingNode := r.state == evacuating || r.state == lastResort
	return r.Status.State == pb.ReplicaReady && (r.Wanted() || (onDrainingNode && !r.Thread.Departing()))
}

// ReadyAt returns when a report first showed the replica ready.
func (r *Replica) ReadyAt() time.Time { return r.readyAt }

// Address returns what a scheduler needs to know of the replica.
func (r *Replica) Address() *pb.ReplicaAddress {
	return &pb.ReplicaAddress{Id: r.Status.Id, Executor: r.Thread.Node.Member.Identity, StartupMicros: r.readyAt.Sub(r.pinnedAt).Microseconds()}
}

func (r *Replica) location() string {
	return fmt.Sprintf("%s thread %d", r.Thread.Node.Member.Name, r.Thread.Status.Id)
}

func (r *Replica) event(kind, reason string) *pb.Event {
	return &pb.Event{Kind: kind, Function: r.Status.Function, Member: r.Thread.Node.Member.Name, Reason: reason}
}
