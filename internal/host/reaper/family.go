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

// Families returns the descendants of each running child, by its pid, however they have detached.
func (r *Reaper) Families() map[int][]int {
	r.mu.Lock()
	children := maps.Clone(r.children)
	r.mu.Unlock()
	offspring, families := map[int][]int{}, map[int][]int{}
	processes, _ := procfs.AllProcs() // Without /proc, nothing would have started.
	for _, p := range processes {
		stat, err := p.Stat()
		if err != nil || children[p.PID] != nil {
			continue
		}
		if stat.PPID != os.Getpid() {
			offspring[stat.PPID] = append(offspring[stat.PPID], p.PID)
		} else if ancestor := ancestorOf(p, stat.Session, children); ancestor != nil {
			offspring[ancestor.Pid] = append(offspring[ancestor.Pid], p.PID)
		}
	}
	for pid := range children {
		family := offspring[pid]
		for i := 0; i < len(family); i++ {
			family = append(family, offspring[family[i]]...)
			delete(offspring, family[i]) // A pid that was reused during the scan could make a cycle.
		}
		families[pid] = family
	}
	return families
}

// ancestorOf returns the running child that a process of ours is, or is a daemon
// of, or nil for an orphan. A daemon may change its session or its environment, but rarely both.
func ancestorOf(p procfs.Proc, session int, children map[int]*Child) *Child {
	if child := children[session]; child != nil {
		return child
	}
	environment, _ := p.Environ()
	for _, child := range children {
		if slices.Contains(environment, child.mark) {
			return child
		}
	}
	return nil
}

// Output runs a program, and returns all that it printed. When ctx ends, it is killed and not waited for.
func (r *Reaper) Output(ctx context.Context, name string, args ...string) ([]byte, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = to, to
	child, err := r.Start(cmd, Options{Orphaned: syscall.SIGKILL})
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
