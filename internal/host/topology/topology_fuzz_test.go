package topology

import (
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
)

func FuzzParseList(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", " 0 - 3, 2 ", "1 2", "3-1", "1,", "0-4000000000", strings.Repeat("0-9999,", 99) + "0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := ParseList(text)
		if err != nil {
			require.True(t, set.IsEmpty())
			return
		}
		require.LessOrEqual(t, set.Size(), maxCPUs)
		for _, digits := range strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' }) {
			id, _ := strconv.Atoi(digits)
			assert.True(t, set.Contains(id), "CPU %d is named and left out", id)
		}
		again, err := ParseList(set.String())
		require.NoError(t, err)
		assert.True(t, again.Equals(set))
	})
}

func TestAHugeListIsRefused(t *testing.T) {
	for _, text := range []string{"0-4000000000", strings.Repeat("0-9999,", 1e5) + "0"} {
		_, err := ParseList(text)
		assert.ErrorContains(t, err, "is not a list of CPUs")
	}
}

// FuzzMachine has four CPUs, and whatever the files that limit and group them may say.
func FuzzMachine(f *testing.F) {
	f.Add("0::/a", "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw", "150000 100000", "1048576", "1-2", "3", "1024")
	f.Add("1:cpu,memory,cpuset:/../a", "", "max 100000", "max", "", "ff,ffffffff", "")
	f.Add("0::/a", "30 1 0:26 /.. / rw - cgroup2", "Inf 1", "-1", "7", "-1", "9007199254740992")
	root := f.TempDir()
	f.Fuzz(func(t *testing.T, cgroup, mounts, quota, memory, cpus, siblings, total string) {
		if strings.Contains(mounts, " /../") {
			t.Skip("the kernel gives no mount point outside the root")
		}
		testkit.WriteFiles(t, root, map[string]string{
			cpuDir + "/online": "0-3", dirOf(0) + "/topology/thread_siblings": siblings, "sys/devices/system/node/node0/cpulist": cpus,
			"proc/self/cgroup": cgroup, "proc/self/mountinfo": mounts, "proc/meminfo": "MemTotal: " + total,
			"sys/fs/cgroup/a/cpu.max": quota, "sys/fs/cgroup/a/memory.max": memory, "sys/fs/cgroup/a/cpuset.cpus.effective": cpus,
		})
		m, err := Root(root).Read()
		if err != nil {
			require.ErrorContains(t, err, "shows no CPU")
			return
		}
		assert.True(t, m.Limits.Allowed.IsSubsetOf(IDs(m.CPUs)))
		assert.Positive(t, m.Limits.Usable)
		assert.LessOrEqual(t, m.Limits.Usable, m.Limits.Allowed.Size())
		assert.GreaterOrEqual(t, m.Limits.Memory, int64(0))
		assert.ElementsMatch(t, m.CPUs, Nest(m.CPUs).CPUs)
		m.Draw(io.Discard, func(CPU) string { return "" })
	})
}
