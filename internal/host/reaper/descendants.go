package reaper

import (
	"context"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
)

// Descendants returns the descendants of each running child, by the child's pid, however they have detached.
func (r *Reaper) Descendants() map[int][]int {
	r.mu.Lock()
	children := maps.Clone(r.children)
	r.mu.Unlock()
	byParent, descendants := map[int][]int{}, map[int][]int{}
	processes, _ := procfs.AllProcs() // Without /proc, nothing would have started.
	for _, p := range processes {
		stat, err := p.Stat()
		if err != nil || children[p.PID] != nil {
			continue
		}
		if stat.PPID != os.Getpid() {
			byParent[stat.PPID] = append(byParent[stat.PPID], p.PID)
		} else if ancestor := ancestorOf(p, stat.Session, children); ancestor != nil {
			byParent[ancestor.Pid] = append(byParent[ancestor.Pid], p.PID)
		}
	}
	for pid := range children {
		found := byParent[pid]
		for i := 0; i < len(found); i++ {
			found = append(found, byParent[found[i]]...)
			delete(byParent, found[i]) // A pid that was reused during the scan could make a cycle.
		}
		descendants[pid] = found
	}
	return descendants
}

// ancestorOf takes a process whose parent is this process. It returns the running child that it is, or that it is a
// daemon of, or nil for an orphan. A daemon may change its session or its environment, but rarely both.
func ancestorOf(p procfs.Proc, session int, children map[int]*Child) *Child {
	if child := children[session]; child != nil {
		return child
	}
	environment, _ := p.Environ()
	for _, child := range children {
		if slices.Contains(environment, child.marker) {
			return child
		}
	}
	return nil
}

// Output runs a program, and returns all that it printed. If ctx ends, Output kills the program and does not wait for it.
func (r *Reaper) Output(ctx context.Context, name string, args ...string) ([]byte, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = to, to
	child, err := r.Start(cmd, Options{ParentDeathSignal: syscall.SIGKILL})
	if _ = to.Close(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() {
		child.Signal(syscall.SIGKILL)
		_ = from.Close()
	})()
	output, _ := io.ReadAll(from)
	select {
	case <-child.Done():
		return output, child.Wait()
	case <-ctx.Done():
		return output, context.Cause(ctx)
	}
}
