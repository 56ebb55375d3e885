package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
)

var (
	a, b            = &Node{Name: "a", CPUs: 2}, &Node{Name: "b", CPUs: 2}
	computes, waits = Profile{time.Second, time.Second}, Profile{time.Second, 0}
	crowded         = &Node{Name: "crowded", CPUs: 2, CPUUtilization: 0.95}
)

// thread is a CPU thread that no version holds.
type thread struct {
	node *Node
	when Availability
}

func free(n *Node, threads int) []thread { return slices.Repeat([]thread{{n, Now}}, threads) }

func on(n *Node, id int, idle time.Duration) Replica {
	return Replica{ID: uint64(id), Node: n, Idle: idle}
}

// planOnThreads is plan for nodes that have just the threads that the replicas and the given threads take.
func planOnThreads(versions []Version, threads []thread) []string {
	var nodes []*Node
	addThread := func(n *Node) {
		if !slices.Contains(nodes, n) {
			nodes, n.Capacity, n.PendingReleases = append(nodes, n), resources.Capacity{}, nil
		}
		n.Capacity.Threads++
	}
	for _, v := range threads {
		if addThread(v.node); v.when != Now {
			v.node.PendingReleases = append(v.node.PendingReleases, PendingRelease{When: v.when})
		}
	}
	for _, c := range versions {
		for _, r := range c.Replicas {
			addThread(r.Node)
		}
	}
	return plan(versions, nodes...)
}

// plan returns the actions of a plan, one a line.
func plan(versions []Version, nodes ...*Node) (lines []string) {
	var pointers []*Version
	for _, c := range versions {
		c.Profile = cmp.Or(c.Profile, waits)
		pointers = append(pointers, &c)
	}
	actions := Plan(pointers, nodes)
	for _, u := range actions.Unpins {
		lines = append(lines, fmt.Sprint("unpin ", u.Replica))
	}
	for _, p := range actions.Pins {
		lines = append(lines, strings.Join(append([]string{"pin", p.Version.Function, p.Node.Name}, p.Reservation.GetGpus()...), " "))
	}
	for _, l := range actions.Shortfalls {
		lines = append(lines, fmt.Sprintf("%s %s: %.15s", map[bool]string{false: "limit", true: "unschedulable"}[l.Unschedulable], l.Version.Function, l.Reason))
	}
	return lines
}

func TestPlan(t *testing.T) {
	turnOver := on(a, 0, 0)
	turnOver.TurnEnded = true
	inLongCall := on(a, 0, 0)
	inLongCall.CallAge = time.Hour
	weights := []*pb.Blob{{Sha256: "0a", Size: 5}, {Sha256: "0b", Size: 2}, {Sha256: "0c", Size: 2}}
	warm, lukewarm := &Node{Name: "warm", CPUs: 1, Files: []uint64{1, 0x0a}}, &Node{Name: "lukewarm", CPUs: 1, Files: []uint64{0x0b, 0x0c}}
	roomy := &Node{Name: "roomy", CPUs: 2, Files: warm.Files}
	for _, row := range []struct {
		name     string
		versions []Version
		threads  []thread
		want     []string
	}{
		{"spreads over nodes", []Version{{Function: "f", Want: 3}}, append(free(a, 3), free(b, 1)...),
			[]string{"pin f a", "pin f b", "pin f a"}},
		{"removes the longest idle first", []Version{{Want: 1, Replicas: []Replica{on(a, 0, time.Second), on(a, 1, 0), on(a, 2, time.Hour)}}}, nil,
			[]string{"unpin 2", "unpin 0"}},

		{"prefers a node that has most of a function's bytes", []Version{{Function: "f", Want: 1, Files: weights}}, slices.Concat(free(a, 1), free(lukewarm, 1), free(warm, 1)),
			[]string{"pin f warm"}},
		{"still spreads that function", []Version{{Function: "f", Want: 2, Files: weights}}, append(free(a, 2), free(roomy, 2)...),
			[]string{"pin f roomy", "pin f a"}},
		{"fetches rather than share a CPU", []Version{{Function: "f", Want: 1, Files: weights}, {Want: 1, Profile: computes, Replicas: []Replica{on(warm, 0, 0)}}},
			append(free(warm, 1), free(a, 1)...), []string{"pin f a"}},
		{"fetches rather than return to where it failed", []Version{{Function: "f", Want: 1, Files: weights, FailedOn: []*Node{warm}}}, append(free(warm, 1), free(a, 1)...),
			[]string{"pin f a"}},
		{"fetches in order to be colocated", []Version{{Function: "f", Want: 1, Files: weights, ColocateWith: "g"}, {Function: "g", Want: 1, Replicas: []Replica{on(a, 0, 0)}}}, append(free(warm, 1), free(a, 1)...),
			[]string{"pin f a"}},

		{"stops a CPU-bound function at the CPUs", []Version{{Function: "f", Want: 4, Profile: computes}}, free(a, 4),
			[]string{"pin f a", "pin f a", "limit f: it is CPU-bound"}},
		{"passes over a saturated node", []Version{{Function: "f", Want: 3, Profile: computes, Replicas: []Replica{on(a, 0, 0)}}}, append(free(crowded, 1), free(a, 1)...),
			[]string{"pin f a", "limit f: it is CPU-bound"}},
		{"counts other functions' busy replicas", []Version{{Function: "f", Want: 2, Profile: computes, Replicas: []Replica{on(a, 0, 0)}}, {Want: 1, Profile: computes, Replicas: []Replica{on(a, 1, 0)}}}, free(a, 1),
			[]string{"limit f: it is CPU-bound"}},
		{"is as careful with one that it does not know", []Version{{Function: "f", Want: 3, Profile: Profile{busy: 1}}}, free(a, 3),
			[]string{"pin f a", "pin f a", "limit f: no CPU is spare"}},
		{"still serves min_replicas there", []Version{{Function: "f", Want: 3, Min: 2, Profile: computes}}, free(crowded, 3),
			[]string{"pin f crowded", "pin f crowded", "limit f: it is CPU-bound"}},
		{"lets one that waits grow there", []Version{{Function: "f", Want: 3}}, free(crowded, 3),
			[]string{"pin f crowded", "pin f crowded", "pin f crowded"}},

		{"serves min_replicas first", []Version{{Function: "f", Want: 2}, {Function: "g", Want: 2, Min: 2}}, free(a, 2),
			[]string{"pin g a", "pin g a", "unschedulable f: min_replicas of"}},
		{"evicts the coldest", []Version{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Second)}}, {Want: 1, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 1"}},
		{"evicts the least valuable before the coldest", []Version{{Function: "f", Want: 1}, {Want: 1, Worth: 2, Replicas: []Replica{on(a, 0, time.Second)}}, {Want: 1, Worth: 9, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 0"}},
		{"lets a slow starter keep its turn between two calls", []Version{{Function: "f", Want: 1}, {Want: 1, Startup: time.Minute, Replicas: []Replica{on(a, 0, 2*time.Second)}}}, nil,
			[]string{"limit f: every cpu threa"}},
		{"gives up a starting replica before a ready one", []Version{{Want: 1, Replicas: []Replica{on(a, 0, time.Second), {ID: 1, Node: a, Starting: true}}}}, nil,
			[]string{"unpin 1"}},
		{"serves calls before speculation", []Version{{Function: "maybe", Want: 1, Speculative: 1, Worth: 99}, {Function: "f", Want: 1}}, free(a, 1),
			[]string{"pin f a", "limit maybe: every cpu threa"}},
		{"evicts for a speculative replica only what is worth much less", []Version{{Function: "f", Want: 1, Speculative: 1, Worth: 9}, {Function: "g", Want: 1, Speculative: 1, Worth: 3},
			{Want: 1, Worth: 2, Replicas: []Replica{on(a, 0, time.Hour)}}, {Want: 1, Worth: 2, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 0", "limit g: every cpu threa"}},
		{"stops at a node's memory", []Version{{Function: "f", Want: 3, Memory: 40}}, free(&Node{Name: "small", FreeMemory: 100}, 3),
			[]string{"pin f small", "pin f small", "limit f: no node has the"}},
		{"frees memory before it tries a first replica without", []Version{{Function: "f", Want: 1, Memory: 40}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, free(a, 1),
			[]string{"unpin 0"}},
		{"and then tries", []Version{{Function: "f", Want: 1, Memory: 40}}, free(a, 1), []string{"pin f a"}},
		{"waits for a thread that is being freed", []Version{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, []thread{{a, AfterExit}},
			nil},
		{"does not wait for a long call if one is idle", []Version{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, []thread{{a, AfterCall}},
			[]string{"unpin 0"}},
		{"evens out busy functions", []Version{{Function: "f", Want: 9, Replicas: []Replica{on(a, 0, 0)}}, {Function: "g", Want: 3, Replicas: []Replica{on(a, 1, 0), on(a, 2, 0), on(a, 3, 0)}}}, nil,
			[]string{"unpin 1", "limit f: every cpu threa"}},
		{"does not starve behind a long call", []Version{{Function: "f", Want: 1}, {Want: 2, Replicas: []Replica{inLongCall, on(a, 1, 0)}}}, []thread{{a, AfterLongCall}},
			[]string{"unpin 1"}},
		{"lets a new replica have its turn", []Version{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, 0)}}}, nil,
			[]string{"limit f: every cpu threa"}},
		{"then gives the thread to the starving", []Version{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{turnOver}}}, nil,
			[]string{"unpin 0"}},
		{"and not back to its last holder", []Version{{Function: "held", Want: 1, LastPinned: time.Unix(9, 0)}, {Function: "f", Want: 1}}, free(a, 1),
			[]string{"pin f a", "limit held: every cpu threa"}},
		{"lets a new version displace the old", []Version{{Function: "f", Want: 1, Min: 1, Replicas: []Replica{on(a, 0, 0)}}, {Function: "f", Want: 1, Deploying: true}}, nil,
			[]string{"unpin 0"}},
		{"gives up on a deploy with no thread of its kind", []Version{{Function: "f", Request: resources.Request{GPUs: 1}, Want: 1, Deploying: true}}, free(a, 1),
			[]string{"unschedulable f: no executor tha"}},
	} {
		t.Run(row.name, func(t *testing.T) { assert.Equal(t, row.want, planOnThreads(row.versions, row.threads)) })
	}
}

func gpuNode(threads, cpus int, memories ...float64) *Node {
	offered := &pb.Resources{DedicableCpus: uint32(cpus), MemoryBytes: 100}
	for i, memory := range memories {
		offered.Gpus = append(offered.Gpus, &pb.Gpu{Id: fmt.Sprint("gpu", i), MemoryBytes: memory})
	}
	return &Node{Name: "n", CPUs: 64, Capacity: resources.CapacityOf(threads, offered)}
}

func TestPlanWithResources(t *testing.T) {
	n := gpuNode(4, 4, 80, 80)
	whole, half := resources.Request{GPUs: 1, Share: resources.WholeGPU}, resources.Request{GPUs: 1, Share: resources.WholeGPU / 2}
	holding := func(id, cpus int, idle time.Duration) Version {
		r := Replica{ID: uint64(id), Node: n, Idle: idle, Reservation: &pb.Reservation{Cpus: uint32(cpus)}}
		return Version{Want: 1, Request: resources.Request{CPUs: cpus}, Replicas: []Replica{r}}
	}
	sharing := func(id int, gpu string, idle time.Duration) Version {
		r := Replica{ID: uint64(id), Node: n, Idle: idle, Reservation: &pb.Reservation{Gpus: []string{gpu}, Share: resources.WholeGPU / 2}}
		return Version{Want: 1, Request: half, Replicas: []Replica{r}}
	}
	wants := func(replicas int, request resources.Request) Version {
		return Version{Function: "f", Want: replicas, Request: request}
	}
	kept := holding(1, 2, time.Hour)
	kept.Min = 1
	old, turnOver, inTurn := holding(1, 2, 0), sharing(1, "gpu0", 0), sharing(2, "gpu0", 0)
	old.Function, old.Min, turnOver.Replicas[0].TurnEnded = "f", 1, true
	other := Version{Want: 1, Min: 1, Request: whole, Replicas: []Replica{{ID: 3, Node: n, Reservation: &pb.Reservation{Gpus: []string{"gpu1"}, Share: resources.WholeGPU}}}}
	for _, row := range []struct {
		name     string
		versions []Version
		pending  []PendingRelease
		want     []string
	}{
		{"dedicates no more CPUs than there are", []Version{wants(3, resources.Request{CPUs: 2})}, nil, []string{"pin f n", "pin f n", "limit f: no node has 2 d"}},
		{"reserves declared memory", []Version{wants(3, resources.Request{Memory: 40})}, nil, []string{"pin f n", "pin f n", "limit f: no node has 40 "}},
		{"gives up on more than any node has", []Version{wants(1, resources.Request{CPUs: 5})}, nil, []string{"unschedulable f: no executor has"}},
		{"and on what min_replicas hold", []Version{wants(1, resources.Request{CPUs: 3}), kept}, nil, []string{"unschedulable f: min_replicas of"}},
		{"keeps GPUs apart from CPU threads", []Version{wants(3, whole), {Function: "g", Want: 5}}, nil,
			[]string{"pin f n gpu0", "pin g n", "pin f n gpu1", "pin g n", "pin g n", "pin g n", "limit f: every GPU (2) i", "limit g: every cpu threa"}},
		{"fills one GPU before it opens another", []Version{wants(3, half)}, nil, []string{"pin f n gpu0", "pin f n gpu0", "pin f n gpu1"}},
		{"gives a replica several", []Version{wants(1, resources.Request{GPUs: 2, Share: resources.WholeGPU})}, nil, []string{"pin f n gpu0 gpu1"}},
		{"evicts several for a large replica", []Version{wants(1, resources.Request{CPUs: 3}), holding(1, 1, time.Hour), holding(2, 1, time.Minute), holding(3, 1, time.Second)}, nil,
			[]string{"unpin 1", "unpin 2"}},
		{"but none that is needless", []Version{wants(1, resources.Request{CPUs: 3}), holding(1, 1, time.Hour), holding(2, 3, time.Minute)}, nil, []string{"unpin 2"}},
		{"and none while all would be too few", []Version{wants(1, resources.Request{CPUs: 4}), holding(1, 1, time.Hour), holding(2, 3, 0)}, nil, []string{"limit f: no node has 4 d"}},
		{"uses what an eviction leaves over", []Version{wants(2, resources.Request{CPUs: 1}), holding(1, 2, time.Hour), holding(2, 2, time.Minute)}, nil, []string{"unpin 1"}},
		{"clears one GPU and not halves of two", []Version{wants(1, whole), sharing(1, "gpu0", time.Hour), sharing(2, "gpu1", time.Minute), sharing(3, "gpu0", time.Second), sharing(4, "gpu1", 0)}, nil,
			[]string{"unpin 1", "unpin 3"}},
		{"keeps what is free for a large replica that waits for the rest", []Version{wants(1, resources.Request{CPUs: 4}), {Function: "g", Want: 1, Request: resources.Request{CPUs: 1}}},
			[]PendingRelease{{&pb.Reservation{Cpus: 2}, AfterExit}}, []string{"limit g: no node has 1 d"}},
		{"unless the rest is held by a call that waits for the small one", []Version{wants(1, resources.Request{CPUs: 4}), {Function: "g", Want: 1, Request: resources.Request{CPUs: 1}, Awaited: true}},
			[]PendingRelease{{&pb.Reservation{Cpus: 2}, AfterCall}}, []string{"pin g n", "limit f: no node has 4 d"}},
		{"starts no new turn where a large replica waits for the last to end", []Version{wants(1, whole), {Function: "g", Want: 1, Request: half}, turnOver, inTurn, other}, nil,
			[]string{"limit f: every GPU (2) i", "limit g: no node has 0.5"}},
		{"lets a deploy wait for what its old version and a neighbour will free", []Version{{Function: "f", Want: 1, Deploying: true, Request: resources.Request{CPUs: 4}}, old, holding(2, 2, 0)}, nil,
			[]string{"limit f: no node has 4 d"}},
		{"does not give out a GPU whose user is leaving", []Version{wants(2, whole)}, []PendingRelease{{&pb.Reservation{Gpus: []string{"gpu0"}, Share: resources.WholeGPU}, AfterExit}}, []string{"pin f n gpu1"}},
	} {
		n.PendingReleases = row.pending
		assert.Equal(t, row.want, plan(row.versions, n), row.name)
	}
}

func TestOnlyTheOpportunisticGrowOnLentCPUs(t *testing.T) {
	n := &Node{Name: "n", CPUs: 1, LentCPUs: 2, CPUUtilization: 1, Capacity: resources.Capacity{Threads: 8}}
	version := Version{Function: "f", Want: 4, Profile: computes}
	assert.Equal(t, []string{"pin f n", "limit f: it is CPU-bound"}, plan([]Version{version}, n))
	version.Opportunistic = true
	assert.Equal(t, []string{"pin f n", "pin f n", "pin f n", "limit f: it is CPU-bound"}, plan([]Version{version}, n))
}

// settle acts on plans until one has nothing to do, and checks that each pin is of what is free.
func settle(t *rapid.T, versions []*Version, n *Node, turnOver bool) {
	for round, lastID := 0, uint64(1000); ; round++ {
		require.Less(t, round, 10, "it flaps")
		left := n.Capacity.Clone()
		for _, c := range versions {
			for i, r := range c.Replicas {
				c.Replicas[i].TurnEnded = turnOver
				left.Reserve(r.Reservation)
			}
		}
		actions := Plan(versions, []*Node{n})
		if actions.Pins == nil && actions.Unpins == nil {
			return
		}
		for _, p := range actions.Pins {
			require.True(t, left.HasFree(p.Reservation))
			left.Reserve(p.Reservation)
			lastID++
			p.Version.Replicas, p.Version.LastPinned = append(p.Version.Replicas, Replica{ID: lastID, Node: n, Reservation: p.Reservation}), time.Unix(int64(lastID), 0)
		}
		for _, u := range actions.Unpins {
			for _, c := range versions {
				c.Replicas = slices.DeleteFunc(c.Replicas, func(r Replica) bool { return r.ID == u.Replica })
			}
		}
	}
}

// Whatever functions want, acting on plans comes to rest, with no thread doubled or wasted.
func TestPlansSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		threads := rapid.IntRange(1, 12).Draw(t, "threads")
		n := gpuNode(threads, 0)
		versions := make([]*Version, rapid.IntRange(1, 5).Draw(t, "functions"))
		held, wanted, floors := 0, 0, 0
		for i := range versions {
			c := &Version{Function: fmt.Sprint(i), Profile: waits, Want: rapid.IntRange(0, 8).Draw(t, "want")}
			c.Min = rapid.IntRange(0, min(c.Want, 2)).Draw(t, "min")
			versions[i], wanted, floors = c, wanted+c.Want, floors+max(c.Min, min(c.Want, 1))
		}
		for id := range threads {
			if i := rapid.IntRange(-1, len(versions)-1).Draw(t, "holder"); i >= 0 {
				versions[i].Replicas = append(versions[i].Replicas, on(n, id, 0))
			}
		}
		settle(t, versions, n, floors <= threads) // With too few threads, taking turns never ends.
		for _, c := range versions {
			held += len(c.Replicas)
			assert.LessOrEqual(t, len(c.Replicas), c.Want)
			if floors <= threads {
				assert.GreaterOrEqual(t, len(c.Replicas), max(c.Min, min(c.Want, 1)))
			}
		}
		assert.Equal(t, min(threads, wanted), held)
	})
}

func TestPlansWithResourcesSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := gpuNode(6, 7, 80, 40, 0)
		var versions []*Version
		for i := range rapid.IntRange(1, 5).Draw(t, "functions") { // They come one by one, so the later find the node full.
			request := resources.RequestOf(&pb.Options{
				Cpus:      rapid.Uint32Range(0, 4).Draw(t, "cpus"),
				Memory:    rapid.SampledFrom([]uint64{0, 0, 30}).Draw(t, "memory"),
				Gpus:      rapid.SampledFrom([]float64{0, 0, 0.25, 0.5, 1, 2}).Draw(t, "gpus"),
				GpuMemory: rapid.SampledFrom([]uint64{0, 0, 0, 30}).Draw(t, "gpu_memory"),
			})
			versions = append(versions, &Version{Function: fmt.Sprint(i), Profile: waits, Request: request, Want: rapid.IntRange(1, 6).Draw(t, "want")})
			for _, c := range versions {
				for j := range c.Replicas {
					c.Replicas[j].ID += 1000
				}
			}
			settle(t, versions, n, false)
		}
	})
}

func TestProfile(t *testing.T) {
	const ms = time.Millisecond
	after := func(busy, cpu, wait time.Duration) bool {
		var p Profile
		p.Add(busy, cpu, wait)
		return p.CPUBound()
	}
	assert.True(t, after(10*ms, 0, 0), "too little is known")
	assert.False(t, after(100*ms, 2*ms, 0), "it sleeps")
	assert.True(t, after(800*ms, 100*ms, 700*ms), "it computes, on a crowded node")
	assert.False(t, after(800*ms, 10*ms, 500*ms), "it sleeps, on a crowded node")

	var p Profile
	for range 1000 {
		p.Add(time.Second, time.Second, 0)
	}
	for range 10 {
		p.Add(time.Second, 0, 0)
	}
	assert.False(t, p.CPUBound(), "it has changed its ways")
}
