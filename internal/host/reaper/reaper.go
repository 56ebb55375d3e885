// Package reaper starts child processes and sees that nothing outlives them.
//
// The process becomes a subreaper, so a descendant whose parent dies becomes
// its child and not init's, however it was detached. [Reaper.KillOrphans] then
// finds every one. A process may have one Reaper, and must start all its
// children through it, because it waits for any child that exits.
package reaper

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/base/backoff"
)

// IndependentMarker is an environment entry. A descendant that has it may outlive the child that started it.
const IndependentMarker = "HOTPIN_LINEAGE=independent"

// Reaper owns the process's children.
type Reaper struct {
	exits   chan os.Signal
	reaping sync.WaitGroup

	// mu guards children. It is held while reaping and while signalling, so that no signal goes to a reused pid.
	mu       sync.Mutex
	children map[int]*Child
}

// Child is a process that a Reaper started.
type Child struct {
	Pid int

	reaper *Reaper
	marker string // An entry in its environment, which its descendants inherit.
	done   chan struct{}
	status syscall.WaitStatus
}

// New makes this process a subreaper. The caller must Close the result.
func New() (*Reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	r := &Reaper{exits: make(chan os.Signal, 1), children: map[int]*Child{}}
	signal.Notify(r.exits, syscall.SIGCHLD)
	r.reaping.Go(func() {
		for range r.exits {
			r.reap()
		}
	})
	return r, nil
}

// Close stops waiting for children.
func (r *Reaper) Close() {
	signal.Stop(r.exits)
	close(r.exits)
	r.reaping.Wait()
}

// Options are what a child gets besides its command.
type Options struct {
	// ParentDeathSignal is the signal that the child gets if this process dies.
	ParentDeathSignal syscall.Signal
	// TimerSlack is how late the child's timers may fire. Zero means the kernel's default, whatever this process has.
	TimerSlack time.Duration
}

// Start runs cmd in a session of its own. Its standard streams must be files,
// because cmd.Wait is never called.
func (r *Reaper) Start(cmd *exec.Cmd, options Options) (*Child, error) {
	child := &Child{reaper: r, marker: NewMarker(), done: make(chan struct{})}
	cmd.Env = append(cmd.Environ(), child.marker)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: options.ParentDeathSignal}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := withTimerSlack(cmp.Or(options.TimerSlack, defaultTimerSlack), cmd.Start); err != nil {
		return nil, err
	}
	child.Pid = cmd.Process.Pid
	r.children[child.Pid] = child
	return child, cmd.Process.Release()
}

// NewMarker returns a unique environment entry, by which the daemons of a child are recognised. All markers have the same length.
func NewMarker() string { return "HOTPIN_LINEAGE=" + rand.Text() }

// Adopt makes a Child of a descendant whose parent has exited. The process must
// lead a session, and must put the marker in its environment.
func (r *Reaper) Adopt(pid int, marker string) (*Child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := unix.Waitid(unix.P_PID, pid, &unix.Siginfo{}, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil); err != nil {
		return nil, fmt.Errorf("adopt process %d: %w", pid, err)
	}
	child := &Child{Pid: pid, reaper: r, marker: marker, done: make(chan struct{})}
	r.children[pid] = child
	return child, nil
}

func (r *Reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if child := r.children[pid]; child != nil {
			delete(r.children, pid)
			child.status = status
			close(child.done)
		}
	}
}

// KillOrphans kills what is left of the descendants of children that have
// exited, and returns once they are gone or ctx ends.
func (r *Reaper) KillOrphans(ctx context.Context) error {
	// Killing one generation of orphans makes orphans of the next.
	for round := 0; ; round++ {
		if found, err := r.killOrphans(); err != nil || !found {
			return err
		}
		select {
		case <-time.After(backoff.Exponential{Min: time.Millisecond, Max: time.Second}.Delay(round)):
		case <-ctx.Done():
			return fmt.Errorf("some descendants outlived SIGKILL: %w", context.Cause(ctx))
		}
	}
}

func (r *Reaper) killOrphans() (found bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	processes, err := procfs.AllProcs()
	if err != nil {
		return false, fmt.Errorf("list processes: %w", err)
	}
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil && stat.PPID == os.Getpid() && ancestorOf(p, stat.Session, r.children) == nil && !isIndependent(p) {
			_ = syscall.Kill(p.PID, syscall.SIGKILL) // The next round shows whether it worked.
			found = true
		}
	}
	return found, nil
}

func isIndependent(p procfs.Proc) bool {
	environment, _ := p.Environ()
	return slices.Contains(environment, IndependentMarker)
}

// Done is closed when the child has exited.
func (c *Child) Done() <-chan struct{} { return c.done }

// Signal signals the child, unless it has exited.
func (c *Child) Signal(sig syscall.Signal) {
	c.reaper.mu.Lock()
	defer c.reaper.mu.Unlock()
	if c.reaper.children[c.Pid] == c {
		_ = syscall.Kill(c.Pid, sig) // It is our unreaped child, so this cannot fail.
	}
}

// Killed is the error of a child that a signal ended.
type Killed struct{ Signal syscall.Signal }

func (k Killed) Error() string {
	return fmt.Sprintf("was killed by %s (signal %d)", unix.SignalName(k.Signal), k.Signal)
}

// Wait returns how the child ended: nil for exit code 0, or an error that reads
// like "was killed by SIGSEGV" or "exited with code 3".
func (c *Child) Wait() error {
	<-c.done
	switch {
	case c.status.Signaled():
		return Killed{c.status.Signal()}
	case c.status.ExitStatus() != 0:
		return fmt.Errorf("exited with code %d", c.status.ExitStatus())
	}
	return nil
}

// defaultTimerSlack is the kernel's default.
const defaultTimerSlack = 50 * time.Microsecond

// withTimerSlack runs start on a thread whose timers may be late by slack. A
// process takes its slack from the thread that starts it, and cannot later
// change that of threads that its runtime has already made.
func withTimerSlack(slack time.Duration, start func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if own, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // A failure costs only some wake-ups.
		defer unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0) //nolint:errcheck // As above.
	}
	return start()
}
