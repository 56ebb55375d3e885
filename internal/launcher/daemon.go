package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/logfile"
)

// Name is the supervisor's, for its log file.
const Name = "up"

const (
	// DetachedFlag tells `hotpin up` that [Detach] started it, and waits for [Tell].
	DetachedFlag = "detached"
	toldReady    = "ready"
	exitPoll     = 5 * time.Millisecond
)

// lock claims a state folder for this process. It is a POSIX record lock, which
// the kernel drops at exit and whose holder it will name, so no stale pid is ever signalled.
func lock(dir home.Dir) (unlock func(), err error) {
	if err := dir.Make(); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(dir.Lock(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the state folder: %w", err)
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		err = fmt.Errorf("a cluster is already running in %s; stop it with `hotpin down`, or set HOTPIN_HOME and --port for a second one", dir)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// Supervisor returns the pid of the `hotpin up` that runs in a state folder, or zero.
func Supervisor(dir home.Dir) (int, error) {
	file, err := os.Open(dir.Lock())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	holder := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &holder); err != nil || holder.Type == unix.F_UNLCK {
		return 0, err
	}
	if holder.Pid <= 0 {
		return 0, fmt.Errorf("the cluster in %s runs in another container or on another machine; stop it there", dir)
	}
	return int(holder.Pid), nil
}

// Detach runs `hotpin up` in the background with args, and returns once its cluster is ready or has failed.
func Detach(dir home.Dir, args ...string) error {
	if err := dir.Make(); err != nil {
		return err
	}
	cmd, err := self(dir, append(args, "--"+DetachedFlag)...)
	if err != nil {
		return err
	}
	log, err := logfile.Attach(cmd, dir.Log(Name))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	news, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start the cluster: %w", err)
	}
	told, _ := io.ReadAll(news)
	if string(told) == toldReady {
		go func() { _ = cmd.Wait() }() // For a caller that outlives the cluster.
		return nil
	}
	if exit := cmd.Wait(); len(told) == 0 {
		return fmt.Errorf("the cluster did not start (%w): %s", exit, logfile.LastLine(dir.Log(Name)))
	}
	return errors.New(string(told))
}

// Tell gives the [Detach] that started this process its outcome. Only the first call is heard.
func Tell(outcome error) {
	text := toldReady
	if outcome != nil {
		text = outcome.Error()
	}
	_, _ = os.Stdout.WriteString(text)
	// Replaced and not closed, so that no later file becomes standard output.
	_ = unix.Dup2(unix.Stderr, unix.Stdout)
}

// Stop drains the cluster in a state folder and waits until its last process has
// gone. If ctx ends first, the drain is cut short. It reports whether there was a cluster.
func Stop(ctx context.Context, dir home.Dir) (bool, error) {
	pid, err := Supervisor(dir)
	if pid == 0 {
		return false, errors.Join(err, machinesLeft(dir))
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return true, fmt.Errorf("stop the cluster (pid %d): %w", pid, err)
	}
	defer context.AfterFunc(ctx, func() { _ = syscall.Kill(pid, syscall.SIGINT) })()
	for isRunning(pid) {
		time.Sleep(exitPoll)
	}
	return true, machinesLeft(dir)
}

func machinesLeft(dir home.Dir) error {
	if warning, err := os.ReadFile(dir.MachinesLeft()); err == nil {
		return fmt.Errorf("the cluster is down, but %s", warning)
	}
	return nil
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
