//go:build chaos

package chaos

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// allowedGrowth is how much a member's figure may rise from the third quarter of a soak to the last. The first half is
// for bounded histories to fill. Each is compared at its lowest, since replicas, garbage and scrapes come and go.
var allowedGrowth = map[string]struct{ ratio, slack float64 }{
	"process_resident_memory_bytes": {1.05, 2 << 20},
	"go_goroutines":                 {1, 10},
	"process_open_fds":              {1, 12},
}

// The load is that of chaos: it redeploys every second, and its bursts and short idle timeouts keep replicas coming and going.
func TestSoak(t *testing.T) {
	l := startLoad(startCluster(t))
	l.startJobs()
	var lowest [4]map[string]readings
	for quarter := range lowest {
		lowest[quarter] = map[string]readings{}
		for end := time.Now().Add(*soak / 4); time.Now().Before(end); time.Sleep(2 * time.Second) {
			all, err := l.scrape(t.Context())
			require.NoError(t, err)
			for name := range allowedGrowth {
				for member, earlier := range lowest[quarter][name] {
					all[name][member] = min(earlier, all[name][member])
				}
				lowest[quarter][name] = all[name]
			}
		}
	}
	events, err := l.admin.Events(t.Context())
	require.NoError(t, err)
	kinds := map[string]int{}
	for _, e := range events {
		kinds[e.Kind]++
	}
	t.Logf("%d calls in %s, and the events %v", l.count(), *soak, kinds)
	assert.Zero(t, kinds["departure"], "a member that restarts starts afresh")

	for _, name := range slices.Sorted(maps.Keys(allowedGrowth)) {
		for _, member := range slices.Sorted(maps.Keys(lowest[0][name])) {
			of := func(quarter int) float64 { return lowest[quarter][name][member] }
			t.Logf("%s of %s: %.0f %.0f %.0f %.0f", name, member, of(0), of(1), of(2), of(3))
			assert.LessOrEqual(t, of(3), of(2)*allowedGrowth[name].ratio+allowedGrowth[name].slack, "%s of %s", name, member)
		}
	}
	l.audit(waitTimeout)
	assert.Empty(t, l.describeViolations())
}
