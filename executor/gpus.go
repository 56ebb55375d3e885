package executor

import (
	"fmt"
	"slices"

	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// nodeOf returns the NUMA node of a grant's first GPU, if that is known.
func (e *executor) nodeOf(grant *pb.Grant) *int {
	for _, device := range e.gpus.Status() {
		if slices.Contains(grant.GetGpus(), device.Id) && device.Node != topology.Unknown {
			return new(int(device.Node))
		}
	}
	return nil
}

// gpuLost ends the replicas on a device that has vanished, whose calls might otherwise hang.
func (e *executor) gpuLost(id string) {
	for _, r := range e.pinned() {
		if slices.Contains(r.grant.GetGpus(), id) {
			r.kill(fmt.Sprintf("was killed because its GPU, %s, has vanished", id))
		}
	}
}

// checkForFatalError replaces a replica whose exception shows that all its later calls would fail too.
func (r *replica) checkForFatalError(raised workerproto.Frame) {
	if r.grant.ThreadKind() != pb.GPU {
		return
	}
	e, _ := raised.Exception() // Its traceback has any exception that it was raised from.
	if words := gpu.FatalError(e.GetMessage() + e.GetTraceback()); words != "" {
		r.sicken(fmt.Sprintf("had a fatal CUDA error (%s)", words))
	}
}
