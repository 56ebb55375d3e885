package e2e

import (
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
	request, err := http.NewRequestWithContext(c.ctx, method, c.doors.HTTP+path, strings.NewReader(body))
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
	return c.http(http.MethodPost, "/v1/call/"+function, c.doors.Token, contentType, body)
}

func TestHTTPCalls(t *testing.T) {
	c := start(t)
	c.deploy("echo")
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

func TestHTTPErrorsAreProblemDocuments(t *testing.T) {
	c := start(t, "--max-payload=64KiB")
	c.deploy("fail")
	c.deploy("die")
	c.deploy("nap", "--timeout=50ms")
	c.refused("deploy", fixtures+":device", "--gpus=1")
	const asJSON = "application/json"
	for status, row := range map[int]struct {
		response httpResponse
		detail   string
	}{
		400: {c.post("fail", asJSON, "{oops"), "marked as JSON but is not"},
		401: {c.http(http.MethodPost, "/v1/call/fail", "", asJSON, "1"), "Authorization: Bearer"},
		404: {c.post("fial", asJSON, "1"), `did you mean "fail"?`},
		405: {c.http(http.MethodGet, "/v1/call/fail", c.doors.Token, "", ""), "takes POST"},
		413: {c.post("fail", "", strings.Repeat("x", 65537)), "65,537 bytes, over the limit of 64 KiB"},
		500: {c.post("fail", asJSON, `"<b>"`), "fail raised ValueError: <b>"},
		502: {c.post("die", asJSON, "3"), "exited with code 3"},
		503: {c.post("device", asJSON, "1"), "nowhere to run"},
		504: {c.post("nap", asJSON, "600"), "timeout of 50ms"},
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

func TestEverySocketAndRouteNeedsTheToken(t *testing.T) {
	c := start(t)
	for _, path := range []string{"/", "/v1/status", "/metrics", "/v1/call/f"} {
		for _, token := range []string{"", "wrong", c.doors.Token + "x"} {
			assert.Equal(t, http.StatusUnauthorized, c.http(http.MethodGet, path, token, "", "").status, path)
		}
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		assert.Equal(t, http.StatusOK, c.http(http.MethodGet, path, "", "", "").status, path)
	}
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
