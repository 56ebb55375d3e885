package command

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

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
