package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

const modelSource = `
import sys

import hotpin

class Model:
    def __call__(self, n):
        return n + 1

    @hotpin.method
    def explain(self, n):
        return n + 10

    @hotpin.method
    def echo(self, n):
        return n

    @hotpin.method
    def count(self, n):
        yield from range(n)

    @hotpin.method
    def caller(self, _):
        return sys._getframe(1).f_globals["__name__"]
`

func (c *cluster) deployModel() { c.deployFixed("model", modelSource, "Model", 1) }

func TestMethods(t *testing.T) {
	c := start(t)
	c.deployModel()

	c.subtest("they share a lease, and take runs and the direct path", func(t *testing.T, c *cluster) {
		c.await("a leased call", func() bool {
			return slices.ContainsFunc(make([]int, 200), func(int) bool {
				require.Equal(t, []int{2, 11}, []int{call[int](c, "model", 1), call[int](c, "model/explain", 1)})
				return call[string](c, "model/caller", 0) == "hotpin._worker.leases"
			})
		})
		_, err := c.Call(c.ctx, "model/explian", 1)
		require.ErrorIs(t, err, pb.ErrNotFound)
		require.EqualError(t, err, `model has no method "explian"; did you mean "explain"?`)
		for result, err := range c.Map(c.ctx, "model/caller", endless(0)) {
			if require.NoError(t, err); string(result.Data) == `"hotpin._worker.runs"` {
				break
			}
		}
		c.goDirect(c.Client, "model/echo")
	})

	c.subtest("over HTTP", func(t *testing.T, c *cluster) {
		assert.JSONEq(t, "11", c.post("model/explain", "application/json", "1").body)
		assert.Contains(t, c.post("model/count", "application/json", "2").body, "data: 0\n\ndata: 1\n\n")
		for _, path := range []string{"/v1/call/model/nothing", "/v1/submit/model/nothing"} {
			refusal := c.http(http.MethodPost, path, c.file.Token, "", "")
			assert.Equal(t, http.StatusNotFound, refusal.status)
			assert.Contains(t, refusal.body, "its methods are caller, count, echo, explain")
		}
	})

	c.subtest("a key allows those of its functions", func(t *testing.T, c *cluster) {
		for allowed, want := range map[string]int{"model": http.StatusOK, "explain": http.StatusForbidden} {
			key, err := c.command("keys", "create", allowed, "--allow", allowed).Output()
			require.NoError(t, err)
			assert.Equal(t, want, c.http(http.MethodPost, "/v1/call/model/explain", strings.TrimSpace(string(key)), "application/json", "1").status)
		}
	})

	c.subtest("as jobs, each with its own keys", func(t *testing.T, c *cluster) {
		for target, want := range map[string]string{"model": "2", "model/explain": "11", "model/echo": "1"} {
			id, err := c.Submit(c.ctx, client.Submission{Function: target, Key: "same"}, 1)
			require.NoError(t, err)
			result, err := c.Result(c.ctx, id)
			require.NoError(t, err)
			assert.Equal(t, want, string(result.Data))
		}
		assert.Contains(t, c.hotpin("jobs", "model"), "model/explain")
	})

	c.subtest("as steps, which keep them deployed", func(t *testing.T, c *cluster) {
		_, err := c.Deploy(c.ctx, chain("chain", "model/explian"))
		require.ErrorContains(t, err, `did you mean "explain"?`)
		_, err = c.Deploy(c.ctx, chain("chain", "model/explain", "model/echo", "model/explain"))
		require.NoError(t, err)
		assert.Equal(t, 21, call[int](c, "chain", 1))
		assert.Contains(t, c.refused("delete", "model"), "model is a step of chain")
		assert.Contains(t, c.refused("deploy", c.source("def model(): pass")+":model"), "model/echo is a step of chain")
	})
}
