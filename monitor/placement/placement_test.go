package placement

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	pb "github.com/hotpin/hotpin/messages"
)

var (
	a, b            = &Node{Name: "a", CPUs: 2}, &Node{Name: "b", CPUs: 2}
	computes, waits = Profile{time.Second, time.Second}, Profile{time.Second, 0}
	crowded         = &Node{Name: "crowded", CPUs: 2, CPUUtilization: 0.95}
)

func free(n *Node, ids ...int) (vacancies []Vacancy) {
	for _, id := range ids {
		vacancies = append(vacancies, Vacancy{Thread{n, id, pb.CPU}, Now})
	}
	return vacancies
}

// on is a replica whose id is its thread's.
func on(n *Node, id int, idle time.Duration) Replica {
	return Replica{ID: uint64(id), Thread: Thread{n, id, pb.CPU}, Idle: idle}
}

func story(claims []Claim, vacancies []Vacancy) (lines []string) {
	var pointers []*Claim
	for _, c := range claims {
		c.Kind = cmp.Or(c.Kind, pb.CPU)
		c.Profile = cmp.Or(c.Profile, waits)
		pointers = append(pointers, &c)
	}
	actions := Plan(pointers, vacancies)
	for _, u := range actions.Unpins {
		lines = append(lines, fmt.Sprint("unpin ", u.Replica))
	}
	for _, p := range actions.Pins {
		lines = append(lines, fmt.Sprintf("pin %s %s/%d", p.Claim.Function, p.Node.Name, p.ID))
	}
	for _, l := range actions.Limits {
		lines = append(lines, fmt.Sprintf("%s %s: %.15s", map[bool]string{false: "limit", true: "hopeless"}[l.Hopeless], l.Claim.Function, l.Reason))
	}
	return lines
}

func TestPlan(t *testing.T) {
	turnOver := on(a, 0, 0)
	turnOver.TurnOver = true
	inLongCall := on(a, 0, 0)
	inLongCall.CallAge = time.Hour
	gpu := Vacancy{Thread{a, 9, pb.GPU}, Now}
	for _, row := range []struct {
		name      string
		claims    []Claim
		vacancies []Vacancy
		want      []string
	}{
		{"spreads over nodes", []Claim{{Function: "f", Want: 3}}, append(free(a, 0, 1, 2), free(b, 0)...),
			[]string{"pin f a/0", "pin f b/0", "pin f a/1"}},
		{"keeps the kinds apart", []Claim{{Function: "f", Want: 2}, {Function: "g", Kind: pb.GPU, Want: 2}}, append(free(a, 0), gpu),
			[]string{"pin f a/0", "pin g a/9", "limit f: every cpu threa", "limit g: every gpu threa"}},
		{"removes the longest idle first", []Claim{{Want: 1, Replicas: []Replica{on(a, 0, time.Second), on(a, 1, 0), on(a, 2, time.Hour)}}}, nil,
			[]string{"unpin 2", "unpin 0"}},

		{"stops a CPU-bound function at the CPUs", []Claim{{Function: "f", Want: 4, Profile: computes}}, free(a, 0, 1, 2, 3),
			[]string{"pin f a/0", "pin f a/1", "limit f: it is CPU-bound"}},
		{"passes over a saturated node", []Claim{{Function: "f", Want: 3, Profile: computes, Replicas: []Replica{on(a, 0, 0)}}}, append(free(crowded, 0), free(a, 1)...),
			[]string{"pin f a/1", "limit f: it is CPU-bound"}},
		{"counts other functions' busy replicas", []Claim{{Function: "f", Want: 2, Profile: computes, Replicas: []Replica{on(a, 0, 0)}}, {Want: 1, Profile: computes, Replicas: []Replica{on(a, 1, 0)}}}, free(a, 2),
			[]string{"limit f: it is CPU-bound"}},
		{"is as careful with one that it does not know", []Claim{{Function: "f", Want: 3, Profile: Profile{busy: 1}}}, free(a, 0, 1, 2),
			[]string{"pin f a/0", "pin f a/1", "limit f: no CPU is spare"}},
		{"still serves min_replicas there", []Claim{{Function: "f", Want: 3, Min: 2, Profile: computes}}, free(crowded, 0, 1, 2),
			[]string{"pin f crowded/0", "pin f crowded/1", "limit f: it is CPU-bound"}},
		{"lets one that waits grow there", []Claim{{Function: "f", Want: 3}}, free(crowded, 0, 1, 2),
			[]string{"pin f crowded/0", "pin f crowded/1", "pin f crowded/2"}},

		{"serves min_replicas first", []Claim{{Function: "f", Want: 2}, {Function: "g", Want: 2, Min: 2}}, free(a, 0, 1),
			[]string{"pin g a/0", "pin g a/1", "hopeless f: min_replicas of"}},
		{"evicts the coldest", []Claim{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Second)}}, {Want: 1, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 1"}},
		{"evicts the least valuable before the coldest", []Claim{{Function: "f", Want: 1}, {Want: 1, Worth: 2, Replicas: []Replica{on(a, 0, time.Second)}}, {Want: 1, Worth: 9, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 0"}},
		{"lets a slow starter keep its turn between two calls", []Claim{{Function: "f", Want: 1}, {Want: 1, Startup: time.Minute, Replicas: []Replica{on(a, 0, 2*time.Second)}}}, nil,
			[]string{"limit f: every cpu threa"}},
		{"gives up a starting replica before a ready one", []Claim{{Want: 1, Replicas: []Replica{on(a, 0, time.Second), {ID: 1, Thread: Thread{a, 1, pb.CPU}, Starting: true}}}}, nil,
			[]string{"unpin 1"}},
		{"serves calls before hopes", []Claim{{Function: "hope", Want: 1, Hopeful: 1, Worth: 99}, {Function: "f", Want: 1}}, free(a, 0),
			[]string{"pin f a/0", "limit hope: every cpu threa"}},
		{"evicts for a hope only what is worth much less", []Claim{{Function: "f", Want: 1, Hopeful: 1, Worth: 9}, {Function: "g", Want: 1, Hopeful: 1, Worth: 3},
			{Want: 1, Worth: 2, Replicas: []Replica{on(a, 0, time.Hour)}}, {Want: 1, Worth: 2, Replicas: []Replica{on(a, 1, time.Minute)}}}, nil,
			[]string{"unpin 0", "limit g: every cpu threa"}},
		{"stops at a node's memory", []Claim{{Function: "f", Want: 3, Memory: 40}}, free(&Node{Name: "small", FreeMemory: 100}, 0, 1, 2),
			[]string{"pin f small/0", "pin f small/1", "limit f: no node has the"}},
		{"frees memory before it tries a first replica without", []Claim{{Function: "f", Want: 1, Memory: 40}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, free(a, 1),
			[]string{"unpin 0"}},
		{"and then tries", []Claim{{Function: "f", Want: 1, Memory: 40}}, free(a, 1), []string{"pin f a/1"}},
		{"waits for a thread that is being freed", []Claim{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, []Vacancy{{Thread{a, 1, pb.CPU}, Soon}},
			nil},
		{"does not wait for a long call if one is idle", []Claim{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, time.Hour)}}}, []Vacancy{{Thread{a, 1, pb.CPU}, Later}},
			[]string{"unpin 0"}},
		{"evens out busy functions", []Claim{{Function: "f", Want: 9, Replicas: []Replica{on(a, 0, 0)}}, {Function: "g", Want: 3, Replicas: []Replica{on(a, 1, 0), on(a, 2, 0), on(a, 3, 0)}}}, nil,
			[]string{"unpin 1", "limit f: every cpu threa"}},
		{"does not starve behind a long call", []Claim{{Function: "f", Want: 1}, {Want: 2, Replicas: []Replica{inLongCall, on(a, 1, 0)}}}, []Vacancy{{Thread{a, 2, pb.CPU}, Someday}},
			[]string{"unpin 1"}},
		{"lets a new replica have its turn", []Claim{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{on(a, 0, 0)}}}, nil,
			[]string{"limit f: every cpu threa"}},
		{"then gives the thread to the starving", []Claim{{Function: "f", Want: 1}, {Want: 1, Replicas: []Replica{turnOver}}}, nil,
			[]string{"unpin 0"}},
		{"and not back to its last holder", []Claim{{Function: "held", Want: 1, LastPinned: time.Unix(9, 0)}, {Function: "f", Want: 1}}, free(a, 0),
			[]string{"pin f a/0", "limit held: every cpu threa"}},
		{"lets a new version displace the old", []Claim{{Function: "f", Want: 1, Min: 1, Replicas: []Replica{on(a, 0, 0)}}, {Function: "f", Want: 1, Deploying: true}}, nil,
			[]string{"unpin 0"}},
		{"gives up on a deploy with no thread of its kind", []Claim{{Function: "f", Kind: pb.GPU, Want: 1, Deploying: true}}, free(a, 0),
			[]string{"hopeless f: no executor wit"}},
	} {
		t.Run(row.name, func(t *testing.T) { assert.Equal(t, row.want, story(row.claims, row.vacancies)) })
	}
}

// Whatever functions want, acting on plans comes to rest, with no thread doubled or wasted.
func TestPlansSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		threads := rapid.IntRange(1, 12).Draw(t, "threads")
		claims := make([]*Claim, rapid.IntRange(1, 5).Draw(t, "functions"))
		holder, wanted, floors := map[int]*Claim{}, 0, 0
		for i := range claims {
			c := &Claim{Function: fmt.Sprint(i), Kind: pb.CPU, Profile: waits, Want: rapid.IntRange(0, 8).Draw(t, "want")}
			c.Min = rapid.IntRange(0, min(c.Want, 2)).Draw(t, "min")
			claims[i], wanted, floors = c, wanted+c.Want, floors+max(c.Min, min(c.Want, 1))
		}
		for id := range threads {
			if i := rapid.IntRange(-1, len(claims)-1).Draw(t, "holder"); i >= 0 {
				holder[id] = claims[i]
			}
		}
		for round := 0; ; round++ {
			require.Less(t, round, 10, "it flaps")
			var vacancies []Vacancy
			for _, c := range claims {
				c.Replicas = nil
			}
			for id := range threads {
				if c := holder[id]; c != nil {
					r := on(a, id, 0)
					r.TurnOver = floors <= threads // With too few threads, taking turns never ends.
					c.Replicas = append(c.Replicas, r)
				} else {
					vacancies = append(vacancies, free(a, id)...)
				}
			}
			actions := Plan(claims, vacancies)
			if actions.Pins == nil && actions.Unpins == nil {
				break
			}
			for _, p := range actions.Pins {
				require.Nil(t, holder[p.ID])
				holder[p.ID] = p.Claim
			}
			for _, u := range actions.Unpins {
				delete(holder, int(u.Replica))
			}
		}
		assert.Len(t, holder, min(threads, wanted))
		for _, c := range claims {
			assert.LessOrEqual(t, len(c.Replicas), c.Want)
			if floors <= threads {
				assert.GreaterOrEqual(t, len(c.Replicas), max(c.Min, min(c.Want, 1)))
			}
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
