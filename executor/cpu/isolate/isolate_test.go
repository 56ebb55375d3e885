package isolate

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/testkit"
)

func TestOutOfMemoryIsAKillAtTheCgroupsOwnLimit(t *testing.T) {
	dir := t.TempDir()
	for events, want := range map[string]bool{
		"max 9\noom 1\noom_kill 2\noom_group_kill 1": true,
		"max 9\noom 1\noom_kill 0":                   false,
		"max 0\noom 0\noom_kill 1":                   false,
		"oom":                                        false,
	} {
		testkit.WriteFiles(t, dir, map[string]string{"memory.events": events})
		assert.Equal(t, want, (&Cgroup{dir: cgroupDir(dir)}).OutOfMemory(), events)
	}
}

func TestOnlyOneExecutorLocksACPU(t *testing.T) {
	path, all := filepath.Join(t.TempDir(), "claims"), cpuset.New(0, 1, 2, 3)
	a, err := OpenCPULocks(path)
	require.NoError(t, err)
	b, err := OpenCPULocks(path)
	require.NoError(t, err)
	defer b.Close()

	require.NoError(t, a.Hold(cpuset.New(1, 2)))
	require.NoError(t, a.Hold(cpuset.New(2, 3)))
	assert.Equal(t, "2-3", b.HeldByOthers(all).String())
	require.ErrorContains(t, b.Hold(cpuset.New(0, 2)), "claim CPU 2")
	assert.True(t, a.HeldByOthers(all).IsEmpty(), "a claim that fails takes nothing")
	a.Close()
	assert.True(t, b.HeldByOthers(all).IsEmpty())
}
