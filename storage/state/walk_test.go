package state

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// walk does random things to f's jobs, and keeps its own account of the state that each must be in.
type walk struct {
	fixture
	random *rand.Rand
	m      *machine
	ids    []string // Oldest first.
	states map[string]string
	held   map[string]*pb.Attempt
	purged map[string]bool // The jobs that were running at a purge.
	spent  map[string]int  // Crashes since the job was submitted or retried.
}

func TestListingsAndCountsFollowEveryChange(t *testing.T) {
	skipIfShort(t)
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		w := &walk{
			fixture: s, random: rand.New(rand.NewPCG(1, 2)), m: m,
			states: map[string]string{}, held: map[string]*pb.Attempt{}, purged: map[string]bool{}, spent: map[string]int{},
		}
		steps := []func(){w.submitOne, w.submitOne, w.submitOne, w.claimSome, w.claimSome, w.endOne, w.endOne, w.endOne, w.cancelOne, w.retryAll, w.runTasks}
		for i := range 400 {
			if m.pass(time.Second); i%50 == 49 {
				w.purge()
			}
			if steps[w.random.IntN(len(steps))](); i%10 == 0 {
				w.check(w.fixture)
			}
		}
		for len(w.held) > 0 {
			w.endOne()
		}
		w.check(s.restoredOn(m))

		w.deleteF()
		m.pass(year)
		s.runTasks()
		s.runTasks() // The first round leaves the purge, with no jobs.
		assert.Equal(t, []string{"blob", "catalog", "clock", "format", "hold", "holder", "small", "upload"}, s.kindsOfKey(), "nothing of a job outlasts it")
	})
}

func (w *walk) in(state string) []string {
	ids := slices.DeleteFunc(slices.Clone(w.ids), func(id string) bool { return state != "" && w.states[id] != state })
	slices.Reverse(ids)
	return append([]string(nil), ids...)
}

func (w *walk) check(s fixture) {
	var counts []uint32
	for _, state := range pb.JobStates {
		counts = append(counts, uint32(len(w.in(state))))
	}
	require.Equal(w.t, counts, s.counts())
	for _, state := range append([]string{""}, pb.JobStates...) {
		ask := &pb.ListJobs{Function: []string{"", "f"}[w.random.IntN(2)], State: state, Limit: uint32(5 + w.random.IntN(40))}
		require.Equal(w.t, w.in(state), s.list(ask), "%v", ask)
	}
}

func (w *walk) submitOne() {
	id := w.submit(&pb.Submit{Delay: durationpb.New(time.Duration(w.random.IntN(3)) * 4 * time.Second)}, strconv.Itoa(len(w.ids)))
	w.ids, w.states[id] = append(w.ids, id), pb.JobWaiting
}

func (w *walk) exchange(room uint32, outcomes ...outcome) {
	claimed := w.claim(1, room, append(outcomes, ended(slices.Collect(maps.Values(w.held)), nil)...)...)
	for _, id := range claimed.Revoked {
		delete(w.held, id)
	}
	for _, attempt := range claimed.Jobs {
		require.Equal(w.t, pb.JobWaiting, w.states[attempt.Id])
		w.held[attempt.Id], w.states[attempt.Id], w.purged[attempt.Id] = attempt, pb.JobRunning, false
	}
}

func (w *walk) claimSome() { w.exchange(uint32(w.random.IntN(4))) }

func (w *walk) endOne() {
	if len(w.held) == 0 {
		return
	}
	id := slices.Sorted(maps.Keys(w.held))[w.random.IntN(len(w.held))]
	response := []*pb.Message{pb.Succeed(0), raised, crash, cut}[w.random.IntN(4)]
	if response == crash {
		w.spent[id]++
	}
	switch {
	case response.Err() == nil:
		w.states[id] = pb.JobSucceeded
	case response == raised || w.spent[id] > 1:
		w.states[id] = pb.JobFailed
	case w.purged[id]:
		w.states[id] = pb.JobCancelled
	default:
		w.states[id] = pb.JobWaiting
	}
	attempt := w.held[id]
	delete(w.held, id)
	w.exchange(0, outcome{attempt, response})
}

func (w *walk) cancelOne() {
	if len(w.ids) == 0 {
		return
	}
	id := w.ids[w.random.IntN(len(w.ids))]
	_, err := w.Jobs.Cancel(w.t.Context(), nil, &pb.CancelSubmitted{Id: id})
	require.NoError(w.t, err)
	if w.states[id] == pb.JobWaiting || w.states[id] == pb.JobRunning {
		w.states[id] = pb.JobCancelled
	}
	w.exchange(0)
}

func (w *walk) retryAll() {
	changed, err := w.Jobs.Retry(w.t.Context(), nil, &pb.RetryJobs{Function: "f"})
	require.NoError(w.t, err)
	require.Len(w.t, w.in(pb.JobFailed), int(changed.Changed))
	for _, id := range w.in(pb.JobFailed) {
		w.states[id], w.spent[id] = pb.JobWaiting, 0
	}
}

func (w *walk) purge() {
	changed, err := w.PurgeJobs(w.t.Context(), nil, "f")
	require.NoError(w.t, err)
	require.Len(w.t, w.in(pb.JobWaiting), int(changed.Changed))
	for _, id := range w.in(pb.JobWaiting) {
		w.states[id] = pb.JobCancelled
	}
	for id := range w.held {
		w.purged[id] = true
	}
}
