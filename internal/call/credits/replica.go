package credits

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// crowdedTime is how long a replica that has handed back a call that must
// run alone is not offered another. It ends early if the replica seems to have emptied.
const crowdedTime = 100 * time.Millisecond

// Replica is one sender's view of one replica.
type Replica struct {
	id       uint64
	function string
	node     *pb.Member
	link     Link // Nil while its executor is not connected.
	routed   bool // True while it is in a pool. After that it is kept only until its calls end.
	routedAt time.Time
	startup  time.Duration

	window       int  // How many calls this sender may have at the replica.
	outstanding  int  // How many it has there.
	jobs         int  // How many of the outstanding calls are jobs.
	asked        bool // True while a CreditRequest waits in the executor's line.
	heard        bool // True once the executor has answered a CreditRequest on this link.
	closed       bool // True if the executor has said that the replica takes no more calls.
	lent         bool // True while this sender has a lease there.
	leaseHost    uint64
	crowdedUntil time.Time
}

// Call is what the accounting of credit needs to know about a call.
type Call struct {
	// Job is true for a job, and false for a step of one.
	Job bool
	// Exclusive is true if the call needs the replica to itself.
	Exclusive bool
	// Lease is true for a lease, which takes all the credit while it lasts.
	Lease bool
}

// Acquire uses a credit for a call, and returns the link on which to send it. [Table.Release] frees the credit.
func (r *Replica) Acquire(call Call) Link {
	r.outstanding++
	r.lent = r.lent || call.Lease
	if call.Job {
		r.jobs++
	}
	return r.link
}

// ID returns the number by which the executor knows the replica.
func (r *Replica) ID() uint64 { return r.id }

// Node returns the replica's executor.
func (r *Replica) Node() *pb.Member { return r.node }

// Startup returns how long the replica took to start, and when this sender first heard that it was ready.
func (r *Replica) Startup() (took time.Duration, ready time.Time) { return r.startup, r.routedAt }

// IsIdle reports whether the replica has no call from this sender.
func (r *Replica) IsIdle() bool { return r.outstanding == 0 }

// LendsTo reports whether the replica gives leases to the callers on a host.
func (r *Replica) LendsTo(host uint64) bool { return host != 0 && r.leaseHost == host }

// IsLeaving reports whether the replica will take no more calls.
func (r *Replica) IsLeaving() bool { return !r.routed || r.closed }

// MayBeEmpty reports whether the replica is worth offering a call that must run alone.
func (r *Replica) MayBeEmpty() bool { return !time.Now().Before(r.crowdedUntil) }

func (r *Replica) isReachable() bool { return r.link != nil && !r.closed }

func (r *Replica) hasCredit() bool { return r.outstanding < r.window && !r.lent }

// capacity is how many jobs the replica could have from this sender. It is
// at least one, since credit is asked for only once there is a job to use it.
func (r *Replica) capacity() int {
	if r.closed {
		return 0
	}
	return max(1, r.window)
}

// dropCredit forgets what was granted or asked for, since credit belongs to a connection.
func (r *Replica) dropCredit() { r.window, r.asked, r.heard = 0, false, false }
