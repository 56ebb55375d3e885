package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPace(t *testing.T) {
	for _, row := range []struct {
		name        string
		plan, apart time.Duration // What each takes, and how soon after it the next is wanted.
		plans       int
		lastWait    time.Duration
	}{
		{name: "quick plans never wait", plan: 50 * time.Microsecond, apart: time.Millisecond, plans: 10_000},
		{name: "a few slow ones after a quiet time do not wait", plan: 10 * time.Millisecond, plans: 3},
		{name: "slow ones get a quarter of the time", plan: 20 * time.Millisecond, plans: 100, lastWait: 60 * time.Millisecond},
		{name: "a freeze does not put deadlines off", plan: time.Minute, plans: 1, lastWait: maxStepInterval},
	} {
		t.Run(row.name, func(t *testing.T) {
			var p pacer
			var wait time.Duration
			now := time.Now()
			for range row.plans {
				p.planned(now, now.Add(row.plan))
				now = now.Add(row.plan + row.apart)
				wait = max(0, p.wait(now))
				now = now.Add(wait)
			}
			assert.Equal(t, row.lastWait, wait)
		})
	}
}
