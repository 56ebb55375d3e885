package simulate

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hotpin/hotpin/internal/simulate/trace"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const ms = time.Millisecond

var defaults = Settings{Startup: time.Second, TargetWait: 100 * ms, Price: policy.DefaultPrice}

func with(change func(*Settings)) Settings {
	s := defaults
	change(&s)
	return s
}

// every returns a function that gets a burst of calls at each multiple of a period, a number of times.
func every(period time.Duration, times, burst int, run time.Duration) trace.Function {
	f := trace.Function{Name: "f"}
	for i := range times {
		f.Calls = append(f.Calls, slices.Repeat([]trace.Call{{Arrival: time.Duration(i) * period, Duration: run}}, burst)...)
	}
	return f
}

func poisson(seed uint64, rate float64, length, run time.Duration) trace.Function {
	random, f := rand.New(rand.NewPCG(seed, 1)), trace.Function{Name: fmt.Sprint("f", seed)}
	for at := time.Duration(0); at < length; at += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		f.Calls = append(f.Calls, trace.Call{Arrival: at, Duration: run})
	}
	return f
}

func adaptive(f trace.Function, s Settings) (r Result, late int) {
	r = Run([]trace.Function{f}, "adaptive", s)
	return r, int(r.LateShare*float64(r.Calls) + 0.5)
}

func TestTheModelOnCallsThatCanBeFollowedByHand(t *testing.T) {
	// Two calls of 2 s at once, and one more after 1,000 s, which ends the run at 1,003 s.
	f := every(0, 1, 2, 2*time.Second)
	f.Calls = append(f.Calls, trace.Call{Arrival: 1000 * time.Second, Duration: 2 * time.Second})
	r := Run([]trace.Function{f}, "lambda", defaults)
	r.Timeline = nil
	assert.Equal(t, Result{Name: "lambda", Calls: 3, ReplicaSeconds: 2*603 + 3, LateShare: 1, P99WaitSeconds: 1, Starts: 3}, r)

	// Ray's one replica serves them in turn. Its window is empty at 40 s, and it goes 600 s later.
	r = Run([]trace.Function{f}, "ray", defaults)
	assert.Equal(t, []float64{640 + 3, 3}, []float64{r.ReplicaSeconds, r.P99WaitSeconds})
}

func TestATimerIsMetJustInTime(t *testing.T) {
	for _, period := range []time.Duration{5 * time.Minute, time.Hour} {
		r, late := adaptive(every(period, 50, 1, time.Second), defaults)
		assert.LessOrEqual(t, late, 3, "only until it has been learned")
		assert.Less(t, r.ReplicaSeconds, 0.15*50*period.Seconds())
	}
}

func TestATimerOfAnyPeriodIsLearned(t *testing.T) {
	for period := 2 * time.Second; period < time.Minute; period += 700 * ms {
		_, late := adaptive(every(period, 30, 1, 10*ms), with(func(s *Settings) { s.Startup = 120 * ms }))
		assert.LessOrEqual(t, late, 2, period)
	}
}

func TestASlowStartDoesNotInflateALightLoad(t *testing.T) {
	f := every(500*ms, 7200, 1, 200*ms)
	f.Calls = slices.Delete(f.Calls, 400, 401)
	r, _ := adaptive(f, with(func(s *Settings) { s.Startup = time.Minute }))
	assert.Less(t, r.ReplicaSeconds, 3*3600.0)
}

func TestCallsThatTakeNoTimeNeedOneReplica(t *testing.T) {
	r, _ := adaptive(poisson(1, 5, 10*time.Minute, 0), defaults)
	assert.Less(t, r.Starts, 10, "the calls of the first second, before any has ended")
}

func TestFunctionsThatContendForOneThreadEachHoldIt(t *testing.T) {
	r := Run([]trace.Function{poisson(1, 2, 10*time.Minute, 50*ms), poisson(2, 2, 10*time.Minute, 50*ms)}, "adaptive",
		with(func(s *Settings) { s.Threads, s.Startup = 1, 2*time.Second }))
	assert.Less(t, r.Starts, 600/2/4, "each for over three start-up times")
	assert.Less(t, r.P99WaitSeconds, 20.0)
}

func TestRegularBatchesFindTheirReplicasReady(t *testing.T) {
	_, late := adaptive(every(5*time.Second, 100, 10, 500*ms), defaults)
	assert.Less(t, late, 50)
}

func TestASlowModelStaysWarmThroughATenMinutePause(t *testing.T) {
	f := poisson(1, 0.2, time.Hour, 100*ms)
	for i := range f.Calls[len(f.Calls)/2:] { // It has also seen a night.
		f.Calls[len(f.Calls)/2+i].Arrival += 12 * time.Hour
	}
	slow := with(func(s *Settings) { s.Startup = time.Minute })
	_, before := adaptive(f, slow)
	_, quickBefore := adaptive(f, defaults)
	f.Calls = append(f.Calls, trace.Call{Arrival: f.Calls[len(f.Calls)-1].Arrival + 10*time.Minute, Duration: ms})
	_, after := adaptive(f, slow)
	_, quickAfter := adaptive(f, defaults)
	assert.Equal(t, before, after)
	assert.Equal(t, quickBefore+1, quickAfter, "one that starts in a second is let go")
}

func TestASteadyLoadSettles(t *testing.T) {
	for _, startup := range []time.Duration{50 * ms, time.Second, 30 * time.Second} {
		r, _ := adaptive(every(200*ms, 5*600, 1, time.Second), with(func(s *Settings) { s.Startup = startup }))
		var counts []float64
		for _, sample := range r.Timeline[samples/3 : samples-5] {
			counts = append(counts, sample.Replicas)
			assert.Zero(t, sample.Wait)
		}
		assert.LessOrEqual(t, slices.Max(counts)-slices.Min(counts), 1.001, startup)
		assert.LessOrEqual(t, slices.Max(counts), 7.001, startup)
	}
}

func TestAHigherPriceBuysFewerLateCalls(t *testing.T) {
	f := poisson(1, 3, time.Hour, 2*time.Second)
	cheap, _ := adaptive(f, with(func(s *Settings) { s.Price = 2 }))
	costly, _ := adaptive(f, with(func(s *Settings) { s.Price = 200 }))
	assert.Greater(t, costly.ReplicaSeconds, cheap.ReplicaSeconds)
	assert.Less(t, 5*costly.LateShare, cheap.LateShare)
}

func TestAnExplicitIdleTimeoutWins(t *testing.T) {
	r, late := adaptive(every(time.Minute, 10, 1, time.Second), with(func(s *Settings) { s.IdleTimeout = new(10 * time.Second) }))
	assert.Equal(t, 10, late, "it is not pre-warmed")
	assert.InDelta(t, 9*12+2, r.ReplicaSeconds, 9*0.5)
}

func TestEveryCallRunsWithinTheClustersThreads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var functions []trace.Function
		calls := 0
		for i := range rapid.Uint64Range(1, 5).Draw(t, "functions") {
			run := time.Duration(rapid.IntRange(0, 3000).Draw(t, "run")) * ms
			functions = append(functions, poisson(i, rapid.Float64Range(0.05, 2).Draw(t, "rate"), time.Minute, run))
			calls += len(functions[i].Calls)
		}
		s := with(func(s *Settings) {
			s.Threads = rapid.IntRange(1, 6).Draw(t, "threads")
			s.Startup = rapid.SampledFrom([]time.Duration{0, 50 * ms, 5 * time.Second}).Draw(t, "startup")
			s.MinReplicas = rapid.IntRange(0, s.Threads/len(functions)).Draw(t, "min_replicas")
		})
		r := Run(functions, rapid.SampledFrom(Policies).Draw(t, "policy"), s)
		require.Equal(t, calls, r.Calls)
		for _, sample := range r.Timeline {
			require.LessOrEqual(t, sample.Replicas, float64(s.Threads)+1e-6)
		}
	})
}

func public(t testing.TB, name string) []trace.Function {
	path := filepath.Join("../../../shared/traces", name)
	if _, err := os.Stat(path); err != nil {
		t.Skip("the public traces are not in ../shared")
	}
	functions, err := trace.Read(path)
	require.NoError(t, err)
	return functions
}

func BenchmarkSimulatingThe2019Trace(b *testing.B) {
	for b.Loop() {
		functions := public(b, "azure-functions-2019")
		for _, policy := range []string{"adaptive", "knative", "ray", "lambda"} {
			Run(functions, policy, defaults)
		}
	}
	assert.Less(b, b.Elapsed()/time.Duration(b.N), 10*time.Second)
}

// The baselines' figures, in thousands of replica-seconds and percent late, are from an independent simulator of the model.
func TestThePublicTraces(t *testing.T) {
	for _, row := range []struct {
		path                 string
		knative, ray, lambda [2]float64
		maxRatio             [2]float64 // Of adaptive's figures to knative's.
	}{
		{"azure-functions-2019", [2]float64{3551, 9.05}, [2]float64{6186, 9.88}, [2]float64{6669, 0.70}, [2]float64{0.7, 0.4}},
		{"azure-functions-2021/invocations.csv", [2]float64{112.9, 54.6}, [2]float64{183.4, 19.1}, [2]float64{215.0, 15.8}, [2]float64{0.5, 0.5}},
		{"azure-llm-2023/AzureLLMInferenceTrace_code.csv", [2]float64{66.2, 25.1}, [2]float64{267.7, 19.8}, [2]float64{135.2, 1.69}, [2]float64{0.7, 0.3}},
		{"azure-llm-2023/AzureLLMInferenceTrace_conv.csv", [2]float64{126.6, 4.86}, [2]float64{167.5, 11.8}, [2]float64{153.6, 0.38}, [2]float64{1, 0.3}},
	} {
		t.Run(filepath.Base(row.path), func(t *testing.T) {
			if testing.Short() && row.path == "azure-functions-2019" {
				t.Skip("the largest trace takes several seconds")
			}
			functions := public(t, row.path)
			figures := func(policy string) []float64 {
				r := Run(functions, policy, defaults)
				return []float64{r.ReplicaSeconds / 1000, 100 * r.LateShare}
			}
			for name, reference := range map[string][2]float64{"knative": row.knative, "ray": row.ray, "lambda": row.lambda} {
				assert.InEpsilonSlice(t, reference[:], figures(name), 0.1, name)
			}
			for i, figure := range figures("adaptive") {
				assert.LessOrEqual(t, figure/row.knative[i], row.maxRatio[i])
			}
		})
	}
}
