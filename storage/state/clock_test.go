package state

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

const year = 365 * 24 * time.Hour

// machine has the clocks that a test moves.
type machine struct {
	mu       sync.Mutex // Guards changes to the clocks, and their reads by the store, which renews leases in the background.
	wall     time.Time
	up       time.Duration
	diskFull bool
}

func newMachine() *machine { return &machine{wall: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)} }

func (m *machine) pass(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wall, m.up = m.wall.Add(d), m.up+d
}

func (m *machine) jump(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wall = m.wall.Add(d)
}

func (m *machine) uptime() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.up
}

type onMachine struct {
	engine.Engine
	*machine
}

func (e onMachine) Now(context.Context) (time.Time, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.wall, nil
}

func (e onMachine) Commit(ctx context.Context, change engine.Change) error {
	if e.diskFull {
		return errors.New("full")
	}
	return e.Engine.Commit(ctx, change)
}

// on returns a member that has just started on a machine, with the same database.
func (s fixture) on(m *machine) fixture {
	return fixture{newStore(onMachine{s.engine, m}, s.Blobs.Backend(), m.uptime), s.t}
}

// openOn is open for a member on a machine.
func openOn(t *testing.T, location string, m *machine) fixture {
	e, err := openEngine(t.Context(), location)
	require.NoError(t, err)
	t.Cleanup(func() { _ = e.Close() })
	s := fixture{newStore(e, nil, records.Uptime), t}.on(m)
	require.NoError(t, s.migrate(t.Context(), quiet, migrationPage))
	return s
}

// openWithF returns a bbolt store that has the function f, and the machine whose clocks it reads.
func openWithF(t *testing.T) (fixture, *machine) {
	m := newMachine()
	s := openOn(t, newFile(t), m)
	s.deploy("f", "code")
	return s, m
}

func (s fixture) now() (now time.Time) {
	require.NoError(s.t, s.transact(s.t.Context(), func(t txn) error {
		now = t.Now().UTC()
		return nil
	}))
	return now
}

func TestAJumpOfTheWallClockHasNoEffect(t *testing.T) {
	for name, jump := range map[string]time.Duration{"forward": year, "back": -year} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, s fixture) {
				m, hour := newMachine(), durationpb.New(time.Hour)
				s = s.on(m)
				s.putCode("upload")
				s.put(&pb.Put{Key: "value", Ttl: hour})
				done := s.submit(&pb.Submit{ResultTtl: hour}, "1")
				s.claim(1, 0, ended(s.claim(1, 1).Jobs, pb.Succeed(0))...)
				due, delayed := s.submit(&pb.Submit{}, "2"), s.submit(&pb.Submit{Delay: hour}, "3")
				check := func(scheduler uint64, runs string, kept bool) {
					calls := s.claim(scheduler, 5).Jobs
					require.Len(t, calls, 1)
					assert.Equal(t, runs, calls[0].Id)
					require.NoError(t, s.Bundles.Prune(t.Context(), nil, time.Minute))
					_, _, value := s.Get(t.Context(), &pb.Get{Key: "value"})
					_, result := s.Jobs.Result(t.Context(), &pb.GetResult{Id: done})
					assert.Equal(t, []bool{kept, kept, kept}, []bool{len(s.keys(uploadKeys+digestOf("upload"))) > 0, value == nil, result == nil})
				}

				m.jump(jump)
				check(2, due, true)
				for _, store := range []fixture{s, s.restoredOn(m)} {
					entry, _, err := store.Get(t.Context(), &pb.Get{Key: "value"})
					require.NoError(t, err)
					assert.Equal(t, m.wall.Add(time.Hour), entry.Expires.AsTime(), "what leaves the store is on the wall clock")
				}

				s = s.on(m)
				m.pass(time.Hour + time.Second)
				check(3, delayed, false)
			})
		})
	}
}

func TestMembersThatShareRedisUndoAJumpOnce(t *testing.T) {
	m, url := newMachine(), newRedis(t)
	first, second := open(t, url).on(m), open(t, url).on(m)
	start := first.now()
	second.now()
	m.jump(year)
	late := open(t, url).on(m)
	late.now() // It cannot know better until another has seen the jump.
	for i := range 3 {
		for _, s := range []fixture{first, second, late} {
			assert.Equal(t, start.Add(time.Duration(i)*time.Second), s.now())
		}
		m.pass(time.Second)
	}
}

func TestAStoreThatBootsWithItsClockBehindGoesOnFromWhereItWas(t *testing.T) {
	m, file := newMachine(), open(t, newFile(t))
	stopped := file.on(m).now()
	m.jump(-50 * year)
	s := file.on(m)
	assert.Equal(t, stopped, s.now())
	m.pass(time.Minute)
	m.jump(50 * year)
	assert.Equal(t, stopped.Add(time.Minute), s.now())
}

func TestAClockThatIsPutRightWhileTheStoreIsClosedIsBelieved(t *testing.T) {
	m, file := newMachine(), open(t, newFile(t))
	stopped := file.on(m).now()
	m.jump(-year)
	file.on(m).now()
	m.pass(time.Hour)
	m.jump(year)
	assert.Equal(t, stopped.Add(time.Hour), file.on(m).now())
}

func TestAJumpIsUndoneEvenIfThatCannotBeStored(t *testing.T) {
	m := newMachine()
	s := open(t, newFile(t)).on(m)
	start := s.now()
	m.diskFull = true
	m.jump(year)
	assert.Equal(t, []time.Time{start, start}, []time.Time{s.now(), s.now()})
}
