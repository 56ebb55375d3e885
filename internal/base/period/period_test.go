package period

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseReadsWhatPeopleType(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30m": 30 * time.Minute, "1.5h": 90 * time.Minute, "-1s": -time.Second, "7d": 7 * day, "1d12h": 36 * time.Hour, "2w": 14 * day,
	} {
		got, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "12", "yesterday", "999999999d"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

func TestBriefKeepsOneUnit(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-time.Minute: "0s", 119 * time.Second: "119s", 140 * time.Second: "2m", 47 * time.Hour: "47h", 7*day - time.Second: "7d",
	} {
		assert.Equal(t, want, Brief(d))
	}
}
