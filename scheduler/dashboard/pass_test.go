package dashboard

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPass(t *testing.T) {
	expires := time.Unix(1_800_000_000, 0)
	pass, before := NewPass("secret", expires), expires.Add(-time.Second)
	_, signature, _ := strings.Cut(pass, ".")
	for _, test := range []struct {
		name, token, pass string
		now               time.Time
		want              bool
	}{
		{"is good until it expires", "secret", pass, before, true},
		{"is no good from then on", "secret", pass, expires, false},
		{"is no good in another cluster", "other", pass, before, false},
		{"cannot be extended", "secret", "1900000000." + signature, before, false},
		{"has one spelling", "secret", "+" + pass, before, false},
		{"needs its signature", "secret", "1800000000.", before, false},
		{"is not the token", "secret", "secret", before, false},
		{"is not empty", "secret", "", before, false},
	} {
		t.Run(test.name, func(t *testing.T) { assert.Equal(t, test.want, IsPass(test.token, test.pass, test.now)) })
	}
}

// Of all the texts that claim the time of a pass, or bear its signature, only the pass itself is admitted.
func FuzzPass(f *testing.F) {
	expires := time.Unix(1_800_000_000, 0)
	pass := NewPass("secret", expires)
	_, signature, _ := strings.Cut(pass, ".")
	for _, seed := range []string{pass, "0" + pass, pass + "=", strconv.Itoa(1<<63-1) + "." + signature, "."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		require.Equal(t, text == pass, IsPass("secret", text, expires.Add(-time.Second)))
		require.False(t, IsPass("other", text, time.Time{}))
	})
}
