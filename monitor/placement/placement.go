// Package placement turns the numbers of replicas that functions want into pins
// and unpins on particular nodes. [Plan] is pure, and does not change its input.
//
// When room runs short, min_replicas is served first, idle replicas are evicted
// least valuable first, and busy functions share the rest evenly or, if there is
// not enough for one replica each, in turns.
package placement

import (
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// Node is an executor that takes pins.
type Node struct {
	Name string
	// Capacity is its room with nothing on it. What no replica or vacancy holds of that is free now.
	Capacity  resources.Capacity
	Vacancies []Vacancy
	// CPUs is how many its replicas share, and Lent how many more the opportunistic have.
	CPUs, Lent     int
	CPUUtilization float64
	FreeMemory     int64
}

// Vacancy is room that no claim holds, and that is not free yet.
type Vacancy struct {
	Grant *pb.Grant
	When  Availability
}

// Availability is when room can take a pin.
type Availability int

// The availabilities.
const (
	Now     Availability = iota
	Soon                 // Its replica is exiting.
	Later                // Its replica is finishing a call, or it has just refused a pin.
	Someday              // Its replica is in a long call.
)

// Leaving is when the thread of a replica that has been unpinned is free, given how long any call of its has run.
func Leaving(callAge time.Duration) Availability {
	const longCall = time.Second // From this age, nothing is assumed of when it will end.
	switch {
	case callAge >= longCall:
		return Someday
	case callAge > 0:
		return Later
	}
	return Soon
}

// Turn is how long a replica that must share its thread keeps it, so that most of the time goes to calls.
func Turn(startup time.Duration) time.Duration { return max(time.Second, 5*startup) }

// Replica is a ready or starting replica.
type Replica struct {
	ID       uint64
	Node     *Node
	Grant    *pb.Grant
	Starting bool
	// Idle is how long it has had no call: zero during one, and while it starts.
	Idle time.Duration
	// CallAge is how long its current call has run.
	CallAge time.Duration
	// Blocked says that it is waiting for calls that it has made, so it uses no CPU and can take no more.
	Blocked bool
	// TurnOver says that it has been ready long enough to be worth its start-up.
	TurnOver bool
}

// Claim is a function version and the replicas that it wants.
type Claim struct {
	Function string
	Needs    resources.Request
	Replicas []Replica
	Want     int
	// Hopeful is how many of those are for calls that may come. They take only what is free or worth much less.
	Hopeful int
	// Worth is what its last replica is expected to save, over what that costs.
	Worth float64
	// Startup is how long a replica takes to start, and so what evicting one may waste.
	Startup time.Duration
	// Memory is what a replica holds, or zero if that is not known.
	Memory int64
	Reason string
	Min    int
	// Deploying marks a new version, which may displace the old one whatever its Min. Past its first replica, it takes only what is free.
	Deploying bool
	// Beside names a function that it should share a node with, if any.
	Beside  string
	Profile Profile
	// Opportunistic says that it may use the CPUs that a node has lent.
	Opportunistic bool
	// Awaited says that some replica is waiting for a call of it, and holds room until that ends.
	Awaited bool
	// Queued says that it has calls queued, so its replicas are not as idle as they look.
	Queued bool
	// FailedOn is the nodes where it has failed to load since it last loaded, the latest last. Other nodes are tried first.
	FailedOn []*Node
	// LastPinned breaks ties, so that a thread freed for one function is not retaken by its last holder.
	LastPinned time.Time
}

// Pin asks for a new replica.
type Pin struct {
	Claim  *Claim
	Node   *Node
	Grant  *pb.Grant
	Reason string
}

// Unpin asks for a replica to go.
type Unpin struct {
	Replica uint64
	Reason  string
	// For is the claim that it makes room for, if any.
	For *Claim
}

// Limit says why a claim gets fewer replicas than it wants.
type Limit struct {
	Claim  *Claim
	Reason string
	// Unmet is how many of the missing replicas are not hopeful ones.
	Unmet int
	// LacksMemory says that what a replica has been seen to hold is what does not fit.
	LacksMemory bool
	// Unsure says that the limit is a precaution, which the next reports may lift.
	Unsure bool
	// Hopeless says that it has no replica, and that waiting will not bring one.
	Hopeless bool
}

// Actions is what to do now.
type Actions struct {
	Pins   []Pin
	Unpins []Unpin
	Limits []Limit
}
