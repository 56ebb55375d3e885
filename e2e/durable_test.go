package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/testkit"
)

func (c *cluster) submit(args ...string) (id string) {
	c.t.Helper()
	return strings.TrimSpace(c.hotpin(append([]string{"submit"}, args...)...))
}

// killEverything freezes the processes first, so that none can react to another's death.
func (c *cluster) killEverything() {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range c.processes() {
			_ = syscall.Kill(pid, signal) // A worker goes with its executor, and may have.
		}
	}
	c.await("every process to go", func() bool { return len(c.processes()) == 0 })
}

func TestDurableCallsSurviveTheKillOfEveryProcess(t *testing.T) {
	for _, engine := range []string{"bbolt", "Redis"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			c, restartStore := newCluster(t), func() {}
			if engine == "Redis" {
				redis := testkit.StartRedis(t)
				c.env, restartStore = []string{"HOTPIN_STORE=" + redis.URL()}, func() {
					redis.Kill()
					redis.Start()
				}
			}
			c.up()
			c.deploy("work", "--max-replicas=1")
			ended, g := c.submit("work", "--", "-1"), c.gate()
			c.hotpin("result", ended)
			running := c.submit("work", string(g))
			c.awaitStarted(g, 1)
			var waiting []string
			for n := range 50 {
				id, err := c.Submit(c.ctx, client.Submission{Function: "work"}, n)
				require.NoError(t, err)
				waiting = append(waiting, id)
			}

			c.killEverything()
			restartStore()
			c.open(g)
			c.up()
			assert.Equal(t, "-1\n", c.hotpin("result", ended))
			for n, id := range waiting {
				result, err := c.Result(c.ctx, id)
				require.NoError(t, err)
				assert.Equal(t, strconv.Itoa(n), string(result.Data))
			}
			assert.Equal(t, c.hotpin("result", running), g.started()[1]+"\n")
		})
	}
}

func TestASchedulersDepartureReleasesItsClaims(t *testing.T) {
	c := start(t)
	c.deploy("work", "--name=again")
	c.deploy("work", "--name=once", "--retries=0")
	g := c.gate()
	again, once := c.submit("again", string(g)), c.submit("once", string(g))
	c.awaitStarted(g, 2)
	c.signal(c.member("scheduler-1").Pid, syscall.SIGKILL)
	assert.Contains(t, c.refused("result", once), "once crashed on attempt 1 of 1 (retries is 0): scheduler-1 departed")
	c.awaitStarted(g, 3)
	c.open(g)
	c.hotpin("result", again)
	assert.Len(t, g.started(), 3)
}

func TestDownStoresWhatHasRunAndKeepsWhatHasNot(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("counted", "--retries=0", "--max-replicas=2")
	runs := filepath.Join(t.TempDir(), "runs")
	var ids, want []string
	for n := range 100 {
		id, err := c.Submit(c.ctx, client.Submission{Function: "counted"}, runs, n)
		require.NoError(t, err)
		ids, want = append(ids, id), append(want, strconv.Itoa(n))
	}
	c.hotpin("down")
	c.up()
	for _, id := range ids {
		_, err := c.Result(c.ctx, id)
		require.NoError(t, err)
	}
	ran, err := os.ReadFile(runs)
	require.NoError(t, err)
	assert.ElementsMatch(t, want, strings.Fields(string(ran)))
}

func TestABacklogOfDurableCallsGetsReplicas(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("nap")
	c.hotpin("call", "nap", "0.2") // It shows that the function is not CPU-bound.
	for range 5 {
		c.submit("nap", "600")
	}
	c.await("all five to run", func() bool { return c.function("nap").GetRunning() == 5 })
	// One that was let go just as its call reached it is draining, and not ready.
	c.await("no more replicas than that", func() bool { return len(c.function("nap").GetReplicas()) == 5 })
}

func TestDurableCallsOverHTTP(t *testing.T) {
	c := start(t)
	c.deploy("echo")
	c.deploy("fail")
	ask := func(method, path, body string, status int, header ...string) httpResponse {
		t.Helper()
		response := c.http(method, path, c.doors.CallToken, "application/json", body, header...)
		assert.Equal(t, status, response.status, response.body)
		return response
	}
	submit := func(path, body string, header ...string) (id string) {
		t.Helper()
		var call struct{ ID string }
		response := ask(http.MethodPost, "/v1/submit/"+path, body, http.StatusAccepted, header...)
		require.NoError(t, json.Unmarshal([]byte(response.body), &call))
		assert.Equal(t, "/v1/result/"+call.ID, response.header.Get("Location"))
		return call.ID
	}

	id := submit("echo", "[1]", "Idempotency-Key", "k")
	assert.Equal(t, "[1]", ask(http.MethodGet, "/v1/result/"+id+"?wait=1m", "", http.StatusOK).body)
	assert.Equal(t, id, submit("echo", "[1]", "Idempotency-Key", "k"))
	ask(http.MethodPost, "/v1/submit/echo", "[2]", http.StatusConflict, "Idempotency-Key", "k")

	raised := ask(http.MethodGet, "/v1/result/"+submit("fail", `"no"`)+"?wait=1m", "", http.StatusInternalServerError)
	assert.Contains(t, raised.body, "ValueError")
	assert.Equal(t, "ended", raised.header.Get("Hotpin-State"))

	id = submit("echo?delay=1h", "1")
	assert.Contains(t, ask(http.MethodGet, "/v1/result/"+id, "", http.StatusAccepted).body, `"state":"waiting"`)
	ask(http.MethodPost, "/v1/cancel/"+id, "", http.StatusOK)
	ask(http.MethodGet, "/v1/result/"+id, "", http.StatusGone)

	id = submit("echo?result_ttl=1ms", "1")
	c.await("the result to expire", func() bool {
		return c.http(http.MethodGet, "/v1/result/"+id, c.doors.Token, "", "").status == http.StatusNotFound
	})
	for _, query := range []string{"dealy=1h", "delay=soon", "delay=-1s", "result_ttl=0s", "delay=1h;result_ttl=1h"} {
		ask(http.MethodPost, "/v1/submit/echo?"+query, "", http.StatusBadRequest)
	}
	assert.Contains(t, ask(http.MethodPost, "/v1/submit/ecko", "", http.StatusNotFound).body, "did you mean")
}

func TestABackupMovesAClusterBetweenEngines(t *testing.T) {
	c := start(t)
	c.deploy("echo")
	c.deploy("echo", "--max-replicas=3")
	ended, waiting := c.submit("echo", "1"), c.submit("--delay=1h", "echo", "2")
	c.hotpin("result", ended)
	c.hotpin("kv", "set", "key", "4")
	file := filepath.Join(t.TempDir(), "state.hotpin")
	assert.Contains(t, c.hotpin("backup", file), "1 function, 2 jobs and 1 stored value")
	check := func(c *cluster) {
		assert.Equal(t, 3, call[int](c, "echo", 3))
		assert.EqualValues(t, 2, c.function("echo").Version)
		assert.Equal(t, "1\n", c.hotpin("result", ended))
		assert.Equal(t, "4\n", c.hotpin("kv", "get", "key"))
		assert.Contains(t, c.refused("result", waiting, "--timeout=0s"), "still waiting")
	}

	onRedis, redis := newCluster(t), testkit.StartRedis(t, "--appendonly", "no")
	assert.Contains(t, onRedis.up("--store="+redis.URL()), "set appendonly yes (it is no)")
	onRedis.hotpin("restore", file)
	check(onRedis)
	onRedis.hotpin("down")
	onRedis.hotpin("backup", file, "--store="+redis.URL())

	embedded := newCluster(t)
	embedded.hotpin("restore", file)
	embedded.up()
	check(embedded)
	embedded.hotpin("rollback", "echo")
	assert.Contains(t, embedded.refused("restore", file), "nothing was restored: echo is deployed")

	whole, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, whole[:len(whole)-4], 0o600))
	assert.Contains(t, c.refused("restore", file), "is not a whole file")
	assert.Contains(t, c.refused("backup", c.source("precious")), "is not a backup")
}
