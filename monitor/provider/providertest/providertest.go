// Package providertest is the conformance suite of every provider.
package providertest

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/monitor/provider"
)

// Executor returns the settings of an executor whose monitor never answers, so that it runs until it is deleted.
func Executor(t *testing.T) provider.Executor {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	return provider.Executor{Monitors: []string{"tcp://" + silent.Addr().String()}, Token: rand.Text()}
}

// Spec returns a small machine of a cluster of its own, which is deleted when the test ends.
func Spec(t *testing.T, p provider.Provider) provider.Spec {
	id := strings.ToLower(rand.Text())
	spec := provider.Spec{Labels: provider.Labels{Cluster: id, Pool: "pool"}, Name: "hotpin-test-" + id, Size: provider.Size{Name: "small", Threads: 1}}
	t.Cleanup(func() { assert.NoError(t, p.Delete(context.Background(), spec.Labels, spec.Name)) })
	return spec
}

// Run checks a provider. Each call of open returns the provider of a different leader.
func Run(t *testing.T, open func() provider.Provider) {
	ctx, first, second := t.Context(), open(), open()
	ours, theirs := Spec(t, first), Spec(t, first)
	names := func(labels provider.Labels) (names []string) {
		machines, err := second.List(ctx, labels)
		require.NoError(t, err)
		for _, m := range machines {
			assert.Equal(t, labels, m.Labels)
			assert.Contains(t, []provider.State{provider.Pending, provider.Running}, m.State, m.Detail)
			names = append(names, m.Name)
		}
		return names
	}
	assert.Empty(t, names(ours.Labels))
	require.NoError(t, first.Delete(ctx, ours.Labels, ours.Name), "deleting what is not there")

	var creates sync.WaitGroup
	for _, spec := range []provider.Spec{ours, theirs} {
		creates.Go(func() { assert.NoError(t, first.Create(ctx, spec)) })
	}
	creates.Wait()
	require.NoError(t, second.Create(ctx, ours), "creating again")
	assert.Equal(t, []string{ours.Name}, names(ours.Labels))

	otherPool := provider.Labels{Cluster: ours.Cluster, Pool: "other"}
	assert.Empty(t, names(otherPool))
	require.NoError(t, second.Delete(ctx, otherPool, ours.Name))
	require.NoError(t, second.Delete(ctx, ours.Labels, theirs.Name))
	assert.Equal(t, []string{ours.Name}, names(ours.Labels), "another pool cannot delete it")

	require.NoError(t, second.Delete(ctx, ours.Labels, ours.Name))
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		machines, err := second.List(ctx, ours.Labels)
		assert.NoError(c, err)
		assert.Empty(c, machines)
	}, time.Minute, 20*time.Millisecond)
	remembered, err := first.List(ctx, ours.Labels)
	require.NoError(t, err)
	for _, m := range remembered {
		assert.Equal(t, provider.Ended, m.State, "another leader may still list it, but only as ended")
	}
	assert.Equal(t, []string{theirs.Name}, names(theirs.Labels), "another cluster's machine is left alone")
}
