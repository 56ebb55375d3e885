//go:build chaos

package chaos

import (
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

const restartPause = 300 * time.Millisecond

// host is a site with one member, or Redis, which it restarts as a service manager would.
type host struct {
	site
	tier    string
	command []string
	env     []string
	log     string

	retired atomic.Bool
	running sync.WaitGroup
	exit    error // The latest. It may be read once running is done.
}

// start keeps the member running. While starting is locked, it is not started again.
func (h *host) start(t *testing.T, starting *sync.Mutex) {
	h.running.Go(func() {
		for ; !h.retired.Load(); time.Sleep(restartPause) {
			log, err := os.OpenFile(h.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			if err != nil {
				t.Error(err)
				return
			}
			cmd := exec.Command("ip", append([]string{"netns", "exec", h.namespace}, h.command...)...)
			cmd.Env, cmd.Stdout, cmd.Stderr = h.env, log, log
			starting.Lock()
			h.exit = cmd.Start()
			starting.Unlock()
			if h.exit == nil {
				h.exit = cmd.Wait()
			}
			_ = log.Close()
			for !h.retired.Load() && h.servers() != nil { // An executor whose keeper was killed is draining.
				time.Sleep(restartPause)
			}
		}
	})
}

// stop ends the host for good, and returns how its member exited.
func (h *host) stop(signal syscall.Signal) error {
	if !h.retired.Swap(true) {
		if servers := h.servers(); signal == syscall.SIGTERM && servers != nil {
			send(signal, servers[0]) // A keeper passes it on.
		} else {
			send(signal, servers...)
		}
	}
	h.running.Wait()
	return h.exit
}

// servers returns the host's processes other than its workers, oldest first.
func (h *host) servers() []int { return h.processes(false) }

// workers returns the host's workers and their templates.
func (h *host) workers() []int { return h.processes(true) }

func (h *host) processes(python bool) (pids []int) {
	namespace, _ := os.Stat("/run/netns/" + h.namespace)
	for _, p := range otherProcesses() {
		if its, err := os.Stat("/proc/" + itoa(p.PID) + "/ns/net"); err == nil && os.SameFile(namespace, its) {
			if words, _ := p.CmdLine(); len(words) > 0 && slices.Contains(words, "-u") == python {
				pids = append(pids, p.PID)
			}
		}
	}
	slices.Sort(pids)
	return pids
}

// otherProcesses are all the processes in the namespace except the test and its parent.
func otherProcesses() procfs.Procs {
	all, _ := procfs.AllProcs()
	return slices.DeleteFunc(all, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		return err != nil || stat.State == "Z" || p.PID == 1 || p.PID == os.Getpid()
	})
}

func send(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // It may have gone.
	}
}
