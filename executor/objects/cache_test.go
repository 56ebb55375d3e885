package objects

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

var kibibyte = []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, 1024)}}

// storage has every key, at one version, and notes which values it has sent.
type storage struct {
	version string
	sent    []string
}

func (s *storage) fetch(_ context.Context, m *pb.Message) (*pb.Message, error) {
	get := m.GetGet()
	response := pb.Answer(0, &pb.GenericResponse_Entry{Entry: &pb.Entry{Key: get.Key, Version: s.version}})
	if get.UnlessVersion != s.version {
		response.Values, s.sent = kibibyte, append(s.sent, get.Key)
	}
	return response, nil
}

func newCache(t *testing.T, items int) (c *Cache[string], s *storage, get func(keys ...string)) {
	s = &storage{version: "1"}
	c = New[string](items*(1024+overhead), s.fetch)
	return c, s, func(keys ...string) {
		for _, key := range keys {
			values, err := c.Get(t.Context(), pb.Reference{Key: key})
			require.NoError(t, err)
			require.Equal(t, kibibyte, values)
		}
	}
}

func TestTheLeastRecentlyUsedCopyGoesAndAChangedOneIsFetchedAgain(t *testing.T) {
	_, s, get := newCache(t, 2)
	get("a", "b", "a", "c", "a", "b")
	s.version = "2"
	get("b", "b")
	assert.Equal(t, []string{"a", "b", "c", "b", "b"}, s.sent)
}

func TestAKeptResultIsNeverEvictedWhileItHasAnOwner(t *testing.T) {
	c, s, get := newCache(t, 1)
	key := c.Keep("owner", kibibyte, false)
	assert.Empty(t, c.Keep("owner", kibibyte, false), "there is no room")
	get("other", key)
	c.Disown("owner")
	assert.Contains(t, c.Kept(), key, "a drain would still save it")
	get(key, "other", key)
	assert.Equal(t, []string{"other", "other", key}, s.sent)
	c.Drop(key)
	assert.Zero(t, c.Sweep())
}

func TestAResultBetweenStepsExpiresWhereItHasNoOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		maker, _, _ := newCache(t, 2)
		user, _, get := newCache(t, 2)
		interim, final := maker.Keep("owner", kibibyte, true), maker.Keep("owner", kibibyte, false)
		get(interim)
		time.Sleep(time.Hour)
		assert.Zero(t, user.Sweep())

		maker.Disown("owner")
		_, err := maker.Held(interim)
		require.NoError(t, err, "its owner may connect again")
		time.Sleep(interimLife + time.Second)
		maker.Sweep()
		assert.Equal(t, map[string][]*pb.Value{final: kibibyte}, maker.Kept())
	})
}
