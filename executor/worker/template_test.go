package worker

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/host/reaper"
)

// startTemplate returns a spec whose process is forked, and the function that kills its template.
func startTemplate(t *testing.T, children *reaper.Reaper) (_ Spec, kill func()) {
	spec, _ := newSpec(t)
	template, err := StartTemplate(children, spec)
	require.NoError(t, err)
	t.Cleanup(template.Close)
	require.NoError(t, template.AwaitImports(t.Context()))
	require.True(t, template.Forks())
	spec.Template = template
	return spec, func() {
		template.Kill()
		<-template.Done()
	}
}

func TestAForkLoadsThoughItsTemplateDiesMeanwhile(t *testing.T) {
	children := newReaper(t)
	spec, kill := startTemplate(t, children)
	spec.Isolate = func(int) error {
		kill()
		return children.KillOrphans(t.Context())
	}
	load(t, children, spec)
}

func TestTheForkThatADeadTemplateKeptReadyIsNotUsed(t *testing.T) {
	children := newReaper(t)
	spec, kill := startTemplate(t, children)
	require.Eventually(t, func() bool {
		all, _ := procfs.AllProcs()
		return slices.ContainsFunc(all, func(p procfs.Proc) bool {
			stat, _ := p.Stat()
			folder, _ := p.Cwd()
			return folder == spec.Command.Dir && stat.PPID == os.Getpid() && p.PID != spec.Template.Pid()
		})
	}, time.Minute, time.Millisecond)
	kill()
	_, err := Start(children, spec)
	require.ErrorContains(t, err, "the template has exited")
}
