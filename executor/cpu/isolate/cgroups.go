package isolate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"
)

// membersLeaf is the cgroup that hotpin's own processes move to, since one that has processes cannot have controllers beneath it.
const membersLeaf = "hotpin-members"

// ParentCgroup is one executor's cells.
type ParentCgroup struct {
	cgroup cgroup
	// Refusal is why they are not cgroups, or nil if they are.
	Refusal error
}

// NewParentCgroup takes over this process's cgroup, whose folder is given, if that is hotpin's to manage.
func NewParentCgroup(own, executor string) *ParentCgroup {
	base := cgroup(own)
	if filepath.Base(own) == membersLeaf {
		base = cgroup(filepath.Dir(own))
	}
	b := &ParentCgroup{cgroup: base.child("replicas-" + executor)}
	if b.Refusal = base.checkDelegated(); b.Refusal == nil {
		b.Close() // What an earlier incarnation left.
		b.Refusal = cmp.Or(base.vacate(), b.cgroup.make(), b.cgroup.write("cgroup.subtree_control", "+cpuset +memory"))
	}
	if b.Refusal != nil {
		b.cgroup = ""
	}
	return b
}

// Refusal says why [NewParentCgroup] would not take over this process's cgroup, or is nil. It changes nothing.
func Refusal(own string) error { return cgroup(own).checkDelegated() }

// NewCgroup returns a cell whose processes are nicer than hotpin by some steps. A memory of zero is no limit.
func (b *ParentCgroup) NewCgroup(name string, memory uint64, nice int) (*Cgroup, error) {
	c := &Cgroup{nice: nice}
	if b.cgroup == "" {
		return c, nil
	}
	c.cgroup = b.cgroup.child(name)
	err := c.cgroup.make()
	if err == nil && memory > 0 {
		_ = c.cgroup.write("memory.swap.max", "0") // A kernel that does not count swap has no such file.
		err = cmp.Or(c.cgroup.write("memory.max", strconv.FormatUint(memory, 10)), c.cgroup.write("memory.oom.group", "1"))
	}
	if err != nil {
		c.Close()
	}
	return c, err
}

// Close removes the cgroups, which must have no processes.
func (b *ParentCgroup) Close() {
	if b.cgroup != "" {
		cells, _ := os.ReadDir(string(b.cgroup))
		for _, cell := range cells {
			_ = syscall.Rmdir(string(b.cgroup.child(cell.Name()))) // Most are files, which go with their folder.
		}
		_ = syscall.Rmdir(string(b.cgroup))
	}
}

// Close removes a cell that has no processes. One that will not go is tried again with its block.
func (c *Cgroup) Close() {
	if c.cgroup != "" {
		_ = syscall.Rmdir(string(c.cgroup))
	}
}

// OutOfMemory reports whether the kernel has killed its processes for reaching their limit. It is safe from any goroutine.
func (c *Cgroup) OutOfMemory() bool {
	if c.cgroup == "" {
		return false
	}
	events := c.cgroup.read("memory.events")
	happened := func(event string) bool {
		i := slices.Index(events, event)
		return i >= 0 && i+1 < len(events) && events[i+1] != "0"
	}
	// The first alone is a limit reached with nobody killed, and the second alone a machine that ran out.
	return happened("oom") && happened("oom_kill")
}

// cgroup is the folder of one.
type cgroup string

func (g cgroup) child(name string) cgroup { return cgroup(filepath.Join(string(g), name)) }

func (g cgroup) make() error { return os.MkdirAll(string(g), 0o755) }

func (g cgroup) read(name string) []string {
	text, _ := os.ReadFile(string(g.child(name)))
	return strings.Fields(string(text))
}

func (g cgroup) write(name, text string) error {
	return os.WriteFile(string(g.child(name)), []byte(text), 0)
}

// checkDelegated goes by who is in the cgroup, since root may write to any, and moving a stranger would break whoever manages it.
func (g cgroup) checkDelegated() error {
	const remedy = "run hotpin as a systemd unit with Delegate=yes"
	if offered := g.read("cgroup.controllers"); !slices.Contains(offered, "cpuset") || !slices.Contains(offered, "memory") {
		return errors.New("no cgroup v2 offers it the cpuset and memory controllers; on a machine with cgroup v2, " + remedy)
	}
	if unix.Access(string(g.child("cgroup.subtree_control")), unix.W_OK) != nil {
		return errors.New("its cgroup is not delegated to it; " + remedy)
	}
	self, _ := os.Stat("/proc/self/exe")
	for _, pid := range g.read("cgroup.procs") {
		if program, _ := os.Stat("/proc/" + pid + "/exe"); !os.SameFile(program, self) && slices.Contains(g.read("cgroup.procs"), pid) {
			return errors.New("it shares its cgroup with other programs; " + remedy)
		}
	}
	return nil
}

// vacate moves hotpin's processes to their leaf. With the cpu controller, that leaf then has as much weight as all of an executor's replicas.
func (g cgroup) vacate() (err error) {
	const tries = 10 // A member that is started meanwhile lands here.
	controllers := "+cpuset +memory"
	if slices.Contains(g.read("cgroup.controllers"), "cpu") {
		controllers += " +cpu"
	}
	leaf := g.child(membersLeaf)
	if err := leaf.make(); err != nil {
		return err
	}
	for range tries {
		for _, pid := range g.read("cgroup.procs") {
			_ = leaf.write("cgroup.procs", pid) // The next write shows whether it worked.
		}
		if err = g.write("cgroup.subtree_control", controllers); !errors.Is(err, syscall.EBUSY) {
			break
		}
	}
	return err
}

func (g cgroup) hold(pids []int, cpus cpuset.CPUSet) error {
	var err error
	if strings.Join(g.read("cpuset.cpus"), "") != cpus.String() {
		err = g.write("cpuset.cpus", cpus.String())
	}
	inside := g.read("cgroup.procs")
	for _, pid := range pids {
		if id := strconv.Itoa(pid); !slices.Contains(inside, id) {
			err = cmp.Or(err, ignoreGone(g.write("cgroup.procs", id)))
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("confine a replica to CPUs %s: %w", cpus, err)
	}
	return nil
}
