// Package worker runs one replica's process and speaks to it.
//
// One goroutine calls [Worker.Receive] until it fails and then [Worker.Close].
// The other methods never block and are safe from any goroutine.
package worker

import (
	"context"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	"github.com/hotpin/hotpin/internal/host/reaper"
)

// Spec says what to run.
type Spec struct {
	// Command is the program, with its folder and environment.
	Command *exec.Cmd
	// Template, if set, makes the process in place of Command.
	Template *Template
	Settings workerproto.Settings
	// Serial is true if the worker runs one call at a time.
	Serial bool
	Output Output
	// Isolate, if set, gets the process's id before the process is told what to load.
	Isolate func(pid int) error
}

// start returns a process that has files as its descriptors from 3 on.
func (s Spec) start(children *reaper.Reaper, files ...*os.File) (process *reaper.Child, _ *output, _ error) {
	output, pipe, err := newOutput(s.Output)
	if err != nil {
		return nil, nil, err
	}
	if s.Template != nil {
		process, err = s.Template.newProcess(children, append([]*os.File{pipe, pipe}, files...)...)
	} else {
		s.Command.Stdout, s.Command.Stderr, s.Command.ExtraFiles = pipe, pipe, files
		process, err = children.Start(s.Command, reaper.Options{ParentDeathSignal: syscall.SIGKILL})
	}
	if _ = pipe.Close(); err != nil {
		output.close()
		return nil, nil, err
	}
	return process, output, nil
}

// isolate applies Isolate to a process, and kills the process if that fails.
func (s Spec) isolate(process *reaper.Child) (err error) {
	if s.Isolate != nil {
		if err = s.Isolate(process.Pid); err != nil {
			process.Signal(syscall.SIGKILL)
		}
	}
	return err
}

// Worker is a running process.
type Worker struct {
	Process
	exited   <-chan struct{} // The same as Done, but tests can leave it nil.
	sockets  *sockets
	output   *output
	serial   bool
	control  control
	reader   workerproto.Reader
	replies  []workerproto.Frame // The buffer that Receive returns and reuses.
	watching sync.WaitGroup

	mu       sync.Mutex // Guards the fields below.
	outgoing [packetBatch][]byte
	pending  []sentCall // In the order sent.
	slots    *resultSlots
}

// Start starts the process, which then loads its code. Its first reply says how that went.
func Start(children *reaper.Reaper, spec Spec) (*Worker, error) {
	sockets, err := newSockets()
	if err != nil {
		return nil, err
	}
	slots, err := newResultSlots()
	if err != nil {
		sockets.close()
		return nil, err
	}
	process, output, err := spec.start(children, sockets.workerCalls, sockets.workerReplies, sockets.workerControl, slots.file, sockets.workerDescriptors)
	if err != nil {
		sockets.close()
		slots.close()
		return nil, err
	}
	w := &Worker{
		Process: Process{process},
		exited:  process.Done(),
		sockets: sockets,
		output:  output,
		serial:  spec.Serial,
		control: control{to: sockets.control, broken: Process{process}.Kill, room: make(chan struct{}, 1)},
		reader:  workerproto.Reader{From: sockets.unread, Descriptors: sockets.descriptors, Limit: spec.Settings.MaxPayload, BufferLimit: spec.Settings.MaxBuffered},
		slots:   slots,
	}
	w.watching.Go(func() {
		<-process.Done()
		sockets.hangUp() // Our copies of the worker's ends hide its exit from Receive.
	})
	if err := spec.isolate(process); err != nil {
		w.Close()
		return nil, err
	}
	w.Post(workerproto.Frame{Kind: workerproto.Load, Values: workerproto.JSON(spec.Settings)})
	return w, nil
}

// Run runs an installer, such as pip, until it exits or ctx ends, and returns its last lines.
func Run(ctx context.Context, children *reaper.Reaper, spec Spec) ([]string, error) {
	spec.Output.masksURLs = true // An installer prints the URLs that it was given, and pip hides only some of their passwords.
	process, output, err := spec.start(children)
	if err != nil {
		return nil, err
	}
	defer output.close()
	defer context.AfterFunc(ctx, func() { process.Signal(syscall.SIGKILL) })()
	if err = spec.isolate(process); err == nil {
		err = process.Wait()
	}
	return output.flush(), err
}

// Stop asks the process to exit once it has answered the calls that it has.
func (w *Worker) Stop() { w.sockets.endCalls() }

// LastOutput passes on all that the process has printed so far, and returns its last lines.
func (w *Worker) LastOutput() []string { return w.output.flush() }

// Close releases the sockets of a process that has exited.
func (w *Worker) Close() {
	w.watching.Wait()
	w.sockets.close()
	w.output.close()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = nil // This keeps anything from reading the slots again.
	w.slots.close()
}
