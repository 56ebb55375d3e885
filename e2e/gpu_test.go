package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

// standInSMI answers from the files beside it.
const standInSMI = `#!/bin/sh
if [ "$1" = -L ]; then cat "${0%/*}/list"; else cat "${0%/*}/table"; fi`

const (
	firstGPU, secondGPU = "GPU 0: Test (UUID: GPU-aa)", "GPU 1: Test (UUID: GPU-bb)"
	gpuTable            = "uuid, memory.total [MiB], memory.used [MiB], utilization.gpu [%]\nGPU-aa, 8192 MiB, 1024 MiB, 37 %\nGPU-bb, 8192 MiB, 0 MiB, 0 %"
)

// startWithGPUs returns a cluster that discovers two devices, and the folder of their files.
func startWithGPUs(t *testing.T, flags ...string) (c *cluster, dir string) {
	t.Parallel()
	c, dir = newCluster(t), t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{"nvidia-smi": standInSMI, "list": firstGPU + "\n" + secondGPU, "table": gpuTable})
	require.NoError(t, os.Chmod(filepath.Join(dir, "nvidia-smi"), 0o700))
	c.env = []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=0,GPU-bb"}
	c.up(flags...)
	return c, dir
}

func (c *cluster) devicesOf(function string) string {
	return call[atImport](c, function).Env["CUDA_VISIBLE_DEVICES"]
}

func TestGPUsAreGivenWholeOrInShares(t *testing.T) {
	c, _ := startWithGPUs(t)
	assert.Regexp(t, `0 +executor-1 +Test +up +37% +1.0 GiB of 8.0 GiB`, c.hotpin("status"))
	c.deployAs("both", "at_import", "--gpus=2")
	assert.Equal(t, "0,GPU-bb", c.devicesOf("both"))

	c.deployAs("half", "at_import", "--gpus=0.5", "--min-replicas=2")
	c.deployAs("quarter", "at_import", "--gpu-memory=2GiB", "--min-replicas=4")
	for function, want := range map[string]struct {
		replicas int
		device   string
	}{"half": {2, "0"}, "quarter": {4, "GPU-bb"}} {
		for _, r := range c.awaitReplicas(function, want.replicas) {
			assert.Equal(t, []string{want.device}, r.Gpus)
			assert.InDelta(t, 1/float64(want.replicas), r.GpuShare, 1e-6)
			assert.Equal(t, "gpu", c.member("executor-1").Threads[r.Thread].Kind)
		}
	}
	assert.Contains(t, c.refused("deploy", resourceFixtures+":leak", "--gpu-memory=9GiB"), "2 GPUs of up to 8.0 GiB")
	assert.Contains(t, c.refused("deploy", resourceFixtures+":leak", "--gpus=0.1"), "min_replicas of other functions")
	c.hotpin("drain", "executor-1")
	c.awaitEvent("departure", "all 14 of its threads acknowledged")
}

func TestAGPUThatVanishesIsTakenOutOfService(t *testing.T) {
	c, dir := startWithGPUs(t)
	c.deployAs("f", "at_import", "--gpus=1", "--min-replicas=1", "--max-replicas=1")
	require.Equal(t, "0", c.devicesOf("f"))
	testkit.WriteFiles(t, dir, map[string]string{"list": "Unable to determine the device handle for GPU0: Unknown Error\n" + secondGPU})
	c.awaitEvent("gpu", "GPU 0 is out of service")
	c.awaitEvent("crash", "its GPU, 0, has vanished")
	assert.Equal(t, "GPU-bb", c.devicesOf("f"))
	assert.Equal(t, pb.GPULost, c.resources().Gpus[0].State)
}

func TestNamedGPUs(t *testing.T) {
	c := start(t, "--gpus=4,GPU-a1", "--executors=2")
	c.subtest("a replica sees only its device", replicaSeesOnlyItsDevice)
	c.subtest("a deploy warns of a GPU framework with no GPU", deployWarnsOfAFramework)
}

func deployWarnsOfAFramework(t *testing.T, c *cluster) {
	const warning = "Warning: needs_torch uses torch but has not asked for a GPU"
	assert.Contains(t, c.hotpin("deploy", resourceFixtures+":needs_torch"), warning)
	assert.NotContains(t, c.hotpin("deploy", resourceFixtures+":needs_torch", "--gpus=1"), "Warning")
	assert.NotContains(t, c.hotpin("deploy", resourceFixtures+":leak"), "Warning")

	file := c.source("import jax\ndef f(): pass")
	testkit.WriteFiles(t, filepath.Dir(file), map[string]string{"jax.py": ""})
	assert.Contains(t, c.hotpin("deploy", file+":f"), "Warning: f uses jax")
}

func replicaSeesOnlyItsDevice(t *testing.T, c *cluster) {
	c.deploy("device", "--gpus=1")
	c.deploy("device", "--name=gpu-in-name-only")
	g := c.gate()
	var waits []func() (string, error)
	for range 3 {
		waits = append(waits, c.background(c.Client, "device", g))
	}
	c.awaitStarted(g, 2)
	c.awaitEvent("limit", "every GPU (2) is in use")
	replicas := c.awaitReplicas("device", 2)
	assert.ElementsMatch(t, []string{"4", "GPU-a1"}, slices.Concat(replicas[0].Gpus, replicas[1].Gpus))

	c.open(g)
	seen := map[string]bool{}
	for _, wait := range waits {
		device, err := wait()
		require.NoError(t, err)
		seen[device] = true
	}
	assert.Equal(t, map[string]bool{`"4"`: true, `"GPU-a1"`: true}, seen)
	result, err := c.Call(c.ctx, "gpu-in-name-only", g)
	require.NoError(t, err)
	assert.JSONEq(t, `""`, string(result.Data), "a CPU replica sees no device")
}
