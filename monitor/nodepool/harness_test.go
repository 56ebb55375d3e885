package nodepool

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

var small = provider.Size{Name: "small", Threads: 1, Weight: 1, Price: 1}

// harness drives a manager in virtual time, and stands in for its provider, its storage and its executors.
type harness struct {
	*Manager
	t       testing.TB
	now     time.Time
	configs []Pool
	cluster Cluster
	stored  *pb.Registry
	names   uint64

	lagging               bool // True if the provider lists no machines.
	machines              []provider.Machine
	created               []provider.Spec
	lists                 []time.Time
	drained, left, events []string
	createErr, listErr    error
	deleteErr, saveErr    error
}

// newHarness returns a harness with a pool "p" of up to 8 small nodes, which are removed after an idle minute.
func newHarness(t testing.TB, change func(*Pool), others ...Pool) *harness {
	p := Defaults()
	p.Name, p.Sizes, p.MaxNodes, p.IdleTimeout, p.GracePeriod, p.LossGuard = "p", []provider.Size{small}, 8, time.Minute, 0, 0
	change(&p)
	require.Empty(t, p.Faults())
	h := &harness{t: t, now: time.Unix(1000, 0), configs: append([]Pool{p}, others...)}
	h.cluster.WasLost = func(name string) bool { return !slices.Contains(h.left, name) }
	h.failOver()
	return h
}

func unchanged(*Pool) {}

func (h *harness) failOver() {
	h.Manager = New(h.configs, h.stored, h.now, h.now.Add(3*time.Second), func() uint64 { h.names++; return h.names << 24 })
}

func (h *harness) Create(_ context.Context, spec provider.Spec) error {
	isStored := slices.ContainsFunc(h.stored.GetNodes(), func(n *pb.NodeRecord) bool { return n.Name == spec.Name })
	require.True(h.t, isStored, "a boot is stored before it is asked for")
	if h.created = append(h.created, spec); h.createErr == nil && h.machine(spec.Name) == nil {
		h.machines = append(h.machines, provider.Machine{Labels: spec.Labels, Name: spec.Name, State: provider.Running})
	}
	return h.createErr
}

// List leaves the labels to the manager, which must not trust a provider to check them.
func (h *harness) List(context.Context, provider.Labels) ([]provider.Machine, error) {
	h.lists = append(h.lists, h.now)
	if h.lagging {
		return nil, nil
	}
	return slices.Clone(h.machines), h.listErr
}

func (h *harness) Delete(_ context.Context, _ provider.Labels, name string) error {
	require.Nil(h.t, h.executor(name), "a node is drained before it is deleted")
	if h.deleteErr == nil {
		h.machines = slices.DeleteFunc(h.machines, func(m provider.Machine) bool { return m.Name == name })
	}
	return h.deleteErr
}

func (h *harness) machine(name string) *provider.Machine {
	if i := slices.IndexFunc(h.machines, func(m provider.Machine) bool { return m.Name == name }); i >= 0 {
		return &h.machines[i]
	}
	return nil
}

func (h *harness) executor(name string) *Executor {
	if i := slices.IndexFunc(h.cluster.Executors, func(e *Executor) bool { return e.Name == name }); i >= 0 {
		return h.cluster.Executors[i]
	}
	return nil
}

// settle steps the manager, without advancing the time, until it asks for nothing more.
func (h *harness) settle() {
	for more := true; more; {
		orders := h.Step(h.cluster, h.now)
		if orders.Save != nil {
			if h.saveErr == nil {
				h.stored = orders.Save
			}
			h.Saved(orders.Save, h.saveErr, h.now)
		}
		for _, call := range orders.Calls {
			call.Send(context.Background(), h)(h.now)
		}
		for _, name := range orders.Drain {
			h.drained, h.executor(name).Draining = append(h.drained, name), true
		}
		for _, event := range orders.Events {
			h.events = append(h.events, event.Reason)
		}
		more = orders.Save != nil || orders.Calls != nil
	}
}

func (h *harness) advance(d time.Duration) {
	h.settle()
	for end := h.now.Add(d); h.now.Before(end); h.settle() {
		h.now = h.now.Add(time.Second)
	}
}

func (h *harness) demand(count int, shape Shape) {
	if h.cluster.Waiting = nil; count > 0 {
		h.cluster.Waiting = []Demand{{ID: 1, Function: "f", Shape: shape, Count: count}}
	}
	h.settle()
}

// join starts an executor on each machine that has none. The arguments are their numbers of busy replicas.
func (h *harness) join(work ...int) (joined []*Executor) {
	for _, spec := range h.created {
		if h.machine(spec.Name) == nil || h.executor(spec.Name) != nil {
			continue
		}
		e := &Executor{Name: spec.Name, Joined: h.now, Threads: spec.Size.Threads, Resources: &pb.Resources{}}
		for i := range spec.Size.GPUs {
			e.Resources.Gpus = append(e.Resources.Gpus, &pb.Gpu{Id: fmt.Sprint(i)})
		}
		if len(joined) < len(work) {
			e.Replicas, e.Work = work[len(joined)], make([]Shape, work[len(joined)])
		}
		h.cluster.Executors, joined = append(h.cluster.Executors, e), append(joined, e)
	}
	h.demand(0, Shape{})
	return joined
}

// haveNodes brings up one node for each argument, with that many busy replicas.
func (h *harness) haveNodes(work ...int) []*Executor {
	h.demand(len(work)*h.configs[0].Sizes[0].Threads, Shape{})
	joined := h.join(work...)
	require.Len(h.t, joined, len(work))
	h.created = nil
	return joined
}

func (h *harness) leave(name string) {
	h.left = append(h.left, name)
	h.lose(name)
}

func (h *harness) lose(name string) {
	h.cluster.Executors = slices.DeleteFunc(h.cluster.Executors, func(e *Executor) bool { return e.Name == name })
	h.settle()
}

func (h *harness) sizes() (names []string) {
	for _, spec := range h.created {
		names = append(names, spec.Size.Name)
	}
	return names
}

func (h *harness) states() (states []string) {
	for _, n := range h.Status(h.now).Nodes {
		states = append(states, n.State+map[bool]string{true: " gone"}[n.Gone])
	}
	return states
}

func (h *harness) change(action, name string) {
	_, err := h.Change(&pb.ChangeNodes{Action: action, Name: name})
	require.NoError(h.t, err)
	h.settle()
}
