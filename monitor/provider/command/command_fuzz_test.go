package command

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/monitor/provider"
)

func FuzzOutput(f *testing.F) {
	f.Add(`[{"name": "p-1", "cluster": "c", "pool": "p", "state": "ended", "detail": "saw the-secret"}, {"name": "x", "cluster": "other"}]`)
	f.Add(`[{"name": "p-0123456789"}, null]`)
	f.Add(`{"error": "no vCPUs for the-secret", "quota": true, "retry_after": 1e300}`)
	f.Add(fmt.Sprintf(`{"error": "%s!"}`, strings.Repeat("é", 200)))
	p := &Provider{Programs: Config{List: []string{"list"}}, Executor: provider.Executor{Token: "the-secret"}}
	f.Fuzz(func(t *testing.T, output string) {
		fitToShow := func(text string) {
			assert.True(t, utf8.ValidString(text), "%q", text)
			assert.NotContains(t, text, "\n")
			assert.NotContains(t, text, p.Executor.Token)
		}
		machines, _ := p.parseList([]byte(output), spec.Labels)
		for _, m := range machines {
			assert.Equal(t, spec.Labels, m.Labels)
			assert.NotEmpty(t, m.Name)
			assert.Contains(t, []provider.State{provider.Pending, provider.Running, provider.Ended}, m.State)
			fitToShow(m.Detail)
		}
		failure := p.failure("create", errors.New("exit status 1"), []byte(output), []byte(output))
		fitToShow(failure.Error())
		if throttled, ok := errors.AsType[*provider.Throttled](failure); ok {
			assert.GreaterOrEqual(t, throttled.RetryAfter.Seconds(), 0.0)
		}
	})
}
