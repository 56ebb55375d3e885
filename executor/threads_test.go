package executor

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/replica"
	pb "github.com/hotpin/hotpin/messages"
)

func TestAPinNeedsAFreeThreadOfItsKind(t *testing.T) {
	table := newThreadTable(1, 1)
	take := func(pin *pb.PinFunction, draining bool) error {
		pin.Function = &pb.Function{Name: "f"}
		return table.take(pin, &pb.Resources{}, draining, func() *pinned {
			return &pinned{pin: pin, replica: replica.New(replica.Node{}, replica.Spec{Pin: pin})}
		})
	}
	require.NoError(t, take(&pb.PinFunction{Replica: 1}, false))
	require.ErrorContains(t, take(&pb.PinFunction{}, false), "thread 0 holds f")
	require.ErrorContains(t, take(&pb.PinFunction{Thread: 1}, false), "thread 1 is not a cpu thread")
	require.ErrorContains(t, take(&pb.PinFunction{Thread: 9999}, false), "it has no thread 9999")
	require.ErrorContains(t, take(&pb.PinFunction{Thread: 2}, false), "it does not have")

	first, told := table.find(1), 0
	first.replica.Unpin()
	require.ErrorContains(t, take(&pb.PinFunction{Thread: 2}, true), "it is draining")
	require.NoError(t, take(&pb.PinFunction{Replica: 2, Thread: 2, LastResort: true}, true), "a new thread stands in for that of a draining replica")

	table.whenFree(first, func() { told++ })
	assert.Zero(t, told)
	table.free(first)
	table.whenFree(first, func() { told++ })
	assert.Equal(t, 2, told)
	table.close()
	require.ErrorContains(t, take(&pb.PinFunction{LastResort: true}, true), "it is draining")
}
