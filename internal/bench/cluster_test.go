package bench

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUsagePassesOverAProcessThatHasExited(t *testing.T) {
	gone := exec.CommandContext(t.Context(), "true")
	require.NoError(t, gone.Run())

	pss, cpu := usage([]int{gone.Process.Pid, os.Getpid()})

	assert.Positive(t, pss)
	assert.Positive(t, cpu[os.Getpid()])
}
