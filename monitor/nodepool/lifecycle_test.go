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
	h := newHarness(t, unchanged)
	e := h.haveNodes(0)[0]
	h.advance(time.Minute)
	h.leave(e.Name)
	assert.Equal(t, []string{
		"requested: size small, for 1 replica of f that found no room",
		"pending: the provider has accepted it",
		"up: its executor joined after 0s",
		"draining: nothing has needed it for 1m0s",
		"down: its executor has left",
		"down: its machine is gone",
	}, h.events)
}

func TestANewLeaderNeitherDoublesNorForgetsABoot(t *testing.T) {
	h := newHarness(t, unchanged)
	h.settle()
	h.cluster.Waiting = []Demand{{Count: 2}}
	h.stored = h.Step(h.cluster, h.now).Save // The leader dies before it can ask the provider.
	h.failOver()
	h.advance(time.Minute)
	assert.Len(t, h.machines, 2)
	h.failOver()
	h.advance(time.Minute)
	assert.Len(t, h.created, 2)

	executors := h.join(1, 1)
	h.cluster.Executors, h.cluster.Waiting = nil, []Demand{{Count: 2}}
	h.failOver()
	h.advance(2 * time.Second) // The new leader has yet to hear from the executors.
	h.cluster.Executors = executors
	h.demand(0, Shape{})
	assert.Equal(t, []string{"up", "up"}, h.states())
}

func TestNothingIsDoneThatCannotBeStored(t *testing.T) {
	h := newHarness(t, unchanged)
	h.haveNodes(0)
	h.cluster.ReadOnly = true
	h.advance(time.Hour)
	h.demand(3, Shape{})
	assert.Equal(t, []string{"up"}, h.states())

	h.cluster.ReadOnly, h.saveErr = false, errDown
	h.advance(time.Minute)
	assert.Empty(t, h.created)
	h.saveErr = nil
	h.advance(time.Second)
	assert.Len(t, h.created, 2)
}

func TestAnExecutorOlderThanItsMachineIsNotPaired(t *testing.T) {
	h := newHarness(t, unchanged)
	h.demand(1, Shape{})
	e := &Executor{Name: h.created[0].Name, Joined: h.now.Add(-10 * time.Second)}
	h.cluster.Executors = []*Executor{e}
	h.settle()
	assert.Equal(t, []string{"pending"}, h.states())
	e.Joined = h.now
	h.settle()
	assert.Equal(t, []string{"up"}, h.states())
}

func TestABootThatIsTooSlowIsEndedAndItsLateExecutorDrained(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.BootTimeout, p.MaxNodes = 2*time.Minute, 2 })
	h.demand(2, Shape{})
	h.advance(100 * time.Second)
	h.cluster.Executors = []*Executor{{Name: h.created[0].Name, Joined: h.now, Replicas: 1, Work: []Shape{{}}}}
	h.deleteErr = errDown
	h.advance(30 * time.Second)
	assert.Equal(t, []string{"up", "failed"}, h.states(), "it counts against max_nodes until it is gone")

	late := h.join()[0]
	h.deleteErr = nil
	h.advance(time.Minute)
	assert.Equal(t, []string{late.Name}, h.drained)
	h.leave(late.Name)
	h.advance(time.Second)
	assert.Equal(t, []string{"up", "failed gone"}, h.states())
}

func TestABootThatIsNoLongerWantedIsCancelled(t *testing.T) {
	h := newHarness(t, unchanged)
	h.demand(2, Shape{})
	h.machines[0].State = provider.Pending
	h.demand(0, Shape{})
	h.advance(cancelBootAfter)
	assert.Equal(t, []string{"down gone", "pending"}, h.states(), "one that exists may as well have its idle_timeout")
	h.advance(time.Minute)
	assert.Empty(t, h.machines)
}

func TestOnlyOurOrphansAreEnded(t *testing.T) {
	h := newHarness(t, unchanged)
	ours := h.labels(h.pools[0])
	others := []provider.Machine{{Name: "unlabelled"}, {Name: "theirs", Labels: provider.Labels{Cluster: "other", Pool: "p"}}}
	h.machines = append([]provider.Machine{{Name: "silent", Labels: ours}, {Name: "working", Labels: ours}}, others...)
	h.cluster.Executors = []*Executor{{Name: "working"}, {Name: "theirs"}}
	h.advance(time.Minute)
	assert.Equal(t, []string{"working"}, h.drained)
	assert.Contains(t, h.events[0], "it is an orphan")
	h.leave("working")
	assert.Equal(t, others, h.machines)
}

func TestALostNode(t *testing.T) {
	h := newHarness(t, unchanged)
	nodes := h.haveNodes(1, 1, 1)
	h.machine(nodes[0].Name).State = provider.Ended
	h.cluster.Executors = nil
	h.advance(lostTimeout - time.Second)
	assert.Equal(t, []string{"down gone", "down", "down"}, h.states())
	h.cluster.Executors = nodes[1:2]
	h.advance(time.Second)
	assert.Equal(t, []string{"down gone", "up", "down gone"}, h.states())
}

func TestAMachineThatEndsIsReplacedToKeepMinNodes(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.MinNodes, p.MaxNodes = 1, 1 })
	name := h.haveNodes(0)[0].Name
	h.machine(name).State = provider.Ended
	h.lose(name)
	assert.Equal(t, []string{"down gone", "pending"}, h.states())
}

func TestAStaleListingStopsEverything(t *testing.T) {
	for age, boots := range map[time.Duration]int{599 * time.Second: 1, 600 * time.Second: 0} {
		h := newHarness(t, func(p *Pool) { p.PollInterval, p.IdleTimeout = time.Minute, 11*time.Minute })
		h.haveNodes(0)
		h.listErr, h.lists = errDown, nil
		h.advance(age)
		h.demand(2, Shape{})
		assert.Len(t, h.created, boots)
		h.demand(0, Shape{})
		h.advance(20 * time.Minute)
		assert.Empty(t, h.drained)
		assert.Equal(t, "stale", h.Status(h.now).Pools[0].State)
		assert.Equal(t, []float64{120, 240, 300, 300}, gaps(h.lists[:5]))
	}
}

func gaps(times []time.Time) (seconds []float64) {
	for i := 1; i < len(times); i++ {
		seconds = append(seconds, times[i].Sub(times[i-1]).Seconds())
	}
	return seconds
}

// createTimes advances the time by d, and returns the times at which the provider was asked for a machine.
func (h *harness) createTimes(d time.Duration) (times []time.Time) {
	for end := h.now.Add(d); h.now.Before(end); h.now = h.now.Add(time.Second) {
		before := len(h.created)
		if h.settle(); len(h.created) > before {
			times = append(times, h.now)
		}
	}
	return times
}

func TestFailuresBackOffAndSpendNoRequests(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.MaxRequests = 3 })
	h.createErr, h.cluster.Waiting = errDown, []Demand{{ID: 1, Count: 3}}
	h.settle()
	assert.Equal(t, Coming, h.DemandStatus(1).State)
	h.now = h.now.Add(time.Second)
	assert.Equal(t, []float64{2, 4, 8, 16, 32, 64, 128, 180, 180}, gaps(h.createTimes(11*time.Minute)))
	assert.Len(t, h.created, 3+10, "after the first, they go one at a time")
	assert.Equal(t, Blocked, h.DemandStatus(1).State)
	assert.Contains(t, h.DemandStatus(1).Reason, errDown.Error())
	assert.Zero(t, h.Status(h.now).Pools[0].Requests)

	h.createErr = &provider.Throttled{Err: errDown, RetryAfter: 7 * time.Second}
	assert.Equal(t, []float64{7, 7}, gaps(h.createTimes(4 * time.Minute)[:3]))
	h.createErr = nil
	h.advance(10 * time.Second)
	assert.Len(t, h.machines, 3)
}

func TestAMachineThatEndsAtOnceBacksOffToo(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.PollInterval = time.Second })
	h.demand(1, Shape{})
	for range 120 {
		for i := range h.machines {
			h.machines[i].State, h.machines[i].Detail = provider.Ended, "wrong token"
		}
		h.advance(time.Second)
	}
	assert.Len(t, h.created, 7)
	assert.Contains(t, h.DemandStatus(1).Reason, "wrong token")
}

func TestAQuotaIsKeptToAndTriedAgain(t *testing.T) {
	alternative, costly := small, small
	alternative.Name, alternative.Price, costly.Name, costly.Price = "alternative", 1.5, "costly", 1.6
	h := newHarness(t, func(p *Pool) { p.Sizes = []provider.Size{small, alternative, costly} })
	h.haveNodes(1, 1)
	h.createErr = provider.ErrQuota
	h.demand(1, Shape{})
	assert.Equal(t, []string{"small", "alternative"}, h.sizes())
	quota := h.pools[0].boots["small"]
	require.True(t, quota.hasQuota)
	assert.Equal(t, 2, quota.quota)

	h.createErr = nil
	h.advance(time.Second)
	assert.Len(t, h.machines, 3)
	assert.Equal(t, 4, quota.quota)
}

func TestAPausedPoolIsLeftAloneByEveryLeader(t *testing.T) {
	h := newHarness(t, unchanged)
	h.haveNodes(0)[0].Replicas = 1
	h.change("pause", "p")
	h.failOver()
	h.advance(time.Hour)
	h.demand(3, Shape{})
	assert.Equal(t, []string{"up"}, h.states())
	assert.Equal(t, Blocked, h.DemandStatus(1).State)
	h.change("resume", "p")
	assert.Len(t, h.created, 3)
}

func TestTheMachinesOfAPoolThatIsNoLongerConfiguredAreRemembered(t *testing.T) {
	h := newHarness(t, unchanged)
	h.haveNodes(0)
	h.configs[0].Name = "renamed"
	h.failOver()
	h.demand(1, Shape{})
	h.failOver()
	h.advance(time.Hour)
	assert.Equal(t, "unconfigured", h.Status(h.now).Pools[1].State)
	assert.Empty(t, h.drained)
	h.cluster.Executors = nil
	_, err := h.Release(t.Context(), map[string]provider.Provider{"renamed": h}, h.now)
	assert.ErrorContains(t, err, "pool p has machines")
}

func TestReleaseEndsEveryMachineEvenOneThatIsNotYetListed(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.ListingLag = 20 * time.Second })
	h.haveNodes(1)
	h.lagging = true
	h.demand(1, Shape{})
	h.cluster.Executors = nil
	again, err := h.Release(t.Context(), map[string]provider.Provider{"p": h}, h.now)
	require.NoError(t, err)
	assert.Equal(t, 20*time.Second, again)
	again, err = h.Release(t.Context(), map[string]provider.Provider{"p": h}, h.now.Add(again))
	require.NoError(t, err)
	assert.Zero(t, again)
	assert.Empty(t, h.machines)
	assert.Equal(t, []string{"down gone", "down gone"}, h.states())
}

func TestAProviderThatDoesNotListWhatHasJoinedIsNotTrusted(t *testing.T) {
	h := newHarness(t, unchanged)
	h.lagging = true
	h.haveNodes(0)
	h.advance(time.Hour)
	h.demand(3, Shape{})
	assert.Equal(t, []string{"up"}, h.states())
	assert.Contains(t, h.Status(h.now).Pools[0].Reason, "its provider does not list")
	h.cluster.Executors = nil
	_, err := h.Release(t.Context(), map[string]provider.Provider{"p": h}, h.now)
	assert.ErrorContains(t, err, "has never listed it")
}

func TestAnOldQuotaErrorDoesNotFailANewCall(t *testing.T) {
	h := newHarness(t, unchanged)
	h.createErr = provider.ErrQuota
	h.demand(1, Shape{})
	h.advance(time.Minute)
	require.Equal(t, Blocked, h.DemandStatus(1).State)
	h.demand(0, Shape{})
	h.advance(time.Hour)
	h.demand(1, Shape{})
	assert.Equal(t, Coming, h.DemandStatus(1).State)
}

func TestAMachineThatWillNotGoIsNotWaitedFor(t *testing.T) {
	h := newHarness(t, func(p *Pool) { p.MaxNodes = 1 })
	h.deleteErr = errDown
	h.leave(h.haveNodes(0)[0].Name)
	h.demand(1, Shape{})
	h.advance(time.Minute)
	assert.Equal(t, Blocked, h.DemandStatus(1).State)
}

func TestANewLeaderSeesThatABootHasVanished(t *testing.T) {
	h := newHarness(t, unchanged)
	h.demand(1, Shape{})
	h.machines = nil
	h.failOver()
	h.advance(5 * time.Second)
	assert.Equal(t, []string{"failed gone", "pending"}, h.states())
}

func TestADrainingNodeThatIsCutOffIsKeptForItsCalls(t *testing.T) {
	h := newHarness(t, unchanged)
	e := h.haveNodes(0)[0]
	h.advance(time.Minute)
	h.lose(e.Name)
	h.advance(lostTimeout - time.Second)
	assert.Len(t, h.machines, 1)
}
