// Package topology reads which CPUs a machine has, how they are grouped, and how
// much of them and of its memory this process may use. Nothing is computed from
// CPU numbers, and a file that the system lacks limits nothing.
package topology

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// Unknown stands for a group that the system does not name.
const Unknown = -1

// CPU is a hardware thread. Core and L3 are unique across the machine.
type CPU struct {
	ID      int `json:"id"`
	Core    int `json:"core"`
	Package int `json:"package"`
	Node    int `json:"node"`
	L3      int `json:"l3"`
	// Efficiency is true for the slower kind of core, on a machine that has two kinds.
	Efficiency bool `json:"efficiency"`
}

// Machine is a machine as one process may use it.
type Machine struct {
	// CPUs are the online CPUs, in order.
	CPUs    []CPU
	Offline cpuset.CPUSet
	Limits  Limits
}

// Root is the folder that stands for /.
type Root string

// Here is this machine.
const Here Root = "/"

const cpuDir = "sys/devices/system/cpu"

// Read returns the machine under a root.
func (r Root) Read() (*Machine, error) {
	m := &Machine{}
	online, offline := r.cpus()
	if m.Offline, m.Limits = offline, r.Limits(); m.Limits.Allowed.IsEmpty() {
		return nil, fmt.Errorf("%s shows no CPU that this process may use; it should hold a Linux machine's %s", r, cpuDir)
	}
	nodes, cores, caches := r.nodes(), setNumbers{}, setNumbers{}
	slow := r.efficiencyCPUs(online)
	for _, id := range online.List() {
		cpu := CPU{ID: id, Package: Unknown, Node: Unknown, Efficiency: slow.Contains(id)}
		cpu.Core = cores.of(r.siblings(id))
		cpu.L3 = caches.of(r.cacheSharers(id, 3))
		if number, ok := r.number(dirOf(id), "topology/physical_package_id"); ok {
			cpu.Package = int(number)
		}
		if node, ok := nodes[id]; ok {
			cpu.Node = node
		}
		m.CPUs = append(m.CPUs, cpu)
	}
	return m, nil
}

// Only returns those of the machine's CPUs that are in a set.
func (m *Machine) Only(set cpuset.CPUSet) []CPU {
	return slices.DeleteFunc(slices.Clone(m.CPUs), func(cpu CPU) bool { return !set.Contains(cpu.ID) })
}

// Select returns the numbers of the CPUs that pass a test.
func Select(cpus []CPU, test func(CPU) bool) cpuset.CPUSet {
	var ids []int
	for _, cpu := range cpus {
		if test(cpu) {
			ids = append(ids, cpu.ID)
		}
	}
	return cpuset.New(ids...)
}

// IDs returns the numbers of CPUs.
func IDs(cpus []CPU) cpuset.CPUSet { return Select(cpus, func(CPU) bool { return true }) }

func dirOf(cpu int) string { return fmt.Sprintf("%s/cpu%d", cpuDir, cpu) }

func (r Root) cpus() (online, offline cpuset.CPUSet) {
	listed := r.list(cpuDir, "online")
	var on, off []int
	for id, dir := range r.numbered(cpuDir, "cpu") {
		if r.text(dir, "online") == "0" || (!listed.IsEmpty() && !listed.Contains(id)) {
			off = append(off, id)
		} else {
			on = append(on, id)
		}
	}
	return listed.Union(cpuset.New(on...)), cpuset.New(off...)
}

// nodes returns each CPU's NUMA node.
func (r Root) nodes() map[int]int {
	nodes := map[int]int{}
	for node, dir := range r.numbered("sys/devices/system/node", "node") {
		for _, cpu := range r.set(dir, "cpulist", "cpumap").UnsortedList() {
			nodes[cpu] = node
		}
	}
	return nodes
}

// NodeOf returns the NUMA node of a PCI device, such as 0000:3b:00.0.
func (r Root) NodeOf(device string) int {
	node, err := strconv.Atoi(r.text("sys/bus/pci/devices", filepath.Join(strings.ToLower(device), "numa_node")))
	if err != nil {
		return Unknown
	}
	return node
}

func (r Root) siblings(cpu int) cpuset.CPUSet {
	return r.set(dirOf(cpu)+"/topology", "thread_siblings_list", "thread_siblings")
}

func (r Root) cacheSharers(cpu int, level int64) cpuset.CPUSet {
	caches := r.numbered(dirOf(cpu)+"/cache", "index")
	for _, index := range slices.Sorted(maps.Keys(caches)) {
		if found, _ := r.number(caches[index], "level"); found == level {
			return r.set(caches[index], "shared_cpu_list", "shared_cpu_map")
		}
	}
	return cpuset.New()
}

// efficiencyCPUs returns the CPUs of the slow cores, by whichever sign of them the kernel gives.
func (r Root) efficiencyCPUs(online cpuset.CPUSet) cpuset.CPUSet {
	const slowShare = 0.8 // Cores of one kind differ by a few per cent.
	capacity, fastest, threaded := map[int]int64{}, int64(0), false
	var slow, clustered []int
	for _, id := range online.UnsortedList() {
		capacity[id], _ = r.number(dirOf(id), "cpu_capacity")
		fastest = max(fastest, capacity[id])
		// On an Intel hybrid, the small cores have one thread each and share an L2
		// cache. The large cores have two threads and their own L2.
		siblings, sharers := r.siblings(id).Size(), r.cacheSharers(id, 2).Size()
		if threaded = threaded || (siblings > 1 && sharers == siblings); siblings == 1 && sharers > 2 {
			clustered = append(clustered, id)
		}
	}
	for id, own := range capacity {
		if own > 0 && float64(own) < slowShare*float64(fastest) {
			slow = append(slow, id)
		}
	}
	if threaded {
		slow = append(slow, clustered...)
	}
	return r.list("sys/devices/cpu_atom", "cpus").Union(cpuset.New(slow...))
}

// setNumbers numbers sets of CPUs in the order in which it meets them. The kernel's own ids repeat from one package to the next.
type setNumbers map[string]int

func (n setNumbers) of(set cpuset.CPUSet) int {
	if set.IsEmpty() {
		return Unknown
	}
	key := set.String()
	n[key] = cmp.Or(n[key], len(n)+1)
	return n[key] - 1
}
