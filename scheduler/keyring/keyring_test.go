package keyring

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

// fakeStorage reads its keys as soon as it is asked, and answers after its delay.
type fakeStorage struct {
	delay time.Duration

	mu      sync.Mutex
	secrets []string
	down    bool
	reads   int
}

func (s *fakeStorage) set(down bool, secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down, s.secrets = down, secrets
}

func (s *fakeStorage) readsSoFar() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reads
}

func (s *fakeStorage) ask(_ context.Context, m *pb.Message) *pb.Message {
	defer time.Sleep(s.delay)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reads++; s.down {
		return pb.Respond(0, errors.New("nothing answers at curve://store"))
	}
	list := &pb.AccessKeyList{Revision: "with " + strings.Join(s.secrets, " ")}
	if list.Unchanged = list.Revision == m.GetListAccessKeys().KnownRevision; !list.Unchanged {
		for _, secret := range s.secrets {
			list.Keys = append(list.Keys, &pb.AccessKey{Name: secret, Sha256: pb.HashAccessKey(secret)})
		}
	}
	return pb.Answer(0, &pb.GenericResponse_AccessKeys{AccessKeys: list})
}

// withKeyA runs a test in virtual time, on a ring that has just admitted the secret "a".
func withKeyA(t *testing.T, delay time.Duration, test func(*testing.T, *fakeStorage, *Ring, *pb.AccessKey)) {
	synctest.Test(t, func(t *testing.T) {
		storage := &fakeStorage{delay: delay, secrets: []string{"a"}}
		ring := New(storage.ask)
		key, err := ring.Find(t.Context(), "a")
		require.NoError(t, err)
		test(t, storage, ring, key)
		time.Sleep(time.Minute) // What runs in the background ends.
	})
}

func TestANewKeyWorksAtOnceThoughAnEarlierReadIsUnderWay(t *testing.T) {
	withKeyA(t, 10*time.Millisecond, func(t *testing.T, storage *fakeStorage, ring *Ring, _ *pb.AccessKey) {
		time.Sleep(minPause)
		ring.refresh()
		time.Sleep(time.Millisecond)
		storage.set(false, "a", "b")
		key, err := ring.Find(t.Context(), "b")
		require.NoError(t, err)
		assert.Equal(t, "b", key.Name)
	})
}

func TestARevokedKeyIsRefusedWithinASecondHoweverSlowStorageIs(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, 500 * time.Millisecond, 5 * time.Second} {
		withKeyA(t, delay, func(t *testing.T, storage *fakeStorage, ring *Ring, _ *pb.AccessKey) {
			ring.refresh()
			time.Sleep(minPause)
			storage.set(false)
			time.Sleep(time.Second)
			_, err := ring.Find(t.Context(), "a")
			assert.Same(t, ErrUnknown, err, delay)
		})
	}
}

func TestARevocationEndsARequestUnderWayWithinASecond(t *testing.T) {
	for before := time.Duration(0); before < time.Second; before += 70 * time.Millisecond {
		withKeyA(t, time.Millisecond, func(t *testing.T, storage *fakeStorage, ring *Ring, key *pb.AccessKey) {
			ctx, stop := ring.Watch(t.Context(), key)
			defer stop()
			time.Sleep(before)
			require.NoError(t, ctx.Err())
			storage.set(false)
			time.Sleep(time.Second)
			assert.Same(t, ErrUnknown, context.Cause(ctx), before)
		})
	}
}

func TestAnOutageRefusesNewRequestsAndSparesThoseUnderWay(t *testing.T) {
	withKeyA(t, time.Millisecond, func(t *testing.T, storage *fakeStorage, ring *Ring, key *pb.AccessKey) {
		ctx, stop := ring.Watch(t.Context(), key)
		defer stop()
		storage.set(true)
		time.Sleep(time.Second)
		_, err := ring.Find(t.Context(), "a")
		require.ErrorIs(t, err, pb.ErrUnavailable)
		assert.NotContains(t, err.Error(), "curve://")
		require.NoError(t, ctx.Err())

		storage.set(false, "a")
		_, err = ring.Find(t.Context(), "a")
		assert.NoError(t, err)
	})
}

func TestSteadyCallersNeverWaitAndAnIdleRingReadsNothing(t *testing.T) {
	withKeyA(t, 50*time.Millisecond, func(t *testing.T, storage *fakeStorage, ring *Ring, _ *pb.AccessKey) {
		for range 100 {
			time.Sleep(30 * time.Millisecond)
			began := time.Now()
			_, err := ring.Find(t.Context(), "a")
			require.NoError(t, err)
			require.Zero(t, time.Since(began))
		}
		time.Sleep(time.Second)
		reads := storage.readsSoFar()
		time.Sleep(time.Hour)
		assert.Equal(t, reads, storage.readsSoFar())
	})
}

func TestAFloodOfUnknownKeysCausesFewReads(t *testing.T) {
	withKeyA(t, 0, func(t *testing.T, storage *fakeStorage, ring *Ring, _ *pb.AccessKey) {
		var callers sync.WaitGroup
		for range 1000 {
			time.Sleep(time.Millisecond)
			callers.Go(func() {
				_, err := ring.Find(t.Context(), "guess")
				assert.Same(t, ErrUnknown, err)
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, storage.readsSoFar(), int(time.Second/minPause)+2)
	})
}
