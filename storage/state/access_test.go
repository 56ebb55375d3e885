package state

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func accessKey(name, secret string) *pb.AccessKey {
	return &pb.AccessKey{Name: name, Sha256: pb.HashAccessKey(secret), Allow: []string{"f"}}
}

func (s fixture) accessKeys(known string) *pb.AccessKeyList {
	list, err := s.AccessKeys(s.t.Context(), &pb.ListAccessKeys{KnownRevision: known})
	require.NoError(s.t, err)
	return list
}

func TestARevokedKeyStaysRevoked(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		ctx, first, second := t.Context(), accessKey("shop", "first"), accessKey("shop", "second")
		require.NoError(t, s.CreateAccessKey(ctx, first))
		require.NoError(t, s.CreateAccessKey(ctx, first), "a repeat")
		require.ErrorIs(t, s.CreateAccessKey(ctx, second), pb.ErrConflict)
		revision, backup := s.accessKeys("").Revision, s.export()
		assert.True(t, s.accessKeys(revision).Unchanged)
		assertSame(t, first, s.restoredOn(newMachine()).accessKeys("").Keys[0])

		require.NoError(t, s.RevokeAccessKey(ctx, &pb.Sending{Request: 1}, "shop"))
		require.NoError(t, s.RevokeAccessKey(ctx, &pb.Sending{Request: 1, Repeat: true}, "shop"))
		require.ErrorIs(t, s.RevokeAccessKey(ctx, &pb.Sending{Request: 2}, "shop"), pb.ErrNotFound)
		require.ErrorIs(t, s.CreateAccessKey(ctx, first), pb.ErrConflict, "a late repeat")
		for _, part := range backup {
			s.importFrom(s, part)
		}
		assert.False(t, s.accessKeys(revision).Unchanged)
		assert.Empty(t, s.accessKeys(revision).Keys)

		require.NoError(t, s.CreateAccessKey(ctx, second))
		require.NoError(t, s.RevokeAccessKey(ctx, &pb.Sending{Request: 1}, "shop"))
		assert.Len(t, s.accessKeys("").Keys, 1, "a late copy of a revocation spares the next key of that name")
	})
}

func TestADamagedKeyIsNamedAndAdmitsNobody(t *testing.T) {
	s := open(t, newFile(t))
	require.NoError(t, s.CreateAccessKey(t.Context(), accessKey("shop", "secret")))
	s.overwrite(accessKeys+"shop", []byte("damaged"))
	assert.Empty(t, s.accessKeys("").Keys)
	assert.Contains(t, s.check(), describeDamage(accessKeys+"shop"))
	require.NoError(t, s.RevokeAccessKey(t.Context(), nil, "shop"))
	assert.Empty(t, s.check())
}

func TestAKeyHasJobsOfItsOwn(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		ours, theirs, tokens := s.submit(&pb.Submit{Key: "k", Owner: "us"}, "1"), s.submit(&pb.Submit{Key: "k", Owner: "them"}, "2"), s.submit(&pb.Submit{Key: "k"}, "3")
		assert.Equal(t, ours, s.submit(&pb.Submit{Key: "k", Owner: "us"}, "1"))
		_, err := s.Jobs.Submit(t.Context(), nil, &pb.Submit{Function: "us/f", Key: "k"}, nil)
		require.ErrorIs(t, err, pb.ErrNotFound, "no name reaches into a key's jobs")

		s.claim(1, 0, ended(s.claim(1, 1).Jobs, raised)...)
		for _, s := range []fixture{s, s.restoredOn(newMachine())} {
			for id, want := range map[string]error{ours: nil, theirs: pb.ErrNotFound, tokens: pb.ErrNotFound} {
				_, err := s.Jobs.Result(t.Context(), &pb.GetResult{Id: id, Owner: "us"})
				require.ErrorIs(t, err, want)
				_, err = s.Jobs.Cancel(t.Context(), nil, &pb.CancelSubmitted{Id: id, Owner: "us"})
				require.ErrorIs(t, err, want)
			}
			assert.Equal(t, pb.JobWaiting, s.job(theirs).State)
		}
	})
}
