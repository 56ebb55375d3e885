package e2e

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func (c *cluster) awaitStored(key string) string {
	c.t.Helper()
	var stored client.Result
	c.await("a value under "+key, func() bool {
		stored, _ = c.Store().Get(c.ctx, key)
		return stored.Data != nil
	})
	return string(stored.Data)
}

func TestAGoProgramIsAFunction(t *testing.T) {
	c := start(t)
	program := filepath.Join(t.TempDir(), "program")
	require.NoError(t, exec.Command("go", "build", "-race", "-o", program, "./testdata/program").Run())
	deploy := func(symbol string, flags ...string) {
		c.hotpin(append([]string{"deploy", program + ":" + symbol, "--env=GORACE=halt_on_error=1 atexit_sleep_ms=0"}, flags...)...)
	}

	for _, concurrency := range []string{"1", "8"} {
		deploy("echo", "--concurrency", concurrency)
		c.mapNumbers(c.Client, "echo", 2000)
		large := strings.Repeat("x", 1<<20)
		assert.Equal(t, large, call[string](c, "echo", large))
		_, err := c.Call(c.ctx, "echo", "panic")
		require.ErrorContains(t, err, "echo raised panic: as asked")
		require.ErrorContains(t, err, "program/main.go")
		assert.Contains(t, c.post("echo", "application/json", `"reject"`).body, `"status":422,"detail":"as asked"`)
		_, err = c.Call(c.ctx, "echo", 1, 2)
		require.ErrorIs(t, err, pb.ErrInvalid)
	}

	deploy("obey", "--min-replicas=2", "--max-replicas=2", "--retries=1")
	c.subtestsOfSeries()
	deploy("relay", "--max-replicas=1")
	c.await("a nested call on a lease", func() bool { return call[string](c, "relay", order{Do: "path"}) == "lease" })

	deploy("sizes", "--batch-size=3", "--batch-wait=1m", "--max-replicas=1")
	var outcomes []string
	for result, err := range c.Map(c.ctx, "sizes", slices.Values([]any{1, "two", 3})) {
		if err != nil {
			result.Data = []byte(pb.AsError(err).Code.Word())
		}
		outcomes = append(outcomes, string(result.Data))
	}
	assert.Equal(t, []string{"2", "invalid", "6"}, outcomes)

	deploy("count", "--max-replicas=1")
	deploy("nested")
	for _, err := range c.Stream(c.ctx, client.Request{Function: "count"}, 1<<40) {
		require.NoError(t, err)
		break // Leaving must stop the generator, or its one replica would never be free.
	}
	assert.Equal(t, []int{0, 1, 2}, call[[]int](c, "count", 3))
	assert.Equal(t, 4950, call[int](c, "nested", "sum", 100))
	assert.Equal(t, "4950", c.awaitStored("sum"))

	deploy("large", "--max-replicas=1")
	small, large := bytes.Repeat([]byte{1}, 64<<10), bytes.Repeat([]byte{5}, 2<<20)
	stored, err := c.Store().Put(c.ctx, small, 0)
	require.NoError(t, err)
	var kept []byte
	for _, arg := range []any{stored, large, stored, large} {
		data, ok := arg.([]byte)
		if !ok {
			data = small
		}
		kept = slices.Concat(kept, []byte{data[0] + 1}, data[1:])
		require.True(t, bytes.Equal(kept, call[[]byte](c, "large", arg)), "what it was given stays as it left it, and reaches no other call")
	}

	deploy("wait")
	_, err = c.Do(c.ctx, client.Request{Function: "wait", Timeout: time.Second}, "had a deadline")
	require.ErrorIs(t, err, pb.ErrTimedOut)
	assert.Equal(t, "true", c.awaitStored("had a deadline"))

	deploy("mortal", "--init=[7]", "--max-replicas=1")
	first := call[int](c, "mortal")
	assert.Equal(t, "[7]", c.awaitStored("farewell"))
	assert.Contains(t, c.hotpin("events"), "failed its health check: error: worn out")
	assert.NotEqual(t, first, call[int](c, "mortal"))

	assert.Contains(t, c.refused("deploy", program+":absent"), `no function "absent"`)
	assert.Contains(t, c.refused("deploy", program+":echo", "--batch-size=2"), "make it with worker.Batch")
	assert.Contains(t, c.refused("deploy", "/bin/true"), "must speak the worker protocol")
	said, _ := exec.Command(program).CombinedOutput()
	assert.Contains(t, string(said), "run it with `hotpin deploy")
}
