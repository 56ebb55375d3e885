package cpu

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// fakeGroup records where its processes would be. It touches no real process.
type fakeGroup struct {
	isolate.Cgroup // Its zero value is settled, and has nothing to close.
	mu             sync.Mutex
	cpus           string
}

func (g *fakeGroup) AddWorker(_ int, cpus cpuset.CPUSet) error {
	_, err := g.Confine(nil, cpus)
	return err
}

func (g *fakeGroup) Confine(_ []int, cpus cpuset.CPUSet) (moved int, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cpus != cpus.String() {
		g.cpus, moved = cpus.String(), 1
	}
	return moved, nil
}

// fourCPUs is the settings of a machine with two NUMA nodes of two CPUs each.
func fourCPUs(t *testing.T) Settings {
	all := cpuset.New(0, 1, 2, 3)
	machine := &topology.Machine{CPUs: []topology.CPU{{ID: 0}, {ID: 1, Core: 1}, {ID: 2, Core: 2, Node: 1}, {ID: 3, Core: 3, Node: 1}}, Limits: topology.Limits{Allowed: all, Usable: 4}}
	return Settings{Machine: machine, Dedicable: all, MaxDedicated: 4, Allocator: allocate.Greedy{}, Sharing: allocate.EmptyCores, LockFile: filepath.Join(t.TempDir(), "cpus")}
}

// run starts a manager that confines only fake groups.
func run(t *testing.T, s Settings) *Manager {
	locks, err := isolate.OpenCPULocks(s.LockFile)
	require.NoError(t, err)
	log, _ := test.NewNullLogger()
	m := newManager(s, Executor{Descendants: func() map[int][]int { return nil }, Changed: func() {}, Log: log}, locks, &isolate.ParentCgroup{})
	m.newGroup = func(string, uint64, int) (processGroup, error) { return &fakeGroup{}, nil }
	m.confineSelf = func(cpuset.CPUSet) (int, error) { return 0, nil }
	go m.Run(t.Context())
	return m
}

// idle is the request of a replica that is forecast to use no CPU.
func idle(r Request) Request {
	r.Forecast = func() *pb.Forecast { return &pb.Forecast{Cpus: new(0.0)} }
	r.CallAge = func() (time.Duration, bool) { return 0, false }
	return r
}

func start(t *testing.T, m *Manager, r Request) *Allocation {
	a := m.NewAllocation(idle(r))
	require.NoError(t, a.Acquire(t.Context()))
	require.NoError(t, a.AddWorker(0))
	return a
}

// cpusAfter advances the time, and returns where a replica runs then.
func cpusAfter(d time.Duration, a *Allocation) string {
	time.Sleep(d)
	synctest.Wait()
	g := a.group.(*fakeGroup)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.cpus
}

func TestExecutorsOnOneMachineKeepOffDedicatedCPUs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fourCPUs(t)
		m, other := run(t, s), run(t, s)
		here, there, nearGPU := start(t, m, Request{}), start(t, other, Request{}), start(t, m, Request{GPUNode: new(0)})
		assert.Equal(t, "0-1", cpusAfter(0, nearGPU))

		owner := start(t, m, Request{ID: "owner", CPUs: 2})
		assert.Equal(t, []string{"0-1", "2-3"}, []string{cpusAfter(0, owner), cpusAfter(0, here)})
		assert.Equal(t, "2-3", cpusAfter(0, nearGPU), "all the CPUs near its GPU are dedicated")
		assert.Equal(t, "2-3", cpusAfter(pollInterval, there))
		assert.EqualValues(t, 1, other.Status().DedicableCpus)
		require.ErrorContains(t, other.NewAllocation(idle(Request{CPUs: 2})).Acquire(t.Context()), "may dedicate 1")

		owner.Release()
		assert.Equal(t, []string{"0-3", "0-3"}, []string{cpusAfter(0, here), cpusAfter(pollInterval, there)})
	})
}

func TestIdleCPUsAreLentUntilACallComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fourCPUs(t)
		s.LendWindow = time.Hour
		m := run(t, s)
		owner, borrower, sharer := start(t, m, Request{ID: "owner", CPUs: 1}), start(t, m, Request{Opportunistic: true}), start(t, m, Request{})
		nearGPU := start(t, m, Request{Opportunistic: true, GPUNode: new(0)})
		assert.Equal(t, []string{"0-3", "1-3", "0-1"}, []string{cpusAfter(time.Second, borrower), cpusAfter(0, sharer), cpusAfter(0, nearGPU)})
		assert.EqualValues(t, 1, m.Status().Window.Count)
		owner.NoteCall()
		assert.Equal(t, "1-3", cpusAfter(0, borrower))
		assert.Equal(t, "0-3", cpusAfter(time.Second, borrower))
	})
}

// scripted is an allocator that gives its answers in turn, and then fails.
type scripted []allocate.Placement

func (s *scripted) Place(context.Context, allocate.Problem) (answer allocate.Placement, err error) {
	if len(*s) == 0 {
		return nil, errors.New("it is down")
	}
	answer, *s = (*s)[0], (*s)[1:]
	return answer, nil
}

func TestGreedyStandsInForAnAllocatorThatGoesWrong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fourCPUs(t)
		s.Allocator, s.AllocatorName = &scripted{{"owner": {3}}, {}}, "remote"
		m := run(t, s)
		for _, row := range []struct{ source, cpus string }{{"primary", "3"}, {"invalid", "0"}, {"failed", "0"}} {
			owner := start(t, m, Request{ID: "owner", CPUs: 1})
			assert.Equal(t, row.cpus, cpusAfter(0, owner))
			assert.InDelta(t, 1, m.Status().Placement.Answers[row.source], 0, row.source)
			assert.Equal(t, row.source != "primary", m.Fault() != nil, row.source)
			owner.Release()
		}
		assert.EqualError(t, m.Fault(), "greedy is answering for the remote allocator: it is down")
	})
}
