// Package worker runs one replica's process and speaks to it.
//
// One goroutine calls [Worker.Receive] until it fails and then [Worker.Close].
// The other methods never block and are safe from any goroutine.
package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/internal/reaper"
	"github.com/hotpin/hotpin/internal/wire"
)

// Spec says what to run.
type Spec struct {
	// Command is the program, with its folder and environment.
	Command  *exec.Cmd
	Settings wire.Settings
	// Serial says that the worker runs one call at a time.
	Serial bool
	Output Output
	// Confine, if set, is given the process before that is told what to load.
	Confine func(pid int) error
}

// confine kills a process that cannot be confined.
func (s Spec) confine(process *reaper.Child) (err error) {
	if s.Confine != nil {
		if err = s.Confine(process.Pid); err != nil {
			process.Signal(syscall.SIGKILL)
		}
	}
	return err
}

// Worker is a running process.
type Worker struct {
	process  *reaper.Child
	sockets  *sockets
	output   *output
	serial   bool
	control  control
	reader   wire.Reader
	replies  []wire.Frame // Receive's result, kept to use again.
	watching sync.WaitGroup

	mu       sync.Mutex
	outgoing [packetBatch][]byte
	open     []openCall // In the order sent.
	shelf    *shelf
}

// Start starts the process, which then loads its code. Its first reply says how that went.
func Start(children *reaper.Reaper, spec Spec) (*Worker, error) {
	sockets, err := newSockets()
	if err != nil {
		return nil, err
	}
	shelf, err := newShelf()
	if err != nil {
		sockets.close()
		return nil, err
	}
	output, pipe, err := newOutput(spec.Output)
	if err != nil {
		sockets.close()
		shelf.close()
		return nil, err
	}
	cmd := spec.Command
	cmd.Stdout, cmd.Stderr = pipe, pipe
	cmd.ExtraFiles = []*os.File{sockets.workerCalls, sockets.workerReplies, sockets.workerControl, shelf.file}
	process, err := children.Start(cmd, reaper.Options{Orphaned: syscall.SIGKILL})
	_ = pipe.Close()
	if err != nil {
		sockets.close()
		shelf.close()
		output.close()
		return nil, err
	}
	w := &Worker{
		process: process,
		sockets: sockets,
		output:  output,
		serial:  spec.Serial,
		control: control{to: sockets.control},
		reader:  wire.Reader{From: sockets.unread, Limit: spec.Settings.MaxPayload},
		shelf:   shelf,
	}
	w.watching.Go(func() {
		<-process.Done()
		sockets.hangUp() // Our copies of the worker's ends hide its exit from Receive.
	})
	if err := spec.confine(process); err != nil {
		w.Close()
		return nil, err
	}
	w.Post(wire.Frame{Kind: wire.Load, Values: wire.JSON(spec.Settings)})
	return w, nil
}

// Run runs a process that is no worker until it exits or ctx ends, and returns its last lines.
func Run(ctx context.Context, children *reaper.Reaper, spec Spec) ([]string, error) {
	cmd := spec.Command
	output, pipe, err := newOutput(spec.Output)
	if err != nil {
		return nil, err
	}
	defer output.close()
	cmd.Stdout, cmd.Stderr = pipe, pipe
	process, err := children.Start(cmd, reaper.Options{Orphaned: syscall.SIGKILL})
	if _ = pipe.Close(); err == nil {
		defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGKILL) })()
		if err = spec.confine(process); err == nil {
			err = process.Wait()
		}
	}
	return output.sync(), err
}

// Pid is the process's id.
func (w *Worker) Pid() int { return w.process.Pid }

// Stop asks the process to exit once it has answered the calls that it holds.
func (w *Worker) Stop() { w.sockets.endCalls() }

// Kill ends the process now.
func (w *Worker) Kill() { w.process.Signal(syscall.SIGKILL) }

// Wait waits for the process to exit, and says how it did, such as "exited with code 3".
func (w *Worker) Wait() error {
	if err := w.process.Wait(); err != nil {
		return err
	}
	return errors.New("exited with code 0")
}

// LastOutput passes on all that the process has printed so far, and returns its last lines.
func (w *Worker) LastOutput() []string { return w.output.sync() }

// CPUTime is a process's use of CPUs so far.
type CPUTime struct {
	// Running includes its threads, and the children that it has waited for.
	Running time.Duration
	// Waiting is how long its main thread was ready to run and had no CPU.
	Waiting time.Duration
}

// Usage returns the process's CPU time, and its resident bytes.
func (w *Worker) Usage() (CPUTime, uint64, error) {
	process, err := procfs.NewProc(w.Pid())
	if err != nil {
		return CPUTime{}, 0, fmt.Errorf("read the worker's CPU time: %w", err)
	}
	stat, err := process.Stat()
	if err != nil {
		return CPUTime{}, 0, fmt.Errorf("read the worker's CPU time: %w", err)
	}
	const tick = 10 * time.Millisecond // USER_HZ is 100 wherever Go runs.
	ticks := time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
	main, _ := process.Schedstat() // Exact, but only of the main thread, and zero on some kernels.
	return CPUTime{Running: max(ticks, time.Duration(main.RunningNanoseconds)), Waiting: time.Duration(main.WaitingNanoseconds)}, uint64(stat.ResidentMemory()), nil
}

// Close releases the sockets of a process that has exited.
func (w *Worker) Close() {
	w.watching.Wait()
	w.sockets.close()
	w.output.close()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open = nil // So that nothing reads the shelf again.
	w.shelf.close()
}
