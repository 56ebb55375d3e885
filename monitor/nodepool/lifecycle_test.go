package nodepool

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/monitor/provider"
)

var errDown = errors.New("the cloud is down")

func TestEachTransitionIsAnEvent(t *testing.T) {
	r := newRig(t, unchanged)
	e := r.have(0)[0]
	r.pass(time.Minute)
	r.leave(e.Name)
	assert.Equal(t, []string{
		"requested: size small, for 1 replica of f that found no room",
		"pending: the provider has accepted it",
		"up: its executor joined after 0s",
		"draining: nothing has needed it for 1m0s",
		"down: its executor has left",
		"down: its machine is gone",
	}, r.events)
}

func TestANewLeaderNeitherDoublesNorForgetsABoot(t *testing.T) {
	r := newRig(t, unchanged)
	r.settle()
	r.world.Waiting = []Demand{{Count: 2}}
	r.stored = r.Step(r.world, r.now).Save // It dies before it can ask the provider.
	r.elect()
	r.pass(time.Minute)
	assert.Len(t, r.machines, 2)
	r.elect()
	r.pass(time.Minute)
	assert.Len(t, r.created, 2)

	executors := r.join(1, 1)
	r.world.Executors, r.world.Waiting = nil, []Demand{{Count: 2}}
	r.elect()
	r.pass(2 * time.Second) // It has yet to hear from them.
	r.world.Executors = executors
	r.want(0, Shape{})
	assert.Equal(t, []string{"up", "up"}, r.states())
}

func TestNothingIsDoneThatCannotBeStored(t *testing.T) {
	r := newRig(t, unchanged)
	r.have(0)
	r.world.Frozen = true
	r.pass(time.Hour)
	r.want(3, Shape{})
	assert.Equal(t, []string{"up"}, r.states())

	r.world.Frozen, r.saveErr = false, errDown
	r.pass(time.Minute)
	assert.Empty(t, r.created)
	r.saveErr = nil
	r.pass(time.Second)
	assert.Len(t, r.created, 2)
}

func TestAnExecutorOlderThanItsMachineIsNotPaired(t *testing.T) {
	r := newRig(t, unchanged)
	r.want(1, Shape{})
	e := &Executor{Name: r.created[0].Name, Joined: r.now.Add(-10 * time.Second)}
	r.world.Executors = []*Executor{e}
	r.settle()
	assert.Equal(t, []string{"pending"}, r.states())
	e.Joined = r.now
	r.settle()
	assert.Equal(t, []string{"up"}, r.states())
}

func TestABootThatIsTooSlowIsEndedAndItsLateExecutorDrained(t *testing.T) {
	r := newRig(t, func(p *Pool) { p.BootTimeout, p.MaxNodes = 2*time.Minute, 2 })
	r.want(2, Shape{})
	r.pass(100 * time.Second)
	r.world.Executors = []*Executor{{Name: r.created[0].Name, Joined: r.now, Replicas: 1, Work: []Shape{{}}}}
	r.deleteErr = errDown
	r.pass(30 * time.Second)
	assert.Equal(t, []string{"up", "failed"}, r.states(), "it counts against max_nodes until it is gone")

	late := r.join()[0]
	r.deleteErr = nil
	r.pass(time.Minute)
	assert.Equal(t, []string{late.Name}, r.drained)
	r.leave(late.Name)
	r.pass(time.Second)
	assert.Equal(t, []string{"up", "failed gone"}, r.states())
}

func TestABootThatIsNoLongerWantedIsCancelled(t *testing.T) {
	r := newRig(t, unchanged)
	r.want(2, Shape{})
	r.machines[0].State = provider.Pending
	r.want(0, Shape{})
	r.pass(unbornPatience)
	assert.Equal(t, []string{"down gone", "pending"}, r.states(), "one that exists may as well have its idle_timeout")
	r.pass(time.Minute)
	assert.Empty(t, r.machines)
}

func TestOnlyOurOrphansAreEnded(t *testing.T) {
	r := newRig(t, unchanged)
	ours := r.labels(r.pools[0])
	others := []provider.Machine{{Name: "unlabelled"}, {Name: "theirs", Labels: provider.Labels{Cluster: "other", Pool: "p"}}}
	r.machines = append([]provider.Machine{{Name: "silent", Labels: ours}, {Name: "working", Labels: ours}}, others...)
	r.world.Executors = []*Executor{{Name: "working"}, {Name: "theirs"}}
	r.pass(time.Minute)
	assert.Equal(t, []string{"working"}, r.drained)
	r.leave("working")
	assert.Equal(t, others, r.machines)
}

func TestALostNode(t *testing.T) {
	r := newRig(t, unchanged)
	nodes := r.have(1, 1, 1)
	r.machine(nodes[0].Name).State = provider.Ended
	r.world.Executors = nil
	r.pass(lostPatience - time.Second)
	assert.Equal(t, []string{"down gone", "down", "down"}, r.states())
	r.world.Executors = nodes[1:2]
	r.pass(time.Second)
	assert.Equal(t, []string{"down gone", "up", "down gone"}, r.states())
}

func TestAStaleListingStopsEverything(t *testing.T) {
	for age, boots := range map[time.Duration]int{599 * time.Second: 1, 600 * time.Second: 0} {
		r := newRig(t, func(p *Pool) { p.PollInterval, p.IdleTimeout = time.Minute, 11*time.Minute })
		r.have(0)
		r.listErr, r.lists = errDown, nil
		r.pass(age)
		r.want(2, Shape{})
		assert.Len(t, r.created, boots)
		r.want(0, Shape{})
		r.pass(20 * time.Minute)
		assert.Empty(t, r.drained)
		assert.Equal(t, "stale", r.Status(r.now).Pools[0].State)
		assert.Equal(t, []float64{120, 240, 300, 300}, gaps(r.lists[:5]))
	}
}

func gaps(times []time.Time) (seconds []float64) {
	for i := 1; i < len(times); i++ {
		seconds = append(seconds, times[i].Sub(times[i-1]).Seconds())
	}
	return seconds
}

// tries returns when the provider is asked for a machine over some time.
func (r *rig) tries(d time.Duration) (times []time.Time) {
	for end := r.now.Add(d); r.now.Before(end); r.now = r.now.Add(time.Second) {
		before := len(r.created)
		if r.settle(); len(r.created) > before {
			times = append(times, r.now)
		}
	}
	return times
}

func TestFailuresBackOffAndSpendNoRequests(t *testing.T) {
	r := newRig(t, func(p *Pool) { p.MaxRequests = 3 })
	r.createErr, r.world.Waiting = errDown, []Demand{{ID: 1, Count: 3}}
	r.settle()
	assert.Equal(t, Coming, r.Verdict(1).Prospect)
	r.now = r.now.Add(time.Second)
	assert.Equal(t, []float64{2, 4, 8, 16, 32, 64, 128, 180, 180}, gaps(r.tries(11*time.Minute)))
	assert.Len(t, r.created, 3+10, "after the first, they go one at a time")
	assert.Equal(t, Blocked, r.Verdict(1).Prospect)
	assert.Contains(t, r.Verdict(1).Reason, errDown.Error())

	r.createErr = &provider.Throttled{Err: errDown, RetryAfter: 7 * time.Second}
	assert.Equal(t, []float64{7, 7}, gaps(r.tries(4 * time.Minute)[:3]))
	r.createErr = nil
	r.pass(10 * time.Second)
	assert.Len(t, r.machines, 3)
}

func TestAMachineThatEndsAtOnceBacksOffToo(t *testing.T) {
	r := newRig(t, func(p *Pool) { p.PollInterval = time.Second })
	r.want(1, Shape{})
	for range 120 {
		for i := range r.machines {
			r.machines[i].State, r.machines[i].Detail = provider.Ended, "wrong token"
		}
		r.pass(time.Second)
	}
	assert.Len(t, r.created, 7)
	assert.Contains(t, r.Verdict(1).Reason, "wrong token")
}

func TestAQuotaIsKeptToAndTriedAgain(t *testing.T) {
	alternative, dear := small, small
	alternative.Name, alternative.Price, dear.Name, dear.Price = "alternative", 1.5, "dear", 1.6
	r := newRig(t, func(p *Pool) { p.Sizes = []provider.Size{small, alternative, dear} })
	r.have(1, 1)
	r.createErr = provider.ErrQuota
	r.want(1, Shape{})
	assert.Equal(t, []string{"small", "alternative"}, r.sizes())
	quota := r.pools[0].troubles["small"]
	require.True(t, quota.limited)
	assert.Equal(t, 2, quota.quota)

	r.createErr = nil
	r.pass(time.Second)
	assert.Len(t, r.machines, 3)
	assert.Equal(t, 4, quota.quota)
}

func TestAPausedPoolIsLeftAloneByEveryLeader(t *testing.T) {
	r := newRig(t, unchanged)
	r.have(0)[0].Replicas = 1
	r.ask("pause", "p")
	r.elect()
	r.pass(time.Hour)
	r.want(3, Shape{})
	assert.Equal(t, []string{"up"}, r.states())
	assert.Equal(t, Blocked, r.Verdict(1).Prospect)
	r.ask("resume", "p")
	assert.Len(t, r.created, 3)
}

func TestTheMachinesOfAPoolThatIsNoLongerConfiguredAreRemembered(t *testing.T) {
	r := newRig(t, unchanged)
	r.have(0)
	r.configs[0].Name = "renamed"
	r.elect()
	r.want(1, Shape{})
	r.elect()
	r.pass(time.Hour)
	assert.Equal(t, "unconfigured", r.Status(r.now).Pools[1].State)
	assert.Empty(t, r.drained)
	r.world.Executors = nil
	_, err := r.Release(t.Context(), map[string]provider.Provider{"renamed": r}, r.now)
	assert.ErrorContains(t, err, "pool p has machines")
}

func TestReleaseEndsEveryMachineEvenOneThatIsNotYetListed(t *testing.T) {
	r := newRig(t, func(p *Pool) { p.ListingLag = 20 * time.Second })
	r.have(1)
	r.lagging = true
	r.want(1, Shape{})
	r.world.Executors = nil
	again, err := r.Release(t.Context(), map[string]provider.Provider{"p": r}, r.now)
	require.NoError(t, err)
	assert.Equal(t, 20*time.Second, again)
	again, err = r.Release(t.Context(), map[string]provider.Provider{"p": r}, r.now.Add(again))
	require.NoError(t, err)
	assert.Zero(t, again)
	assert.Empty(t, r.machines)
	assert.Equal(t, []string{"down gone", "down gone"}, r.states())
}

func TestAProviderThatDoesNotListWhatHasJoinedIsNotTrusted(t *testing.T) {
	r := newRig(t, unchanged)
	r.lagging = true
	r.have(0)
	r.pass(time.Hour)
	r.want(3, Shape{})
	assert.Equal(t, []string{"up"}, r.states())
	assert.Contains(t, r.Status(r.now).Pools[0].Reason, "its provider does not list")
	r.world.Executors = nil
	_, err := r.Release(t.Context(), map[string]provider.Provider{"p": r}, r.now)
	assert.ErrorContains(t, err, "has never listed it")
}

func TestAnOldQuotaErrorDoesNotFailANewCall(t *testing.T) {
	r := newRig(t, unchanged)
	r.createErr = provider.ErrQuota
	r.want(1, Shape{})
	r.pass(time.Minute)
	require.Equal(t, Blocked, r.Verdict(1).Prospect)
	r.want(0, Shape{})
	r.pass(time.Hour)
	r.want(1, Shape{})
	assert.Equal(t, Coming, r.Verdict(1).Prospect)
}

func TestAMachineThatWillNotGoIsNotWaitedFor(t *testing.T) {
	r := newRig(t, func(p *Pool) { p.MaxNodes = 1 })
	r.deleteErr = errDown
	r.leave(r.have(0)[0].Name)
	r.want(1, Shape{})
	r.pass(time.Minute)
	assert.Equal(t, Blocked, r.Verdict(1).Prospect)
}

func TestANewLeaderSeesThatABootHasVanished(t *testing.T) {
	r := newRig(t, unchanged)
	r.want(1, Shape{})
	r.machines = nil
	r.elect()
	r.pass(5 * time.Second)
	assert.Equal(t, []string{"failed gone", "pending"}, r.states())
}

func TestADrainingNodeThatIsCutOffIsKeptForItsCalls(t *testing.T) {
	r := newRig(t, unchanged)
	e := r.have(0)[0]
	r.pass(time.Minute)
	r.lose(e.Name)
	r.pass(lostPatience - time.Second)
	assert.Len(t, r.machines, 1)
}
