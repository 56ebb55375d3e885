package e2e

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// chain is a DAG in which each function takes the result of the one before.
func chain(name string, functions ...string) client.Deployment {
	dag, input := &pb.Dag{}, &pb.Input{Source: &pb.Input_Argument{Argument: 1}}
	for i, function := range functions {
		step := &pb.Step{Name: string(rune('a' + i)), Function: function, Inputs: []*pb.Input{input}}
		dag.Steps, input = append(dag.Steps, step), &pb.Input{Source: &pb.Input_Step{Step: step.Name}}
	}
	return client.Deployment{Name: name, Dag: dag}
}

// It is not parallel, because its copies would starve the other tests' heartbeats.
func TestNoHopHasASmallerLimit(t *testing.T) {
	const limit = 65 << 20 // This is just over the largest size that the code or its libraries treat specially.
	c := newCluster(t)
	c.up("--max-payload=65MiB", "--executors=2", "--threads=1", "--heartbeat-timeout=1m")
	_, err := c.Deploy(c.ctx,
		client.Deployment{File: fixtures, Symbol: "echo", Options: &pb.Options{MaxReplicas: 1}},
		client.Deployment{File: c.source("def pad(b): return bytes(%d) if b == b'pad' else b", limit+1), Symbol: "pad", Options: &pb.Options{MaxReplicas: 1}},
		chain("edge", "pad", "echo"))
	require.NoError(t, err)

	random := make([]byte, limit+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	text := string(random)
	for _, size := range []int{64 << 10, 2 << 20, limit} {
		for _, function := range []string{"echo", "edge"} {
			assert.True(t, bytes.Equal(random[:size], call[[]byte](c, function, random[:size])), "%d bytes to %s", size, function)
		}
		intact := c.post("echo", "", text[:size]).body == text[:size] // assert.Equal would print both.
		assert.True(t, intact, "%d bytes over HTTP", size)
	}

	const tooLarge = "is 68,157,441 bytes, over the limit of 65 MiB"
	_, err = c.Call(c.ctx, "echo", random)
	require.ErrorContains(t, err, "the call "+tooLarge)
	refused := c.http(http.MethodPost, "/v1/call/echo", c.file.Token, "", text, "Expect", "100-continue")
	assert.Equal(t, http.StatusRequestEntityTooLarge, refused.status)
	assert.Contains(t, refused.body, tooLarge)
	_, err = c.Call(c.ctx, "edge", []byte("pad"))
	require.ErrorIs(t, err, pb.ErrTooLarge)
	require.ErrorContains(t, err, `edge failed at step "a": in pad, the result cannot be sent: a value is 68,157,441 bytes, over the limit of 68,157,440`)
	assert.Equal(t, "next", string(call[[]byte](c, "edge", []byte("next"))))
}

func mapInputsMayReuseABuffer(t *testing.T, c *cluster) {
	c.deploy("echo")
	const count, size = 50, 1 << 17
	inputs := func(yield func(any) bool) {
		buffer := make([]byte, size)
		for n := 0; n < count && yield(buffer); n++ {
			buffer[size-1]++
		}
	}
	got := 0
	for result, err := range c.Map(c.ctx, "echo", inputs) {
		require.NoError(t, err)
		require.Equal(t, byte(got), result.Data[size-1])
		got++
	}
	require.Equal(t, count, got)
}
