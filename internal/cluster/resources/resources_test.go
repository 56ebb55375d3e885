package resources

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

const gib = 1 << 30

// fill reservations replicas until none fits.
func fill(r Capacity, o *pb.Options) (reservations []string) {
	for {
		reservation, fits := r.Fit(RequestOf(o))
		if !fits || !r.HasFree(reservation) {
			return reservations
		}
		r.Reserve(reservation)
		reservations = append(reservations, fmt.Sprint(reservation.GetGpus()))
	}
}

func TestGPUs(t *testing.T) {
	large, small, unknown := &pb.Gpu{Id: "large", MemoryBytes: 24 * gib}, &pb.Gpu{Id: "small", MemoryBytes: 8 * gib}, &pb.Gpu{Id: "unknown"}
	on := func(node int32, id string) *pb.Gpu { return &pb.Gpu{Id: id, Node: node} }
	for _, row := range []struct {
		name    string
		gpus    []*pb.Gpu
		options *pb.Options
		want    string
	}{
		{"thirds", []*pb.Gpu{large}, &pb.Options{Gpus: 1.0 / 3}, "[[large] [large] [large]]"},
		{"shares that do not add up", []*pb.Gpu{large}, &pb.Options{Gpus: 0.34}, "[[large] [large]]"},
		{"by memory, the smaller first", []*pb.Gpu{large, small}, &pb.Options{GpuMemory: 8 * gib}, "[[small] [large] [large] [large]]"},
		{"the larger of a share and memory", []*pb.Gpu{large}, &pb.Options{Gpus: 0.1, GpuMemory: 10 * gib}, "[[large] [large]]"},
		{"whole, and large enough", []*pb.Gpu{small, large}, &pb.Options{Gpus: 1, GpuMemory: 9 * gib}, "[[large]]"},
		{"all of one whose memory is unknown", []*pb.Gpu{unknown}, &pb.Options{GpuMemory: gib}, "[[unknown]]"},
		{"one that nvidia-smi knows first", []*pb.Gpu{unknown, large}, &pb.Options{Gpus: 1}, "[[large] [unknown]]"},
		{"pairs on one NUMA node", []*pb.Gpu{on(0, "a"), on(1, "b"), on(1, "c"), on(2, "d")}, &pb.Options{Gpus: 2}, "[[b c] [a d]]"},
		{"whatever their sizes", []*pb.Gpu{small, large, {Id: "s", Node: 1, MemoryBytes: gib}, {Id: "l", Node: 1, MemoryBytes: 80 * gib}}, &pb.Options{Gpus: 2}, "[[small large] [s l]]"},
		{"never two MIG devices", []*pb.Gpu{{Id: "a", Mig: true}, {Id: "b", Mig: true}}, &pb.Options{Gpus: 2}, "[]"},
		{"none that is lost", []*pb.Gpu{{Id: "a", State: pb.GPULost}, small}, &pb.Options{Gpus: 1}, "[[small]]"},
	} {
		assert.Equal(t, row.want, fmt.Sprint(fill(CapacityOf(0, &pb.Resources{Gpus: row.gpus}), row.options)), row.name)
	}
	assert.Len(t, fill(CapacityOf(0, &pb.Resources{Gpus: []*pb.Gpu{large}}), &pb.Options{GpuMemory: 1 << 20}), MaxReplicasPerGPU)
}

func TestTheScarcestResourceLimits(t *testing.T) {
	node := &pb.Resources{DedicableCpus: 7, MemoryBytes: 16 * gib}
	assert.Len(t, fill(CapacityOf(5, node), nil), 5)
	assert.Len(t, fill(CapacityOf(5, node), &pb.Options{Cpus: 2}), 3)
	assert.Len(t, fill(CapacityOf(5, node), &pb.Options{Cpus: 2, Memory: 6 * gib}), 2)
	assert.Len(t, fill(CapacityOf(5, nil), &pb.Options{Memory: 600 * gib}), 5, "unknown memory is no limit")
	assert.Equal(t, "2 dedicated CPUs, 1.0 GiB of memory and 0.5 of a GPU", RequestOf(&pb.Options{Cpus: 2, Memory: gib, Gpus: 0.5}).String())
}
