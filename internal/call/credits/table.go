// Package credits is the sender's end of the credit protocol. It owns what a dispatcher knows
// of replicas: which ones serve a function, how to reach them, and how many calls each will take.
// The executor's end is executor/pipeline/credit.
//
// A sender's credit on one replica goes round this cycle:
//
//	none ──CreditRequest──▶ asked ──Credit of 1 or more──▶ granted ──Credit of 0──▶ none
//
// The package has no lock and does not block. Its user must call it from one goroutine at a time.
package credits

import (
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// Link is a connection to an executor. Send must not block.
type Link interface{ Send(*pb.Message) }

// Table holds the replicas of every function, and the links to their executors.
type Table struct {
	replicas map[uint64]*Replica
	links    map[uint64]Link // By the executor's incarnation.
}

// NewTable returns an empty Table.
func NewTable() *Table { return &Table{replicas: map[uint64]*Replica{}, links: map[uint64]Link{}} }

// Route makes the given replicas the members of a function's pool.
func (t *Table) Route(function string, pool *Pool, addresses []*pb.ReplicaAddress) {
	before := pool.replicas
	for _, r := range before {
		r.routed = false
	}
	pool.replicas = nil
	for _, address := range addresses {
		r := t.replicas[address.Id]
		if r == nil {
			r = &Replica{id: address.Id, routedAt: time.Now(), startup: time.Duration(address.StartupMicros) * time.Microsecond}
			t.replicas[r.id] = r
		}
		executor := address.GetExecutor().GetIncarnation()
		if executor != r.node.GetIncarnation() {
			r.dropCredit()
		}
		r.function, r.node, r.link, r.routed = function, address.Executor, t.links[executor], true
		pool.replicas = append(pool.replicas, r)
	}
	for _, r := range before {
		t.forgetIfUnused(r)
	}
}

func (t *Table) forgetIfUnused(r *Replica) {
	if !r.routed && r.outstanding == 0 {
		delete(t.replicas, r.id)
	}
}

// Uses reports whether any pool has a replica on an executor.
func (t *Table) Uses(executor uint64) bool {
	for _, r := range t.replicas {
		if r.routed && r.node.GetIncarnation() == executor {
			return true
		}
	}
	return false
}

// Connect gives the link to an executor, which is named by its incarnation.
func (t *Table) Connect(executor uint64, link Link) {
	t.links[executor] = link
	for _, r := range t.replicas {
		if r.node.GetIncarnation() == executor {
			r.link = link
		}
	}
}

// Disconnect forgets the link to an executor and all the credit that was granted on it. It returns that link.
func (t *Table) Disconnect(executor uint64) Link {
	link := t.links[executor]
	delete(t.links, executor)
	for _, r := range t.replicas {
		if r.node.GetIncarnation() == executor {
			r.link = nil
			r.dropCredit()
		}
	}
	return link
}

// Broadcast sends a message to every connected executor.
func (t *Table) Broadcast(m *pb.Message) {
	for _, link := range t.links {
		link.Send(m)
	}
}

// Grant applies a Credit from an executor, and calls use so that the function's queued calls can take it.
// An executor withholds a new grant from other senders until this one replies, so Grant declines one that is not used.
func (t *Table) Grant(from Link, credit *pb.Credit, use func(function string)) {
	r := t.replicas[credit.Replica]
	if r == nil || r.link != from {
		if credit.Window > 0 {
			from.Send(want(credit.Replica, false))
		}
		return
	}
	isNew := r.window == 0 && credit.Window > 0
	r.window, r.closed, r.heard = int(credit.Window), credit.Closed, true
	r.leaseHost = credit.LeaseHost
	if isNew {
		r.asked, r.crowdedUntil = false, time.Time{}
	}
	use(r.function)
	if isNew && r.outstanding == 0 {
		from.Send(want(r.id, false))
	}
}

// Release frees the credit of a call that its replica has answered.
func (t *Table) Release(r *Replica, call Call, started bool) {
	r.outstanding--
	r.lent = r.lent && !call.Lease
	if call.Job {
		r.jobs--
	}
	if call.Exclusive && !started {
		r.crowdedUntil = time.Now().Add(crowdedTime)
	} else if started && r.outstanding == 0 {
		r.crowdedUntil = time.Time{}
	}
	t.forgetIfUnused(r)
}

func want(replica uint64, backlog bool) *pb.Message {
	return &pb.Message{Body: &pb.Message_CreditRequest{CreditRequest: &pb.CreditRequest{Replica: replica, Backlog: backlog}}}
}
