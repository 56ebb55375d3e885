package canary

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheRule(t *testing.T) {
	for _, row := range []struct {
		name           string
		stable, canary Tally
		failed         bool
	}{
		{"ten errors in ten calls are enough beside a healthy version", Tally{90, 0}, Tally{10, 10}, true},
		{"nine are not", Tally{1000, 0}, Tally{9, 9}, false},
		{"twenty are enough if the stable version has had no call", Tally{}, Tally{20, 20}, true},
		{"twenty are enough if the stable version fails most calls", Tally{180, 150}, Tally{20, 20}, true},
		{"an outage of both is not the canary's fault", Tally{900, 900}, Tally{100, 100}, false},
		{"the same rate is no worse", Tally{9000, 900}, Tally{1000, 100}, false},
		{"twice the rate in a few calls may be chance", Tally{450, 45}, Tally{50, 10}, false},
		{"twice the rate in many calls is not", Tally{9000, 900}, Tally{1000, 200}, true},
		{"a tiny difference is tolerated however sure it is", Tally{9e6, 9e3}, Tally{1e6, 5e3}, false},
		{"a better canary stays", Tally{900, 800}, Tally{100, 20}, false},
	} {
		_, failed := new(Trial).Add(Figures{row.stable, row.canary})
		assert.Equal(t, row.failed, failed, row.name)
	}
}

// run feeds a trial one call at a time. It returns how many calls the canary had taken when it failed, or zero.
func run(trial *Trial, random *rand.Rand, calls int, share, stableRate, canaryRate float64) (taken int) {
	outcome := func(rate float64) Tally {
		if random.Float64() < rate {
			return Tally{1, 1}
		}
		return Tally{1, 0}
	}
	for range calls {
		ended := Figures{Stable: outcome(stableRate)}
		if random.Float64() < share {
			ended, taken = Figures{Canary: outcome(canaryRate)}, taken+1
		}
		if _, failed := trial.Add(ended); failed {
			return taken
		}
	}
	return 0
}

func TestACanaryThatAlwaysFailsGoesWithinTwentyCallsAtAnyShare(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, share := range []float64{0.01, 0.1, 0.5, 0.99} {
		assert.InDelta(t, 15, run(&Trial{}, random, 10_000, share, 0.01, 1), 5, "with a share of %g", share)
	}
}

func TestACanaryThatIsNoWorseStays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, rate := range []float64{0, 0.01, 0.1, 0.5} {
		for range 50 {
			assert.Zero(t, run(&Trial{}, random, 10_000, 0.1, rate, rate), "with an error rate of %g", rate)
		}
	}
}

func TestACanaryThatBreaksLateGoesSoon(t *testing.T) {
	var trial Trial
	trial.Add(Figures{Tally{9e6, 0}, Tally{1e6, 0}})
	assert.InDelta(t, 15, run(&trial, rand.New(rand.NewPCG(1, 1)), 10_000, 0.1, 0, 1), 5)
}

func TestALargerShareKeepsTheKeysOfASmallerOne(t *testing.T) {
	taken := 0
	for n := range 10_000 {
		if key := strconv.Itoa(n); Takes(0.1, "f", key) {
			taken++
			assert.True(t, Takes(0.25, "f", key))
		}
	}
	assert.InDelta(t, 1000, taken, 100)
}
