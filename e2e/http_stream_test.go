package e2e

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const generator = `import itertools, hotpin
def items(endless):
    try:
        yield from itertools.count() if endless else ["a\nb", b"\xff"]
        raise ValueError("at the end")
    finally:
        hotpin.current().kv[f"closed {endless}"] = 1
`

func TestAStreamOverHTTPIsServerSentEvents(t *testing.T) {
	c := start(t)
	c.hotpin("deploy", c.source(generator)+":items")
	events := strings.Split(c.post("items", "application/json", "false").body, "\n\n")
	require.Len(t, events, 4)
	assert.Equal(t, []string{`data: "a\nb"`, "event: bytes\ndata: /w=="}, events[:2])
	assert.Regexp(t, `^event: error\ndata: \{.*"status":500.*at the end`, events[2])

	request, err := http.NewRequestWithContext(c.ctx, http.MethodPost, c.doors.HTTP+"/v1/call/items", strings.NewReader("x"))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+c.doors.CallToken)
	response, err := c.web.Do(request)
	require.NoError(t, err)
	first, err := bufio.NewReader(response.Body).ReadString('\n')
	assert.Equal(t, "data: 0\n", first, err)
	require.NoError(t, response.Body.Close())
	c.awaitStored("closed b'x'")
}

func TestTheStoreAndACallsSettingsOverHTTP(t *testing.T) {
	c := start(t)
	c.deploy("nap")
	kv := func(method, key, body string) httpResponse {
		return c.http(method, "/v1/kv/"+key, c.doors.Token, "application/json", body)
	}
	assert.Equal(t, http.StatusNoContent, kv(http.MethodPut, "a/b%20c", "[1]").status)
	assert.Equal(t, "[1]", c.awaitStored("a/b c"))
	assert.Equal(t, http.StatusNoContent, kv(http.MethodDelete, "a/b%20c", "").status)
	assert.Equal(t, http.StatusNotFound, kv(http.MethodGet, "a/b%20c", "").status)
	assert.Equal(t, http.StatusNoContent, kv(http.MethodPut, "brief?ttl=10ms", "1").status)
	c.await("the entry to expire", func() bool { return kv(http.MethodGet, "brief", "").status == http.StatusNotFound })

	assert.Equal(t, c.post("nap?store_as=pid&key=k", "application/json", "0").body, kv(http.MethodGet, "pid", "").body)
	assert.Equal(t, http.StatusGatewayTimeout, c.post("nap?timeout=100ms", "application/json", "600").status)
	assert.Contains(t, c.post("nap?timout=1s", "application/json", "0").body, "it takes key, store_as, timeout")
	for path, method := range map[string]string{"/v1/kv/pid": http.MethodPut, "/v1/call/nap?store_as=pid": http.MethodPost} {
		assert.Equal(t, http.StatusForbidden, c.http(method, path, c.doors.CallToken, "", "").status, path)
	}
}
