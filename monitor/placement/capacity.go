package placement

import (
	"slices"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// freeCapacity is what the nodes would have free after the actions planned so far.
type freeCapacity struct {
	nodes  []*nodePlan
	bySpec map[*Node]*nodePlan
	// candidates caches the nodes that may fit a request, so that a full cluster is searched once, and not once for each version.
	candidates map[fitQuery][]*nodePlan
}

type fitQuery struct {
	request resources.Request
	when    Availability
}

// nodePlan is a node as it would be after the actions planned so far.
type nodePlan struct {
	spec *Node
	// free is the capacity that will be free by each availability. Each entry includes the one before it.
	free   [AfterLongCall + 1]resources.Capacity
	memory int64 // The measured free memory, less what starting replicas will take.
	// busyCPUs counts the CPU-bound replicas that are in a call, or about to be. Unlike a measurement, it includes those yet to start.
	busyCPUs int
	// siblings counts the other replicas here of the version that is being placed. It is valid only for the search numbered siblingsOf.
	siblings, siblingsOf int
	// awaited is true if a version is waiting for the turns of the replicas here to end. No later version may then start a turn here.
	awaited bool
}

func newFreeCapacity(nodes []*Node, versions []*Version) freeCapacity {
	c := freeCapacity{bySpec: make(map[*Node]*nodePlan, len(nodes)), candidates: map[fitQuery][]*nodePlan{}}
	for _, spec := range nodes {
		n := &nodePlan{spec: spec, memory: spec.FreeMemory}
		n.free[Now] = spec.Capacity.Clone()
		c.nodes, c.bySpec[spec] = append(c.nodes, n), n
	}
	for _, v := range versions {
		for _, r := range v.Replicas {
			c.of(r.Node).free[Now].Reserve(r.Reservation)
		}
	}
	for _, n := range c.nodes {
		for _, pending := range n.spec.PendingReleases {
			n.free[Now].Reserve(pending.Reservation)
		}
		for when := AfterExit; when <= AfterLongCall; when++ {
			n.free[when] = n.free[Now].Clone()
		}
		for _, pending := range n.spec.PendingReleases {
			n.release(pending.Reservation, pending.When)
		}
	}
	return c
}

func (c *freeCapacity) of(n *Node) *nodePlan { return c.bySpec[n] }

// release makes a reservation free from an availability onwards.
func (n *nodePlan) release(reservation *pb.Reservation, when Availability) {
	for ; when <= AfterLongCall; when++ {
		n.free[when].Release(reservation)
	}
}

// fitting returns the nodes where a replica fits.
func (c *freeCapacity) fitting(q fitQuery) []*nodePlan {
	nodes, cached := c.candidates[q]
	if !cached {
		nodes = slices.Clone(c.nodes)
	}
	c.candidates[q] = slices.DeleteFunc(nodes, func(n *nodePlan) bool { return !n.free[q.when].Fits(q.request) })
	return c.candidates[q]
}

// reserve gives a version one more replica, on a node where it is known to fit by an availability.
func (c *freeCapacity) reserve(v *versionPlan, n *nodePlan, when Availability) *pb.Reservation {
	r := Replica{Node: n.spec, Starting: true}
	r.Reservation, _ = n.free[when].Fit(v.spec.Request)
	for later := when; later <= AfterLongCall; later++ {
		n.free[later].Reserve(r.Reservation)
	}
	// What is free earlier is held back too, as far as the reservation needs it, so that small replicas cannot starve a large one.
	for earlier := range when {
		n.free[earlier].Clamp(n.free[when])
	}
	v.coming = append(v.coming, r)
	c.countLoad(v, r, 1)
	return r.Reservation
}

// countLoad adds a replica's use of shared CPUs and of memory to its node if sign is 1, and removes it if sign is -1.
func (c *freeCapacity) countLoad(v *versionPlan, r Replica, sign int) {
	n := c.of(r.Node)
	if v.keepsCPUBusy(r) {
		n.busyCPUs += sign
	}
	if r.Starting || sign < 0 { // The node's measured free memory already allows for a ready replica.
		n.memory -= int64(sign) * v.spec.Memory
	}
}

// usesSharedCPU reports whether the version is CPU-bound, and has no dedicated CPU or GPU.
func (v *versionPlan) usesSharedCPU() bool {
	return v.spec.Request.GPUs == 0 && v.spec.Request.CPUs == 0 && v.spec.Profile.CPUBound()
}

func (v *versionPlan) keepsCPUBusy(r Replica) bool {
	return v.usesSharedCPU() && !r.Blocked && r.Idle == 0
}
