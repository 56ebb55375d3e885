package launcher

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
)

const exitPoll = 5 * time.Millisecond

// Stop drains the cluster in a state folder and waits until its last process has
// gone. If ctx ends first, the drain is cut short. It reports whether there was a cluster.
func Stop(ctx context.Context, dir home.Dir) (found bool, err error) {
	supervisor, err := Supervisor(dir)
	if err != nil {
		return false, err
	}
	members, err := findMembers(dir) // They are listed now, since later ones may be those of the next `hotpin up`.
	if err != nil {
		return false, err
	}
	defer members.release()
	if supervisor != 0 {
		if err := syscall.Kill(supervisor, syscall.SIGTERM); err != nil {
			return true, fmt.Errorf("stop the cluster (pid %d): %w", supervisor, err)
		}
		cancelInterrupt := context.AfterFunc(ctx, func() { _ = syscall.Kill(supervisor, syscall.SIGINT) })
		awaitExit(supervisor)
		cancelInterrupt()
	}
	members.stop(ctx) // They outlive only a supervisor that was killed.
	if next, err := Supervisor(dir); next == 0 && err == nil && len(members) > 0 {
		_ = os.Remove(dir.ClusterFile()) // A supervisor that was not killed has removed it.
	}
	return supervisor != 0 || len(members) > 0, machinesLeft(dir)
}

func machinesLeft(dir home.Dir) error {
	if warning, err := os.ReadFile(dir.MachinesLeft()); err == nil {
		return fmt.Errorf("the cluster is down, but %s", warning)
	}
	return nil
}

// memberProcesses are the running processes that a `hotpin up` has started in a state folder, by name.
type memberProcesses map[string]*os.Process

func findMembers(dir home.Dir) (memberProcesses, error) {
	found := memberProcesses{}
	files, _ := fs.Glob(os.DirFS(dir.Locks()), filepath.Base(dir.MemberLock("*")))
	for _, file := range files {
		name := strings.TrimSuffix(file, filepath.Ext(file))
		pid, err := lockHolder(dir, dir.MemberLock(name))
		if err != nil {
			found.release()
			return nil, err
		}
		if pid != 0 {
			found[name], _ = os.FindProcess(pid) // It never fails on Linux, and a signal to it never reaches a later owner of the pid.
		}
	}
	return found, nil
}

func (m memberProcesses) release() {
	for _, process := range m {
		_ = process.Release()
	}
}

// stop lets the members drain, one tier after another, and cuts that short if ctx ends.
func (m memberProcesses) stop(ctx context.Context) {
	stops := map[pb.Tier][]func(){}
	for _, tier := range pb.Tiers {
		for name, process := range m {
			if strings.HasPrefix(name, tier.Word()+"-") {
				stops[tier] = append(stops[tier], func() { stopOrphan(ctx, process) })
			}
		}
	}
	stopByTier(stops)
}

// orphan is the process of a member whose `hotpin up` has gone. It is not a child of this process, so its exit is polled for.
type orphan struct {
	process *os.Process
	exited  chan struct{}
}

func (o orphan) Signal(sig syscall.Signal) { _ = o.process.Signal(sig) }
func (o orphan) Done() <-chan struct{}     { return o.exited }

func stopOrphan(ctx context.Context, process *os.Process) {
	if process.Signal(syscall.SIGCONT) != nil { // A process that is frozen could not drain.
		return // It has gone.
	}
	o, now := orphan{process, make(chan struct{})}, make(chan struct{})
	close(now)
	go func() {
		defer close(o.exited)
		awaitExit(process.Pid)
	}()
	stopWhen(ctx, now, o)
}

func awaitExit(pid int) {
	for isRunning(pid) {
		time.Sleep(exitPoll)
	}
}

// isRunning counts a zombie as gone, since a container's init may never reap it.
func isRunning(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && stat.State != "Z"
}
