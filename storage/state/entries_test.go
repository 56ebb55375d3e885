package state

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

func (s fixture) put(put *pb.Put) {
	require.NoError(s.t, s.Put(s.t.Context(), nil, put, []*pb.Value{{Codec: pb.Bytes, Data: []byte(put.Key)}}))
}

func TestKeysAreListedByPrefixInPagesWithoutObjects(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		var want []string
		for i := range records.PageSize + 1 {
			want = append(want, fmt.Sprintf("h*/%04d", i))
		}
		part := &pb.BackupPart{Format: format} // One write stores them all.
		for _, key := range append([]string{"g", "i", pb.NewObjectKey()}, append(want, "hé")...) {
			part.Entries = append(part.Entries, &pb.BackupEntry{Kind: &pb.BackupEntry_Entry{Entry: &pb.Entry{Key: key}}})
		}
		require.NoError(t, s.Import(t.Context(), part, false))
		first, err := s.ListKeys(t.Context(), &pb.ListKeys{Prefix: "h"})
		require.NoError(t, err)
		second, err := s.ListKeys(t.Context(), &pb.ListKeys{Prefix: "h", Cursor: first.Cursor})
		require.NoError(t, err)
		assert.Equal(t, append(want, "hé"), append(first.Keys, second.Keys...))
		assert.Empty(t, second.Cursor)
	})
}

func TestAnEntryIsRemovedWhenItExpiresUnlessItWasSetAgain(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		s = s.on(m)
		s.put(&pb.Put{Key: "renewed", Ttl: durationpb.New(time.Nanosecond)})
		s.put(&pb.Put{Key: "renewed"})
		s.put(&pb.Put{Key: "brief", Ttl: durationpb.New(time.Nanosecond)})
		m.pass(time.Second)
		s.runTasks()
		assert.Equal(t, []string{valueKeys + "renewed"}, s.keys(valueKeys))
		_, values, err := s.Get(t.Context(), &pb.Get{Key: "renewed"})
		require.NoError(t, err)
		assert.Equal(t, "renewed", string(values[0].Data))
	})
}

func TestNoAttemptTakesEffectAfterARepeatHas(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		send := func(token *pb.Sending, value string) string {
			require.NoError(t, s.Put(t.Context(), token, &pb.Put{Key: "key"}, []*pb.Value{{Codec: pb.Bytes, Data: []byte(value)}}))
			return s.value("key")
		}
		assert.Equal(t, "first", send(&pb.Sending{Request: 1, Repeat: true}, "first"))
		assert.Equal(t, "later", send(&pb.Sending{Request: 2}, "later"))
		assert.Equal(t, "later", send(&pb.Sending{Request: 1}, "first"))
		send(&pb.Sending{Repeat: true}, "unnumbered")
		assert.Equal(t, "another", send(&pb.Sending{}, "another"))

		var backedUp []string
		for _, part := range s.export() {
			for _, entry := range part.Entries {
				if entry.GetEntry() != nil {
					backedUp = append(backedUp, entry.GetEntry().Key)
				}
			}
		}
		assert.Equal(t, []string{"key"}, backedUp)
	})
}
