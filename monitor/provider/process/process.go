// Package process provides executors on the monitor's own machine. Its record
// of them is the process table, so a monitor that is killed forgets none.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/prometheus/procfs"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/logfile"
	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/monitor/provider"
)

const (
	// nodeVariable is CLUSTER/POOL/NAME, and gpusVariable lists the node's GPUs.
	nodeVariable, gpusVariable = "HOTPIN_NODE=", "HOTPIN_NODE_GPUS="
	pollInterval               = 5 * time.Millisecond
)

// Provider runs executors.
type Provider struct {
	provider.Executor
	// Binary is the path of hotpin.
	Binary string
	Home   home.Dir
	// CPUs are those that hotpin was started on, before the monitor narrowed its own affinity.
	CPUs cpuset.CPUSet
	// GPUs returns the devices to divide among the executors.
	GPUs func(context.Context) []string

	// started has, by name, the machines that this provider has started and not deleted. Its only use is to say why one has ended.
	started sync.Map
}

type machine struct {
	provider.Machine
	pid  int
	gpus []string
}

// Create implements [provider.Provider]. A size that needs GPUs is over quota while too few are free.
func (p *Provider) Create(ctx context.Context, spec provider.Spec) error {
	lock := flock.New(p.Home.NodesLock())
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return err
	}
	defer lock.Close()
	all, err := machines()
	if err != nil || slices.ContainsFunc(all, func(m machine) bool { return m.Labels == spec.Labels && m.Name == spec.Name }) {
		return err
	}
	gpus, err := p.freeGPUs(ctx, spec, all)
	if err != nil {
		return err
	}
	return p.start(spec, strings.Join(gpus, ","))
}

func (p *Provider) freeGPUs(ctx context.Context, spec provider.Spec, all []machine) ([]string, error) {
	if spec.Size.GPUs == 0 {
		return nil, nil
	}
	free := slices.DeleteFunc(p.GPUs(ctx), func(id string) bool {
		return slices.ContainsFunc(all, func(m machine) bool { return m.Cluster == spec.Cluster && slices.Contains(m.gpus, id) })
	})
	if len(free) < spec.Size.GPUs {
		return nil, fmt.Errorf("%w: it needs %d of this machine's GPUs, and %d are free", provider.ErrQuota, spec.Size.GPUs, len(free))
	}
	return free[:spec.Size.GPUs], nil
}

func (p *Provider) start(spec provider.Spec, gpus string) error {
	cmd := exec.Command(p.Binary, p.Command(spec, "--gpus="+gpus, fmt.Sprint("--cpus=", spec.Size.CPUs), fmt.Sprint("--memory=", spec.Size.Memory))...)
	cmd.Env = append(os.Environ(), reaper.IndependentMarker, nodeVariable+spec.Cluster+"/"+spec.Pool+"/"+spec.Name, gpusVariable+gpus,
		"HOTPIN_HOME="+string(p.Home), "HOTPIN_TOKEN="+p.Token, "NOTIFY_SOCKET=")
	log, err := logfile.Attach(cmd, p.Home.Log("pool-"+spec.Pool))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true}
	if err := topology.StartOn(p.CPUs, cmd.Start); err != nil {
		return err
	}
	exited, running := make(chan struct{}), provider.Machine{Labels: spec.Labels, Name: spec.Name, State: provider.Running}
	p.started.Store(spec.Name, running)
	go func() {
		defer close(exited)
		if cmd.Wait() == nil {
			p.started.Delete(spec.Name)
			return
		}
		ended := running
		ended.State, ended.Detail = provider.Ended, fmt.Sprintf("%s: %s", cmd.ProcessState, logfile.LastLine(log.Name()))
		p.started.CompareAndSwap(spec.Name, running, ended)
	}()
	// Start returns a moment before /proc shows the new environment. Keep the lock until it does, or another Create could miss this machine.
	for process, _ := procfs.NewProc(cmd.Process.Pid); ; {
		if _, ok := machineOf(process); ok {
			return nil
		}
		select {
		case <-exited:
			return nil
		case <-time.After(time.Millisecond):
		}
	}
}

// List implements [provider.Provider].
func (p *Provider) List(_ context.Context, labels provider.Labels) (listed []provider.Machine, err error) {
	all, err := machines()
	for _, m := range all {
		if m.Labels == labels {
			listed = append(listed, m.Machine)
		}
	}
	for _, m := range p.started.Range {
		if m := m.(provider.Machine); m.Labels == labels && m.State == provider.Ended && !slices.ContainsFunc(listed, func(other provider.Machine) bool { return other.Name == m.Name }) {
			listed = append(listed, m)
		}
	}
	return listed, err
}

// Delete implements [provider.Provider], and returns when the executor and its workers have gone.
func (p *Provider) Delete(ctx context.Context, labels provider.Labels, name string) error {
	all, err := machines()
	for _, m := range all {
		if m.Labels == labels && m.Name == name {
			err = errors.Join(err, m.stop(ctx))
		}
	}
	p.started.Delete(name)
	return errors.Join(err, os.RemoveAll(p.Home.Cache(name)))
}

// stop signals twice, which cuts a drain short. It never kills the process, because that process is what
// ends the workers. That process kills its own executor if the executor is frozen.
func (m machine) stop(ctx context.Context) error {
	process, _ := os.FindProcess(m.pid) // This never fails on Linux.
	defer process.Release()             //nolint:errcheck // Neither does this.
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGCONT} {
		if err := process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return err
		}
	}
	for entry, _ := procfs.NewProc(m.pid); ; {
		if _, running := machineOf(entry); !running {
			return nil
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return fmt.Errorf("process %d has not exited: %w", m.pid, context.Cause(ctx))
		}
	}
}

func machines() (all []machine, err error) {
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		if m, ok := machineOf(process); ok {
			all = append(all, m)
		}
	}
	return all, err
}

// machineOf returns the machine whose first process this is, if any.
// That process's descendants inherit its variables, except for [reaper.IndependentMarker].
func machineOf(process procfs.Proc) (m machine, ok bool) {
	environment, _ := process.Environ() // This fails for another user's process, which is no node of ours.
	for _, entry := range environment {
		if node, found := strings.CutPrefix(entry, nodeVariable); found {
			m.Cluster, node, _ = strings.Cut(node, "/")
			m.Pool, m.Name, _ = strings.Cut(node, "/")
		} else if gpus, found := strings.CutPrefix(entry, gpusVariable); found {
			m.gpus = strings.Split(gpus, ",")
		}
	}
	m.pid, m.State = process.PID, provider.Running
	return m, m.Name != "" && slices.Contains(environment, reaper.IndependentMarker)
}
