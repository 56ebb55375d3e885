package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// origin is what the function of deployWithLibrary returns.
type origin struct {
	Pid, Importer, Module int
	Random                []float64
}

// deployWithLibrary deploys "f", whose every call has a new replica. It imports a library of the given source, from outside its bundle.
// The library learns who imported it from /proc, since a call of os.getpid would keep it from being forked.
func (c *cluster) deployWithLibrary(library, before string) {
	site := c.t.TempDir()
	require.NoError(c.t, os.WriteFile(filepath.Join(site, "library.py"), []byte("import os\nIMPORTER = int(os.readlink('/proc/self'))\n"+library), 0o600))
	file := c.source(`"""A docstring."""
import os, random, sys
%s
import library
MODULE = os.getpid()
def f():
    return {"pid": os.getpid(), "importer": library.IMPORTER, "module": MODULE,
            "random": [random.random(), sys.modules.get("numpy.random", random).random()]}
`, before)
	c.hotpin("deploy", file+":f", "--max-calls=1", "--max-replicas=1", "--env=PYTHONPATH="+site)
}

func TestTemplates(t *testing.T) {
	c := start(t)
	c.subtest("replicas are forked from a template that did the imports", replicasAreForked)
	c.subtest("replicas are spawned where a fork is not safe", unsafeForksAreAvoided)
	c.subtest("each replica keeps the seeds that a library set", seedsAreKept)
	c.subtest("a library that fails to import is reported", failedImportIsReported)
	c.subtest("a replaced template ends", replacedTemplateEnds)
	c.subtest("a forked replica's daemon ends with it", daemonEndsWithItsFork)
}

func replicasAreForked(t *testing.T, c *cluster) {
	c.deployWithLibrary("import logging, multiprocessing.synchronize, numpy.random, secrets, tempfile\ntempfile.gettempdir()", "")

	first, second := call[origin](c, "f"), call[origin](c, "f")

	assert.NotEqual(t, first.Pid, second.Pid)
	assert.Equal(t, first.Importer, second.Importer)
	assert.Equal(t, second.Pid, second.Module, "the function's own code runs in each replica")
	for i := range first.Random {
		assert.NotEqual(t, first.Random[i], second.Random[i])
	}

	c.signal(uint32(first.Importer), syscall.SIGKILL)
	c.await("a new template", func() bool {
		next := call[origin](c, "f")
		return next.Importer != first.Importer && next.Importer != next.Pid
	})
}

func unsafeForksAreAvoided(t *testing.T, c *cluster) {
	for name, row := range map[string]struct{ library, before string }{
		"a thread":           {library: "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()"},
		"a class that acts":  {library: "assert os.environ['MODE']", before: "class Settings: os.environ['MODE'] = 'set'"},
		"a change of folder": {library: "os.chdir('/')"},
		"a statement before": {library: "assert os.environ['MODE']", before: "os.environ['MODE'] = 'set'"},
	} {
		c.deployWithLibrary(row.library, row.before)
		for range 2 {
			replica := call[origin](c, "f")
			assert.Equal(t, replica.Pid, replica.Importer, name)
		}
	}
	assert.Contains(t, c.hotpin("logs", "f"), "Each replica will do its own imports, since importing library started a thread")
}

func seedsAreKept(t *testing.T, c *cluster) {
	c.deployWithLibrary("import random, numpy.random\nrandom.seed(0)\nnumpy.random.seed(0)", "")

	for range 2 {
		assert.Equal(t, []float64{0.8444218515250481, 0.5488135039273248}, call[origin](c, "f").Random)
	}
}

func failedImportIsReported(t *testing.T, c *cluster) {
	assert.Contains(t, c.refused("deploy", c.source("import no_such_library\ndef f(): pass\n")+":f"), "No module named 'no_such_library'")
}

func replacedTemplateEnds(_ *testing.T, c *cluster) {
	c.deployWithLibrary("", "")
	old := call[origin](c, "f").Importer

	c.deployWithLibrary("", "")

	c.await(fmt.Sprintf("the end of process %d", old), func() bool { return !alive(old) })
}

func daemonEndsWithItsFork(_ *testing.T, c *cluster) {
	c.hotpin("deploy", c.source(`import os, time
def spawn():
    told, tell = os.pipe()
    if not os.fork():
        os.setsid()
        if daemon := os.fork():
            os.write(tell, b"%%d" %% daemon)
        else:
            time.sleep(600)
        os._exit(0)
    return int(os.read(told, 16))
`)+":spawn", "--max-calls=1")

	daemon := call[int](c, "spawn")

	c.await("the daemon's end", func() bool { return !alive(daemon) })
}
