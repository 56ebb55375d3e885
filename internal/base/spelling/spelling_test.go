package spelling

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestClosest(t *testing.T) {
	known := []string{"up", "threads", "status", "logs", "lags"}
	for word, want := range map[string]string{"treads": "threads", "stauts": "status", "lugs": "lags", "x": "", "kv": "", "deploy": ""} {
		assert.Equal(t, want, Closest(word, known), word)
	}
}
