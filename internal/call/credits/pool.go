package credits

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	pb "github.com/hotpin/hotpin/messages"
)

// maxRoutingKeys is how many routing keys a pool remembers the replica of.
const maxRoutingKeys = 1 << 14

// Pool is the replicas that serve one function. Its zero value is empty, and [Table.Route] fills it.
type Pool struct {
	replicas []*Replica                     // Oldest first.
	homes    *simplelru.LRU[string, uint64] // The replica that each routing key last went to. Nil until a call has a key.
}

// Len returns the number of replicas.
func (p *Pool) Len() int { return len(p.replicas) }

// Free returns the replica with unused credit that has the fewest calls, or nil.
func (p *Pool) Free() *Replica { return p.FreeAmong(func(*Replica) bool { return true }) }

// FreeAmong is Free for the eligible replicas. A tie goes to the
// oldest, which leaves surplus replicas idle so that the monitor removes them.
func (p *Pool) FreeAmong(eligible func(*Replica) bool) (best *Replica) {
	for _, r := range p.replicas {
		if r.hasCredit() && (best == nil || r.outstanding < best.outstanding) && eligible(r) {
			best = r
		}
	}
	return best
}

// AskForCredit asks each replica on which this sender has no credit, unless it has asked already.
func (p *Pool) AskForCredit() {
	for _, r := range p.replicas {
		if r.window == 0 && !r.asked && r.isReachable() {
			r.asked = true
			r.link.Send(want(r.id, true))
		}
	}
}

// IsReachable reports whether any replica is connected and takes calls.
func (p *Pool) IsReachable() bool { return slices.ContainsFunc(p.replicas, (*Replica).isReachable) }

// IsReachableAmong is IsReachable for the eligible replicas.
func (p *Pool) IsReachableAmong(eligible func(*Replica) bool) bool {
	return slices.ContainsFunc(p.replicas, func(r *Replica) bool { return eligible(r) && r.isReachable() })
}

// IsFullyConnected reports whether there is a link to every replica's executor.
func (p *Pool) IsFullyConnected() bool {
	return !slices.ContainsFunc(p.replicas, func(r *Replica) bool { return r.link == nil })
}

// UnconnectedNode returns the oldest replica's executor if there is no link to it, and otherwise nil.
func (p *Pool) UnconnectedNode() *pb.Member {
	if len(p.replicas) == 0 || p.replicas[0].link != nil {
		return nil
	}
	return p.replicas[0].node
}

// HasReplicaOn reports whether a replica is on an executor, which is named by its incarnation.
func (p *Pool) HasReplicaOn(executor uint64) bool {
	return slices.ContainsFunc(p.replicas, func(r *Replica) bool { return r.node.GetIncarnation() == executor })
}

// Offered returns how many replicas have answered this sender's request for credit, and still take calls.
func (p *Pool) Offered() (n uint32) {
	for _, r := range p.replicas {
		if r.heard && !r.closed {
			n++
		}
	}
	return n
}

// JobCapacity returns how many jobs the replicas could have from this sender, in all and beyond
// those that they have. A job counts only against its own replica, so one that hangs holds up no other.
func (p *Pool) JobCapacity() (total, spare int) {
	for _, r := range p.replicas {
		total, spare = total+r.capacity(), spare+max(0, r.capacity()-r.jobs)
	}
	return total, spare
}

// Home returns the replica for a routing key, or nil if none is reachable. A key stays where it last went,
// so that a new replica takes no key away. Other keys are hashed, so that schedulers agree and keys spread evenly.
func (p *Pool) Home(key string) (home *Replica) {
	if p.homes != nil {
		last, known := p.homes.Peek(key)
		for _, r := range p.replicas {
			if known && r.id == last && r.isReachable() {
				return r
			}
		}
	}
	var best uint64
	for _, r := range p.replicas {
		hash := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(key), r.id))
		if score := binary.BigEndian.Uint64(hash[:]); score >= best && r.isReachable() {
			home, best = r, score
		}
	}
	return home
}

// SetHome records that a call with a routing key has gone to a replica.
func (p *Pool) SetHome(key string, r *Replica) {
	if p.homes == nil {
		p.homes, _ = simplelru.NewLRU[string, uint64](maxRoutingKeys, nil) // It fails only for a size under 1.
	}
	p.homes.Add(key, r.id)
}

// NodeWithMost returns the address of the replicas' node that holds the most bytes, or "" if
// none holds any. Among nodes that hold the same, one with a free replica is preferred.
func (p *Pool) NodeWithMost(bytesByAddress map[string]int) (address string) {
	most := 0
	for _, r := range p.replicas {
		if bytes := bytesByAddress[r.node.Address]; bytes > most || (bytes == most && most > 0 && r.hasCredit()) {
			address, most = r.node.Address, bytes
		}
	}
	return address
}
