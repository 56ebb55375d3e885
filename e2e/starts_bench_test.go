package e2e

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// quiet waits for a function to fall to some replicas, and then for what the executor does after an
// unpin. Both sides of a comparison begin with it, so that neither shares its CPUs with the other's remains.
func (c *cluster) quiet(function string, replicas int) {
	c.awaitReplicas(function, replicas)
	time.Sleep(200 * time.Millisecond)
}

func timePython(t testing.TB, program string) time.Duration {
	began := time.Now()
	err := exec.CommandContext(t.Context(), systemPython, "-c", program).Run()
	took := time.Since(began)
	require.NoError(t, err)
	return took
}

// BenchmarkRatioWake compares a call of a function that has no replica with a Python that does nothing.
func BenchmarkRatioWake(b *testing.B) {
	const source = "import os\ndef where(n): return n, os.getpid()"
	c := upViaScheduler(b)
	c.hotpin("deploy", c.source(source)+":where", "--python", systemPython, "--idle-timeout=100ms")
	var workers []int
	compare(b, 2, func() time.Duration {
		c.quiet("where", 0)
		began := time.Now()
		answer := call[[2]int](c, "where", len(workers))
		took := time.Since(began)
		require.Equal(b, len(workers), answer[0])
		require.NotContains(b, workers, answer[1], "a new worker must answer")
		workers = append(workers, answer[1])
		return took
	}, func() time.Duration {
		c.quiet("where", 0)
		return timePython(b, "pass")
	})
}

// BenchmarkRatioReplica compares the start of a second replica of a function that imports NumPy, from
// the monitor's pin to its ack, with a Python that only imports it.
func BenchmarkRatioReplica(b *testing.B) {
	const source = `import os, time, numpy
def total(gate=None):
    if gate:
        with open(gate + ".started", "w") as note:
            note.write(str(os.getpid()))
        while not os.path.exists(gate):
            time.sleep(0.02)
    return int(numpy.arange(10).sum()), os.getpid()`
	readyIn := regexp.MustCompile(`ready in ([^)]+)\)$`)
	c := upViaScheduler(b)
	c.hotpin("deploy", c.source(source)+":total", "--python", systemPython, "--min-replicas=1", "--max-replicas=2", "--idle-timeout=100ms")
	compare(b, 0.1, func() time.Duration {
		c.quiet("total", 1)
		g, earlier := c.gate(), len(c.events("pin"))
		blocker := c.background(c.Client, "total", g)
		c.awaitStarted(g, 1)
		second := call[[2]int](c, "total")
		c.open(g)
		answer, err := blocker()
		require.NoError(b, err)
		var first [2]int
		require.NoError(b, json.Unmarshal([]byte(answer), &first))
		require.Equal(b, []int{45, 45}, []int{first[0], second[0]})
		require.NotEqual(b, first[1], second[1], "a second worker must answer")

		c.await("the pin's event", func() bool { return len(c.events("pin")) > earlier })
		reason := c.events("pin")[earlier].Reason
		require.Regexp(b, readyIn, reason)
		took, err := time.ParseDuration(readyIn.FindStringSubmatch(reason)[1])
		require.NoError(b, err)
		return took
	}, func() time.Duration {
		c.quiet("total", 1)
		return timePython(b, "import numpy")
	})
}
