package worker

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/host/reaper"
	"github.com/hotpin/hotpin/internal/testkit"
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

func TestATemplateDoesNotForkALibraryWhoseStateTheForksWouldShare(t *testing.T) {
	children := newReaper(t)
	for name, library := range map[string]string{
		"nothing":                "import numpy.random",
		"an open file":           "FILE = open(__file__)",
		"shared memory":          "import mmap\nMEMORY = mmap.mmap(-1, 4096)",
		"a generator":            "import random\nOWN = random.Random()",
		"a NumPy generator":      "import numpy.random\nOWN = numpy.random.default_rng()",
		"a generator's subclass": "import random\nclass Own(random.Random): pass\nOWN = Own()",
		"a bit generator":        "import numpy.random\nOWN = numpy.random.PCG64()",
		"a child process":        "import subprocess\nCHILD = subprocess.Popen(['sleep', '10'])",
		"an exit handler":        "import atexit\natexit.register(os.getpid)",
	} {
		spec, _ := newSpec(t)
		site := t.TempDir()
		testkit.WriteFiles(t, site, map[string]string{"library.py": "import os\n" + library})
		testkit.WriteFiles(t, spec.Command.Dir, map[string]string{"f.py": "import library"})
		spec.Command.Env = append(os.Environ(), "PYTHONPATH="+site, "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1")
		template, err := StartTemplate(children, spec)
		require.NoError(t, err)
		err = template.AwaitImports(t.Context())
		require.NoError(t, err, "%s: %s", name, template.output.flush())
		assert.Equal(t, name == "nothing", template.Forks(), name)
		template.Close()
		require.NoError(t, children.KillOrphans(t.Context()))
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
