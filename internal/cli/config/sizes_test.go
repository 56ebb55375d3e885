package config

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestSizesFollowTheMachineUnlessTheyAreSet(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for _, row := range []struct {
		name   string
		tier   pb.Tier
		flags  string
		memory int64
		want   Sizes
	}{
		{"a large executor", pb.Executor, "", 16 * gib, Sizes{8 * gib, 256 * mib, 4 * gib}},
		{"a small executor", pb.Executor, "", 256 * mib, Sizes{256 * mib, 256 * mib, 64 * mib}},
		{"an executor that shares its machine", pb.Executor, "--memory 4GiB", 16 * gib, Sizes{8 * gib, 256 * mib, gib}},
		{"a small scheduler passes any handle on", pb.Scheduler, "", 256 * mib, Sizes{1024 * gib, 256 * mib, 0}},
		{"a scheduler's setting", pb.Scheduler, "--max-payload 1MiB", gib, Sizes{mib, mib, 0}},
		{"an executor's settings", pb.Executor, "--max-payload 5GiB --object-cache 0", gib, Sizes{5 * gib, 5 * gib, 0}},
	} {
		m := NewMember(row.tier)
		require.NoError(t, m.Flags.Parse(strings.Fields(row.flags)))
		assert.Equal(t, row.want, m.Sizes(row.memory), row.name)
	}
}
