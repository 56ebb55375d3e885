package nodepool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// usableMemory is the share of a size's declared memory that the kernel leaves to programs.
	usableMemory = 0.95
	// learnedTTL is how long a node's real resources stand for a size that declares none.
	learnedTTL = 7 * 24 * time.Hour
	// correctionTTL is how long a node's real resources override what its size declares.
	correctionTTL = 30 * time.Minute
)

// Shape is what one replica uses of a node.
type Shape struct {
	Request resources.Request
	// CPUBound is true if the replica keeps a shared CPU busy.
	CPUBound bool
}

func (s Shape) amounts() amounts {
	r := s.Request
	a := amounts{cpus: float64(s.cpus()), memory: float64(r.Memory), gpus: float64(r.GPUs*cmp.Or(r.Share, resources.WholeGPU)) / resources.WholeGPU}
	if r.GPUs == 0 {
		a[threads] = 1
	}
	return a
}

func (s Shape) cpus() int {
	if s.CPUBound {
		return 1
	}
	return s.Request.CPUs
}

// largestFirst orders shapes so that they pack best.
func largestFirst(a, b Shape) int {
	x, y := a.Request, b.Request
	return cmp.Or(y.GPUs-x.GPUs, y.Share-x.Share, cmp.Compare(y.GPUMemory, x.GPUMemory), y.CPUs-x.CPUs, cmp.Compare(y.Memory, x.Memory), b.cpus()-a.cpus())
}

// bin is a node for bin packing: the capacity that is left after the replicas packed so far.
type bin struct {
	free     resources.Capacity
	idleCPUs int // The CPUs that are neither dedicated nor kept busy.
}

func newBin(threads int, r *pb.Resources) bin {
	return bin{resources.CapacityOf(threads, r), cmp.Or(int(r.GetCpus()), threads)}
}

func (e *Executor) emptyBin() bin { return newBin(e.Threads, e.Resources) }

// emptyBinOf returns a node with no replicas, and whether its resources are known. Until its executor joins, they are those of its size.
func (p *pool) emptyBinOf(n *node, now time.Time) (b bin, known bool) {
	if n.executor != nil {
		return n.executor.emptyBin(), true
	}
	return p.emptyBin(p.size(n.size), now)
}

// emptyBin returns an empty node of a size, and whether the size's resources are known.
func (p *pool) emptyBin(size provider.Size, now time.Time) (b bin, known bool) {
	if !size.Declared() {
		offer := p.learned[size.Name]
		return newBin(int(offer.GetThreads()), offer.GetResources()), offer != nil && now.Sub(offer.Seen.AsTime()) < learnedTTL
	}
	// Trusting a wrong declaration would boot ever more nodes that cannot help.
	if offer := p.corrections[size.Name]; offer != nil && now.Sub(offer.Seen.AsTime()) < correctionTTL {
		return newBin(int(offer.Threads), offer.Resources), true
	}
	r := &pb.Resources{Cpus: uint32(size.CPUs)}
	if p.config.DedicatesCPUs {
		r.DedicableCpus = uint32(max(0, size.CPUs-1))
	}
	for i := range size.GPUs {
		r.Gpus = append(r.Gpus, &pb.Gpu{Id: fmt.Sprint(i), MemoryBytes: float64(size.GPUMemory)})
	}
	b = newBin(size.Threads, r)
	b.free.Memory = int64(usableMemory * float64(size.Memory))
	return b, true
}

func (b bin) clone() bin { return bin{b.free.Clone(), b.idleCPUs} }

func (b bin) amounts() amounts {
	return amounts{threads: float64(b.free.Threads), cpus: float64(b.idleCPUs), memory: float64(b.free.Memory), gpus: float64(len(b.free.GPUs))}
}

func (b *bin) fits(s Shape) bool { return (!s.CPUBound || b.idleCPUs > 0) && b.free.Fits(s.Request) }

// add packs one replica into the bin, or reports false if the replica does not fit.
func (b *bin) add(s Shape) bool {
	reservation, fits := b.free.Fit(s.Request)
	if fits = fits && (!s.CPUBound || b.idleCPUs > 0); fits {
		b.free.Reserve(reservation)
		b.idleCPUs -= s.cpus()
	}
	return fits
}

// group is all the waiting replicas of one shape.
type group struct {
	shape    Shape
	demands  []Demand
	unpacked int // How many of the replicas have no node yet.
	// unitCost is the lowest cost of running one replica on any size. It makes different shapes comparable.
	unitCost   float64
	nodeComing bool      // True if some of the replicas are packed into a node.
	obstacle   *obstacle // Why no more nodes are requested for the group.
}

// groupByShape returns the groups with the largest shape first.
func groupByShape(waiting []Demand) (groups []*group) {
	byShape := map[Shape]*group{}
	for _, d := range waiting {
		g := byShape[d.Shape]
		if g == nil {
			g = &group{shape: d.Shape}
			byShape[d.Shape], groups = g, append(groups, g)
		}
		g.demands, g.unpacked = append(g.demands, d), g.unpacked+d.Count
	}
	slices.SortFunc(groups, func(a, b *group) int { return largestFirst(a.shape, b.shape) })
	return groups
}

// packing says how many replicas of each group one node would hold.
type packing []portion

type portion struct {
	group    *group
	replicas int
}

// pack fills a copy of a bin from the groups, in order. It changes no group.
func pack(b bin, groups []*group) (p packing) {
	b = b.clone()
	for _, g := range groups {
		if b.free.Threads == 0 && g.shape.Request.GPUs == 0 { // Only groups with GPUs need no thread, and they come first.
			break
		}
		n := 0
		for n < g.unpacked && b.add(g.shape) {
			n++
		}
		if n > 0 {
			p = append(p, portion{g, n})
		}
	}
	return p
}

// value is the sum of the packed replicas' unit costs.
func (p packing) value() (value float64) {
	for _, part := range p {
		value += float64(part.replicas) * part.group.unitCost
	}
	return value
}

// bootReason tells users why a node is booted for this packing.
func (p packing) bootReason() string {
	replicas, functions := 0, p[0].group.demands[0].Function
	for _, part := range p {
		replicas += part.replicas
	}
	if len(p) > 1 || len(p[0].group.demands) > 1 {
		functions += " and others"
	}
	return fmt.Sprintf("for %s of %s that found no room", english.Plural(replicas, "replica", ""), functions)
}
