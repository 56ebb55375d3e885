package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/logfile"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// killTimeout is how long a member that was told to stop at once has before SIGKILL.
	killTimeout = 5 * time.Second
	// timerSlack slows down the Go runtime's monitor thread, which otherwise wakes
	// every 20 µs around each call into ZeroMQ and takes a fifth of a round trip.
	timerSlack = 5 * time.Millisecond
)

// processRunner is the [runner] that runs each member as a child process of this binary.
type processRunner struct {
	home     home.Dir
	children *reaper.Reaper
}

func (r processRunner) run(ctx context.Context, m *member, drain <-chan struct{}) error {
	cmd, err := selfCommand(r.home, m.args...)
	if err != nil {
		return err
	}
	log, err := logfile.Attach(cmd, r.home.Log(m.name))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.ExtraFiles, cmd.Env = log, m.listeners, append(cmd.Env, m.env...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET=")              // The launcher notifies systemd for all its members.
	cmd.Env = slices.Insert(cmd.Env, 0, transport.HugePages) // It comes first, so that the user's own setting overrides it.
	return runChild(ctx, r.children, cmd, drain)
}

func (r processRunner) lastLogLine(m *member) string { return logfile.LastLine(r.home.Log(m.name)) }

// runChild runs a member until it exits, and then ends whatever it left running. It stops the member as [stopWhen] says.
func runChild(ctx context.Context, children *reaper.Reaper, cmd *exec.Cmd, drain <-chan struct{}) error {
	child, err := children.Start(cmd, reaper.Options{ParentDeathSignal: syscall.SIGTERM, TimerSlack: timerSlack})
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	stopWhen(ctx, drain, child)
	exit := child.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
	defer cancel()
	return errors.Join(exit, children.KillOrphans(ctx))
}

// process is a member's process, whether it is a child of this one or an orphan.
type process interface {
	Signal(syscall.Signal)
	// Done is closed once the process has exited.
	Done() <-chan struct{}
}

// stopWhen asks a process to drain when drain is closed. If ctx ends too, it tells the
// process to stop at once, and kills it if it does not. It returns once the process has exited.
func stopWhen(ctx context.Context, drain <-chan struct{}, p process) {
	signalAt := func(moment <-chan struct{}, sig syscall.Signal) {
		select {
		case <-moment:
			p.Signal(sig)
		case <-p.Done():
		}
	}
	signalAt(drain, syscall.SIGTERM)
	signalAt(ctx.Done(), syscall.SIGINT)
	defer awake.AfterFunc(killTimeout, func() { p.Signal(syscall.SIGKILL) }).Stop()
	<-p.Done()
}

// SuperviseExecutor runs an executor that has no `hotpin up` above it, as a child of this
// process. An executor killed with SIGKILL cannot end its workers' descendants,
// so something has to outlive it; and if this process is killed, the executor drains.
func SuperviseExecutor(ctx context.Context, drain <-chan struct{}, dir home.Dir, args []string) error {
	children, err := reaper.New()
	if err != nil {
		return err
	}
	defer children.Close()
	cmd, err := selfCommand(dir, append(args, "--supervised")...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(cmd.Env, "WATCHDOG_PID=") // It names this process, but only the child knows whether it is healthy.
	if err := runChild(ctx, children, cmd, drain); err != nil {
		logfile.Follow() // The child may have rotated the log, and this error must be the log's last line.
		return fmt.Errorf("the executor %w", err)
	}
	return nil
}

// selfCommand returns a command that runs this binary on a state folder.
func selfCommand(dir home.Dir, args ...string) (*exec.Cmd, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find the hotpin binary: %w", err)
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "HOTPIN_HOME="+string(dir))
	return cmd, nil
}
