// Package cpu owns an executor's CPUs. It dedicates some to the replicas that ask for them, and keeps
// every other process off those. Package allocate chooses the CPUs, and package isolate moves the processes.
//
// A replica with dedicated CPUs is called an owner. An idle owner may lend its CPUs to opportunistic replicas.
// Every change of who has which CPU goes through one queue, except the taking back of a loan. No call
// and no report ever waits for that queue.
package cpu

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	uberatomic "go.uber.org/atomic"
	"google.golang.org/protobuf/proto"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// locksInterval is how often the manager looks at other executors' locks, since no event announces a change.
	locksInterval = 500 * time.Millisecond
	// pollInterval is how often the manager checks for owners falling idle, and for processes that have yet to settle.
	pollInterval = 250 * time.Millisecond
)

// Settings are what the user has configured.
type Settings struct {
	Machine *topology.Machine
	// Dedicable are the CPUs that may be dedicated, provided that one of the machine's CPUs is left.
	Dedicable cpuset.CPUSet
	// MaxDedicated is how many of those may be dedicated at once.
	MaxDedicated  int
	Allocator     allocate.Allocator
	AllocatorName string
	Sharing       allocate.SharingRule
	// These say how often to place the owners afresh, how often to repair affinity, and how long a loan lasts. Zero turns each off.
	RebalanceInterval, ReconcileInterval, LendWindow time.Duration
	// LockFile is the file of CPU locks that the members on this machine share.
	LockFile string
}

// Executor is what a [Manager] needs from its executor.
type Executor struct {
	Name string
	// Descendants returns the descendants of each worker, by the worker's pid.
	Descendants func() map[int][]int
	// Changed asks the executor to send a report soon.
	Changed func()
	Log     logrus.FieldLogger
}

// processGroup confines one replica's processes. It is an [isolate.Cgroup], except in tests.
type processGroup interface {
	AddWorker(pid int, cpus cpuset.CPUSet) error
	Confine(pids []int, cpus cpuset.CPUSet) (moved int, err error)
	Settled() bool
	OutOfMemory() bool
	Close()
}

// Manager manages the CPUs of one executor. It is safe for concurrent use.
type Manager struct {
	settings    Settings
	executor    Executor
	started     time.Time // The origin of a monotonic clock that fits in an atomic integer.
	queue       *queue
	locks       *isolate.CPULocks
	cgroups     *isolate.ParentCgroup
	newGroup    func(name string, memory uint64, nice int) (processGroup, error)
	confineSelf func(cpuset.CPUSet) (moved int, err error)

	status    atomic.Pointer[pb.Resources]
	fault     uberatomic.Error
	unsettled atomic.Bool // True if some allocation must be confined again.

	// Only the queue's goroutine uses these two.
	owners []*Allocation // Oldest first.
	window *loanWindow   // Nil while no owner offers its CPUs.

	// mu guards the fields below, and each allocation's worker.
	mu      sync.Mutex
	running map[*Allocation]struct{} // The allocations that have a worker.
	foreign cpuset.CPUSet            // The CPUs that other executors have dedicated.
	shared  cpuset.CPUSet            // The CPUs for everything that is not an owner.
	lenders []*Allocation            // The owners that were lending at the last review.
}

// New returns a manager, which the caller must Run.
func New(settings Settings, executor Executor) (*Manager, error) {
	locks, err := isolate.OpenCPULocks(settings.LockFile)
	if err != nil {
		return nil, err
	}
	return newManager(settings, executor, locks, isolate.NewParentCgroup(topology.Here.UnifiedCgroup(), executor.Name)), nil
}

func newManager(settings Settings, executor Executor, locks *isolate.CPULocks, cgroups *isolate.ParentCgroup) *Manager {
	m := &Manager{
		settings: settings, executor: executor, started: time.Now(), queue: newQueue(settings.AllocatorName), locks: locks, cgroups: cgroups,
		newGroup: func(name string, memory uint64, nice int) (processGroup, error) {
			return cgroups.NewCgroup(name, memory, nice)
		},
		confineSelf: isolate.ConfineSelf,
		running:     map[*Allocation]struct{}{},
	}
	m.updateShared()
	return m
}

// Run handles the queue until ctx ends. Every allocation must have been released by then.
func (m *Manager) Run(ctx context.Context) {
	defer m.locks.Close()
	defer m.cgroups.Close()
	var timers sync.WaitGroup
	defer timers.Wait()
	repeat := func(period time.Duration, do func()) { timers.Go(func() { every(ctx, period, do) }) }
	repeat(withJitter(m.settings.RebalanceInterval), func() { m.queue.add(allocate.Rebalance, m.rebalance) })
	repeat(withJitter(m.settings.ReconcileInterval), func() { m.queue.add(reconcile, m.reconcile) })
	timers.Go(func() { m.poll(ctx) })
	m.queue.add(refresh, m.refresh) // Other executors may have dedicated CPUs already.
	m.queue.run(ctx, m.executor.Log)
}

// withJitter keeps executors that started together from doing their periodic work at the same moment.
func withJitter(period time.Duration) time.Duration {
	return period + time.Duration(rand.Float64()*0.15*float64(period))
}

// every calls do after each period until ctx ends. With a period of zero, it returns at once.
func every(ctx context.Context, period time.Duration, do func()) {
	if period == 0 {
		return
	}
	for ; ; do() {
		select {
		case <-time.After(awake.Align(period)):
		case <-ctx.Done():
			return
		}
	}
}

// poll queues a refresh whenever one may be needed, until ctx ends.
func (m *Manager) poll(ctx context.Context) {
	for pause := pollInterval; ; {
		select {
		case <-time.After(awake.Align(pause)):
		case <-ctx.Done():
			return
		}
		pause = locksInterval
		if m.needsRefresh() {
			pause = pollInterval
			m.queue.add(refresh, m.refresh)
		}
	}
}

func (m *Manager) needsRefresh() bool {
	foreign := m.foreignCPUs()
	m.mu.Lock()
	defer m.mu.Unlock()
	followsForecasts := m.settings.LendWindow > 0 || m.settings.Sharing == allocate.QuietCores
	return m.unsettled.Load() || !foreign.Equals(m.foreign) || (followsForecasts && len(m.running) > 0)
}

func (m *Manager) foreignCPUs() cpuset.CPUSet {
	return m.locks.HeldByOthers(m.settings.Machine.Limits.Allowed)
}

// Status describes the CPUs, and how processes are kept on them.
func (m *Manager) Status() *pb.Resources {
	status := proto.CloneOf(m.status.Load())
	status.Placement = m.queue.status()
	return status
}

// Fault returns what went wrong when the allocator was last asked, or nil.
func (m *Manager) Fault() error { return m.fault.Load() }

// BusyFor returns how long the queue has been handling its current event, or zero if it is idle.
func (m *Manager) BusyFor() time.Duration {
	return time.Duration(m.queue.status().BusySeconds * float64(time.Second))
}

// publishLocked updates what [Manager.Status] returns.
func (m *Manager) publishLocked() {
	status := &pb.Resources{
		DedicableCpus: uint32(m.dedicable(m.foreign)),
		Isolation:     "cgroup",
		SharedCpus:    cpuIDs(m.shared),
		Window:        m.window.status(m.lentLocked()),
	}
	if err := m.cgroups.Unavailable; err != nil {
		status.Isolation, status.IsolationReason = "affinity", err.Error()
	}
	if before := m.status.Swap(status); before != nil && !proto.Equal(before, status) {
		m.executor.Changed()
	}
}

func cpuIDs(cpus cpuset.CPUSet) (ids []uint32) {
	for _, id := range cpus.List() {
		ids = append(ids, uint32(id))
	}
	return ids
}

// AvoidDedicatedCPUs keeps a member that is not an executor off the dedicated CPUs, until ctx ends.
func AvoidDedicatedCPUs(ctx context.Context, lockFile string) {
	locks, err := isolate.OpenCPULocks(lockFile)
	if err != nil {
		return // No executor on this machine can dedicate a CPU either.
	}
	defer locks.Close()
	allowed, machine, dedicated := topology.Here.Limits().Allowed, sync.OnceValues(topology.Here.Read), cpuset.New()
	every(ctx, time.Second, func() {
		if now := locks.HeldByOthers(allowed); !now.Equals(dedicated) {
			if m, err := machine(); err == nil {
				// If no CPU is left, this fails and the process stays where it is.
				_, _ = isolate.ConfineSelf(allocate.EmptyCores.Shared(m.Only(allowed), []allocate.Workload{{Present: now.List()}}))
			}
			dedicated = now
		}
	})
}
