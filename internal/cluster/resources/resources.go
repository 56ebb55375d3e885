// Package resources is the arithmetic of what fits on a node: threads, dedicated CPUs,
// memory and GPUs. The monitor plans with it, and an executor checks each pin with it.
package resources

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// Whole is all of a GPU. Shares are rounded down, so that three thirds fit.
	Whole = 1_000_000
	// MostSharers is how many replicas one GPU can have.
	MostSharers = int(1 / pb.SmallestShare)
	// plenty stands for memory that is unknown.
	plenty = math.MaxInt64 / 2
)

// Request is what one replica must have to itself. The zero value is a CPU thread.
type Request struct {
	CPUs   int
	Memory int64
	GPUs   int
	// Share is of each GPU. If it is zero, GPUMemory sets it.
	Share     int
	GPUMemory int64
}

// RequestOf reads a function's options.
func RequestOf(o *pb.Options) Request {
	n := Request{CPUs: int(o.GetCpus()), Memory: int64(o.GetMemory()), GPUMemory: int64(o.GetGpuMemory())}
	if o.UsesGPU() {
		n.GPUs, n.Share = max(1, int(o.GetGpus())), shareOf(min(1, o.GetGpus()))
	}
	return n
}

func shareOf(fraction float64) int { return int(fraction*Whole + 1e-6) }

// Competes reports whether a replica with other needs holds anything that this one could use.
func (n Request) Competes(other Request) bool {
	return (n.GPUs > 0) == (other.GPUs > 0) || min(n.CPUs, other.CPUs) > 0 || min(n.Memory, other.Memory) > 0
}

// String reads like "2 dedicated CPUs and 0.5 of a GPU".
func (n Request) String() string {
	var parts []string
	if n.CPUs > 0 {
		parts = append(parts, english.Plural(n.CPUs, "dedicated CPU", ""))
	}
	if n.Memory > 0 {
		parts = append(parts, humanize.IBytes(uint64(n.Memory))+" of memory")
	}
	switch {
	case n.Share == Whole:
		parts = append(parts, english.Plural(n.GPUs, "whole GPU", ""))
	case n.Share > 0:
		parts = append(parts, fmt.Sprintf("%.3g of a GPU", float64(n.Share)/Whole))
	}
	if n.GPUMemory > 0 {
		parts = append(parts, humanize.IBytes(uint64(n.GPUMemory))+" on a GPU")
	}
	return cmp.Or(english.WordSeries(parts, "and"), "a thread")
}

// Capacity is what a node has, or has left. A copy shares its GPUs until it is cloned.
type Capacity struct {
	// Threads are CPU threads. There are as many GPU threads as replicas fit on the GPUs.
	Threads int
	CPUs    int
	Memory  int64
	GPUs    []GPU
}

// GPU is a device, and the share of it that is free.
type GPU struct {
	*pb.Gpu
	Free int
}

// Of returns the room on an executor that holds nothing.
func Of(threads int, r *pb.Resources) Capacity {
	room := Capacity{Threads: threads, CPUs: int(r.GetDedicableCpus()), Memory: cmp.Or(int64(r.GetMemoryBytes()), plenty)}
	for _, gpu := range r.GetGpus() {
		if gpu.State != pb.GPULost {
			room.GPUs = append(room.GPUs, GPU{gpu, Whole})
		}
	}
	return room
}

// Clone returns a room that can be changed apart.
func (r Capacity) Clone() Capacity {
	r.GPUs = slices.Clone(r.GPUs)
	return r
}

// Fit returns what a replica would be granted, which is nil for just a CPU thread.
func (r *Capacity) Fit(n Request) (grant *pb.Grant, fits bool) {
	if !r.has(n.CPUs, n.Memory, n.GPUs) {
		return nil, false
	} else if n == (Request{}) {
		return nil, true
	}
	gpus, share := r.chooseGPUs(n)
	if len(gpus) < n.GPUs {
		return nil, false
	}
	return &pb.Grant{Cpus: uint32(n.CPUs), Memory: uint64(n.Memory), Gpus: gpus, Share: uint32(share)}, true
}

// Fits is [Capacity.Fit] for whoever needs no grant.
func (r *Capacity) Fits(n Request) bool {
	_, fits := r.Fit(n)
	return fits
}

func (r *Capacity) has(cpus int, memory int64, gpus int) bool {
	return (gpus > 0 || r.Threads > 0) && max(r.CPUs, 0) >= cpus && max(r.Memory, 0) >= memory && len(r.GPUs) >= gpus
}

// chooseGPUs takes the fullest device that has room, which keeps others whole, or several on one NUMA node if it can.
func (r *Capacity) chooseGPUs(n Request) (ids []string, share int) {
	if n.GPUs == 0 {
		return nil, 0
	}
	usable := slices.DeleteFunc(slices.Clone(r.GPUs), func(g GPU) bool { return g.Free < g.share(n) || (g.Mig && n.GPUs > 1) })
	together := map[int32]int{}
	for _, g := range usable {
		together[g.Node] = min(together[g.Node]+1, n.GPUs)
	}
	slices.SortStableFunc(usable, func(a, b GPU) int {
		if n.GPUs > 1 && a.Node != b.Node {
			return cmp.Or(together[b.Node]-together[a.Node], cmp.Compare(a.Node, b.Node))
		}
		// One whose size is unknown may be a name that was mistyped.
		return cmp.Or(a.Free-b.Free, cmp.Compare(cmp.Or(a.MemoryBytes, plenty), cmp.Or(b.MemoryBytes, plenty)))
	})
	for _, g := range usable[:min(n.GPUs, len(usable))] {
		ids, share = append(ids, g.Id), max(share, g.share(n))
	}
	return ids, share
}

// share is how much of the device a replica would take, which is over Whole if the device is too small.
func (g GPU) share(n Request) int {
	if g.MemoryBytes == 0 { // Only all of it is sure to be enough.
		return cmp.Or(n.Share, Whole)
	}
	return max(n.Share, Whole/MostSharers, shareOf(min(2, float64(n.GPUMemory)/g.MemoryBytes)))
}

// Holds reports whether all of a grant is free.
func (r *Capacity) Holds(grant *pb.Grant) bool {
	free := 0
	for _, g := range r.GPUs {
		if slices.Contains(grant.GetGpus(), g.Id) && g.Free >= int(grant.Share) {
			free++
		}
	}
	return free == len(grant.GetGpus()) && r.has(int(grant.GetCpus()), int64(grant.GetMemory()), free)
}

// Take counts a grant as held.
func (r *Capacity) Take(grant *pb.Grant) { r.add(grant, -1) }

// Give counts a grant as free again.
func (r *Capacity) Give(grant *pb.Grant) { r.add(grant, 1) }

func (r *Capacity) add(grant *pb.Grant, sign int) {
	r.CPUs += sign * int(grant.GetCpus())
	r.Memory += int64(sign) * int64(grant.GetMemory())
	if len(grant.GetGpus()) == 0 {
		r.Threads += sign
		return
	}
	for i, g := range r.GPUs {
		if slices.Contains(grant.Gpus, g.Id) {
			r.GPUs[i].Free += sign * int(grant.Share)
		}
	}
}

// Limit leaves no more free than another room of the same node has.
func (r *Capacity) Limit(to Capacity) {
	r.Threads, r.CPUs, r.Memory = min(r.Threads, to.Threads), min(r.CPUs, to.CPUs), min(r.Memory, to.Memory)
	for i := range r.GPUs {
		r.GPUs[i].Free = min(r.GPUs[i].Free, to.GPUs[i].Free)
	}
}

// String reads like "7 dedicable CPUs, 16 GiB of memory and 1 GPU of 80 GiB".
func (r Capacity) String() string {
	parts := []string{english.Plural(r.CPUs, "dedicable CPU", "")}
	if r.Memory < plenty/2 {
		parts = append(parts, humanize.IBytes(uint64(r.Memory))+" of memory")
	}
	gpus := english.Plural(len(r.GPUs), "GPU", "")
	if len(r.GPUs) > 0 {
		largest := slices.MaxFunc(r.GPUs, func(a, b GPU) int { return cmp.Compare(a.MemoryBytes, b.MemoryBytes) })
		if largest.Mig {
			gpus = strings.Replace(gpus, "GPU", "MIG device", 1)
		}
		if largest.MemoryBytes > 0 {
			gpus += " of up to " + humanize.IBytes(uint64(largest.MemoryBytes))
		}
	}
	return english.WordSeries(append(parts, gpus), "and")
}
