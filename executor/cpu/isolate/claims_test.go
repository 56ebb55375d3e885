package isolate

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"
)

func TestACPUIsClaimedOnce(t *testing.T) {
	path, all := filepath.Join(t.TempDir(), "claims"), cpuset.New(0, 1, 2, 3)
	a, err := OpenClaims(path)
	require.NoError(t, err)
	b, err := OpenClaims(path)
	require.NoError(t, err)
	defer b.Close()

	require.NoError(t, a.Claim(cpuset.New(1, 2)))
	require.NoError(t, a.Claim(cpuset.New(2, 3)))
	assert.Equal(t, "2-3", b.Others(all).String())
	require.ErrorContains(t, b.Claim(cpuset.New(0, 2)), "claim CPU 2")
	assert.True(t, a.Others(all).IsEmpty(), "a claim that fails takes nothing")
	a.Close()
	assert.True(t, b.Others(all).IsEmpty())
}
