package state

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/records"
)

func (s fixture) submitObject(key string) (id string, err error) {
	args, err := pb.EncodeAll([]any{pb.Reference{Key: storedObject}, pb.Reference{Key: storedObject}})
	require.NoError(s.t, err)
	job, err := s.Jobs.Submit(s.t.Context(), nil, &pb.Submit{Function: "f", Key: key}, args)
	return job.GetId(), err
}

// hasObject does what is due, and then reports whether the object can be read. If it cannot, nothing may be left of it.
func (s fixture) hasObject(m *machine) bool {
	for range 2 {
		m.pass(time.Second)
		s.runTasks()
	}
	entry, _, err := s.Get(s.t.Context(), &pb.Get{Key: storedObject})
	if err == nil {
		assert.True(s.t, entry.Expires.AsTime().After(m.wall), "an executor may cache it")
		return true
	}
	require.ErrorIs(s.t, err, pb.ErrNotFound)
	for _, prefix := range []string{entryKeys, valueKeys, expiryKeys, claimedKeys, "uses/"} {
		assert.Empty(s.t, s.keys(prefix))
	}
	return false
}

func TestAnObjectLastsWhileAJobMayRunWithIt(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		drop := func() { require.NoError(t, s.Delete(t.Context(), nil, storedObject)) }
		submit := func(keys ...string) (id string) {
			s.put(&pb.Put{Key: storedObject})
			for _, key := range keys {
				var err error
				id, err = s.submitObject(key)
				require.NoError(t, err)
			}
			return id
		}

		submit("a", "b")
		m.pass(2 * pb.DefaultObjectTTL)
		assert.True(t, s.hasObject(m), "past its expiry")
		assert.True(t, s.restoredOn(m).hasObject(m), "in a backup")
		s.run(pb.Succeed(0))
		assert.True(t, s.hasObject(m), "for the other job")
		s.run(pb.Succeed(0))
		assert.False(t, s.hasObject(m))
		_, err := s.submitObject("too late")
		require.ErrorIs(t, err, pb.ErrLost)

		submit("succeeds")
		s.run(pb.Succeed(0))
		assert.True(t, s.hasObject(m), "until its own expiry")

		submit("fails")
		drop()
		s.run(raised)
		assert.True(t, s.hasObject(m), "for a retry")
		m.pass(pb.DefaultFailureTTL)
		assert.False(t, s.hasObject(m))

		purged := submit("purged")
		drop()
		_, err = s.PurgeJobs(t.Context(), nil, "f")
		require.NoError(t, err)
		assert.False(t, s.hasObject(m))
		_, err = s.Jobs.Retry(t.Context(), nil, &pb.RetryJobs{Ids: []string{purged}})
		require.ErrorContains(t, err, "was dropped or has expired; put it again")

		damaged := submit("damaged")
		drop()
		s.overwrite("job/"+damaged, []byte("damaged"))
		assert.Equal(t, pb.JobFailed, s.job(damaged).State)
		assert.True(t, s.hasObject(m), "for a retry")
		m.pass(pb.DefaultFailureTTL)
		assert.False(t, s.hasObject(m))
	})
}

func TestAJobOfFormat1KeepsItsObjectsOnceItIsConverted(t *testing.T) {
	m := newMachine()
	s := openOn(t, newFile(t), m)
	s.deploy("f", "code")
	s.put(&pb.Put{Key: storedObject})
	s.storeInFormat1(oldJob{id: "waiting", function: "f"})
	args, err := pb.EncodeAll([]any{pb.Reference{Key: storedObject}})
	require.NoError(t, err)
	require.NoError(t, s.transact(t.Context(), func(tx txn) error {
		tx.Put("payload/waiting", &pb.Message{Values: args})
		return nil
	}))
	require.NoError(t, s.migrate(t.Context(), quiet, migrationPage))
	m.pass(year)
	assert.True(t, s.hasObject(m))
	s.run(pb.Succeed(0))
	assert.False(t, s.hasObject(m))
}

// overtaken is an engine whose first commit waits for something else to happen.
type overtaken struct {
	engine.Engine
	by func()
}

func (e *overtaken) Commit(ctx context.Context, change engine.Change) error {
	if by := e.by; by != nil {
		e.by = nil
		by()
	}
	return e.Engine.Commit(ctx, change)
}

func TestAnObjectThatIsDroppedDuringASubmitIsKeptOrTheJobIsRefused(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		slow := func(by func()) fixture {
			other := fixture{newStore(&overtaken{Engine: s.engine}, nil, records.Uptime), t}
			other.now() // Its first reading of the clock may be a commit.
			other.engine.(*overtaken).by = by
			return other
		}
		s.put(&pb.Put{Key: storedObject})
		_, err := slow(func() { require.NoError(t, s.Delete(t.Context(), nil, storedObject)) }).submitObject("refused")
		require.ErrorIs(t, err, pb.ErrLost)

		s.put(&pb.Put{Key: storedObject})
		require.NoError(t, slow(func() { _, err = s.submitObject("accepted") }).Delete(t.Context(), nil, storedObject))
		require.NoError(t, err)
		assert.Equal(t, storedObject, s.value(storedObject))
	})
}
