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
	// WholeGPU is the share that stands for all of a GPU. Shares are rounded down, so that three thirds fit.
	WholeGPU = 1_000_000
	// MaxReplicasPerGPU is how many replicas one GPU can have.
	MaxReplicasPerGPU = int(1 / pb.MinGPUShare)
	// unlimited stands for an amount of memory that is unknown.
	unlimited = math.MaxInt64 / 2
)

// Request is what one replica must have to itself. The zero value asks for just a CPU thread.
type Request struct {
	CPUs   int
	Memory int64
	GPUs   int
	// Share is how much of each GPU the replica needs, out of [WholeGPU]. If it is zero, GPUMemory decides the share.
	Share     int
	GPUMemory int64
}

// RequestOf returns the request that a function's options make.
func RequestOf(o *pb.Options) Request {
	req := Request{CPUs: int(o.GetCpus()), Memory: int64(o.GetMemory()), GPUMemory: int64(o.GetGpuMemory())}
	if o.UsesGPU() {
		req.GPUs, req.Share = max(1, int(o.GetGpus())), shareOf(min(1, o.GetGpus()))
	}
	return req
}

func shareOf(fraction float64) int { return int(fraction*WholeGPU + 1e-6) }

// Competes reports whether a replica with the other request holds anything that this one could use.
func (req Request) Competes(other Request) bool {
	return (req.GPUs > 0) == (other.GPUs > 0) || min(req.CPUs, other.CPUs) > 0 || min(req.Memory, other.Memory) > 0
}

// String reads like "2 dedicated CPUs and 0.5 of a GPU".
func (req Request) String() string {
	var parts []string
	if req.CPUs > 0 {
		parts = append(parts, english.Plural(req.CPUs, "dedicated CPU", ""))
	}
	if req.Memory > 0 {
		parts = append(parts, humanize.IBytes(uint64(req.Memory))+" of memory")
	}
	switch {
	case req.Share == WholeGPU:
		parts = append(parts, english.Plural(req.GPUs, "whole GPU", ""))
	case req.Share > 0:
		parts = append(parts, fmt.Sprintf("%.3g of a GPU", float64(req.Share)/WholeGPU))
	}
	if req.GPUMemory > 0 {
		parts = append(parts, humanize.IBytes(uint64(req.GPUMemory))+" on a GPU")
	}
	return cmp.Or(english.WordSeries(parts, "and"), "a thread")
}

// Capacity is what a node has, or has left. A copy shares its GPUs until it is cloned.
type Capacity struct {
	// Threads counts CPU threads. A replica with a GPU takes none of them: only the GPUs limit those replicas.
	Threads int
	CPUs    int
	Memory  int64
	GPUs    []GPU
}

// GPU is a device, and the share of it that is free.
type GPU struct {
	Device *pb.Gpu
	Free   int
}

// CapacityOf returns the capacity of an executor that has no replicas.
func CapacityOf(threads int, r *pb.Resources) Capacity {
	c := Capacity{Threads: threads, CPUs: int(r.GetDedicableCpus()), Memory: cmp.Or(int64(r.GetMemoryBytes()), unlimited)}
	for _, gpu := range r.GetGpus() {
		if gpu.State != pb.GPULost {
			c.GPUs = append(c.GPUs, GPU{gpu, WholeGPU})
		}
	}
	return c
}

// Clone returns a copy that shares nothing that can change.
func (c Capacity) Clone() Capacity {
	c.GPUs = slices.Clone(c.GPUs)
	return c
}

// Fit returns what a replica would reserve, and changes nothing. The reservation for just a CPU thread is nil.
func (c *Capacity) Fit(req Request) (reservation *pb.Reservation, fits bool) {
	if !c.has(req.CPUs, req.Memory, req.GPUs) {
		return nil, false
	} else if req == (Request{}) {
		return nil, true
	}
	gpus, share := c.chooseGPUs(req)
	if len(gpus) < req.GPUs {
		return nil, false
	}
	return &pb.Reservation{Cpus: uint32(req.CPUs), Memory: uint64(req.Memory), Gpus: gpus, Share: uint32(share)}, true
}

// Fits reports whether a replica fits.
func (c *Capacity) Fits(req Request) bool {
	_, fits := c.Fit(req)
	return fits
}

func (c *Capacity) has(cpus int, memory int64, gpus int) bool {
	return (gpus > 0 || c.Threads > 0) && max(c.CPUs, 0) >= cpus && max(c.Memory, 0) >= memory && len(c.GPUs) >= gpus
}

// chooseGPUs takes the fullest device that fits, which keeps the others whole. For several devices, it prefers one NUMA node.
func (c *Capacity) chooseGPUs(req Request) (ids []string, share int) {
	if req.GPUs == 0 {
		return nil, 0
	}
	usable := slices.DeleteFunc(slices.Clone(c.GPUs), func(g GPU) bool { return g.Free < g.share(req) || (g.Device.Mig && req.GPUs > 1) })
	perNUMANode := map[int32]int{}
	for _, g := range usable {
		perNUMANode[g.Device.Node] = min(perNUMANode[g.Device.Node]+1, req.GPUs)
	}
	slices.SortStableFunc(usable, func(a, b GPU) int {
		if req.GPUs > 1 && a.Device.Node != b.Device.Node {
			return cmp.Or(perNUMANode[b.Device.Node]-perNUMANode[a.Device.Node], cmp.Compare(a.Device.Node, b.Device.Node))
		}
		// A device of unknown size comes last, since its name may have been mistyped.
		return cmp.Or(a.Free-b.Free, cmp.Compare(cmp.Or(a.Device.MemoryBytes, unlimited), cmp.Or(b.Device.MemoryBytes, unlimited)))
	})
	for _, g := range usable[:min(req.GPUs, len(usable))] {
		ids, share = append(ids, g.Device.Id), max(share, g.share(req))
	}
	return ids, share
}

// share returns how much of the device a replica would take. That is more than [WholeGPU] if the device is too small.
func (g GPU) share(req Request) int {
	if g.Device.MemoryBytes == 0 { // The size is unknown, so only the whole device is sure to be enough.
		return cmp.Or(req.Share, WholeGPU)
	}
	return max(req.Share, WholeGPU/MaxReplicasPerGPU, shareOf(min(2, float64(req.GPUMemory)/g.Device.MemoryBytes)))
}

// HasFree reports whether everything in a reservation is free.
func (c *Capacity) HasFree(reservation *pb.Reservation) bool {
	free := 0
	for _, g := range c.GPUs {
		if slices.Contains(reservation.GetGpus(), g.Device.Id) && g.Free >= int(reservation.Share) {
			free++
		}
	}
	return free == len(reservation.GetGpus()) && c.has(int(reservation.GetCpus()), int64(reservation.GetMemory()), free)
}

// Reserve subtracts a reservation from the capacity.
func (c *Capacity) Reserve(reservation *pb.Reservation) { c.add(reservation, -1) }

// Release adds a reservation back to the capacity.
func (c *Capacity) Release(reservation *pb.Reservation) { c.add(reservation, 1) }

func (c *Capacity) add(reservation *pb.Reservation, sign int) {
	c.CPUs += sign * int(reservation.GetCpus())
	c.Memory += int64(sign) * int64(reservation.GetMemory())
	if len(reservation.GetGpus()) == 0 {
		c.Threads += sign
		return
	}
	for i, g := range c.GPUs {
		if slices.Contains(reservation.Gpus, g.Device.Id) {
			c.GPUs[i].Free += sign * int(reservation.Share)
		}
	}
}

// Clamp lowers each resource to what another capacity of the same node has.
func (c *Capacity) Clamp(to Capacity) {
	c.Threads, c.CPUs, c.Memory = min(c.Threads, to.Threads), min(c.CPUs, to.CPUs), min(c.Memory, to.Memory)
	for i := range c.GPUs {
		c.GPUs[i].Free = min(c.GPUs[i].Free, to.GPUs[i].Free)
	}
}

// String reads like "7 dedicable CPUs, 16 GiB of memory and 1 GPU of 80 GiB".
func (c Capacity) String() string {
	parts := []string{english.Plural(c.CPUs, "dedicable CPU", "")}
	if c.Memory < unlimited/2 {
		parts = append(parts, humanize.IBytes(uint64(c.Memory))+" of memory")
	}
	gpus := english.Plural(len(c.GPUs), "GPU", "")
	if len(c.GPUs) > 0 {
		largest := slices.MaxFunc(c.GPUs, func(a, b GPU) int { return cmp.Compare(a.Device.MemoryBytes, b.Device.MemoryBytes) }).Device
		if largest.Mig {
			gpus = strings.Replace(gpus, "GPU", "MIG device", 1)
		}
		if largest.MemoryBytes > 0 {
			gpus += " of up to " + humanize.IBytes(uint64(largest.MemoryBytes))
		}
	}
	return english.WordSeries(append(parts, gpus), "and")
}
