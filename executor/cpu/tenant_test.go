package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/host/topology"
)

func TestASharingReplicaRunsNearItsGPU(t *testing.T) {
	machine := &topology.Machine{CPUs: []topology.CPU{{ID: 0}, {ID: 1}, {ID: 2, Node: 1}, {ID: 3, Node: 1}}}
	s := &Manager{Settings: Settings{Machine: machine}, shared: cpuset.New(0, 1, 3)}
	s.lenders = []*Allocation{s.NewAllocation(Request{})}
	s.lenders[0].own.Store(new(cpuset.New(2)))
	s.lenders[0].lending.Store(true)
	assert.Equal(t, "3", s.NewAllocation(Request{Near: new(1)}).cpus().String())
	assert.Equal(t, "2-3", s.NewAllocation(Request{Near: new(1), Opportunistic: true}).cpus().String())
	s.shared = cpuset.New(0, 1)
	assert.Equal(t, "0-1", s.NewAllocation(Request{Near: new(1)}).cpus().String(), "unless all there are dedicated")
}
