// Package placement decides where replicas run. It turns the numbers of replicas that function versions want
// into pins and unpins on particular nodes. [Plan] is pure, and does not change its input.
//
// When capacity runs short, min_replicas is served first, and the least valuable idle replicas are evicted. Busy
// functions share the rest evenly. If there is not enough for one replica each, they take turns.
package placement

import (
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// Node is an executor that takes pins.
type Node struct {
	Name string
	// Capacity is what the node has when it is empty. Whatever no replica or pending release holds is free now.
	Capacity        resources.Capacity
	PendingReleases []PendingRelease
	// CPUs is how many CPUs the node's replicas share. Opportunistic replicas may also use the lent ones.
	CPUs, LentCPUs int
	CPUUtilization float64
	FreeMemory     int64
	// Files has the fingerprints of the largest files in the node's cache, in ascending order.
	Files []uint64
}

// PendingRelease is capacity that is not free yet, and that no version's replica in the plan holds.
type PendingRelease struct {
	Reservation *pb.Reservation
	When        Availability
}

// Availability is when capacity can take a pin.
type Availability int

// The availabilities, from the earliest.
const (
	Now           Availability = iota
	AfterExit                  // Its replica is idle, and only has to exit.
	AfterCall                  // Its replica is finishing a call, or its thread has just refused a pin.
	AfterLongCall              // Its replica is in a long call.
)

// AvailableAfterUnpin returns when an unpinned replica's capacity will be free. callAge is how long its current call has run, or zero.
func AvailableAfterUnpin(callAge time.Duration) Availability {
	const longCall = time.Second // From this age, there is no telling when a call will end.
	switch {
	case callAge >= longCall:
		return AfterLongCall
	case callAge > 0:
		return AfterCall
	}
	return AfterExit
}

// TurnLength returns how long a replica keeps a thread that other functions are waiting for. Most of a turn then goes to calls, not start-up.
func TurnLength(startup time.Duration) time.Duration { return max(time.Second, 5*startup) }

// Replica is a ready or starting replica.
type Replica struct {
	ID          uint64
	Node        *Node
	Reservation *pb.Reservation
	Starting    bool
	// Idle is how long the replica has had no call. It is zero during a call, and while the replica starts.
	Idle time.Duration
	// CallAge is how long its current call has run.
	CallAge time.Duration
	// Blocked is true while the replica waits for calls that it has made. It then uses no CPU, and can take no more calls.
	Blocked bool
	// TurnEnded is true once the replica has been ready for a whole [TurnLength].
	TurnEnded bool
}

// Version is a function version: the replicas that it has, and how many it wants.
type Version struct {
	Function string
	Request  resources.Request
	Replicas []Replica
	Want     int
	// Speculative is how many of Want are for calls that may come. Those take only capacity that is free, or worth much less.
	Speculative int
	// Worth is what the version's last replica is expected to save, divided by what it costs.
	Worth float64
	// Startup is how long a replica takes to start, which is the time that an eviction may waste.
	Startup time.Duration
	// Memory is what a replica has been seen to use, or zero if that is not known.
	Memory int64
	Reason string // Why the version wants that many replicas.
	Min    int    // Its min_replicas.
	// Deploying is true of a new version, which may displace the old one whatever that
	// one's Min. After its first replica, it takes only free capacity.
	Deploying bool
	// ColocateWith names a function with which the version should share a node, or is empty.
	ColocateWith string
	Profile      Profile
	// Files are the largest files of its bundle.
	Files []*pb.Blob
	// Opportunistic is true if the version may use the CPUs that a node has lent.
	Opportunistic bool
	// Awaited is true if some replica is waiting for a call of this version, and holds capacity until that call ends.
	Awaited bool
	// Queued is true if the version has calls queued, so its replicas are not as idle as they look.
	Queued bool
	// FailedOn lists the nodes where the version has failed to load since it last loaded, the latest last. Other nodes are tried first.
	FailedOn []*Node
	// LastPinned breaks ties, so that a thread freed for one function is not retaken by its last holder.
	LastPinned time.Time
}

// Pin asks for a new replica.
type Pin struct {
	Version     *Version
	Node        *Node
	Reservation *pb.Reservation
	Reason      string
}

// Unpin asks for a replica to be removed.
type Unpin struct {
	Replica uint64
	Reason  string
	// For is the version for which the unpin frees capacity, or nil.
	For *Version
}

// Shortfall says why a version gets fewer replicas than it wants.
type Shortfall struct {
	Version *Version
	Reason  string
	// Unmet is how many of the missing replicas are not speculative.
	Unmet int
	// LacksMemory is true if no node has free the memory that a replica has been seen to use.
	LacksMemory bool
	// Provisional is true if the version is held back only as a precaution, which the next reports may lift.
	Provisional bool
	// Unschedulable is true if the version has no replica, and waiting will not bring one.
	Unschedulable bool
}

// Actions is what to do now.
type Actions struct {
	Pins       []Pin
	Unpins     []Unpin
	Shortfalls []Shortfall
}
