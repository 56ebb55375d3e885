package topology

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"k8s.io/utils/cpuset"
)

const wholeMachine = "the machine"

// Limits is what this process may use.
type Limits struct {
	// Allowed is the CPUs that the process may run on. Usable is how many of them a quota lets it keep busy.
	Allowed cpuset.CPUSet
	Usable  int
	// Narrowed is true if some online CPU is not allowed.
	Narrowed bool
	// Memory is in bytes, or zero if it is unknown.
	Memory int64
	// These say what set Usable and Memory, such as "the affinity mask".
	CPUsFrom, MemoryFrom string

	root         Root
	memoryGroups []cgroup // The cgroups whose limits are below the machine's memory.
}

// Limits returns this process's limits. It reads only a few files, whereas [Root.Read] reads several for each CPU.
func (r Root) Limits() Limits {
	l := Limits{root: r, CPUsFrom: wholeMachine}
	if l.Allowed = r.list(cpuDir, "online"); l.Allowed.IsEmpty() {
		l.Allowed, _ = r.cpus()
	}
	for _, g := range r.cgroups("cpuset") {
		l.narrow(r.list(g.dir, g.byVersion("cpuset.effective_cpus", "cpuset.cpus.effective")), g.name("cpuset"))
		l.narrow(r.list(g.dir, g.byVersion("cpuset.cpus", "cpuset.cpus.effective")), g.name("cpuset"))
	}
	mask, _ := ParseList(r.field("proc/self", "status", "Cpus_allowed_list:"))
	l.narrow(mask, "the affinity mask")
	l.Usable = l.Allowed.Size()
	for _, g := range r.cgroups("cpu") {
		if quota := int(math.Ceil(r.quota(g))); quota > 0 && quota < l.Usable {
			l.Usable, l.CPUsFrom = quota, g.name("quota")
		}
	}
	if l.Memory = r.meminfo("MemTotal:"); l.Memory > 0 {
		l.MemoryFrom = wholeMachine
	}
	const unlimited = 1 << 62 // Version 1 writes a number just under 2⁶³.
	machine := cmp.Or(l.Memory, unlimited)
	for _, g := range r.cgroups("memory") {
		if limit := r.memoryLimit(g); limit > 0 && limit < machine {
			if l.memoryGroups = append(l.memoryGroups, g); limit < cmp.Or(l.Memory, unlimited) {
				l.Memory, l.MemoryFrom = limit, g.name("limit")
			}
		}
	}
	return l
}

func (l *Limits) narrow(to cpuset.CPUSet, from string) {
	switch {
	case to.IsEmpty():
	case l.Allowed.IsEmpty() && !l.Narrowed: // There is no sysfs.
		l.Allowed, l.CPUsFrom = to, from
	case !l.Allowed.IsSubsetOf(to):
		l.Allowed, l.CPUsFrom, l.Narrowed = l.Allowed.Intersection(to), from, true
	}
}

// AvailableMemory is what new processes could have now without swapping, or zero if that is unknown.
func (l Limits) AvailableMemory() int64 { return l.withinCgroups(l.root.meminfo("MemAvailable:")) }

// Room is what this process could take now before the kernel had to kill something, or zero if that is unknown.
func (l Limits) Room() int64 {
	return l.withinCgroups(l.root.meminfo("MemAvailable:") + l.root.meminfo("SwapFree:"))
}

// withinCgroups lowers what the machine has available to what each cgroup has. Cached files count as available, since the kernel can drop them.
func (l Limits) withinCgroups(available int64) int64 {
	for _, g := range l.memoryGroups {
		used, _ := l.root.number(g.dir, g.byVersion("memory.usage_in_bytes", "memory.current"))
		for _, list := range []string{"active_file", "inactive_file"} {
			cached, _ := strconv.ParseInt(l.root.field(g.dir, "memory.stat", g.byVersion("total_", "")+list), 10, 64)
			used -= cached
		}
		available = max(1, min(cmp.Or(available, l.Memory), l.root.memoryLimit(g)-used))
	}
	return available
}

// memoryLimit returns zero for a cgroup that names none.
func (r Root) memoryLimit(g cgroup) int64 {
	limit, _ := r.number(g.dir, g.byVersion("memory.limit_in_bytes", "memory.max"))
	return limit
}

func (r Root) meminfo(key string) int64 {
	kibibytes, _ := strconv.ParseUint(r.field("proc", "meminfo", key), 10, 50)
	return int64(kibibytes) << 10
}

// quota returns a cgroup's CPU quota in CPUs. It is zero or less if there is none.
func (r Root) quota(g cgroup) float64 {
	quota, period, _ := strings.Cut(r.text(g.dir, "cpu.max"), " ")
	if !g.unified {
		quota, period = r.text(g.dir, "cpu.cfs_quota_us"), r.text(g.dir, "cpu.cfs_period_us")
	}
	allowed, _ := strconv.ParseFloat(quota, 64)
	if each, _ := strconv.ParseFloat(period, 64); each > 0 {
		return allowed / each
	}
	return 0
}

type cgroup struct {
	dir     string
	unified bool // True for cgroup v2.
}

func (g cgroup) byVersion(v1, v2 string) string {
	if g.unified {
		return v2
	}
	return v1
}

func (g cgroup) name(what string) string { return "a cgroup " + g.byVersion("v1 ", "v2 ") + what }

// UnifiedCgroup returns the folder of this process's cgroup v2, which may not exist.
func (r Root) UnifiedCgroup() string { return r.path(r.ancestors("")[0].dir) }

// cgroups returns every cgroup that may limit this process through a controller.
func (r Root) cgroups(controller string) []cgroup {
	return slices.Concat(r.ancestors(controller), r.ancestors(""))
}

// ancestors returns this process's cgroup and those above it, in a controller's v1
// hierarchy. For the controller "", it uses the v2 hierarchy.
func (r Root) ancestors(controller string) (groups []cgroup) {
	own, mounted, mountPoint := "/", "/", filepath.Join("/sys/fs/cgroup", controller)
	for line := range strings.Lines(r.text("proc/self", "cgroup")) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), controller) {
			own, mountPoint = fields[2], filepath.Join("/sys/fs/cgroup", fields[1])
		}
	}
	if proc, err := procfs.NewFS(r.path("proc")); err == nil {
		mounts, _ := proc.GetMounts()
		found := false
		for _, m := range mounts {
			_, has := m.SuperOptions[controller]
			isHierarchy := (m.FSType == "cgroup" && has) || (m.FSType == "cgroup2" && controller == "")
			// Another group's part of the hierarchy may be mounted too, and its limits are not ours.
			if isHierarchy && (below(m.Root, own) != "" || !found) {
				mounted, mountPoint, found = m.Root, m.MountPoint, true
			}
		}
	}
	for path := cmp.Or(below(mounted, own), "."); ; path = filepath.Dir(path) {
		if groups = append(groups, cgroup{filepath.Join(mountPoint, path), controller == ""}); path == "." {
			return groups
		}
	}
}

// below returns the path from a folder to a cgroup, or "" if the cgroup is outside the folder.
func below(folder, group string) string {
	if path, _ := filepath.Rel(folder, group); filepath.IsLocal(path) {
		return path
	}
	return ""
}
