package gpu

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
)

func FuzzSMI(f *testing.F) {
	f.Add(threeGPUs, threeRows)
	f.Add("GPU 0: A (UUID: GPU-aa)\nGPU 1: A (UUID: GPU-aa)\n", "uuid, memory.total [MiB], utilization.gpu [%]\nGPU-aa, [Not Supported], 7 %\n")
	f.Add("  MIG 1g.5gb Device 0: (UUID: MIG-a)\nGPU 0: \xff (UUID: GPU-aa)\n  MIG 1c.0g.5gb+me Device 0: (UUID: MIG-GPU-aa/1/0)", `"`)
	setVisible(f, "unset")
	f.Fuzz(func(t *testing.T, list, table string) {
		offered := map[string]bool{}
		for _, device := range Find(t.Context(), smi(list, table, nil), nil).Status() {
			require.False(t, offered[device.Id], "%s is offered twice", device.Id)
			offered[device.Id] = true
			assert.NotEmpty(t, device.Id)
			for _, n := range []float64{device.MemoryBytes, device.GetMemoryUsedBytes(), device.GetUtilization()} {
				assert.True(t, n >= 0 && !math.IsInf(n, 0), "%v", device)
			}
			_, err := proto.Marshal(device)
			require.NoError(t, err, "it could not be reported")
		}
	})
}
