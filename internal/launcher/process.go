package launcher

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/logfile"
	"github.com/hotpin/hotpin/internal/host/reaper"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// A member that dies young is restarted after a pause that doubles up to longestPause.
	youth        = 2 * time.Second
	firstPause   = 50 * time.Millisecond
	longestPause = 5 * time.Second
	// killAfter is how long a member that was told to stop at once has before SIGKILL.
	killAfter = 5 * time.Second
	// timerSlack calms the Go runtime's monitor thread, which otherwise wakes
	// every 20 µs around each call into ZeroMQ and takes a fifth of a round trip.
	timerSlack = 5 * time.Millisecond
)

// process is one member, through all its restarts.
type process struct {
	name      string
	tier      pb.Tier
	args      []string
	env       []string
	home      home.Dir
	listeners []*os.File
	log       logrus.FieldLogger

	door home.Door // Where others reach it, if the launcher binds its port.

	stopping, stopped chan struct{}
}

func newProcess(config Config, tier pb.Tier, name string, args []string) *process {
	return &process{
		name:     name,
		tier:     tier,
		args:     slices.Concat([]string{tier.Word(), "--name=" + name, "--" + MemberFlag}, args, config.Flags[tier]),
		home:     config.Home,
		log:      config.Log.WithField("member", name),
		stopping: make(chan struct{}),
		stopped:  make(chan struct{}),
	}
}

// listen binds a port for the member to inherit as flag, and returns which.
func (p *process) listen(flag, host string, port int, setting string) (uint16, error) {
	l, err := Listen(net.JoinHostPort(host, strconv.Itoa(port)), setting)
	if err != nil {
		return 0, err
	}
	defer l.Close()
	file, err := l.File()
	if err != nil {
		return 0, fmt.Errorf("pass %s to %s: %w", l.Addr(), p.name, err)
	}
	p.args = append(p.args, fmt.Sprintf("%s=%s%d", flag, inheritedScheme, firstInherited+len(p.listeners)))
	p.listeners = append(p.listeners, file)
	return l.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

func (p *process) closeListeners() {
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

// supervise keeps the member running until stop, or until it drains and mayLeave agrees. It tells died of each death.
func (p *process) supervise(ctx context.Context, children *reaper.Reaper, mayLeave func(*process) bool, died func(error)) {
	defer close(p.stopped)
	defer p.closeListeners() // So that nobody waits on a port that will not be served again.
	for pause := time.Duration(0); ; pause = min(max(2*pause, firstPause), longestPause) {
		started := time.Now()
		err := p.run(ctx, children)
		select {
		case <-p.stopping:
			return
		default:
		}
		if err == nil && mayLeave(p) {
			p.log.Info("member left; it is not restarted")
			return
		}
		if err == nil {
			err = errors.New("exited")
		}
		died(fmt.Errorf("%s %w: %s", p.name, err, logfile.LastLine(p.home.Log(p.name))))
		p.log.WithField("reason", err).Warn("member died; restarting it")
		if time.Since(started) > youth {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-p.stopping:
			return
		}
	}
}

func (p *process) run(ctx context.Context, children *reaper.Reaper) error {
	cmd, err := self(p.home, p.args...)
	if err != nil {
		return err
	}
	log, err := logfile.Attach(cmd, p.home.Log(p.name))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.ExtraFiles, cmd.Env = log, p.listeners, append(cmd.Env, p.env...)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET=")              // This process speaks to systemd for them all.
	cmd.Env = slices.Insert(cmd.Env, 0, transport.HugePages) // First, so that the user's own counts.
	return runChild(ctx, children, cmd, p.stopping)
}

func (p *process) stop() {
	close(p.stopping)
	<-p.stopped
}

// runChild runs a member until it exits, and then ends whatever it left running.
// It asks the member to drain when drain is closed, and to stop at once when ctx ends too.
func runChild(ctx context.Context, children *reaper.Reaper, cmd *exec.Cmd, drain <-chan struct{}) error {
	child, err := children.Start(cmd, reaper.Options{Orphaned: syscall.SIGTERM, TimerSlack: timerSlack})
	if err != nil {
		return fmt.Errorf("could not start: %w", err)
	}
	signalAt := func(moment <-chan struct{}, sig syscall.Signal) {
		select {
		case <-moment:
			child.Signal(sig)
		case <-child.Done():
		}
	}
	signalAt(drain, syscall.SIGTERM)
	signalAt(ctx.Done(), syscall.SIGINT) // It cuts a drain short.
	overdue, cancel := awake.WithTimeout(context.WithoutCancel(ctx), killAfter, nil)
	defer cancel()
	signalAt(overdue.Done(), syscall.SIGKILL)
	exit := child.Wait()

	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), killAfter)
	defer cancel()
	return errors.Join(exit, children.KillOrphans(patience))
}

// Keep runs an executor that has no `hotpin up` above it, as a child of this
// process. An executor killed with SIGKILL cannot end its workers' descendants,
// so something has to outlive it; and if this process is killed, the executor drains.
func Keep(ctx context.Context, drain <-chan struct{}, dir home.Dir, args []string) error {
	children, err := reaper.New()
	if err != nil {
		return err
	}
	defer children.Close()
	cmd, err := self(dir, append(args, "--supervised")...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(cmd.Env, "WATCHDOG_PID=") // It names this process, and the child is the one that knows whether it is well.
	if err := runChild(ctx, children, cmd, drain); err != nil {
		logfile.Follow() // The child may have rotated the log, and this must be its last line.
		return fmt.Errorf("the executor %w", err)
	}
	return nil
}

// self returns a command that runs this binary on a state folder.
func self(dir home.Dir, args ...string) (*exec.Cmd, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find the hotpin binary: %w", err)
	}
	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "HOTPIN_HOME="+string(dir))
	return cmd, nil
}
