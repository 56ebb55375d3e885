package nodepool

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
)

func shapeOf(n resources.Request) Shape { return Shape{Request: n} }

func TestHeadroomTarget(t *testing.T) {
	of := func(c, m, d float64) amounts { return amounts{cpus: c, memory: m, disk: d} }
	usual, unit := Pool{Setpoint: 0.7, Margin: 0.1}, of(10, 500, 200)
	for _, row := range []struct {
		name               string
		pool               Pool
		weight             float64
		perWeight, request amounts
		want               float64
	}{
		{"the most constrained", usual, 100, unit, of(500, 30000, 19000), 135.71},
		{"that is not excluded", Pool{Setpoint: 0.7, Margin: 0.1, Excluded: []string{"disk"}}, 100, unit, of(500, 30000, 19000), 85.71},
		{"within the margin", usual, 100, unit, of(750, 0, 0), 100},
		{"past it", usual, 100, unit, of(840, 0, 0), 120},
		{"however many have yet to join", Pool{Setpoint: 0.5, Margin: 0.1}, 50, of(20, 0, 0), of(100, 0, 0), 10},
		{"from zero", usual, 0, of(4, 16000, 0), of(24, 80000, 0), 8.57},
		{"with nothing asked for", usual, 3, unit, amounts{}, 0},
		{"with everything excluded", Pool{Setpoint: 0.7, Margin: 0.1, Excluded: resourceNames[:]}, 3, unit, unit, 0},
	} {
		var supply amounts
		supply.add(row.perWeight, row.weight)
		weight := 0.0
		for i, amount := range row.pool.target(row.request, supply) {
			if row.perWeight[i] > 0 {
				weight = max(weight, amount/row.perWeight[i])
			}
		}
		assert.InDelta(t, row.want, weight, 0.005, row.name)
	}
	assert.False(t, exceeds(15.000000000000002, 15), "rounding adds no node")
}

func TestSizes(t *testing.T) {
	const mb = 1e6
	boot := func(count int, shape Shape, sizes ...provider.Size) ([]string, DemandStatus) {
		h := newHarness(t, func(p *Pool) { p.Sizes, p.DedicatesCPUs = sizes, true })
		h.demand(count, shape)
		return h.sizes(), h.DemandStatus(1)
	}
	s := provider.Size{Name: "S", Threads: 1, CPUs: 2, Memory: 4000 * mb, Weight: 1, Price: 1}
	l := provider.Size{Name: "L", Threads: 1, CPUs: 8, Memory: 16000 * mb, Weight: 1, Price: 4}
	four, sixteen := provider.Size{Name: "4", Threads: 4, Weight: 1, Price: 1}, provider.Size{Name: "16", Threads: 16, Weight: 1, Price: 3}
	gpu := provider.Size{Name: "gpu", Threads: 4, GPUs: 2, GPUMemory: 16 << 30, Weight: 1, Price: 9}
	roomier := s
	roomier.Name, roomier.Memory = "roomier", 2*s.Memory
	for _, row := range []struct {
		name  string
		count int
		shape Shape
		sizes []provider.Size
		want  string
	}{
		{"the cheapest that fits", 1, shapeOf(resources.Request{Memory: 3800 * mb}), []provider.Size{l, s}, "[S]"},
		{"of whose memory 95% can be used", 2, shapeOf(resources.Request{Memory: 3801 * mb}), []provider.Size{l, s}, "[L L]"},
		{"which keeps a CPU", 1, shapeOf(resources.Request{CPUs: 2}), []provider.Size{l, s}, "[L]"},
		{"more memory for one price", 1, Shape{}, []provider.Size{s, roomier}, "[roomier]"},
		{"small ones for a few", 8, Shape{}, []provider.Size{sixteen, four}, "[4 4]"},
		{"large ones where they are cheaper", 35, Shape{}, []provider.Size{four, sixteen}, "[16 16 4]"},
		{"a CPU for each that computes", 3, Shape{CPUBound: true}, []provider.Size{{Name: "2", Threads: 16, CPUs: 2, Weight: 1}}, "[2 2]"},
		{"shares of GPUs", 5, shapeOf(resources.Request{GPUs: 1, GPUMemory: 8 << 30}), []provider.Size{four, gpu}, "[gpu gpu]"},
		{"each waiting replica counts once", 8, Shape{}, []provider.Size{small}, fmt.Sprint(slices.Repeat([]string{"small"}, 8))},
	} {
		got, verdict := boot(row.count, row.shape, row.sizes...)
		assert.Equal(t, row.want, fmt.Sprint(got), row.name)
		assert.Equal(t, Coming, verdict.State, row.name)
	}
	for _, impossible := range []resources.Request{{CPUs: 9}, {GPUs: 1, Share: resources.WholeGPU}, {Memory: 1 << 40}} {
		got, verdict := boot(1, shapeOf(impossible), s, l, four)
		assert.Empty(t, got)
		assert.Equal(t, Impossible, verdict.State)
		assert.Contains(t, verdict.Reason, "p/L has 7 dedicable CPUs")
	}
}

func TestLimitsOnGrowth(t *testing.T) {
	for _, row := range []struct {
		name    string
		change  func(*Pool)
		work    []int
		waiting int
		boots   int
		held    string
	}{
		{"an empty node takes its share", unchanged, []int{0, 1, 1}, 3, 2, ""},
		{"max_nodes", func(p *Pool) { p.MaxNodes = 3 }, []int{1, 1}, 3, 1, "max_nodes of 3"},
		{"max_pending", func(p *Pool) { p.MaxPending = 2 }, nil, 5, 2, "max_pending of 2"},
		{"max_requests", func(p *Pool) { p.MaxRequests = 3 }, []int{1, 1}, 5, 1, "max_requests of 3"},
		{"max_spend", func(p *Pool) { p.MaxSpend, p.Sizes[0].Price = 10.5, 3.5 }, []int{1, 1}, 3, 1, "max_spend of 10.5"},
		{"min_nodes", func(p *Pool) { p.MinNodes = 2 }, nil, 0, 2, ""},
	} {
		h := newHarness(t, row.change)
		if row.work != nil {
			h.haveNodes(row.work...)
		}
		h.demand(row.waiting, Shape{})
		h.advance(5 * time.Second)
		assert.Len(t, h.created, row.boots, row.name)
		assert.Contains(t, h.Status(h.now).Pools[0].Reason, row.held, row.name)
	}
}

func TestMaxSpendCountsNodesAtThePriceWhenTheyWereBooted(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.MaxSpend = 10 })
	h.haveNodes(1, 1, 1, 1, 1, 1, 1)
	h.configs[0].Sizes, h.configs[0].MaxNodes = []provider.Size{{Name: "costlier", Threads: 1, Weight: 1, Price: 2}}, 20
	h.failOver()
	h.demand(3, Shape{})
	assert.Len(t, h.created, 1)
}

func TestAPendingNodeTakesItsShare(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.Sizes[0].Threads = 4 })
	h.demand(1, Shape{})
	h.demand(5, Shape{})
	h.advance(5 * time.Minute)
	assert.Equal(t, []string{"pending", "pending"}, h.states())
}

func TestAFullPoolOverflowsToACostlierOne(t *testing.T) {
	costly := Defaults()
	costly.Name, costly.Sizes = "costly", []provider.Size{{Name: "costly", Threads: 1, Weight: 1, Price: 5}}
	h := newHarness(t, func(p *Pool) { p.MaxNodes, p.MaxPending = 2, 1 }, costly)
	h.demand(3, Shape{})
	assert.Equal(t, []string{"small"}, h.sizes(), "a pool that is only busy is waited for")
	h.join(1)
	h.demand(2, Shape{})
	assert.Equal(t, []string{"small", "small", "costly"}, h.sizes())
}

func TestLargerNodesAreTakenWhenSmallOnesWouldRunOut(t *testing.T) {
	h := newHarness(t, func(p *Pool) {
		p.MaxNodes, p.Sizes = 2, []provider.Size{small, {Name: "large", Threads: 4, Weight: 1, Price: 8}}
	})
	h.demand(5, Shape{})
	assert.Equal(t, []string{"large", "small"}, h.sizes())
}

func TestStepLimitsAndLossGuard(t *testing.T) {
	hundred := func() *harness {
		h := newHarness(t, func(p *Pool) { p.MinNodes, p.MaxNodes = 3, 150 })
		h.haveNodes(slices.Repeat([]int{1}, 100)...)
		h.now = h.now.Add(time.Minute) // The step interval passes.
		p := &h.configs[0]
		p.MaxStepUp, p.MaxStepDown, p.IdleTimeout, p.LossGuard = 30, 10, 0, time.Minute
		h.failOver()
		return h
	}
	h := hundred()
	h.demand(100, Shape{})
	h.advance(59 * time.Second)
	assert.Len(t, h.created, 30)
	h.advance(time.Second)
	assert.Len(t, h.created, 50)

	for _, lose := range []bool{false, true} {
		h = hundred()
		if h.settle(); lose {
			h.lose(h.cluster.Executors[0].Name)
		}
		for _, e := range h.cluster.Executors[20:] {
			e.Work = nil
		}
		h.advance(59 * time.Second)
		assert.Len(t, h.drained, map[bool]int{false: 10, true: 0}[lose])
	}
	h.demand(200, Shape{})
	assert.Len(t, h.created, 30, "the guard holds back no rise")
}

func TestHeadroomFillsEqualSizesEvenly(t *testing.T) {
	zone := func(name string) provider.Size { return provider.Size{Name: name, Threads: 10, Weight: 1, Price: 1} }
	h := newHarness(t, func(p *Pool) { p.Sizes, p.MaxNodes = []provider.Size{zone("a"), zone("b"), zone("c")}, 20 })
	h.haveNodes(10, 10, 10, 10, 10, 10, 6, 0, 0, 0, 0, 0)
	h.configs[0].Setpoint, h.configs[0].Margin = 0.5, 0.1
	h.failOver()
	h.advance(5 * time.Second)
	assert.Equal(t, []string{"a", "b"}, h.sizes(), "a target of 13.2 makes 4, 4 and 4 into 5, 5 and 4")
	h.join()
	h.advance(10 * time.Minute)
	assert.Empty(t, h.drained)
}

func TestAPoolLearnsWhatItsNodesOffer(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.Sizes = Defaults().Sizes })
	h.demand(12, Shape{})
	h.advance(time.Minute)
	require.Len(t, h.created, 1)
	h.created[0].Size.Threads = 4
	e := h.join()[0]
	h.advance(time.Minute)
	h.leave(e.Name)
	h.failOver()

	h.created = nil
	h.demand(1, shapeOf(resources.Request{GPUs: 1}))
	assert.Equal(t, Impossible, h.DemandStatus(1).State)
	h.demand(12, Shape{})
	assert.Len(t, h.created, 3)
}

func TestASizeThatIsLessThanItSaysIsBootedOnce(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.Sizes[0].GPUs = 1 })
	h.demand(1, oneGPU)
	h.created[0].Size.GPUs = 0
	e := h.join()[0]
	h.demand(1, oneGPU)
	h.advance(time.Minute)
	h.leave(e.Name)
	h.advance(correctionTTL - 2*time.Minute)
	assert.Len(t, h.created, 1)
	assert.Equal(t, Impossible, h.DemandStatus(1).State)
}

var oneGPU = shapeOf(resources.Request{GPUs: 1, Share: resources.WholeGPU})

func withGPUSize(p *Pool) {
	p.Sizes = append(p.Sizes, provider.Size{Name: "gpu", Threads: 1, GPUs: 1, Weight: 1, Price: 9})
}

// haveGPUNode brings up a node whose GPU is at work.
func (h *harness) haveGPUNode() *Executor {
	h.demand(1, oneGPU)
	e := h.join()[0]
	e.Replicas, e.Work = 1, []Shape{oneGPU}
	return e
}

func TestHeadroomBootsOnlyWhatHasTheScarceResource(t *testing.T) {
	h := newHarness(t, func(p *Pool) { withGPUSize(p); p.Setpoint = 0.7 })
	h.haveGPUNode()
	for range 5 {
		h.advance(5 * time.Minute)
		h.join()
	}
	assert.Equal(t, []string{"gpu", "gpu"}, h.sizes())
	assert.Empty(t, h.drained)
}

func TestAnIdleNodeMakesWayForASizeThatIsNeeded(t *testing.T) {
	h := newHarness(t, func(p *Pool) {
		withGPUSize(p)
		p.MinNodes, p.MaxNodes, p.BillingPeriod, p.GracePeriod = 2, 2, time.Hour, time.Hour
	})
	h.haveNodes(0, 0)
	h.demand(1, oneGPU)
	require.Len(t, h.drained, 1)
	assert.Equal(t, Coming, h.DemandStatus(1).State)
	h.leave(h.drained[0])
	assert.Equal(t, []string{"gpu"}, h.sizes())
}

func TestMinNodesKeepsTheCheapestSize(t *testing.T) {
	h := newHarness(t, func(p *Pool) { withGPUSize(p); p.MinNodes = 1 })
	h.settle()
	h.join()
	e := h.haveGPUNode()
	h.advance(time.Hour)
	e.Work = nil
	h.advance(time.Hour)
	assert.Equal(t, []string{e.Name}, h.drained)
}

func TestTheNodesWithLeastWorkAreRemovedFirst(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.Sizes[0].Threads = 4 })
	nodes := h.haveNodes(3, 1, 0, 2, 0)
	h.change("protect", nodes[4].Name)
	nodes[4].Threads = 0 // The protected node has no room for the others' work.
	h.advance(59 * time.Second)
	assert.Empty(t, h.drained)
	h.advance(time.Hour)
	assert.ElementsMatch(t, []string{nodes[2].Name, nodes[1].Name}, h.drained, "the idle one, and then the least work, which fits elsewhere")
	assert.Len(t, h.machines, 5, "a drain has no deadline")
	h.leave(nodes[1].Name)
	assert.Len(t, h.machines, 4)
}

func TestWorkKeepsANodeUnlessItFitsOnAFixedOne(t *testing.T) {
	h := newHarness(t, unchanged)
	e := h.haveNodes(0)[0]
	for range 5 { // A call now and then.
		h.advance(50 * time.Second)
		e.Work = []Shape{{}}
		h.advance(time.Second)
		e.Work = nil
	}
	e.Work = []Shape{{}}
	h.advance(time.Hour)
	assert.Empty(t, h.drained)
	h.cluster.Executors = append(h.cluster.Executors, &Executor{Name: "fixed", Threads: 1})
	h.advance(time.Minute)
	assert.Equal(t, []string{e.Name}, h.drained)
}

func TestANodeReservedForDemandDoesNotCountTowardsMinNodes(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.MinNodes = 1 })
	h.haveNodes(0, 0, 0)
	h.demand(1, Shape{})
	h.advance(time.Hour)
	assert.Len(t, h.drained, 1)
}

func TestAGracePeriodHoldsBackOnlyShrinking(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.GracePeriod, p.IdleTimeout = 2*time.Minute, 0 })
	h.haveNodes(0)
	h.advance(119 * time.Second)
	assert.Empty(t, h.drained)
	assert.Equal(t, "it is spare, but its pool's grace_period has 1s to run", h.Status(h.now).Nodes[0].Reason)
	h.demand(2, Shape{})
	assert.Len(t, h.created, 1)
	h.demand(0, Shape{})
	h.advance(time.Second)
	assert.Len(t, h.drained, 1)
}

func TestAPoolThatIsOverANewLimitShrinks(t *testing.T) {
	h := newHarness(t, unchanged)
	h.haveNodes(1, 1, 1)
	h.configs[0].MaxNodes = 1
	h.failOver()
	h.advance(time.Hour)
	assert.Len(t, h.drained, 2)
}

func TestShutdownWindows(t *testing.T) {
	for _, p := range []*Pool{{BillingPeriod: time.Hour}, {ShutdownWindows: []time.Duration{54 * time.Minute, 5 * time.Minute, time.Minute}}} {
		for minute, want := range map[time.Duration]string{0: "false 54", 54: "false 54", 55: "true 114", 59: "false 114", 115: "true 174"} {
			open, next := p.shutdownWindow(minute * time.Minute)
			assert.Equal(t, want, fmt.Sprint(open, " ", next.Minutes()), "minute %d", minute)
		}
	}
	h := newHarness(t, func(p *Pool) { p.BillingPeriod = time.Hour })
	h.haveNodes(0)
	h.advance(54 * time.Minute)
	assert.Empty(t, h.drained)
	h.advance(time.Second)
	assert.Len(t, h.drained, 1)
}

// BenchmarkDecide times a step with 2,000 nodes and 10,000 waiting replicas of 1,000 functions, in 60 shapes.
func BenchmarkDecide(b *testing.B) {
	const nodes, functions = 2000, 1000
	random, now := rand.New(rand.NewPCG(1, 1)), time.Unix(1000, 0)
	shape := func() Shape {
		return shapeOf(resources.RequestOf(&pb.Options{Cpus: uint32(random.IntN(4)), Memory: uint64(random.IntN(5)) << 30, Gpus: []float64{0, 0, 0, 0, 0.5, 1}[random.IntN(6)]}))
	}
	config := Defaults()
	config.Name, config.MaxNodes, config.DedicatesCPUs, config.Setpoint, config.Sizes = "p", maxPoolNodes, true, 0.7, nil
	for i := range 6 {
		cpus := 4 << (i % 3)
		config.Sizes = append(config.Sizes, provider.Size{Name: fmt.Sprint(i), Threads: 2 * cpus, CPUs: cpus, Memory: int64(cpus) << 32, GPUs: i / 3 * cpus / 4, Weight: float64(cpus), Price: float64(cpus * (1 + i/3*4))})
	}
	var c Cluster
	stored := &pb.Registry{Cluster: "c"}
	for i := range nodes {
		e := &Executor{Name: fmt.Sprint(i), Joined: now, Threads: 16, Replicas: 5, Resources: &pb.Resources{Cpus: 16, DedicableCpus: 15, MemoryBytes: 32 << 30, Gpus: []*pb.Gpu{{Id: "0"}, {Id: "1"}}}}
		for range e.Replicas {
			e.Work = append(e.Work, shape())
		}
		c.Executors, stored.Nodes = append(c.Executors, e), append(stored.Nodes, &pb.NodeRecord{Name: e.Name, Pool: "p", Size: "5", State: "up", Weight: 16})
	}
	for i := range functions {
		c.Waiting = append(c.Waiting, Demand{ID: uint64(i), Shape: shape(), Count: 10})
	}
	start := func() *Manager {
		m := New([]Pool{config}, stored, now, now, random.Uint64)
		m.pools[0].listing.asOf = now
		return m
	}
	for name, asked := range map[string]bool{"asking for nodes": false, "while they boot": true} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				m := start()
				if asked {
					m.Step(c, now)
				}
				b.StartTimer()
				orders := m.Step(c, now)
				b.ReportMetric(float64(len(orders.Events)), "boots")
				require.Equal(b, asked, len(orders.Events) == 0)
			}
			assert.Less(b, b.Elapsed()/time.Duration(b.N), 100*time.Millisecond)
		})
	}
}
