package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/monitor/provider"
)

var spec = provider.Spec{Labels: provider.Labels{Cluster: "c", Pool: "p"}, Name: "p-1"}

func scripted(t *testing.T, create, list string) *Provider {
	sh := func(script string) []string { return []string{"sh", "-c", script} }
	executor := provider.Executor{Monitors: []string{"curve://monitor:7470"}, Token: "the-secret"}
	return &Provider{Programs: Config{Create: sh(create), List: sh(list), Delete: sh("touch deleted"), Dir: t.TempDir()}, Executor: executor}
}

func TestRefusals(t *testing.T) {
	create := func(script string) error { return scripted(t, script, "echo []").Create(t.Context(), spec) }
	require.ErrorIs(t, create(`echo '{"error": "no vCPUs", "quota": true}'; exit 1`), provider.ErrQuota)
	require.ErrorIs(t, create(`echo '{"error": "no vCPUs", "quota": true}'`), provider.ErrQuota, "whatever its exit code")
	require.NotErrorIs(t, create(`echo quota exceeded >&2; exit 1`), provider.ErrQuota, "words do not make one")
	throttled, _ := errors.AsType[*provider.Throttled](create(`echo '{"retry_after": 2.5}'; exit 1`))
	require.NotNil(t, throttled)
	assert.Equal(t, 2500*time.Millisecond, throttled.RetryAfter)
	require.ErrorContains(t, create(`cat >&2; exit 3`), `"env":{"HOTPIN_TOKEN":"[$HOTPIN_TOKEN]"}`)

	ctx, cancel := context.WithCancelCause(t.Context())
	time.AfterFunc(50*time.Millisecond, func() { cancel(errors.New("out of time")) })
	require.ErrorContains(t, scripted(t, "sleep 600 & wait", "echo []").Create(ctx, spec), "out of time")
}

func TestAListingThatIsNotOneIsAnError(t *testing.T) {
	for script, want := range map[string]string{
		"true":                              "must print a JSON array",
		`echo '[{"name": "p-0123456789"}]'`: "without the `cluster` and `pool`",
		"echo null":                         "must print a JSON array",
		"echo NAME":                         `printed "NAME"`,
		`echo '[{"cluster": "c", "pool": "p", "name": "n", "state": "stopped"}]'`: "pending, running or ended",
	} {
		_, err := scripted(t, "", script).List(t.Context(), spec.Labels)
		assert.ErrorContains(t, err, want)
	}
}

func TestAMachineWithoutTheLabelsIsNeverDeleted(t *testing.T) {
	p := scripted(t, "", `echo '[{"name": "p-1"}, {"name": "p-1", "cluster": "other", "pool": "p"}]'`)
	require.NoError(t, p.Delete(t.Context(), spec.Labels, spec.Name))
	assert.NoFileExists(t, filepath.Join(p.Programs.Dir, "deleted"))
}

func TestArgumentsStayText(t *testing.T) {
	p := scripted(t, "", "echo []")
	p.Programs.Create = []string{"touch", "$(echo a); b"}
	require.NoError(t, p.Create(t.Context(), spec))
	made, err := os.ReadDir(p.Programs.Dir)
	require.NoError(t, err)
	assert.Equal(t, "$(echo a); b", made[0].Name())
}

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
