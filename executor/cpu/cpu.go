// Package cpu keeps an executor's replicas, and the executor itself, on the
// right CPUs. Every change of who has which goes through one queue, but for the
// taking back of a loan. Nothing that a report or a call does waits for that queue.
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
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// glance is the time between looks at what changes without an event: neighbours' claims, and owners falling idle.
const glance = 250 * time.Millisecond

// Settings are the user's.
type Settings struct {
	Machine *topology.Machine
	// Dedicable are the CPUs that may be dedicated, as long as one of the machine's is left.
	Dedicable cpuset.CPUSet
	// MostDedicated is how many of them may be at once.
	MostDedicated int
	Allocator     allocate.Allocator
	AllocatorName string
	Sharing       allocate.Sharing
	// Zero turns each of these off.
	Rebalance, Reconcile, LendWindow time.Duration
	// ClaimsFile is shared by the members on this machine.
	ClaimsFile string
}

// Node is what a steward needs of its executor.
type Node struct {
	Name string
	// Families returns the processes that descend from each worker, by its pid.
	Families func() map[int][]int
	// Changed asks for a report.
	Changed func()
	Log     logrus.FieldLogger
}

// Manager has the CPUs of one executor.
type Manager struct {
	Settings
	node      Node
	queue     *queue
	block     *isolate.ParentCgroup
	claims    *isolate.Claims
	published atomic.Pointer[pb.Resources]
	fault     uberatomic.Error
	unsettled atomic.Bool // Some tenant needs holding again.

	// Only the queue's handlers change these two.
	owners []*Allocation // Those with CPUs of their own, oldest first.
	window *window

	mu         sync.Mutex
	tenants    map[*Allocation]struct{} // Those with processes.
	neighbours cpuset.CPUSet            // What other executors have dedicated.
	shared     cpuset.CPUSet
	lenders    []*Allocation // Those that were lending when last reviewed.
}

// New returns a steward, which the caller must Run.
func New(settings Settings, node Node) (*Manager, error) {
	claims, err := isolate.OpenClaims(settings.ClaimsFile)
	if err != nil {
		return nil, err
	}
	s := &Manager{
		Settings: settings,
		node:     node,
		queue:    newQueue(settings.AllocatorName),
		block:    isolate.NewParentCgroup(topology.Here.UnifiedCgroup(), node.Name),
		claims:   claims,
		tenants:  map[*Allocation]struct{}{},
	}
	s.divide()
	return s, nil
}

// Run works until ctx ends, by when every tenant must have left.
func (s *Manager) Run(ctx context.Context) {
	defer s.claims.Close()
	defer s.block.Close()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		every(ctx, withJitter(s.Rebalance), func() {
			s.queue.add(allocate.Rebalance, func(ctx context.Context) error { return s.place(ctx, allocate.Rebalance, s.owners) })
		})
	})
	running.Go(func() { every(ctx, withJitter(s.Reconcile), func() { s.queue.add(reconcile, s.reconcile) }) })
	running.Go(func() {
		every(ctx, glance, func() {
			if s.isStale() {
				s.queue.add(refresh, s.refresh)
			}
		})
	})
	s.queue.add(refresh, s.refresh) // The neighbours may have claims already.
	s.queue.run(ctx, s.node.Log)
}

// withJitter keeps executors that started together from working together.
func withJitter(period time.Duration) time.Duration {
	return period + time.Duration(rand.Float64()*0.15*float64(period))
}

func every(ctx context.Context, period time.Duration, do func()) {
	if period == 0 {
		return
	}
	for ticks := time.Tick(period); ; do() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Manager) isStale() bool {
	neighbours := s.claims.Others(s.Machine.Allowed)
	s.mu.Lock()
	defer s.mu.Unlock()
	followsForecasts := s.LendWindow > 0 || s.Sharing == allocate.QuietCores
	return s.unsettled.Load() || !neighbours.Equals(s.neighbours) || (followsForecasts && len(s.tenants) > 0)
}

// Status describes the CPUs, and how they are held.
func (s *Manager) Status() *pb.Resources {
	status := proto.CloneOf(s.published.Load())
	status.Placement = s.queue.status()
	return status
}

// Fault is what went wrong when the allocator was last asked, if anything did.
func (s *Manager) Fault() error {
	return s.fault.Load()
}

// BusyFor is how long the event in hand has taken.
func (s *Manager) BusyFor() time.Duration {
	return time.Duration(s.queue.status().BusySeconds * float64(time.Second))
}

func (s *Manager) publish() {
	status := &pb.Resources{
		DedicableCpus: uint32(s.dedicable(s.neighbours)),
		Isolation:     "cgroup",
		SharedCpus:    numbers(s.shared),
		Window:        s.window.status(s.lent()),
	}
	if s.block.Refusal != nil {
		status.Isolation, status.IsolationReason = "affinity", s.block.Refusal.Error()
	}
	if before := s.published.Swap(status); before != nil && !proto.Equal(before, status) {
		s.node.Changed()
	}
}

func numbers(cpus cpuset.CPUSet) (ids []uint32) {
	for _, id := range cpus.List() {
		ids = append(ids, uint32(id))
	}
	return ids
}

// StandAside keeps a member that is no executor off dedicated CPUs, until ctx ends.
func StandAside(ctx context.Context, claimsFile string) {
	claims, err := isolate.OpenClaims(claimsFile)
	if err != nil {
		return // Then no executor here can dedicate any.
	}
	defer claims.Close()
	allowed, machine, claimed := topology.Here.Limits().Allowed, sync.OnceValues(topology.Here.Read), cpuset.New()
	every(ctx, time.Second, func() { // Each wake-up shows in what an idle cluster costs.
		if now := claims.Others(allowed); !now.Equals(claimed) {
			if m, err := machine(); err == nil {
				_, _ = holdSelf(allocate.EmptyCores.Shared(m.Only(allowed), []allocate.Workload{{Present: now.List()}})) // With none left, it stays where it is.
			}
			claimed = now
		}
	})
}
