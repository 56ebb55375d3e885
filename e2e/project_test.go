package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

func TestTheGoClientKeepsTheOptionsOfADecorator(t *testing.T) {
	c := start(t)
	file := c.source("import hotpin\n@hotpin.function(batch_size=8, retries=0, max_replicas=3)\ndef f(batch): return [n + 1 for n in batch]\n")

	deployed, err := c.Deploy(c.ctx, client.Deployment{File: file, Symbol: "f", Options: &pb.Options{MaxReplicas: 1}})

	require.NoError(t, err)
	options := deployed.Functions[0].Options
	assert.Equal(t, []int{8, 0, 1}, []int{int(options.BatchSize), options.RetriesOrDefault(), int(options.MaxReplicas)})
	assert.Equal(t, 6, call[int](c, "f", 5))
}
