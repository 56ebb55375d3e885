package executor

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/cpu/forecast"
	"github.com/hotpin/hotpin/executor/replica"
	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

// pinned is a replica, with what the executor has given it.
type pinned struct {
	pin     *pb.PinFunction
	replica *replica.Replica
	cpus    *cpu.Allocation
	history *forecast.History
	onFree  []func()  // The table calls these when the thread is free again. Its lock guards them.
	sample  cpuSample // Only watchReplicas uses it.
}

type thread struct {
	kind   pb.ThreadKind
	pinned *pinned // Nil when the thread is free.
	// departed is true once the monitor has told this thread to depart. Its replica may still be draining.
	departed bool
}

// threadTable records which replica is on each thread, and decides whether a pin fits. It is safe for concurrent use.
type threadTable struct {
	cpuThreads int // How many the executor was started with.
	gpus       int

	mu       sync.RWMutex // Guards the fields below. It is taken before a replica's lock.
	threads  []thread     // A thread's id is its index.
	replicas map[uint64]*pinned
	// closed is true once a drain accepts no pin at all.
	closed bool
}

func newThreadTable(cpuThreads, gpus int) *threadTable {
	t := &threadTable{cpuThreads: cpuThreads, gpus: gpus, replicas: map[uint64]*pinned{}}
	t.grow(cpuThreads, pb.CPU)
	t.grow(cpuThreads+gpus, pb.GPU)
	return t
}

func (t *threadTable) grow(size int, kind pb.ThreadKind) {
	for len(t.threads) < size {
		t.threads = append(t.threads, thread{kind: kind})
	}
}

// take puts the replica that create returns on a pin's thread, or says why the pin does not fit a node that has the given resources.
func (t *threadTable) take(pin *pb.PinFunction, node *pb.Resources, draining bool, create func() *pinned) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The monitor adds a thread for a share of a GPU, or in place of one that a hung replica
	// holds. It already counts the new thread, so the thread is made even if the pin is refused.
	id, kind := int(pin.Thread), pin.Reservation.ThreadKind()
	if id <= t.cpuThreads+t.gpus*resources.MaxReplicasPerGPU+len(t.replicas) {
		t.grow(id+1, kind)
	}
	switch {
	case t.closed || (draining && !pin.LastResort):
		return errors.New("it is draining")
	case id >= len(t.threads):
		return fmt.Errorf("it has no thread %d", id)
	case t.threads[id].pinned != nil:
		return fmt.Errorf("thread %d holds %s", id, t.threads[id].pinned.pin.Function.Name)
	case t.threads[id].kind != kind:
		return fmt.Errorf("thread %d is not a %s thread", id, kind.Word())
	}
	free := resources.CapacityOf(t.cpuThreads, node)
	for _, p := range t.replicas {
		free.Reserve(p.pin.Reservation)
		if _, state := p.replica.Process(); p.pin.Reservation.ThreadKind() == pb.CPU && state == pb.ReplicaDraining {
			free.Threads++ // The monitor decides whether to wait for a draining replica.
		}
	}
	if !free.HasFree(pin.Reservation) {
		return fmt.Errorf("it does not have %s free", resources.RequestOf(pin.GetFunction().GetOptions()))
	}
	p := create()
	t.threads[id].pinned, t.replicas[pin.Replica] = p, p
	return nil
}

// free gives back the thread of a replica whose processes have gone.
func (t *threadTable) free(p *pinned) {
	t.mu.Lock()
	t.threads[p.pin.Thread].pinned = nil
	delete(t.replicas, p.pin.Replica)
	t.mu.Unlock()
	for _, f := range p.onFree {
		f()
	}
}

// whenFree calls f once a replica's thread is free, which may be at once.
func (t *threadTable) whenFree(p *pinned, f func()) {
	t.mu.Lock()
	held := t.replicas[p.pin.Replica] == p
	if held {
		p.onFree = append(p.onFree, f)
	}
	t.mu.Unlock()
	if !held {
		f()
	}
}

// find returns nil if no replica has the id.
func (t *threadTable) find(replica uint64) *pinned {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.replicas[replica]
}

// each visits the threads in order. No replica is added or removed meanwhile.
func (t *threadTable) each(visit func(id int, t thread)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for id, thread := range t.threads {
		visit(id, thread)
	}
}

// all returns the replicas.
func (t *threadTable) all() (all []*pinned) {
	t.each(func(_ int, t thread) {
		if t.pinned != nil {
			all = append(all, t.pinned)
		}
	})
	return all
}

// depart marks a thread as departed, and calls end on a new goroutine with the thread's replica, which may be nil. It reports false if there
// is no such thread. The goroutine joins a group unless the table has been closed, since a drain may then be waiting for that group.
func (t *threadTable) depart(id uint32, group *sync.WaitGroup, end func(*pinned)) (exists bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if int(id) >= len(t.threads) {
		return false
	}
	t.threads[id].departed = true
	if p := t.threads[id].pinned; t.closed {
		go end(p)
	} else {
		group.Go(func() { end(p) })
	}
	return true
}

func (t *threadTable) allDeparted() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return !slices.ContainsFunc(t.threads, func(t thread) bool { return !t.departed })
}

// close makes a drain refuse even the pins of last resort.
func (t *threadTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
