package dashboard

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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
