package objects

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

var kibibyte = []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, 1024)}}

var large = []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, bulk.MinSize)}}

// storage has every key, at one version. It records the values that it has sent, and its other requests.
type storage struct {
	version string
	sent    []string
	stored  map[string]bool
	putErr  error
	maxSize int // If it is not zero, a larger value is refused.
}

func (s *storage) request(_ context.Context, m *pb.Message) (*pb.Message, error) {
	get := m.GetGet()
	response := pb.Answer(0, &pb.GenericResponse_Entry{Entry: &pb.Entry{Key: get.GetKey(), Version: s.version}})
	switch {
	case m.GetPut() != nil && s.putErr != nil:
		return nil, s.putErr
	case m.GetPut() != nil && s.maxSize > 0 && pb.PayloadSize(m.Values) > s.maxSize:
		return nil, pb.TooLarge("the value", pb.PayloadSize(m.Values), s.maxSize)
	case m.GetPut() != nil:
		s.stored[m.GetPut().Key] = true
	case m.GetDelete() != nil:
		delete(s.stored, m.GetDelete().Key)
	case get.UnlessVersion != s.version:
		response.Values, s.sent = kibibyte, append(s.sent, get.Key)
	}
	return response, nil
}

func newResults(t *testing.T, items int) (r *Results, s *storage, get func(keys ...string)) {
	s = &storage{version: "1", stored: map[string]bool{}}
	r = NewResults(NewCache(items*costOf(kibibyte).bytes, s.request), s.request)
	return r, s, func(keys ...string) {
		for _, key := range keys {
			values, err := r.Get(t.Context(), pb.Reference{Key: key})
			require.NoError(t, err)
			require.Equal(t, kibibyte, values)
		}
	}
}

func TestTheLeastRecentlyUsedCopyGoesAndAChangedOneIsFetchedAgain(t *testing.T) {
	_, s, get := newResults(t, 2)
	get("a", "b", "a", "c", "a", "b")
	s.version = "2"
	get("b", "b")
	assert.Equal(t, []string{"a", "b", "c", "b", "b"}, s.sent)
}

func TestAKeptResultIsNeverEvictedWhileItHasAnOwner(t *testing.T) {
	r, s, get := newResults(t, 1)
	key := r.Keep("owner", kibibyte, false)
	assert.Empty(t, r.Keep("owner", kibibyte, false), "there is no room")
	get("other", key)
	r.OwnerDeparted("owner")
	get(key, "other", key)
	assert.Equal(t, []string{"other", "other", key}, s.sent)
	r.Release(key)
	assert.Zero(t, r.cache.Sweep())
}

func TestASpillSavesEveryResultUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, s, get := newResults(t, 5)
		owned, orphaned := r.Keep("owner", kibibyte, false), r.Keep("departed", kibibyte, false)
		r.OwnerDeparted("departed")
		get("a copy")
		require.NoError(t, r.Spill(t.Context()))
		assert.Equal(t, map[string]bool{owned: true, orphaned: true}, s.stored)
		assert.Empty(t, r.Keep("owner", kibibyte, false), "a later result would be lost with the node")
		r.Release(owned)
		synctest.Wait()
		assert.Equal(t, map[string]bool{orphaned: true}, s.stored)
		assert.Equal(t, 2*costOf(kibibyte).bytes, r.cache.Sweep())
	})
}

func TestALargeInterimResultIsKeptAndSpilledWithNoRoomAndDuringADrain(t *testing.T) {
	r, s, _ := newResults(t, 1)
	assert.Empty(t, r.Keep("owner", large, false))
	early := r.Keep("owner", large, true)
	require.NoError(t, r.Spill(t.Context()))
	assert.Equal(t, map[string]bool{early: true}, s.stored)

	clear(s.stored)
	assert.Empty(t, r.Keep("owner", kibibyte, true), "a small one travels in its response")
	late := r.Keep("owner", large, true)
	require.NoError(t, r.Spill(t.Context()))
	assert.Equal(t, map[string]bool{late: true}, s.stored)
	r.OwnerDeparted("owner")
	assert.Zero(t, r.cache.Sweep())
}

func TestAResultThatStorageRefusesDoesNotStopTheSpill(t *testing.T) {
	r, s, _ := newResults(t, 1)
	s.maxSize = pb.PayloadSize(kibibyte)
	small := r.Keep("owner", kibibyte, false)
	for range 100 { // The results are spilled in any order.
		r.Keep("owner", large, true)
	}
	for range 2 {
		require.ErrorIs(t, r.Spill(t.Context()), pb.ErrTooLarge)
	}
	assert.Equal(t, map[string]bool{small: true}, s.stored)
}

func TestASpillThatFailedIsMadeGoodOnceStorageIsBack(t *testing.T) {
	r, s, _ := newResults(t, 2)
	first, second := r.Keep("owner", kibibyte, false), r.Keep("owner", kibibyte, false)
	s.putErr = pb.ErrUnavailable
	require.ErrorIs(t, r.Spill(t.Context()), pb.ErrUnavailable)
	s.putErr = nil
	require.NoError(t, r.Spill(t.Context()))
	assert.Equal(t, map[string]bool{first: true, second: true}, s.stored)
}

func TestAResultThatCannotBeSpilledIsAwaitedUntilItsDAGEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, s, _ := newResults(t, 1)
		s.putErr = pb.ErrUnavailable
		r.Keep("owner", kibibyte, false)
		interim, began := r.Keep("owner", large, true), time.Now()
		for range 2 {
			require.ErrorIs(t, r.Spill(t.Context()), pb.ErrUnavailable)
		}
		time.AfterFunc(time.Minute, func() { r.Release(interim) })
		r.AwaitDAGs(t.Context())
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestAnInterimResultExpiresWhereItHasNoOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		maker, _, _ := newResults(t, 2)
		user, _, get := newResults(t, 2)
		interim, final := maker.Keep("owner", kibibyte, true), maker.Keep("owner", kibibyte, false)
		get(interim)
		time.Sleep(time.Hour)
		assert.Zero(t, user.cache.Sweep())

		maker.OwnerDeparted("owner")
		_, err := maker.Local(interim)
		require.NoError(t, err, "its owner may connect again")
		time.Sleep(interimTTL + time.Second)
		maker.cache.Sweep()
		assert.Equal(t, map[string][]*pb.Value{final: kibibyte}, maker.cache.orphans())
	})
}

func TestCopiesAreInFilesWithinTheLimitOnThose(t *testing.T) {
	sizes := map[string]int{"small": minSharedSize - 1, "a": minSharedSize, "b": minSharedSize, "x": bulk.MinSize, "y": bulk.MinSize}
	data := func(key string) []byte { return bytes.Repeat([]byte(key[:1]), sizes[key]) }
	c := NewCache(1<<30, func(_ context.Context, m *pb.Message) (*pb.Message, error) {
		return pb.Succeed(0, &pb.Value{Codec: pb.Buffer, Data: data(m.GetGet().Key)}), nil
	})
	c.limit.files = 2
	isInFile := func(key string) bool {
		values, err := c.get(t.Context(), pb.Reference{Key: key})
		require.NoError(t, err)
		defer bulk.Release(values)
		var got bytes.Buffer
		require.NoError(t, bulk.Copy(t.Context(), &got, values[0]))
		require.True(t, values[0].Codec == pb.Buffer && bytes.Equal(data(key), got.Bytes()))
		return bulk.File(values[0]) != nil
	}
	assert.False(t, isInFile("small"))
	assert.True(t, isInFile("a"))
	assert.False(t, isInFile("b"), "the other file is for a large value")
	assert.True(t, isInFile("x"))
	assert.True(t, isInFile("y"))
	assert.Equal(t, []string{"b", "x", "y"}, c.copies.Keys())
}
