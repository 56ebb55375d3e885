package dispatch

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// keysRemembered bounds the routing keys of a function, and the references of all.
	keysRemembered = 1 << 14
	// mostWaitingForAffinity bounds how far a queue is searched for a call that will take a free replica.
	mostWaitingForAffinity = 32
)

type (
	homes  = simplelru.LRU[string, uint64]   // The replica that each routing key last went to.
	copies = simplelru.LRU[string, []string] // The addresses of the nodes that each reference has gone to.
)

func newMemory[V any]() *simplelru.LRU[string, V] {
	memory, _ := simplelru.NewLRU[string, V](keysRemembered, nil) // Fails only for a size under 1.
	return memory
}

// choose returns the replica for a call, given one that is free, or nil if it should wait for a better.
func (d *Dispatcher) choose(c *call, free *replica) *replica {
	if c.Alone { // A replica that has other calls hands it back, and starts to empty itself for it.
		return c.function.leastLoaded((*replica).mayBeEmpty)
	}
	prefers, patience := d.affinity(c)
	if prefers == nil {
		return free
	}
	if r := c.function.leastLoaded(prefers); r != nil {
		return r
	}
	worthWaiting := func(r *replica) bool { return prefers(r) && d.inReach(r) }
	if time.Since(c.arrived) < patience && slices.ContainsFunc(c.function.replicas, worthWaiting) {
		return nil
	}
	return free
}

func (d *Dispatcher) inReach(r *replica) bool { return d.links[r.executor] != nil && !r.closed }

// affinity returns which replicas a call prefers, if any, and how long it waits for one.
func (d *Dispatcher) affinity(c *call) (prefers func(*replica) bool, patience time.Duration) {
	f := c.function
	if len(f.replicas) < 2 {
		return nil, 0
	}
	if c.Key != "" {
		home := d.home(f, c.Key)
		return func(r *replica) bool { return r == home }, f.Options.TargetWaitOrDefault()
	}
	if run := c.colocatedIn(); run != nil {
		return run.isTogether, f.Options.TargetWaitOrDefault()
	}
	if node := d.richestNode(c); node != "" { // A fetch is too quick to be worth much waiting.
		return func(r *replica) bool { return r.node.Address == node }, passingWait
	}
	return nil, 0
}

// home returns where a routing key last went, so that new replicas take no key
// away. Failing that it hashes, so that schedulers agree and keys spread evenly.
func (d *Dispatcher) home(f *function, key string) (home *replica) {
	var last, best uint64
	if f.homes != nil {
		last, _ = f.homes.Peek(key)
	}
	if r := d.replicas[last]; r != nil && r.routed && d.inReach(r) {
		return r
	}
	for _, r := range f.replicas {
		hash := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(key), r.id))
		if score := binary.BigEndian.Uint64(hash[:]); score >= best && d.inReach(r) {
			home, best = r, score
		}
	}
	return home
}

// richestNode returns the address of the replicas' node that has the most of what a call refers to, or "".
func (d *Dispatcher) richestNode(c *call) (richest string) {
	var held map[string]int
	for _, arg := range c.args {
		if ref := arg.Reference(); ref.Key != "" {
			if held == nil {
				held = map[string]int{}
			}
			nodes, _ := d.copies.Peek(ref.Key)
			for _, node := range including(nodes, ref.Holder) {
				held[node] += cmp.Or(ref.Size, 1)
			}
		}
	}
	most := 0
	for _, r := range c.function.replicas {
		if held == nil {
			break
		}
		bytes := held[r.node.Address]
		// Among nodes that have as much, a free one is better than a busy one.
		if bytes > most || (bytes == most && most > 0 && r.outstanding < r.window) {
			richest, most = r.node.Address, bytes
		}
	}
	return richest
}

func including(nodes []string, node string) []string {
	if node == "" || slices.Contains(nodes, node) {
		return nodes
	}
	return append(slices.Clip(nodes), node)
}

// noteWhere remembers what a call that is being handed out brings to its replica.
func (d *Dispatcher) noteWhere(c *call) {
	if f := c.function; c.Key != "" {
		if f.homes == nil {
			f.homes = newMemory[uint64]()
		}
		f.homes.Add(c.Key, c.replica.id)
	}
	if run := c.colocatedIn(); run != nil && run.node == 0 {
		run.node = c.replica.executor
	}
	for _, arg := range c.args {
		if arg.Codec == pb.Ref {
			key := arg.Reference().Key
			nodes, _ := d.copies.Peek(key)
			d.copies.Add(key, including(nodes, c.replica.node.GetAddress()))
		}
	}
}
