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

// membersLeaf is the cgroup that hotpin's own processes move to. A cgroup that has processes cannot give controllers to its children.
const membersLeaf = "hotpin-members"

// ParentCgroup holds the cgroups of one executor's replicas.
type ParentCgroup struct {
	dir cgroupDir // Empty if cgroups are unavailable.
	// Unavailable says why replicas get no cgroups, and are confined by affinity alone. It is nil if they get them.
	Unavailable error
}

// NewParentCgroup takes over this process's cgroup, whose folder is own, if that cgroup is delegated to hotpin.
func NewParentCgroup(own, executor string) *ParentCgroup {
	base := cgroupDir(own)
	if filepath.Base(own) == membersLeaf {
		base = cgroupDir(filepath.Dir(own))
	}
	p := &ParentCgroup{dir: base.child("replicas-" + executor)}
	if p.Unavailable = base.checkDelegated(); p.Unavailable == nil {
		p.Close() // Remove what an earlier executor of this name left.
		p.Unavailable = cmp.Or(base.moveMembersToLeaf(), p.dir.make(), p.dir.write("cgroup.subtree_control", "+cpuset +memory"))
	}
	if p.Unavailable != nil {
		p.dir = ""
	}
	return p
}

// CheckDelegated returns why [NewParentCgroup] would not take over this process's cgroup, or nil. It changes nothing.
func CheckDelegated(own string) error { return cgroupDir(own).checkDelegated() }

// NewCgroup returns a group whose processes get hotpin's nice value plus nice. A memory of zero means no limit.
func (p *ParentCgroup) NewCgroup(name string, memory uint64, nice int) (*Cgroup, error) {
	c := &Cgroup{nice: nice}
	if p.dir == "" {
		return c, nil
	}
	c.dir = p.dir.child(name)
	err := c.dir.make()
	if err == nil && memory > 0 {
		_ = c.dir.write("memory.swap.max", "0") // A kernel that does not count swap has no such file.
		err = cmp.Or(c.dir.write("memory.max", strconv.FormatUint(memory, 10)), c.dir.write("memory.oom.group", "1"))
	}
	if err != nil {
		c.Close()
	}
	return c, err
}

// Close removes the cgroups, which must have no processes.
func (p *ParentCgroup) Close() {
	if p.dir != "" {
		children, _ := os.ReadDir(string(p.dir))
		for _, child := range children {
			_ = syscall.Rmdir(string(p.dir.child(child.Name()))) // Most entries are files, which go with their folder.
		}
		_ = syscall.Rmdir(string(p.dir))
	}
}

// Close removes the cgroup, which must have no processes. If that fails, [ParentCgroup.Close] tries again.
func (c *Cgroup) Close() {
	if c.dir != "" {
		_ = syscall.Rmdir(string(c.dir))
	}
}

// OutOfMemory reports whether the kernel has killed the group's processes for reaching their memory limit. It is safe from any goroutine.
func (c *Cgroup) OutOfMemory() bool {
	if c.dir == "" {
		return false
	}
	events := c.dir.read("memory.events")
	happened := func(event string) bool {
		i := slices.Index(events, event)
		return i >= 0 && i+1 < len(events) && events[i+1] != "0"
	}
	// "oom" alone means that the limit was reached and nothing was killed. "oom_kill" alone means that the whole machine ran out.
	return happened("oom") && happened("oom_kill")
}

// cgroupDir is a cgroup's folder.
type cgroupDir string

func (g cgroupDir) child(name string) cgroupDir { return cgroupDir(filepath.Join(string(g), name)) }

func (g cgroupDir) make() error { return os.MkdirAll(string(g), 0o755) }

func (g cgroupDir) read(name string) []string {
	text, _ := os.ReadFile(string(g.child(name)))
	return strings.Fields(string(text))
}

func (g cgroupDir) write(name, text string) error {
	return os.WriteFile(string(g.child(name)), []byte(text), 0)
}

// checkDelegated returns why hotpin may not manage the cgroup, or nil. Write access is not enough: root may write
// to any cgroup, and moving another program's process would break whatever manages that program.
func (g cgroupDir) checkDelegated() error {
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

// moveMembersToLeaf moves hotpin's processes to membersLeaf, and enables the controllers. With the
// cpu controller, that leaf has as much weight as all of an executor's replicas.
func (g cgroupDir) moveMembersToLeaf() (err error) {
	const tries = 10 // A member that starts meanwhile lands in g, and makes the last write fail.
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

func (g cgroupDir) confine(pids []int, cpus cpuset.CPUSet) error {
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
