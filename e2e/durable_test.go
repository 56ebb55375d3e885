package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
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

func (c *cluster) signalAll(signal syscall.Signal) {
	for _, pid := range c.processes() {
		_ = syscall.Kill(pid, signal) // A worker may already have gone with its parent.
	}
}

// killEverything freezes the processes first, so that none can react to another's death.
func (c *cluster) killEverything() {
	c.signalAll(syscall.SIGSTOP)
	c.signalAll(syscall.SIGKILL)
	c.await("every process to go", func() bool { return len(c.processes()) == 0 })
}

func TestJobsOnBbolt(t *testing.T) {
	c := start(t)
	c.subtest("over HTTP", jobsOverHTTP)
	c.subtest("a scheduler's departure releases its claims", aDepartureReleasesClaims)
	c.subtest("a backlog gets replicas", aBacklogOfJobsGetsReplicas)
	c.subtest("they survive the kill of every process", func(_ *testing.T, c *cluster) { c.checkJobsSurviveAKill(func() {}) })
}

func TestJobsOnRedisSurviveTheKillOfEveryProcess(t *testing.T) {
	t.Parallel()
	c, redis := newCluster(t), testkit.StartRedis(t)
	c.env = []string{"HOTPIN_STORE=" + redis.URL()}
	c.up()
	c.checkJobsSurviveAKill(func() {
		redis.Kill()
		redis.Start()
	})
}

func (c *cluster) checkJobsSurviveAKill(restartStore func()) {
	c.deploy("work", "--max-replicas=1")
	ended := c.submit("work", "--", "-1")
	c.hotpin("result", ended)
	running, g := c.startJob("work")
	checkWaiting := c.submitNumbers(client.Submission{Function: "work"}, []int{0, 1, 2, 3, 4, 5, 6, 7}, nil)

	c.killEverything()
	restartStore()
	c.open(g)
	c.up()
	assert.Equal(c.t, "-1\n", c.hotpin("result", ended))
	checkWaiting()
	assert.Equal(c.t, c.hotpin("result", running), g.started()[1]+"\n")
}

func aDepartureReleasesClaims(t *testing.T, c *cluster) {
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

func aBacklogOfJobsGetsReplicas(t *testing.T, c *cluster) {
	c.deploy("nap")
	c.hotpin("call", "nap", "0.2") // It shows that the function is not CPU-bound.
	var ids []string
	for range 3 {
		ids = append(ids, c.submit("nap", "600"))
	}
	c.await("all three to run", func() bool { return c.function("nap").GetRunning() == 3 })
	// A replica that was unpinned just as its job reached it is draining, so awaitReplicas would not do.
	c.await("no more replicas than that", func() bool { return len(c.function("nap").GetReplicas()) == 3 })
	for _, id := range ids {
		_, err := c.Cancel(c.ctx, id)
		require.NoError(t, err)
	}
}

func jobsOverHTTP(t *testing.T, c *cluster) {
	c.deploy("echo")
	c.deploy("fail")
	ask := func(method, path, body string, status int, header ...string) httpResponse {
		t.Helper()
		response := c.http(method, path, c.file.CallToken, "application/json", body, header...)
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
		return c.http(http.MethodGet, "/v1/result/"+id, c.file.Token, "", "").status == http.StatusNotFound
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
