package backoff

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheDelayDoublesUpToItsMaximum(t *testing.T) {
	e := Exponential{Min: time.Second, Max: 5 * time.Second}
	for attempt, seconds := range map[int]time.Duration{0: 1, 1: 2, 2: 4, 3: 5, 40: 5, math.MaxInt: 5} {
		assert.Equal(t, seconds*time.Second, e.Delay(attempt), "attempt %d", attempt)
	}
}
