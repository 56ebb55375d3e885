package nodepool

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// usableMemory is the share of what a size advertises that a kernel leaves.
	usableMemory = 0.95
	// What a node offered is believed for this long: by a size that declares nothing, and over one that does.
	offerMemory, correctionMemory = 7 * 24 * time.Hour, 30 * time.Minute
)

// Shape is what a replica takes of a node.
type Shape struct {
	resources.Request
	// Computes says that it keeps a shared CPU busy.
	Computes bool
}

func (s Shape) amounts() amounts {
	a := amounts{cpus: float64(s.cpus()), memory: float64(s.Memory), gpus: float64(s.GPUs*cmp.Or(s.Share, resources.Whole)) / resources.Whole}
	if s.GPUs == 0 {
		a[threads] = 1
	}
	return a
}

func (s Shape) cpus() int {
	if s.Computes {
		return 1
	}
	return s.CPUs
}

// largestFirst is the order that packs best.
func largestFirst(a, b Shape) int {
	return cmp.Or(b.GPUs-a.GPUs, b.Share-a.Share, cmp.Compare(b.GPUMemory, a.GPUMemory), b.CPUs-a.CPUs, cmp.Compare(b.Memory, a.Memory), b.cpus()-a.cpus())
}

// bin is the room on a node, as far as it has been packed.
type bin struct {
	resources.Capacity
	// cpus is how many are neither dedicated nor kept busy.
	cpus int
}

func binOf(slots int, r *pb.Resources) bin {
	return bin{resources.Of(slots, r), cmp.Or(int(r.GetCpus()), slots)}
}

// bin is an executor with nothing on it.
func (e *Executor) bin() bin { return binOf(e.Threads, e.Resources) }

// binOf returns an empty node of a size, if it is known what one has.
func (p *pool) binOf(size provider.Size, now time.Time) (b bin, known bool) {
	if !size.Declared() {
		offer := p.offers[size.Name]
		return binOf(int(offer.GetThreads()), offer.GetResources()), offer != nil && now.Sub(offer.Seen.AsTime()) < offerMemory
	}
	// To go on believing a declaration that is wrong would boot ever more nodes that cannot help.
	if offer := p.corrections[size.Name]; offer != nil && now.Sub(offer.Seen.AsTime()) < correctionMemory {
		return binOf(int(offer.Threads), offer.Resources), true
	}
	r := &pb.Resources{Cpus: uint32(size.CPUs)}
	if p.Dedicates {
		r.DedicableCpus = uint32(max(0, size.CPUs-1))
	}
	for i := range size.GPUs {
		r.Gpus = append(r.Gpus, &pb.Gpu{Id: fmt.Sprint(i), MemoryBytes: float64(size.GPUMemory)})
	}
	b = binOf(size.Threads, r)
	b.Memory = int64(usableMemory * float64(size.Memory))
	return b, true
}

func (b bin) clone() bin { return bin{b.Clone(), b.cpus} }

func (b bin) amounts() amounts {
	return amounts{threads: float64(b.Threads), cpus: float64(b.cpus), memory: float64(b.Memory), gpus: float64(len(b.GPUs))}
}

func (b *bin) fits(s Shape) bool { return (!s.Computes || b.cpus > 0) && b.Fits(s.Request) }

// take reports false if the replica does not fit.
func (b *bin) take(s Shape) bool {
	grant, fits := b.Fit(s.Request)
	if fits = fits && (!s.Computes || b.cpus > 0); fits {
		b.Take(grant)
		b.cpus -= s.cpus()
	}
	return fits
}

// want is all the waiting replicas of one shape.
type want struct {
	Shape
	demands []Demand
	count   int
	left    int // Those that have not been packed.
	// worth is the least that one costs to house, which is what makes unlike shapes comparable.
	worth  float64
	coming bool  // Some are packed into a node.
	hold   *hold // Why no more nodes are being asked for.
}

func gather(waiting []Demand) (wants []*want) {
	byShape := map[Shape]*want{}
	for _, d := range waiting {
		w := byShape[d.Shape]
		if w == nil {
			w = &want{Shape: d.Shape}
			byShape[d.Shape], wants = w, append(wants, w)
		}
		w.demands, w.count, w.left = append(w.demands, d), w.count+d.Count, w.left+d.Count
	}
	slices.SortFunc(wants, func(a, b *want) int { return largestFirst(a.Shape, b.Shape) })
	return wants
}

// packing is some replicas of each want.
type packing []packed

type packed struct {
	*want
	number int
}

// pack says which replicas an empty bin would hold.
func pack(b bin, wants []*want) (p packing) {
	b = b.clone()
	for _, w := range wants {
		if b.Threads == 0 && w.GPUs == 0 { // Those with GPUs come first.
			break
		}
		n := 0
		for n < w.left && b.take(w.Shape) {
			n++
		}
		if n > 0 {
			p = append(p, packed{w, n})
		}
	}
	return p
}

func (p packing) worth() (worth float64) {
	for _, part := range p {
		worth += float64(part.number) * part.worth
	}
	return worth
}
