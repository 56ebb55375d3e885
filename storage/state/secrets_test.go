package state

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/backup"
	pb "github.com/hotpin/hotpin/messages"
)

func (s fixture) putSecret(token *pb.Sending, value string, revision, replaces uint64) error {
	return s.Secrets.Put(s.t.Context(), 1, token, &pb.PutSecret{Secret: &pb.Secret{Name: "KEY", Value: value, Revision: revision}, Replaces: replaces})
}

func (s fixture) secretValues() (values []string) {
	secrets, err := s.Secrets.All(s.t.Context())
	require.NoError(s.t, err)
	for _, secret := range secrets {
		values = append(values, secret.Value)
	}
	return values
}

func TestALateWriteCannotBringBackASecret(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		before := s.takeLease(1, &pb.TakeLease{}).CatalogRevision
		repeat := &pb.Sending{Request: 1, Repeat: true}
		require.NoError(t, s.putSecret(repeat, "old", 1, 0))
		require.NoError(t, s.putSecret(repeat, "old", 1, 0))
		assert.NotEqual(t, before, s.takeLease(1, &pb.TakeLease{}).CatalogRevision)
		require.NoError(t, s.putSecret(nil, "new", 2, 1))
		require.ErrorContains(t, s.putSecret(nil, "old", 1, 0), "just been changed")
		require.ErrorContains(t, s.putSecret(&pb.Sending{Request: 1}, "old", 1, 2), "sent more than once")
		assert.Equal(t, []string{"new"}, s.secretValues())

		require.NoError(t, s.putSecret(nil, "", 0, 2))
		s.takeLease(2, &pb.TakeLease{VacatedEpoch: 1})
		require.ErrorContains(t, s.putSecret(nil, "deposed", 3, 0), "has been replaced")
		assert.Empty(t, s.secretValues())
	})
}

func TestSecretsAreInABackupOnlyIfAskedFor(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		require.NoError(t, s.putSecret(nil, "hunter2", 1, 0))
		for _, part := range s.export() {
			assert.NotContains(t, part.String(), "hunter2")
		}
		path, restored := filepath.Join(t.TempDir(), "backup"), open(t, newFile(t))
		contents, err := backup.WriteWithSecrets(t.Context(), s, path)
		require.NoError(t, err)
		assert.Equal(t, [][]string{{"KEY"}, {"f"}}, [][]string{contents.Secrets, contents.Functions})
		_, err = backup.Restore(t.Context(), restored, path)
		require.NoError(t, err)
		assert.Equal(t, []string{"hunter2"}, restored.secretValues())

		require.NoError(t, s.putSecret(nil, "rotated", 2, 1))
		_, err = backup.Restore(t.Context(), s, path)
		require.NoError(t, err)
		assert.Equal(t, []string{"rotated"}, s.secretValues())
	})
}

func TestADamagedSecretIsNamedAndCanBeSetAgain(t *testing.T) {
	s := open(t, newFile(t))
	require.NoError(t, s.putSecret(nil, "old", 1, 0))
	s.overwrite(secretKeys+"KEY", []byte("garbage"))
	assert.Equal(t, []string{"the secret KEY is damaged; set it again with `hotpin secret set KEY`"}, s.check())
	require.NoError(t, s.putSecret(nil, "new", 2, 1))
	assert.Empty(t, s.check())
}
