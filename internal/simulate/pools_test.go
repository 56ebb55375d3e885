package simulate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/simulate/trace"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
)

func TestBilling(t *testing.T) {
	rising := func(at time.Duration) float64 { return map[bool]float64{false: 1, true: 2}[at >= 30*time.Minute] }
	assert.InDelta(t, 3.00, bill(0, 2*time.Hour, time.Hour, rising), 1e-9)
	assert.InDelta(t, 3.50, bill(0, 2*time.Hour, 0, rising), 1e-9)
	assert.InDelta(t, 1.00, bill(0, time.Minute, time.Hour, rising), 1e-9)
}

func withCloud(c Cloud) Settings {
	return Settings{Startup: time.Second, TargetWait: 100 * time.Millisecond, Price: policy.DefaultPrice, Cloud: &c}
}

func TestOneCallOnOneNode(t *testing.T) {
	pool := nodepool.Defaults()
	pool.Name, pool.Sizes, pool.BillingPeriod = "p", []provider.Size{{Name: "s", Threads: 2, Weight: 1, Price: 3}}, time.Hour
	call := []trace.Function{{Name: "f", Calls: []trace.Call{{Duration: 27 * time.Minute}}}}
	r := Run(call, "adaptive", withCloud(Cloud{Pools: []nodepool.Pool{pool}}))
	assert.Equal(t, 1, r.Nodes)
	assert.InDelta(t, 3, r.Cost, 0)
	assert.InDelta(t, 0.9, r.NodeHours, 0.002, "it is kept for most of the hour that is paid for")
	assert.InDelta(t, 0.75, r.UnusedShare, 0.002)

	r = Run(call, "adaptive", withCloud(Cloud{Pools: []nodepool.Pool{pool}, FailureRate: 1}))
	assert.Equal(t, 1, r.Unserved)
	assert.InDelta(t, 1, r.LateShare, 0)
}

func randomPool(random *rand.Rand, name string) nodepool.Pool {
	maybe := func(value int) int { return value * random.IntN(2) }
	p := nodepool.Defaults()
	p.Name, p.MaxNodes, p.Sizes = name, 1+random.IntN(8), nil
	for i := range 1 + random.IntN(3) {
		p.Sizes = append(p.Sizes, provider.Size{Name: fmt.Sprint(i), Threads: random.IntN(7), Weight: float64(1 + random.IntN(2)), Price: float64(1 + random.IntN(4))})
	}
	p.MinNodes, p.MaxPending, p.MaxRequests = maybe(random.IntN(min(p.MaxNodes, 2)+1)), maybe(1+random.IntN(3)), maybe(maybe(5+random.IntN(20)))
	p.MaxSpend, p.MaxStepUp, p.MaxStepDown = float64(maybe(8+random.IntN(8))), float64(maybe(2+random.IntN(3))), float64(maybe(2+random.IntN(3)))
	p.Setpoint, p.Margin, p.BillingPeriod = float64(maybe(5+random.IntN(5)))/10, 0.1, time.Duration(maybe(5))*time.Minute
	p.IdleTimeout, p.GracePeriod, p.BootTimeout = time.Duration(random.IntN(60))*time.Second, time.Duration(maybe(60))*time.Second, 2*time.Minute
	p.ListingLag = 10 * time.Second
	return p
}

// runUnderFaults runs random pools against a provider that fails, lags and has a quota, while leaders and machines die.
func runUnderFaults(t testing.TB, seed uint64) (nodes int) {
	random := rand.New(rand.NewPCG(seed, 7))
	c := Cloud{BootDelay: time.Duration(random.IntN(45)) * time.Second, FailureRate: random.Float64() / 4, Quota: random.IntN(2) * (5 + random.IntN(6)), Seed: seed}
	for _, name := range []string{"a", "b"}[:1+random.IntN(2)] {
		c.Pools = append(c.Pools, randomPool(random, name))
		require.Empty(t, c.Pools[len(c.Pools)-1].Faults())
	}
	functions := []trace.Function{Wave(5*time.Minute, 1+12*random.Float64(), seed)}
	w := newWorld(functions, "adaptive", withCloud(c), spanOf(functions))
	sim := w.pools
	stranger := &machine{spec: provider.Spec{Labels: provider.Labels{Cluster: "another", Pool: "a"}, Name: "stranger"}, boots: never}
	sim.cloud.machines = append(sim.cloud.machines, stranger)

	for faults := true; faults; faults = w.callsLeft > 0 && w.now < time.Hour {
		for due := sim.due; sim.due == due; {
			w.step()
		}
		checkLimits(t, seed, sim)
		if m := sim.cloud.machines[random.IntN(len(sim.cloud.machines))]; random.IntN(400) == 0 && m.inCluster() && m.replicas == 0 {
			sim.drain(m)
			m.executor, m.state = executorLost, provider.Ended
		}
		if random.IntN(60) == 0 {
			sim.failOver()
		}
	}
	exhausted := func(p nodepool.Pool) bool {
		return p.MaxRequests > 0 && int(sim.stored.Pools[p.Name].GetRequests()) >= p.MaxRequests
	}
	require.True(t, w.callsLeft == 0 || slices.ContainsFunc(c.Pools, exhausted), "seed %d: calls were left waiting", seed)
	sim.cloud.settings.FailureRate = 0
	for end := w.now + 25*time.Minute; w.now < end && w.callsLeft == 0; {
		w.step()
	}
	checkLimits(t, seed, sim)
	require.Contains(t, sim.cloud.machines, stranger, "seed %d", seed)
	for _, p := range c.Pools {
		left := slices.DeleteFunc(slices.Clone(sim.cloud.machines), func(m *machine) bool { return m == stranger || m.spec.Pool != p.Name })
		if w.callsLeft > 0 || (exhausted(p) && len(left) < p.MinNodes) {
			continue
		}
		require.Len(t, left, p.MinNodes, "seed %d: pool %s is not at its min_nodes: %v", seed, p.Name, sim.manager.Status(epoch.Add(w.now)))
		for _, m := range left {
			require.Equal(t, executorUp, m.executor, "seed %d: %s has leaked", seed, m.spec.Name)
		}
	}
	return len(sim.cloud.deleted)
}

// checkLimits checks the pools' limits against the cloud's own records. The step limits and
// max_pending bound decisions, so it checks those against the registry.
func checkLimits(t testing.TB, seed uint64, sim *pools) {
	now := epoch.Add(sim.world.now)
	for _, m := range sim.cloud.deleted {
		if m.replicas > 0 || m.inCluster() {
			t.Fatalf("seed %d: %s was deleted and not drained", seed, m.spec.Name)
		}
	}
	for _, p := range sim.cloud.settings.Pools {
		var machines, pending, accepted int
		var spend, up, down float64
		for _, m := range sim.cloud.machines {
			if m.spec.Pool == p.Name && m.spec.Cluster != "another" {
				machines, spend = machines+1, spend+m.spec.Size.Price
			}
		}
		for _, m := range slices.Concat(sim.cloud.machines, sim.cloud.deleted) {
			if m.spec.Pool == p.Name && m.accepted {
				accepted++
			}
		}
		for _, n := range sim.stored.GetNodes() {
			if n.Pool != p.Name {
				continue
			}
			if n.State == "requested" || n.State == "pending" {
				pending++
			}
			if n.State != "failed" && now.Sub(n.Requested.AsTime()) < p.StepInterval {
				up += n.Weight
			}
			if now.Sub(n.Removed.AsTime()) < p.StepInterval {
				down += n.Weight
			}
		}
		for name, figures := range map[string][2]float64{
			"max_nodes": {float64(machines), float64(p.MaxNodes)}, "max_spend": {spend, p.MaxSpend}, "max_pending": {float64(pending), float64(p.MaxPending)},
			"max_requests": {float64(accepted), float64(p.MaxRequests)}, "max_step_up": {up, p.MaxStepUp}, "max_step_down": {down, p.MaxStepDown},
		} {
			if figures[1] > 0 && figures[0] > figures[1] {
				t.Fatalf("seed %d: at %s, pool %s is at %g of its %s of %g", seed, sim.world.now, p.Name, figures[0], name, figures[1])
			}
		}
	}
}

func TestNoLimitIsExceededAndNoMachineLeaks(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates some hours")
	}
	nodes := 0
	for seed := range uint64(25) { // `make bench-nodes` runs a thousand.
		nodes += runUnderFaults(t, seed)
	}
	assert.Greater(t, nodes, 50, "the pools were put to work")
}

// BenchmarkOrdeal runs that test with a new seed for each iteration.
func BenchmarkOrdeal(b *testing.B) {
	nodes := 0
	for seed := uint64(0); b.Loop(); seed++ {
		nodes += runUnderFaults(b, seed)
	}
	b.ReportMetric(float64(nodes), "machines")
}
