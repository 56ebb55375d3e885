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

// rig drives a manager in virtual time, and plays its provider, its storage and its executors.
type rig struct {
	*Manager
	t       testing.TB
	now     time.Time
	configs []Pool
	world   Cluster
	stored  *pb.Registry
	names   uint64

	lagging               bool // Nothing is listed.
	machines              []provider.Machine
	created               []provider.Spec
	lists                 []time.Time
	drained, left, events []string
	createErr, listErr    error
	deleteErr, saveErr    error
}

// newRig has a pool named p of up to 8 small nodes, which go after a minute, unless changed.
func newRig(t testing.TB, change func(*Pool), others ...Pool) *rig {
	p := Defaults()
	p.Name, p.Sizes, p.MaxNodes, p.IdleTimeout, p.GracePeriod, p.LossGuard = "p", []provider.Size{small}, 8, time.Minute, 0, 0
	change(&p)
	require.Empty(t, p.Faults())
	r := &rig{t: t, now: time.Unix(1000, 0), configs: append([]Pool{p}, others...)}
	r.world.Vanished = func(name string) bool { return !slices.Contains(r.left, name) }
	r.elect()
	return r
}

func unchanged(*Pool) {}

func (r *rig) elect() {
	r.Manager = New(r.configs, r.stored, r.now, r.now.Add(3*time.Second), func() uint64 { r.names++; return r.names << 24 })
}

func (r *rig) Create(_ context.Context, spec provider.Spec) error {
	require.Contains(r.t, fmt.Sprint(r.stored), spec.Name, "a boot is stored before it is asked for")
	if r.created = append(r.created, spec); r.createErr == nil && r.machine(spec.Name) == nil {
		r.machines = append(r.machines, provider.Machine{Labels: spec.Labels, Name: spec.Name, State: provider.Running})
	}
	return r.createErr
}

// List leaves the labels to the manager, which must not trust a provider to check them.
func (r *rig) List(context.Context, provider.Labels) ([]provider.Machine, error) {
	r.lists = append(r.lists, r.now)
	if r.lagging {
		return nil, nil
	}
	return slices.Clone(r.machines), r.listErr
}

func (r *rig) Delete(_ context.Context, _ provider.Labels, name string) error {
	require.Nil(r.t, r.executor(name), "a node is drained before it is deleted")
	if r.deleteErr == nil {
		r.machines = slices.DeleteFunc(r.machines, func(m provider.Machine) bool { return m.Name == name })
	}
	return r.deleteErr
}

func (r *rig) machine(name string) *provider.Machine {
	if i := slices.IndexFunc(r.machines, func(m provider.Machine) bool { return m.Name == name }); i >= 0 {
		return &r.machines[i]
	}
	return nil
}

func (r *rig) executor(name string) *Executor {
	if i := slices.IndexFunc(r.world.Executors, func(e *Executor) bool { return e.Name == name }); i >= 0 {
		return r.world.Executors[i]
	}
	return nil
}

// settle steps until nothing more follows at this moment.
func (r *rig) settle() {
	for more := true; more; {
		orders := r.Step(r.world, r.now)
		if orders.Save != nil {
			if r.saveErr == nil {
				r.stored = orders.Save
			}
			r.Saved(orders.Save, r.saveErr, r.now)
		}
		for _, call := range orders.Calls {
			call.Make(context.Background(), r)(r.now)
		}
		for _, name := range orders.Drain {
			r.drained, r.executor(name).Draining = append(r.drained, name), true
		}
		for _, event := range orders.Events {
			r.events = append(r.events, event.Reason)
		}
		more = orders.Save != nil || orders.Calls != nil
	}
}

func (r *rig) pass(d time.Duration) {
	r.settle()
	for end := r.now.Add(d); r.now.Before(end); r.settle() {
		r.now = r.now.Add(time.Second)
	}
}

func (r *rig) want(count int, shape Shape) {
	if r.world.Waiting = nil; count > 0 {
		r.world.Waiting = []Demand{{ID: 1, Function: "f", Shape: shape, Count: count}}
	}
	r.settle()
}

// join starts the executor of each machine that has none, with as many replicas at work as are given for it.
func (r *rig) join(work ...int) (joined []*Executor) {
	for _, spec := range r.created {
		if r.machine(spec.Name) == nil || r.executor(spec.Name) != nil {
			continue
		}
		e := &Executor{Name: spec.Name, Joined: r.now, Threads: spec.Size.Threads, Resources: &pb.Resources{}}
		for i := range spec.Size.GPUs {
			e.Resources.Gpus = append(e.Resources.Gpus, &pb.Gpu{Id: fmt.Sprint(i)})
		}
		if len(joined) < len(work) {
			e.Replicas, e.Work = work[len(joined)], make([]Shape, work[len(joined)])
		}
		r.world.Executors, joined = append(r.world.Executors, e), append(joined, e)
	}
	r.want(0, Shape{})
	return joined
}

// have brings up a node for each number of replicas at work.
func (r *rig) have(work ...int) []*Executor {
	r.want(len(work)*r.configs[0].Sizes[0].Threads, Shape{})
	joined := r.join(work...)
	require.Len(r.t, joined, len(work))
	r.created = nil
	return joined
}

func (r *rig) leave(name string) {
	r.left = append(r.left, name)
	r.lose(name)
}

func (r *rig) lose(name string) {
	r.world.Executors = slices.DeleteFunc(r.world.Executors, func(e *Executor) bool { return e.Name == name })
	r.settle()
}

func (r *rig) sizes() (names []string) {
	for _, spec := range r.created {
		names = append(names, spec.Size.Name)
	}
	return names
}

func (r *rig) states() (states []string) {
	for _, n := range r.Status(r.now).Nodes {
		states = append(states, n.State+map[bool]string{true: " gone"}[n.Gone])
	}
	return states
}

func (r *rig) ask(action, name string) {
	_, err := r.Change(&pb.ChangeNodes{Action: action, Name: name})
	require.NoError(r.t, err)
	r.settle()
}
