package lease

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestABrokenLeaseIsRenewedUnlessItHasLapsed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	l, err := Take(path)
	require.NoError(t, err)
	defer l.Close()

	require.ErrorIs(t, writeAtOnce(path), unix.EAGAIN)
	assert.True(t, l.Broken())
	require.NoError(t, l.Renew())
	assert.False(t, l.Broken())

	require.NoError(t, l.set(unix.F_UNLCK)) // The kernel does this if the holder is frozen for too long.
	require.NoError(t, writeAtOnce(path))
	assert.ErrorIs(t, l.Renew(), ErrLapsed)
}

func writeAtOnce(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString("new")
	return err
}
