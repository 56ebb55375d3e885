package e2e

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func TestAccessKeys(t *testing.T) {
	c := start(t, "--schedulers=2")
	c.deploy("echo")
	c.deploy("fail")
	c.hotpin("deploy", c.source(generator)+":items", "--concurrency=2")
	create := func(name string, allow ...string) string {
		secret, err := c.AccessKeys().Create(c.ctx, name, allow...)
		require.NoError(t, err)
		return secret
	}
	printed, err := c.command("keys", "create", "shop", "--allow", "echo,fail,items").Output()
	require.NoError(t, err)
	shop, other := strings.TrimSuffix(string(printed), "\n"), create("other", "echo")

	c.subtest("the commands", checkKeyCommands)
	c.subtest("a key can call only its functions", func(t *testing.T, c *cluster) { checkKeyScope(t, c, shop, other) })
	c.subtest("a key has jobs of its own", func(t *testing.T, c *cluster) { checkKeyJobs(t, c, shop, other) })
	c.subtest("only a hash is stored", func(t *testing.T, c *cluster) { checkKeyIsNotStored(t, c, shop) })
	c.subtest("a revocation reaches every scheduler", func(t *testing.T, c *cluster) { checkRevocation(t, c, shop, other) })
}

func checkKeyCommands(t *testing.T, c *cluster) {
	assert.Regexp(t, `KEY +AGE +ALLOWS\nother +\S+ +echo\nshop +\S+ +echo, fail, items\n`, c.hotpin("keys", "list"))
	assert.Contains(t, c.hotpin("keys", "list", "--json"), `{"name":"other","allow":["echo"],"created":"2`)
	assert.Contains(t, c.hotpin("keys", "create", "typo", "--allow", "ecoh"), `Warning: no function "ecoh"; did you mean "echo"?`)
	assert.Contains(t, c.refused("keys", "create", "shop", "--allow", "echo"), "another key is named shop")
	assert.Contains(t, c.refused("keys", "create", "all", "--allow", "*"), `"*" is not a function's name`)
	assert.Contains(t, c.refused("keys", "create", "none"), "--allow")
	assert.Contains(t, c.refused("keys", "revoke", "none"), `no key is named "none"`)
}

func checkKeyScope(t *testing.T, c *cluster, shop, other string) {
	const asJSON, reference = "application/json", `{"key":"private"}`
	assert.JSONEq(t, reference, c.http(http.MethodPost, "/v1/call/echo", shop, asJSON, reference).body)
	assert.Equal(t, "\x80\x05K\x01.", c.http(http.MethodPost, "/v1/call/echo", shop, "application/python-pickle", "\x80\x05K\x01.").body)

	failed := c.http(http.MethodPost, "/v1/call/fail", shop, asJSON, `"private"`)
	assert.Equal(t, c.http(http.MethodPost, "/v1/call/fail", c.file.CallToken, asJSON, `"private"`).body, failed.body)
	assert.Equal(t, http.StatusInternalServerError, failed.status)
	assert.NotContains(t, failed.body, "private")
	assert.Equal(t, http.StatusForbidden, c.http(http.MethodPost, "/v1/call/fail", other, asJSON, "1").status)

	_, err := client.Connect(c.ctx, client.Config{Addresses: []string{c.Scheduler()}, Token: shop})
	require.ErrorIs(t, err, pb.ErrUnauthorized)
}

func checkKeyJobs(t *testing.T, c *cluster, shop, other string) {
	submit := func(key, body string) string {
		var job struct{ ID string }
		response := c.http(http.MethodPost, "/v1/submit/echo", key, "application/json", body, "Idempotency-Key", "order-1")
		require.Equal(t, http.StatusAccepted, response.status, response.body)
		require.NoError(t, json.Unmarshal([]byte(response.body), &job))
		return job.ID
	}
	ours := submit(shop, "1")
	assert.Equal(t, ours, submit(shop, "1"))
	for _, id := range []string{submit(other, "2"), submit(c.file.Token, "3")} {
		assert.Equal(t, http.StatusNotFound, c.http(http.MethodGet, "/v1/result/"+id+"?wait=1m", shop, "", "").status)
		assert.Equal(t, http.StatusNotFound, c.http(http.MethodPost, "/v1/cancel/"+id, shop, "", "").status)
	}
	for _, reader := range []string{shop, c.file.Token} {
		assert.Equal(t, "1", c.http(http.MethodGet, "/v1/result/"+ours+"?wait=1m", reader, "", "").body)
	}
	assert.Equal(t, http.StatusOK, c.http(http.MethodPost, "/v1/cancel/"+ours, shop, "", "").status)
}

func checkKeyIsNotStored(t *testing.T, c *cluster, secret string) {
	path := filepath.Join(t.TempDir(), "backup")
	assert.Contains(t, c.hotpin("backup", path), "3 keys")
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	require.NoError(t, err)
	backup, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	store, err := os.ReadFile(filepath.Join(c.home, "store.db"))
	require.NoError(t, err)
	for _, stored := range []string{string(backup), string(store)} {
		assert.Equal(t, []bool{true, false}, []bool{strings.Contains(stored, pb.HashAccessKey(secret)), strings.Contains(stored, secret)})
	}
}

// Package keyring tests, in virtual time, how soon this happens.
func checkRevocation(t *testing.T, c *cluster, shop, other string) {
	var streams []io.Reader
	for _, scheduler := range c.file.Schedulers {
		request, err := http.NewRequestWithContext(c.ctx, http.MethodPost, scheduler.HTTP+"/v1/call/items", strings.NewReader("endless"))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+shop)
		response, err := c.web.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		require.Equal(t, http.StatusOK, response.StatusCode)
		streams = append(streams, response.Body)
	}
	require.Len(t, streams, 2)

	c.hotpin("keys", "revoke", "shop")

	for i, stream := range streams {
		var last string
		for lines := bufio.NewScanner(stream); lines.Scan(); {
			last = cmp.Or(lines.Text(), last)
		}
		assert.Regexp(t, `"status":401.*revoked`, last)
		c.file.HTTP = c.file.Schedulers[i].HTTP
		assert.Equal(t, http.StatusUnauthorized, c.http(http.MethodPost, "/v1/call/echo", shop, "", "").status)
		assert.Equal(t, http.StatusOK, c.http(http.MethodPost, "/v1/call/echo", other, "", "").status)
	}
	c.awaitStored("closed b'endless'")
}
