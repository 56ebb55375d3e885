package topology

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/testkit"
)

func TestRealMachines(t *testing.T) {
	if testing.Short() {
		t.Skip("it unpacks thousands of files")
	}
	// Nodes are those that have CPUs.
	for name, want := range map[string]struct {
		cpus, cores, packages, l3s int
		nodes, offline, efficiency string
	}{
		"xeon-silver-4108-2s":         {32, 16, 2, 2, "0-1", "", ""},
		"xeon-gold-6230-2s-snc":       {80, 40, 2, 2, "0-3", "", ""},
		"xeon-l5640-2s":               {24, 12, 2, 2, "0-1", "", ""},
		"xeon-silver-4214-2s":         {48, 24, 2, 0, "", "", ""},
		"xeon-gold-5218-2s-nosmt":     {32, 32, 2, 0, "", "", ""},
		"server-2s-112t-6n":           {112, 56, 2, 2, "0-3", "", ""},
		"server-2s-112t-8n":           {112, 56, 2, 2, "0-3", "", ""},
		"server-4s-144t":              {144, 72, 4, 4, "0-3", "", ""},
		"epyc-7451-2s":                {96, 48, 2, 16, "0-7", "", ""},
		"ryzen-5-1600":                {12, 6, 1, 2, "0", "", ""},
		"opteron-6276-4s":             {64, 32, 4, 8, "0-7", "", ""},
		"amd-4s-sparse-nodes":         {48, 48, 4, 8, "0-2,33-34,45,72-73", "", ""},
		"hybrid-i7-1370p":             {20, 14, 1, 1, "0", "", "12-19"},
		"hybrid-i7-1270p":             {16, 12, 1, 1, "0", "", "8-15"},
		"hybrid-4p8e":                 {16, 12, 1, 1, "0", "", "8-15"},
		"core-i7-1165g7":              {8, 4, 1, 1, "0", "", ""},
		"core-i5-m560":                {4, 2, 1, 1, "0", "", ""},
		"arm-kunpeng-920-2s":          {128, 128, 2, 4, "0-3", "", ""},
		"arm-a510-a710-a715-x3":       {8, 8, 3, 1, "", "", "0-2"},
		"arm-neoverse-n1-1cpu":        {1, 1, 1, 1, "0", "", ""},
		"power7-smt4":                 {64, 16, 0, 0, "0", "", ""},
		"riscv-milkv-pioneer":         {64, 64, 1, 0, "0-3", "", ""},
		"s390-lpar-offline":           {17, 17, 0, 0, "", "0,6-7", ""},
		"xeon-4s-offline":             {12, 7, 4, 4, "0", "2,5,13-14", ""},
		"xeon-e5-2680v3-cpu0-offline": {17, 17, 2, 2, "1", "0-3,21-23", ""},
		"vm-skylake-offline":          {2, 2, 2, 2, "0", "2-3", ""},
		"vm-vmware-opteron-6328":      {16, 8, 2, 4, "0-3", "", ""},
		"vm-virtualbox-2cpu":          {2, 2, 1, 0, "0", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, err := Root(testkit.RealMachine(t, name)).Read()
			require.NoError(t, err)
			known := func(of func(CPU) int) (ids cpuset.CPUSet) {
				for _, cpu := range m.CPUs {
					ids = ids.Union(cpuset.New(of(cpu)))
				}
				return ids.Difference(cpuset.New(Unknown))
			}
			got := want
			got.cpus, got.cores = len(m.CPUs), known(func(cpu CPU) int { return cpu.Core }).Size()
			got.packages, got.l3s = known(func(cpu CPU) int { return cpu.Package }).Size(), known(func(cpu CPU) int { return cpu.L3 }).Size()
			got.nodes, got.offline = known(func(cpu CPU) int { return cpu.Node }).String(), m.Offline.String()
			got.efficiency = Select(m.CPUs, func(cpu CPU) bool { return cpu.Efficiency }).String()
			assert.Equal(t, want, got)
			assert.Equal(t, want.cpus, m.Limits.Usable)
			assert.ElementsMatch(t, m.CPUs, Nest(m.CPUs).CPUs)
			if slices.Contains([]string{"epyc-7451-2s", "core-i7-1165g7", "core-i5-m560", "power7-smt4", "riscv-milkv-pioneer", "vm-vmware-opteron-6328"}, name) {
				assertAgreesWithLscpu(t, m, name)
			}
		})
	}
}

func assertAgreesWithLscpu(t *testing.T, m *Machine, name string) {
	table, err := os.ReadFile(testkit.Shared(t, "topologies/"+name+".lscpu-p.txt"))
	require.NoError(t, err)
	var theirs []CPU
	for line := range strings.Lines(string(table)) {
		var cpu CPU
		if _, err := fmt.Sscanf(line, "%d,%d,%d,%d", &cpu.ID, &cpu.Core, &cpu.Package, &cpu.Node); err == nil {
			theirs = append(theirs, cpu)
			assert.Equal(t, cpu.Node, m.CPUs[cpu.ID].Node)
		}
	}
	cores := func(cpus []CPU) (lists []string) {
		for _, core := range Cores(cpus) {
			lists = append(lists, IDs(core).String())
		}
		return lists
	}
	assert.Equal(t, cores(theirs), cores(m.CPUs))
}

// host has 2 packages of 4 cores of 2 CPUs, and 64 GiB.
func host(t *testing.T, more map[string]string) Root {
	files := map[string]string{cpuDir + "/online": "0-15", "proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB"}
	for id := range 16 {
		files[dirOf(id)+"/topology/physical_package_id"] = strconv.Itoa(id / 4 % 2)
		files[dirOf(id)+"/topology/thread_siblings"] = fmt.Sprintf("00000000,%08x\x00", 0x101<<(id%8))
	}
	root := t.TempDir()
	testkit.WriteFiles(t, root, files)
	testkit.WriteFiles(t, root, more)
	return Root(root)
}

func TestGroupsAreReadAndNotComputed(t *testing.T) {
	m, err := host(t, map[string]string{
		dirOf(3) + "/online":                     "0",
		cpuDir + "/online":                       "0-2,4-15",
		"sys/devices/system/node/node33/cpulist": "4-7,12-15",
		"sys/devices/cpu_atom/cpus":              "12",
	}).Read()
	require.NoError(t, err)
	assert.Equal(t, "3", m.Offline.String())
	assert.Equal(t, CPU{ID: 8, Core: 0, Package: 0, Node: Unknown, L3: Unknown}, m.CPUs[7])
	assert.Equal(t, CPU{ID: 12, Core: 3, Package: 1, Node: 33, L3: Unknown, Efficiency: true}, m.CPUs[11])
	assert.Equal(t, []string{"package 1", "node 33"}, Nest(m.CPUs).Parts[1].Names())

	_, err = Root(t.TempDir()).Read()
	assert.ErrorContains(t, err, "shows no CPU")
}

func TestLimits(t *testing.T) {
	const v1Mounts = "1 1 0:1 /docker/c /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n2 1 0:2 /docker/c /mem ro - cgroup cgroup rw,memory"
	for _, row := range []struct {
		name  string
		files map[string]string
		want  string
	}{
		{"none", nil, "16 of 0-15 (the machine), 32768 of 65536 MiB (the machine)"},
		{"an affinity mask", map[string]string{"proc/self/status": "Name:\tx\nCpus_allowed_list:\t2-4,63"},
			"3 of 2-4 (the affinity mask), 32768 of 65536 MiB (the machine)"},
		{"a container of 2 CPUs and 1 GiB, whose page cache can be reclaimed", map[string]string{
			"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "200000 100000", "sys/fs/cgroup/memory.max": "1073741824",
			"sys/fs/cgroup/memory.current": "805306368", "sys/fs/cgroup/memory.stat": "anon 1\ninactive_file 268435456",
		}, "2 of 0-15 (a cgroup v2 quota), 512 of 1024 MiB (a cgroup v2 limit)"},
		{"a parent whose other children have left less than this group's own limit", map[string]string{
			"proc/self/cgroup": "0::/pod/c", "sys/fs/cgroup/pod/c/memory.max": "1073741824", "sys/fs/cgroup/pod/memory.max": "2147483648",
			"sys/fs/cgroup/pod/memory.current": "2147483648", "sys/fs/cgroup/pod/memory.stat": "active_file 268435456",
		}, "16 of 0-15 (the machine), 256 of 1024 MiB (a cgroup v2 limit)"},
		{"the tightest of the ancestors", map[string]string{
			"proc/self/cgroup": "0::/a/b:c", "sys/fs/cgroup/a/cpu.max": "150000 100000", "sys/fs/cgroup/a/b:c/cpu.max": "max 100000",
			"sys/fs/cgroup/a/b:c/cpuset.cpus.effective": "4-7", "sys/fs/cgroup/a/b:c/memory.max": "max", "sys/fs/cgroup/other/memory.max": "1",
		}, "2 of 4-7 (a cgroup v2 quota), 32768 of 65536 MiB (the machine)"},
		{"version 1, mounted from the container's own group", map[string]string{
			"proc/self/cgroup": "3:cpu,cpuacct:/docker/c/inner\n4:memory:/docker/c\n0::/", "proc/self/mountinfo": v1Mounts,
			"sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_quota_us": "50000", "sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_period_us": "100000",
			"mem/memory.limit_in_bytes": "1073741824",
		}, "1 of 0-15 (a cgroup v1 quota), 1024 of 1024 MiB (a cgroup v1 limit)"},
		{"not those of another group that is mounted", map[string]string{
			"proc/self/cgroup":    "0::/ours",
			"proc/self/mountinfo": "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n31 1 0:26 /theirs /mnt rw - cgroup2 cgroup2 rw",
			"mnt/cpu.max":         "100000 100000", "sys/fs/cgroup/ours/cpu.max": "300000 100000",
		}, "3 of 0-15 (a cgroup v2 quota), 32768 of 65536 MiB (the machine)"},
		{"version 1 with no limit but a cpuset", map[string]string{
			"proc/self/cgroup": "1:cpu:/\n2:cpuset:/job\n4:memory:/", "sys/fs/cgroup/cpuset/job/cpuset.cpus": "8-9",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
		}, "2 of 8-9 (a cgroup v1 cpuset), 32768 of 65536 MiB (the machine)"},
	} {
		l := host(t, row.files).Limits()
		got := fmt.Sprintf("%d of %s (%s), %d of %d MiB (%s)", l.Usable, l.Allowed, l.CPUsFrom, l.AvailableMemory()>>20, l.Memory>>20, l.MemoryFrom)
		assert.Equal(t, row.want, got, row.name)
	}
}

func TestSwapIsRoomButIsNotAvailable(t *testing.T) {
	l := host(t, map[string]string{"proc/meminfo": "MemTotal: 8 kB\nMemAvailable: 1 kB\nSwapFree: 2 kB"}).Limits()
	assert.EqualValues(t, 1<<10, l.AvailableMemory())
	assert.EqualValues(t, 3<<10, l.Room())
}

func TestThisMachine(t *testing.T) {
	m, err := Here.Read()
	require.NoError(t, err)
	assert.Equal(t, runtime.NumCPU(), m.Limits.Allowed.Size())
	assert.Positive(t, m.Limits.AvailableMemory())
}

func TestParseList(t *testing.T) {
	set, err := ParseList("0-2, 8")
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1, 2, 8}, set.List())
	for _, bad := range []string{"3-1", "a", "-1", "1,,2", "0-99999999999", "0-4000000000", strings.Repeat("0-9999,", 1e5) + "0"} {
		_, err := ParseList(bad)
		assert.ErrorContains(t, err, "is not a list of CPUs, such as 0-3,8", "%.20s", bad)
	}
}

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
