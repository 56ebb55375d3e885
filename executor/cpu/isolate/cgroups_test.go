package isolate

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/internal/testkit"
)

func TestOutOfMemoryIsAKillAtTheCgroupsOwnLimit(t *testing.T) {
	dir := t.TempDir()
	for events, want := range map[string]bool{
		"max 9\noom 1\noom_kill 2\noom_group_kill 1": true,
		"max 9\noom 1\noom_kill 0":                   false,
		"max 0\noom 0\noom_kill 1":                   false,
		"oom":                                        false,
	} {
		testkit.WriteFiles(t, dir, map[string]string{"memory.events": events})
		assert.Equal(t, want, (&Cgroup{dir: cgroupDir(dir)}).OutOfMemory(), events)
	}
}
