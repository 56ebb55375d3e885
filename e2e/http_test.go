package e2e

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

type httpResponse struct {
	status int
	header http.Header
	body   string
}

func (c *cluster) http(method, path, token, contentType, body string, header ...string) httpResponse {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.ctx, method, c.file.HTTP+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header.Set("Content-Type", contentType)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.web.Do(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return httpResponse{response.StatusCode, response.Header, string(text)}
}

func (c *cluster) post(function, contentType, body string) httpResponse {
	return c.http(http.MethodPost, "/v1/call/"+function, c.file.Token, contentType, body)
}

// TestHTTP checks the API in front of real functions. Package httpapi tests the handlers alone.
func TestHTTP(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	broken := c.gate()
	c.env = []string{"BREAK=" + string(broken)}
	c.up("--threads=16", "--max-payload=64KiB")
	c.deploy("echo")
	c.deploy("nap")

	c.subtest("calls", checkHTTPCalls)
	c.subtest("a failed call has the status of its cause", checkHTTPErrors)
	c.subtest("a stream is server-sent events", checkHTTPStream)
	c.subtest("the store and the settings of a call", checkHTTPStore)
	c.subtest("failed jobs are found and retried", checkFailedJobs)
	c.subtest("every socket needs the token", checkSocketsNeedTheToken)
	c.subtest("the call-only token learns only the type of an exception", func(t *testing.T, c *cluster) { checkRedaction(t, c, broken) })
	c.subtest("a password in a requirement is never shown", checkRequirementPassword)
	c.subtest("a holder that is no member is never dialled", checkUnknownHolder)
	c.subtest("the Go client keeps the options of a decorator", checkDecoratorOptions)
}

func checkHTTPCalls(t *testing.T, c *cluster) {
	for _, row := range []struct{ sentType, sent, gotType, got string }{
		{"application/json; charset=utf-8", `{"a": [1, "é"]}`, "application/json", `{"a":[1,"é"]}`},
		{"application/json", "\uFEFF7\r\n", "application/json", "7"},
		{"image/png", "\x89PNG\x00", "application/octet-stream", "\x89PNG\x00"},
		{"application/json", "", "application/json", "null"},
	} {
		response := c.post("echo", row.sentType, row.sent)
		assert.Equal(t, httpResponse{http.StatusOK, response.header, row.got}, response)
		assert.Equal(t, row.gotType, response.header.Get("Content-Type"))
	}
	assert.Contains(t, c.get("/metrics"), `hotpin_calls_total{function="echo",member="scheduler-1",outcome="ok"} 4`)
	assert.Contains(t, c.get("/v1/status"), `"functions":[{"name":"echo","version":1,"state":"ready","error":"","queued":0`)
}

func checkHTTPErrors(t *testing.T, c *cluster) {
	c.deploy("fail")
	c.deploy("die", "--retries=0")
	c.deploy("nap", "--name=hasty", "--timeout=50ms")
	c.refused("deploy", fixtures+":device", "--gpus=1")
	const asJSON = "application/json"
	for status, row := range map[int]struct {
		response httpResponse
		detail   string
	}{
		400: {c.post("fail", asJSON, "{oops"), "marked as JSON but is not"},
		404: {c.post("fial", asJSON, "1"), `did you mean "fail"?`},
		413: {c.post("fail", "", strings.Repeat("x", 65537)), "65,537 bytes, over the limit of 64 KiB"},
		500: {c.post("fail", asJSON, `"<b>"`), "fail raised ValueError: <b>"},
		502: {c.post("die", asJSON, "3"), "exited with code 3"},
		503: {c.post("device", asJSON, "1"), "nowhere to run"},
		504: {c.post("hasty", asJSON, "600"), "timeout of 50ms"},
	} {
		var problem struct {
			Title, Detail string
			Status        int
			Exception     struct{ Traceback string }
		}
		require.NoError(t, json.Unmarshal([]byte(row.response.body), &problem), row.response.body)
		assert.Equal(t, status, row.response.status)
		assert.Equal(t, "application/problem+json", row.response.header.Get("Content-Type"))
		assert.Equal(t, status, problem.Status)
		assert.Equal(t, http.StatusText(status), problem.Title)
		assert.Contains(t, problem.Detail, row.detail)
		assert.Equal(t, status == 500, problem.Exception.Traceback != "")
	}
}

func checkSocketsNeedTheToken(t *testing.T, c *cluster) {
	assert.Equal(t, http.StatusUnauthorized, c.http(http.MethodGet, "/v1/status", "wrong", "", "").status)
	for _, name := range tiers {
		_, err := client.Connect(c.ctx, client.Config{Addresses: []string{c.member(name).Address}, Token: "wrong"})
		require.ErrorIs(t, err, pb.ErrUnauthorized, name)
	}
	stranger := c.command("executor")
	stranger.Env = append(stranger.Env, "HOTPIN_TOKEN=wrong")
	said, err := stranger.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(said), "refused the token")
}

const generator = `import itertools, hotpin
def items(endless):
    try:
        yield from itertools.count() if endless else ["a\nb", b"\xff"]
        raise ValueError("at the end")
    finally:
        hotpin.current().kv[f"closed {endless}"] = 1
`

func checkHTTPStream(t *testing.T, c *cluster) {
	c.hotpin("deploy", c.source(generator)+":items")
	events := strings.Split(c.post("items", "application/json", "false").body, "\n\n")
	require.Len(t, events, 4)
	assert.Equal(t, []string{`data: "a\nb"`, "event: bytes\ndata: /w=="}, events[:2])
	assert.Regexp(t, `^event: error\ndata: \{.*"status":500.*at the end`, events[2])

	request, err := http.NewRequestWithContext(c.ctx, http.MethodPost, c.file.HTTP+"/v1/call/items", strings.NewReader("x"))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+c.file.CallToken)
	response, err := c.web.Do(request)
	require.NoError(t, err)
	first, err := bufio.NewReader(response.Body).ReadString('\n')
	assert.Equal(t, "data: 0\n", first, err)
	require.NoError(t, response.Body.Close())
	c.awaitStored("closed b'x'")
}

func checkHTTPStore(t *testing.T, c *cluster) {
	kv := func(method, key, body string) httpResponse {
		return c.http(method, "/v1/kv/"+key, c.file.Token, "application/json", body)
	}
	assert.Equal(t, http.StatusNoContent, kv(http.MethodPut, "a/b%20c", "[1]").status)
	assert.Equal(t, "[1]", c.awaitStored("a/b c"))
	assert.Equal(t, http.StatusNoContent, kv(http.MethodDelete, "a/b%20c", "").status)
	assert.Equal(t, http.StatusNotFound, kv(http.MethodGet, "a/b%20c", "").status)
	assert.Equal(t, http.StatusNoContent, kv(http.MethodPut, "s3://a//b", "2").status)
	assert.Equal(t, "2", c.awaitStored("s3://a//b"))
	assert.Equal(t, http.StatusNoContent, kv(http.MethodPut, "brief?ttl=10ms", "1").status)
	c.await("the entry to expire", func() bool { return kv(http.MethodGet, "brief", "").status == http.StatusNotFound })

	assert.Equal(t, c.post("nap?store_as=pid&key=k", "application/json", "0").body, kv(http.MethodGet, "pid", "").body)
	assert.Equal(t, http.StatusGatewayTimeout, c.post("nap?timeout=100ms", "application/json", "600").status)
}

func checkDecoratorOptions(t *testing.T, c *cluster) {
	file := c.source("import hotpin\n@hotpin.function(batch_size=8, retries=0, max_replicas=3)\ndef f(batch): return [n + 1 for n in batch]\n")

	deployed, err := c.Deploy(c.ctx, client.Deployment{File: file, Symbol: "f", Options: &pb.Options{MaxReplicas: 1}})

	require.NoError(t, err)
	options := deployed.Functions[0].Options
	assert.Equal(t, []int{8, 0, 1}, []int{int(options.BatchSize), options.RetriesOrDefault(), int(options.MaxReplicas)})
	assert.Equal(t, 6, call[int](c, "f", 5))
}
