//go:build chaos

package chaos

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// atOnce is how many of the cluster's faults may overlap. Two may take out a whole tier.
	atOnce = 2
	// userAtOnce is how many of the user's faults may overlap.
	userAtOnce = 5
	// roughLength is how many of the cluster's faults a rough stretch has.
	roughLength = 50
	// maxTCPBackoff is how long TCP may leave a link silent after it has been mended. A longer silence ends the connection.
	maxTCPBackoff = 7 * time.Second
)

// injector causes the faults of a run.
type injector struct {
	*load
	caused atomic.Int64
}

// injectFaults causes faults until enough says to stop, and returns when all have ended. It alternates two kinds of stretch.
//
// A calm stretch has each planned fault and each of the user's. The jobs of that time are seen to end before
// any unplanned fault begins, so nothing excuses them. A rough stretch has faults of every kind together.
func (l *load) injectFaults(enough func(faults int) bool) (caused int) {
	t := &injector{load: l}
	done := func() bool { return enough(int(t.caused.Load())) || l.hasStalled() }
	// Each has its own source, so that the seed decides the faults whatever their timing.
	ofCluster, ofUser := rand.New(rand.NewPCG(*seed, 0)), rand.New(rand.NewPCG(*seed, 1))
	var rough []injection
	for {
		fmt.Println(clock(time.Now()), "a calm stretch")
		var calm sync.WaitGroup
		calm.Go(func() { t.injectInOrder(slices.Values(oneOfEachTier(t.shuffle(ofCluster, plannedFaults))), atOnce, 0) })
		calm.Go(func() { t.injectInOrder(slices.Values(t.shuffle(ofUser, userFaults)), userAtOnce, time.Second) })
		calm.Wait()
		if l.awaitAllJobs(waitTimeout); done() {
			break
		}

		fmt.Println(clock(time.Now()), "a rough stretch")
		for len(rough) < roughLength {
			rough = append(rough, t.shuffle(ofCluster, slices.Concat(unplannedFaults, plannedFaults))...)
		}
		var both sync.WaitGroup
		both.Go(func() { t.injectInOrder(until(done, rough[:roughLength]), atOnce, 2*time.Second) })
		both.Go(func() {
			t.injectInOrder(until(done, t.shuffle(ofUser, slices.Repeat(userFaults, 2))), userAtOnce, 5*time.Second)
		})
		both.Wait()
		if rough = rough[roughLength:]; done() {
			break
		}
		time.Sleep(maxTCPBackoff + delivery)
		l.require(recovers, l.await(l.hasEveryMember))
	}
	return int(t.caused.Load())
}

// shuffle returns an injection of each fault on each host that it can affect. So a short run has variety, and a long one everything.
func (t *injector) shuffle(random *rand.Rand, faults []fault) (injections []injection) {
	for _, f := range faults {
		hosts := t.tier(f.tiers...)
		if f.tiers == nil {
			hosts = []*host{nil}
		}
		for _, h := range hosts {
			// Either side of the 3 s after which a member is given up, and now and then past the 15 s for a connection.
			hold := time.Duration(200+random.IntN(5000)) * time.Millisecond
			if random.IntN(25) == 0 {
				hold += 15 * time.Second
			}
			injections = append(injections, injection{fault: f, host: h, choice: random.IntN(1000), duration: hold})
		}
	}
	random.Shuffle(len(injections), func(i, j int) { injections[i], injections[j] = injections[j], injections[i] })
	return injections
}

// oneOfEachTier keeps only the first injection on each tier, and those that are on no host.
func oneOfEachTier(injections []injection) []injection {
	struck := map[string]bool{}
	return slices.DeleteFunc(injections, func(s injection) bool {
		if s.host == nil {
			return false
		}
		repeat := struck[s.host.tier]
		struck[s.host.tier] = true
		return repeat
	})
}

func until(done func() bool, injections []injection) iter.Seq[injection] {
	return func(yield func(injection) bool) {
		for _, s := range injections {
			if done() || !yield(s) {
				return
			}
		}
	}
}

// injectInOrder causes some injections in order, about interval apart, and returns when all have ended.
func (t *injector) injectInOrder(injections iter.Seq[injection], overlap int64, interval time.Duration) {
	var lasting sync.WaitGroup
	defer lasting.Wait()
	turns := semaphore.NewWeighted(overlap)
	for s := range injections {
		weight := int64(1)
		if s.exclusive {
			weight = overlap
		}
		if turns.Acquire(t.t.Context(), weight) != nil {
			return
		}
		s.serial = int(t.caused.Add(1))
		lasting.Go(func() {
			defer turns.Release(weight)
			t.cause(s)
		})
		time.Sleep(250*time.Millisecond + interval*time.Duration(s.choice)/600)
	}
}

func (t *injector) cause(s injection) {
	name := s.name
	if s.host != nil {
		name += " " + s.host.namespace
	}
	began := time.Now()
	fmt.Printf("%s %d: %s (%d, %s)\n", clock(began), s.serial, name, s.choice, s.duration)
	s.cause(t.load, s)
	t.jobHistory.noteEvent(s.event(span{began, time.Now()}))
}
