package gpu

import (
	"context"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	threeGPUs = `GPU 0: A (UUID: GPU-aa)
GPU 1: B (UUID: GPU-bb)
  MIG 3g.20gb     Device  0: (UUID: MIG-b0)
  MIG 1c.2g.10gb  Device  1: (UUID: MIG-b1)
GPU 2: C (UUID: GPU-cc)
`
	threeRows = "memory.total [MiB], uuid, mig.mode.current\r\n1024 MiB, GPU-aa, [N/A]\r\n[N/A], GPU-bb, Enabled\r\n1024 MiB, GPU-cc, Enabled\r\n"
)

func smi(list, table string, err error) Runner {
	return func(_ context.Context, _ string, args ...string) ([]byte, error) {
		if args[0] == "-L" {
			return []byte(list), err
		}
		return []byte(table), err
	}
}

func setVisible(t testing.TB, value string) {
	if t.Setenv("CUDA_VISIBLE_DEVICES", value); value == "unset" {
		require.NoError(t, os.Unsetenv("CUDA_VISIBLE_DEVICES"))
	}
}

func TestFind(t *testing.T) {
	working, absent := smi(threeGPUs, threeRows, nil), smi("", "", exec.ErrNotFound)
	for _, row := range []struct {
		name, visible string
		named         []string
		run           Runner
		want, warning string
	}{
		{"all that can run anything", "unset", nil, working, "GPU-aa MIG-b0 MIG-b1", ""},
		{"the visible, as they are spelt", "MIG-b1, 0", nil, working, "MIG-b1 0", ""},
		{"the parts of a divided one", "1,GPU-a", nil, working, "MIG-b0 MIG-b1 GPU-a", ""},
		{"none if none is visible", "", nil, working, "", ""},
		{"up to an entry that CUDA stops at", "0,-1,1", nil, working, "0", ""},
		{"not one that is missing", "7", nil, working, "", "names 7, which nvidia-smi does not list"},
		{"one device once", "0,GPU-aa", nil, working, "0", "GPU-aa does not name a GPU of its own"},
		{"the named, whatever is visible", "", []string{"0", "7"}, working, "0 7", "offered all the same"},
		{"none without nvidia-smi", "unset", nil, absent, "", ""},
		{"the visible without it", "4,6", nil, absent, "4 6", ""},
		{"none with no devices", "unset", nil, smi("No devices were found", "", errors.New("exited with code 6")), "", ""},
		{"a broken driver", "unset", nil, smi("Failed to initialize NVML: Driver/library version mismatch\n", "", errors.New("exited with code 18")), "", "version mismatch"},
	} {
		setVisible(t, row.visible)
		gpus := Find(t.Context(), row.run, row.named)
		var ids []string
		for _, device := range gpus.Status() {
			ids = append(ids, device.Id)
		}
		assert.Equal(t, row.want, strings.Join(ids, " "), row.name)
		assert.Contains(t, strings.Join(gpus.Warnings, ""), row.warning, row.name)
		assert.Equal(t, row.warning == "", gpus.Warnings == nil, row.name)
	}
	devices := Find(t.Context(), working, []string{"0", "1"}).Status()
	assert.Equal(t, []float64{1 << 30, 20e9, 5e9}, []float64{devices[0].MemoryBytes, devices[1].MemoryBytes, devices[2].MemoryBytes})
}

func TestALostGPUDoesNotHideTheMemoryOfTheRest(t *testing.T) {
	const lost = "Unable to determine the device handle for GPU 0000:02:00.0: GPU is lost. Reboot the system to recover this GPU\n"
	devices, err := listDevices(t.Context(), func(_ context.Context, _ string, args ...string) ([]byte, error) {
		switch args[len(args)-1] {
		case "-L":
			return []byte(lost + threeGPUs), errors.New("exited with code 15")
		case "--id=GPU-aa,GPU-bb,GPU-cc":
			return []byte(threeRows), nil
		}
		return []byte(lost), errors.New("exited with code 15")
	})
	require.NoError(t, err)
	require.Len(t, devices, 3)
	assert.InDelta(t, 1<<30, devices[0].gpu.MemoryBytes, 0)
}

func TestRealCaptures(t *testing.T) {
	setVisible(t, "unset")
	dir := testkit.Shared(t, "gpus")
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return string(text)
	}
	for name, want := range map[string]struct{ mebibytes, migs int }{
		"h100-80gb-hbm3_linux_590.48.01": {81559, 0},
		"h100-mig_linux_590.48.01":       {0, 4},
		"h200_linux_590.48.01":           {143771, 0},
		"h200-mig_linux_590.48.01":       {0, 5},
		"h100-x8-mig":                    {0, 56},
		"l40s_linux_595.80":              {46068, 0},
		"rtx-2080-super_linux_595.71.05": {8192, 0},
		"rtx-2080-super_linux_610.57.04": {8192, 0},
		"rtx-2080-super_windows_591.86":  {8192, 0},
		"rtx-2080-super_windows_610.62":  {8192, 0},
		"rtx-4080-super_linux_595.71.05": {16376, 0},
	} {
		find := func(table string) []*pb.Gpu {
			return Find(t.Context(), smi(read(name+".list.txt"), read(name+table), nil), nil).Status()
		}
		idle, loaded := find(".query-idle.csv"), find(".query-load.csv")
		require.Len(t, idle, max(1, want.migs), name)
		for _, device := range idle {
			assert.Equal(t, want.migs > 0, device.Mig, name)
			assert.Equal(t, want.migs > 0, device.Utilization == nil, name)
			assert.Positive(t, device.MemoryBytes, name)
		}
		if want.migs == 0 {
			assert.InDelta(t, want.mebibytes<<20, idle[0].MemoryBytes, 0, name)
			assert.Greater(t, loaded[0].GetMemoryUsedBytes(), idle[0].GetMemoryUsedBytes(), name)
		}
	}
}

func TestOnlyAListingTakesADeviceOutOfService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var present atomic.Pointer[Runner]
		present.Store(new(smi(threeGPUs, threeRows, nil)))
		gpus := Find(t.Context(), func(ctx context.Context, name string, args ...string) ([]byte, error) {
			return (*present.Load())(ctx, name, args...)
		}, []string{"0"})
		go gpus.Watch(t.Context(), func(id string) { assert.Equal(t, "0", id) })
		after := func(polls time.Duration, run Runner) string {
			present.Store(&run)
			time.Sleep(polls * pollInterval)
			synctest.Wait()
			return gpus.Status()[0].State
		}
		assert.Equal(t, pb.GPUUp, after(9, smi("Failed to initialize NVML: Unknown Error", "", errors.New("exited with code 255"))))
		gone := smi("No devices were found", "", errors.New("exited with code 6"))
		assert.Equal(t, "0", gpus.Visible([]string{"0"}))
		assert.Equal(t, pb.GPUUp, after(1, gone))
		assert.Equal(t, "GPU-aa", gpus.Visible([]string{"0"}), "indexes may have shifted")
		assert.Equal(t, pb.GPULost, after(1, gone))
		assert.Equal(t, pb.GPUUp, after(1, smi(threeGPUs, threeRows, nil)))
	})
}

func TestExecutorsOnOneMachineNeverOfferOneDevice(t *testing.T) {
	dir, run := t.TempDir(), smi(threeGPUs, threeRows, nil)
	first, second := Find(t.Context(), run, []string{"0"}), Find(t.Context(), run, []string{"GPU-aa", "MIG-b0"})
	defer first.Lock(dir)()
	defer second.Lock(dir)()
	assert.Len(t, first.Status(), 1)
	require.Len(t, second.Status(), 1)
	assert.Equal(t, "MIG-b0", second.Status()[0].Id)
	assert.Contains(t, second.Warnings[0], "another executor on this machine has it")
}

func TestFatalError(t *testing.T) {
	for text, fatal := range map[string]bool{
		"CUDA error: an illegal memory access was encountered":                                           true,
		"CUDA error: uncorrectable ECC error encountered":                                                true,
		"INTERNAL: Failed to synchronize: CUDA_ERROR_ILLEGAL_ADDRESS":                                    true,
		"cudaErrorLaunchFailure":                                                                         true,
		"CUDA out of memory. Tried to allocate 20.00 MiB":                                                false,
		"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: too many resources requested":                               false,
		"CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.": false,
	} {
		assert.Equal(t, fatal, FatalError(text) != "", text)
	}
}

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
