package allocate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/testkit"
)

var withAmpleBudget = Optimal{Budget: time.Minute}

// machine numbers its CPUs as Linux does on Intel: every core's first, then every core's second.
func machine(packages, cores, threads int) (cpus []topology.CPU) {
	for id := range packages * cores * threads {
		core := id % (packages * cores)
		cpus = append(cpus, topology.CPU{ID: id, Core: core, Package: core / cores, Node: core / cores, L3: core / cores})
	}
	return cpus
}

func realMachine(t testing.TB, name string) []topology.CPU {
	m, err := topology.Root(testkit.RealMachine(t, name)).Read()
	require.NoError(t, err)
	return m.CPUs
}

func problem(cpus []topology.CPU, sizes ...int) Problem {
	p := Problem{CPUs: cpus}
	for i, size := range sizes {
		p.Workloads = append(p.Workloads, Workload{ID: string(rune('a' + i)), Size: size})
	}
	return p
}

// solved returns the problem with an allocator's answer as its present placement.
func solved(t require.TestingT, a Allocator, p Problem) Problem {
	placement, err := a.Place(context.Background(), p)
	require.NoError(t, err)
	require.NoError(t, p.Check(placement))
	p = p.clone()
	for i, w := range p.Workloads {
		p.Workloads[i].Present = placement[w.ID]
	}
	return p
}

func lists(p Problem) (lists []string) {
	for _, w := range p.Workloads {
		lists = append(lists, cpuset.New(w.Present...).String())
	}
	return lists
}

func cpusOf(p Problem, w Workload) []topology.CPU {
	return (&topology.Machine{CPUs: p.CPUs}).Only(cpuset.New(w.Present...))
}

func TestGreedy(t *testing.T) {
	twoPackages := machine(2, 4, 2)
	assert.Equal(t, []string{"0-1,8", "4-5,12", "2-3,10"}, lists(solved(t, Greedy{}, problem(twoPackages, 3, 3, 3))))
	assert.Equal(t, []string{"0-4,8-12"}, lists(solved(t, Greedy{}, problem(twoPackages, 10))))
	assert.Equal(t, []string{"0", "1", "2"}, lists(solved(t, Greedy{}, problem(machine(1, 2, 2), 1, 1, 1))), "a core is shared last")

	_, err := Greedy{}.Place(t.Context(), problem(twoPackages, 17))
	require.ErrorContains(t, err, "from 1 to the 16 CPUs")
	_, err = Greedy{}.Place(t.Context(), problem(twoPackages, 9, 8))
	require.ErrorContains(t, err, "need 17 CPUs, and there are 16")

	p := problem(twoPackages, 2)
	p.Workloads[0].Near = new(1)
	assert.Equal(t, []string{"4,12"}, lists(solved(t, Greedy{}, p)), "beside its GPU")

	hybrid := machine(1, 4, 1)
	hybrid[0].Efficiency, hybrid[1].Efficiency = true, true
	assert.Equal(t, []string{"2", "0,3"}, lists(solved(t, Greedy{}, problem(hybrid, 1, 2))), "fast cores go first")
}

func TestGreedyKeepsWorkloadsTogetherOnRealMachines(t *testing.T) {
	if testing.Short() {
		t.Skip("it fills seven machines a hundred times each")
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, name := range []string{"epyc-7451-2s", "xeon-gold-6230-2s-snc", "power7-smt4", "xeon-4s-offline", "hybrid-i7-1370p", "arm-a510-a710-a715-x3", "xeon-e5-2680v3-cpu0-offline"} {
		cpus := realMachine(t, name)
		for fill := range 100 {
			maxSize := []int{4, 8, 16, 30}[fill%4]
			p, free := problem(cpus), cpus
			for len(free) > len(cpus)/8 {
				size := 1 + random.IntN(min(len(free), maxSize))
				p.Workloads = append(p.Workloads, Workload{ID: fmt.Sprint(len(p.Workloads)), Size: size})
				p = solved(t, Greedy{}, p)
				got := cpusOf(p, p.Workloads[len(p.Workloads)-1])
				vacancies := map[[3]int]int{}
				for _, cpu := range free {
					vacancies[[3]int{cpu.Package, cpu.Node, cpu.L3}]++
					vacancies[[3]int{cpu.Package, -9, -9}]++
				}
				for key, n := range vacancies {
					if spread := topology.SpreadOf(got); n >= size {
						require.False(t, spread.Packages || (key[1] != -9 && spread != topology.Spread{}), "%s: %v fits in %v", name, got, key)
					}
				}
				free = slices.DeleteFunc(slices.Clone(free), func(cpu topology.CPU) bool { return slices.Contains(got, cpu) })
			}
		}
	}
}

func TestOptimalSpreadsOverCoresAndPackages(t *testing.T) {
	p := solved(t, withAmpleBudget, problem(machine(2, 4, 2), 2, 1))
	a, b := cpusOf(p, p.Workloads[0]), cpusOf(p, p.Workloads[1])
	assert.Len(t, topology.Cores(slices.Concat(a, b)), 3)
	assert.Equal(t, a[0].Package, a[1].Package)
	assert.NotEqual(t, a[0].Package, b[0].Package)

	p = solved(t, withAmpleBudget, problem(machine(2, 4, 2), 8))
	assert.Equal(t, []string{"0-3,8-11"}, lists(p), "locality outranks having a core for each CPU")
}

func TestOptimalMovesAWorkloadOnlyForAGain(t *testing.T) {
	p := solved(t, Greedy{}, problem(machine(2, 8, 1), 3, 3))
	assert.Equal(t, lists(p), lists(solved(t, withAmpleBudget, p)))

	p.Workloads = append(p.Workloads, Workload{ID: "large", Size: 8})
	assert.True(t, topology.SpreadOf(cpusOf(p, solved(t, Greedy{}, p).Workloads[2])).Packages)
	assert.False(t, topology.SpreadOf(cpusOf(p, solved(t, withAmpleBudget, p).Workloads[2])).Packages)
}

func TestOptimalPairsTheBusyWithTheQuiet(t *testing.T) {
	p := problem(machine(1, 2, 2), 1, 1, 1, 1)
	for i, w := range []struct {
		cpu  int
		busy float64
	}{{0, 1}, {2, 1}, {1, 0}, {3, 0}} {
		p.Workloads[i].Present, p.Workloads[i].Forecast = []int{w.cpu}, &w.busy
	}
	p = solved(t, withAmpleBudget, p)
	assert.NotEqual(t, cpusOf(p, p.Workloads[0])[0].Core, cpusOf(p, p.Workloads[1])[0].Core)
}

func TestFewerCrossPackageWorkloadsAreBetterThanFewerSharedCores(t *testing.T) {
	assert.Negative(t, Cost{SharedCores: 3}.Compare(Cost{CrossPackage: 1}))
	assert.Positive(t, Cost{CrossPackage: 1}.Compare(Cost{SharedCores: 3}))
}

// objective is the cost as the manual states it, with nothing done for speed.
func objective(p Problem, after Problem) (c Cost) {
	forecasting := slices.ContainsFunc(p.Workloads, func(w Workload) bool { return w.Forecast != nil })
	packages, cores, owners := map[int]float64{}, map[int]float64{}, map[int][]int{}
	for _, cpu := range p.CPUs {
		packages[cpu.Package], cores[cpu.Core] = 0, 0
	}
	d, k := float64(len(p.CPUs)), float64(len(p.Workloads))
	for i, w := range after.Workloads {
		cpus, was, is := cpusOf(p, w), cpuset.New(p.Workloads[i].Present...), cpuset.New(w.Present...)
		spread := topology.SpreadOf(cpus)
		c.CrossPackage += oneIf(spread.Packages)
		c.Scattered += oneIf(spread.Nodes) + oneIf(spread.L3s) + oneIf(w.Near != nil && (spread.Nodes || cpus[0].Node != *w.Near))
		c.Weighted += 10 * float64(was.Difference(is).Size()+is.Difference(was).Size()) / d / k
		for _, cpu := range cpus {
			packages[cpu.Package]++
			cores[cpu.Core] += math.Round(10*w.load()) / 10
			owners[cpu.Core] = append(owners[cpu.Core], i)
			c.Weighted += 100*float64(oneIf(cpu.Efficiency))/d + 1e-7*float64(cpu.ID*oneIf(!forecasting))
		}
	}
	for _, all := range owners {
		c.Doubled += len(all) - 1
		c.SharedCores += oneIf(!forecasting && slices.Min(all) != slices.Max(all))
	}
	gap := func(loads map[int]float64) float64 {
		least := math.Inf(1)
		for _, level := range loads {
			sum := 0.0
			for _, load := range loads {
				sum += math.Abs(load - level)
			}
			least = min(least, sum)
		}
		return least / float64(len(loads))
	}
	if forecasting {
		c.Weighted += 5*gap(packages) + 250*gap(cores)
	} else {
		c.Weighted += 10 * gap(packages)
	}
	return c
}

// exhaustive returns the least objective of any placement.
func exhaustive(p Problem) Cost {
	least, trial := Cost{CrossPackage: math.MaxInt32}, p.clone()
	for i := range trial.Workloads {
		trial.Workloads[i].Present = nil
	}
	var give func(cpu, missing int)
	give = func(cpu, missing int) {
		if missing == 0 {
			least = slices.MinFunc([]Cost{least, objective(p, trial)}, Cost.Compare)
			return
		}
		for i := range trial.Workloads {
			if w := &trial.Workloads[i]; len(w.Present) < w.Size {
				w.Present = append(w.Present, p.CPUs[cpu].ID)
				give(cpu+1, missing-1)
				w.Present = w.Present[:len(w.Present)-1]
			}
		}
		if len(p.CPUs)-cpu > missing {
			give(cpu+1, missing)
		}
	}
	total := 0
	for _, w := range p.Workloads {
		total += w.Size
	}
	give(0, total)
	return least
}

// generated is an uneven machine with some workloads, of which some are placed at random.
func generated(random *rand.Rand, size, maxWorkloads int) Problem {
	var p Problem
	var cpu topology.CPU
	for _, cpu.ID = range random.Perm(size) {
		if random.IntN(2) == 0 {
			cpu.Core, cpu.Efficiency = cpu.Core+1, random.IntN(6) == 0
			boundary := random.IntN(2 + size)
			cpu.Package, cpu.Node, cpu.L3 = cpu.Package+oneIf(boundary < 2), cpu.Node+oneIf(boundary < 3), cpu.L3+oneIf(boundary < 2 || boundary == 3)
		}
		p.CPUs = append(p.CPUs, cpu)
	}
	forecasting := random.IntN(2) == 0
	for free := random.Perm(size); len(free) > 0 && len(p.Workloads) < maxWorkloads && (p.Workloads == nil || random.IntN(8) > 0); {
		w := Workload{ID: fmt.Sprint(len(p.Workloads)), Size: 1 + random.IntN(min(len(free), 1+random.IntN(5)))}
		if random.IntN(2) == 0 {
			w.Present = free[:w.Size]
		}
		if forecasting && random.IntN(4) > 0 {
			w.Forecast = new(random.Float64() * float64(w.Size))
		}
		if random.IntN(8) == 0 {
			w.Near = new(random.IntN(2))
		}
		p.Workloads, free = append(p.Workloads, w), free[w.Size:]
	}
	return p
}

func requireExhaustive(t testing.TB, a Allocator, p Problem) {
	got, want := objective(p, solved(t, a, p)), exhaustive(p)
	require.Zero(t, got.Compare(want), "%+v is not %+v for %+v", got, want, p)
}

func TestOptimalEqualsExhaustiveSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 80 {
		requireExhaustive(t, withAmpleBudget, generated(random, 1+i%8, 3))
	}
}

func TestOptimalIsNeverWorseThanGreedy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 30 {
		p := generated(random, 9+i, 12)
		for _, budget := range []time.Duration{0, time.Millisecond, time.Minute} {
			require.LessOrEqual(t, objective(p, solved(t, Optimal{budget}, p)).Compare(objective(p, solved(t, Greedy{}, p))), 0)
		}
	}
}

// BenchmarkExhaustive holds the allocator, with its usual budget, to the best placement of small machines.
func BenchmarkExhaustive(b *testing.B) {
	random := rand.New(rand.NewPCG(2, 2))
	for i := 0; b.Loop(); i++ {
		requireExhaustive(b, Optimal{DefaultBudget}, generated(random, 1+i%8, 8))
	}
}

// BenchmarkOptimal places 40 replicas on 144 CPUs.
func BenchmarkOptimal(b *testing.B) {
	cpus := realMachine(b, "server-4s-144t")
	for name, forecasting := range map[string]bool{"without forecasts": false, "with forecasts": true} {
		b.Run(name, func(b *testing.B) {
			random := rand.New(rand.NewPCG(1, 1))
			var slowest time.Duration
			better, converged := 0, 0
			for b.Loop() {
				p := problem(cpus)
				for i, total := 0, 0; i < 40; i++ {
					w := Workload{ID: fmt.Sprint(i), Size: min(1+random.IntN(5), 143-total-(39-i))}
					if forecasting {
						w.Forecast = new(random.Float64() * float64(w.Size))
					}
					p.Workloads, total = append(p.Workloads, w), total+w.Size
				}
				began := time.Now()
				answer := solved(b, Optimal{DefaultBudget}, p)
				slowest = max(slowest, time.Since(began))
				b.StopTimer()
				order := objective(p, answer).Compare(objective(p, solved(b, Greedy{}, p)))
				require.LessOrEqual(b, order, 0)
				better += oneIf(order < 0)
				converged += oneIf(objective(p, answer).Compare(objective(p, solved(b, withAmpleBudget, p))) == 0)
				b.StartTimer()
			}
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
			b.ReportMetric(float64(better)/float64(b.N), "better-than-greedy")
			b.ReportMetric(float64(converged)/float64(b.N), "converged")
			assert.Less(b, slowest, 50*time.Millisecond)
		})
	}
}

type allocatorFunc func(context.Context, Problem) (Placement, error)

func (f allocatorFunc) Place(ctx context.Context, p Problem) (Placement, error) { return f(ctx, p) }

func TestGreedyAnswersForAPrimaryThatCannot(t *testing.T) {
	answers := func(placement Placement) allocatorFunc {
		return func(context.Context, Problem) (Placement, error) { return placement, nil }
	}
	right := Placement{"a": {3}, "b": {1, 2}}
	for _, row := range []struct {
		primary allocatorFunc
		backlog int
		want    Source
	}{
		{answers(right), 4, Primary},
		{answers(right), 5, Backlog},
		{answers(Placement{"a": {3}, "b": {3, 2}}), 0, Invalid},
		{answers(Placement{"a": {3}, "b": {2, 2}}), 0, Invalid},
		{answers(Placement{"a": {3}, "b": {2, 9}}), 0, Invalid},
		{answers(Placement{"b": {1, 2}}), 0, Invalid},
		{func(_ context.Context, p Problem) (Placement, error) {
			p.Workloads[0].Present[0] = 2
			return nil, errors.New("half done")
		}, 0, Failed},
		{func(ctx context.Context, _ Problem) (Placement, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}, 0, Slow},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := problem(machine(1, 4, 1), 1, 2)
			p.Workloads[0].Present = []int{3}
			answer, err := PlaceWithFallback(t.Context(), row.primary, p, row.backlog)
			require.NoError(t, err)
			assert.Equal(t, row.want, answer.Source)
			assert.Equal(t, []int{3}, p.Workloads[0].Present)
			if row.want == Primary {
				assert.Equal(t, right, answer.Placement)
			} else {
				assert.Equal(t, Placement{"a": {3}, "b": {0, 1}}, answer.Placement)
			}
		})
	}
}

func TestSharedCPUs(t *testing.T) {
	cpus := machine(2, 4, 2)
	three := solved(t, Greedy{}, problem(cpus, 3)).Workloads
	assert.Equal(t, 12, EmptyCores.Shared(cpus, three).Size())
	assert.Equal(t, 13, EmptyCPUs.Shared(cpus, three).Size())
	assert.Equal(t, 13, QuietCores.Shared(cpus, three).Size(), "with no forecast")
	assert.Equal(t, "15", EmptyCores.Shared(cpus, solved(t, Greedy{}, problem(cpus, 15)).Workloads).String(), "no core is empty")

	using := func(busy float64) []Workload { return []Workload{{Size: 2, Present: []int{0, 8}, Forecast: &busy}} }
	assert.Equal(t, 16, QuietCores.Shared(cpus, using(0.04)).Size())
	assert.Equal(t, 14, QuietCores.Shared(cpus, using(0.06)).Size())
	assert.Equal(t, 14, EmptyCores.Shared(cpus, using(0)).Size())
}

func TestDivide(t *testing.T) {
	assert.Equal(t, "[0-3,8-11 4-7,12-14]", fmt.Sprint(Divide(machine(2, 4, 2), 15, 2)))
	assert.Equal(t, "[0  ]", fmt.Sprint(Divide(machine(1, 2, 1), 1, 3)))
	assert.Equal(t, "[]", fmt.Sprint(Divide(machine(1, 1, 1), 0, 1)))
}
