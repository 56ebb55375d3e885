package dashboard

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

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
