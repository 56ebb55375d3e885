package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/host/reaper"
)

// forkTimeout is how long a template may take to answer before it is killed.
const forkTimeout = 5 * time.Second

// Template is a Python process that imports a function's libraries, and then makes workers that have them loaded.
//
// The template is sent the function's file name, and answers "forks" if it is safe to fork or "once" if not.
// Each later request is a marker from [reaper.NewMarker] with a worker's descriptors. A template that forks keeps
// a fork ready, which answers with its pid. A template that said "once" becomes the worker itself.
type Template struct {
	Process
	requests *net.UnixConn
	output   *output

	forks bool

	mu sync.Mutex // Guards isWorker, and allows one request at a time.
	// isWorker is true once a template that cannot fork has become a worker.
	isWorker bool
}

// StartTemplate starts the worker's program as a template. The caller must Close it.
func StartTemplate(children *reaper.Reaper, spec Spec) (*Template, error) {
	requests, theirs, err := polled(socketPair(syscall.SOCK_SEQPACKET))
	if err != nil {
		return nil, fmt.Errorf("make a template's socket: %w", err)
	}
	defer theirs.Close()
	spec.Command.Env = append(spec.Command.Environ(), "HOTPIN_TEMPLATE=1")
	child, output, err := spec.start(children, theirs)
	if err != nil {
		closeAll(requests)
		return nil, err
	}
	t := &Template{Process: Process{child}, requests: requests, output: output}
	if err = spec.isolate(child); err == nil {
		_, err = requests.Write([]byte(spec.Settings.File))
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// AwaitImports waits until the libraries are imported. It must succeed before the template is used.
func (t *Template) AwaitImports(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = t.requests.SetReadDeadline(time.Now()) })()
	answer, err := t.answer()
	t.forks = answer == "forks"
	return err
}

// Forks reports whether the template can make more than one worker.
func (t *Template) Forks() bool { return t.forks }

func (t *Template) answer() (string, error) {
	packet := make([]byte, 32)
	n, err := t.requests.Read(packet)
	return string(packet[:max(n, 0)]), err
}

// newProcess returns a process that has files as its descriptors from 1 on.
func (t *Template) newProcess(children *reaper.Reaper, files ...*os.File) (*reaper.Child, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isWorker {
		return nil, errors.New("the template has become a worker")
	}
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd()) // Fd also makes the file blocking, as it is for a process that is spawned.
	}
	mark := reaper.NewMarker()
	_ = t.requests.SetDeadline(time.Time{}) // It fails only if the write will.
	defer awake.AfterFunc(forkTimeout, func() { _ = t.requests.SetDeadline(time.Now()) }).Stop()
	if _, _, err := t.requests.WriteMsgUnix([]byte(mark), syscall.UnixRights(fds...), nil); err != nil {
		return nil, fmt.Errorf("ask the template for a worker: %w", err)
	}
	if !t.forks {
		t.isWorker = true
		return t.child, nil
	}
	answer, err := t.answer()
	pid, garbled := strconv.Atoi(answer)
	if err != nil || garbled != nil {
		t.Kill() // A late answer would be taken for that of the next request.
		return nil, fmt.Errorf("the template did not fork: %w", errors.Join(err, garbled))
	}
	return t.adopt(children, pid, mark)
}

// adopt refuses the fork of a template that has exited. The fork was an orphan until now, so it may have been killed as one.
func (t *Template) adopt(children *reaper.Reaper, pid int, mark string) (*reaper.Child, error) {
	fork, err := children.Adopt(pid, mark)
	if err != nil {
		return nil, err
	}
	select {
	case <-t.Done():
		fork.Signal(syscall.SIGKILL)
		return nil, errors.New("the template has exited")
	default:
		return fork, nil
	}
}

// Close ends the process, unless it has become a worker. The workers that were forked from it go on.
func (t *Template) Close() {
	closeAll(t.requests)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isWorker {
		t.Kill()
		<-t.Done()
	}
	t.output.close()
}
