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

// forkWait is how long a template may take to answer before it is given up.
const forkWait = 5 * time.Second

// Template is a Python process that imports a function's libraries, and then yields workers that have them loaded.
//
// It is sent the function's file name, and answers "forks" or "once". Each request after that is a [reaper.NewMark]
// with a worker's descriptors. A fork that it keeps ready answers with its pid or, if it said "once", it becomes the worker.
type Template struct {
	Process
	requests *net.UnixConn
	output   *output

	mu           sync.Mutex
	forks, spent bool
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

// AwaitImports must succeed before the template is used.
func (t *Template) AwaitImports(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = t.requests.SetReadDeadline(time.Now()) })()
	answer, err := t.answer()
	t.forks = answer == "forks"
	return err
}

// Forks reports whether it yields more than one worker.
func (t *Template) Forks() bool { return t.forks }

func (t *Template) answer() (string, error) {
	packet := make([]byte, 32)
	n, err := t.requests.Read(packet)
	return string(packet[:max(n, 0)]), err
}

// yield returns a process that has files as its descriptors from 1 on.
func (t *Template) yield(children *reaper.Reaper, files ...*os.File) (*reaper.Child, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.spent {
		return nil, errors.New("the template has become a worker")
	}
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd()) // Which also makes it blocking, as for a process that is spawned.
	}
	mark := reaper.NewMark()
	_ = t.requests.SetDeadline(time.Time{}) // It fails only if the write will.
	defer awake.AfterFunc(forkWait, func() { _ = t.requests.SetDeadline(time.Now()) }).Stop()
	if _, _, err := t.requests.WriteMsgUnix([]byte(mark), syscall.UnixRights(fds...), nil); err != nil {
		return nil, fmt.Errorf("ask the template for a worker: %w", err)
	}
	if !t.forks {
		t.spent = true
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

// adopt refuses the fork of a template that has exited. It was an orphan until now, so it may have been killed as one.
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

// Close ends the process, unless it has become a worker. Those that were forked from it go on.
func (t *Template) Close() {
	closeAll(t.requests)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.spent {
		t.Kill()
		<-t.Done()
	}
	t.output.close()
}
