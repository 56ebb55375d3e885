package scheduler

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
)

func TestTheFirstRequestsWaitForRoutesButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, late := time.Now(), newGate("s", []string{"here"}, nil)
		require.ErrorContains(t, late.awaitRoutes(), "it needs a monitor at here")
		assert.Equal(t, routesTimeout, time.Since(began))

		g := newGate("s", nil, nil)
		time.AfterFunc(time.Second, g.routesArrived)
		require.NoError(t, g.awaitRoutes())
	})
}

func TestADrainRefusesAClientOnlyAfterTellingItToGo(t *testing.T) {
	draining := make(chan struct{})
	g, client, executor := newGate("s", nil, draining), make(relayClient, 1), make(relayClient, 1)
	g.routesArrived()
	require.NoError(t, g.welcome(client, false))
	close(draining)
	require.NoError(t, g.admit(client))
	assert.Equal(t, pb.FailoverSafe, pb.FailoverOf(g.welcome(executor, false)))

	assert.True(t, g.announceDrain(nil, false))
	assert.NotNil(t, (<-client).GetDeparture())
	require.ErrorContains(t, g.admit(client), "is stopping")
	require.NoError(t, g.welcome(executor, true), "running functions are served as a last resort")
	require.NoError(t, g.admit(executor))

	assert.True(t, g.announceDrain(nil, true))
	require.Error(t, g.welcome(executor, true))
}
