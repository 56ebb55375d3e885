package remote

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/internal/host/topology"
)

func TestAProblemCrossesHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Regexp(t, "^Bearer (secret|guess)$", r.Header.Get("Authorization"))
		Handler(allocate.Greedy{}, "secret").ServeHTTP(w, r)
	}))
	defer server.Close()
	p := allocate.Problem{
		CPUs:      []topology.CPU{{ID: 4}, {ID: 5, Core: 1}, {ID: 6, Core: 2, Node: 1}},
		Workloads: []allocate.Workload{{ID: "old", Size: 1, Present: []int{5}}, {ID: "new", Size: 1, Near: new(1)}},
	}
	placement, err := New(server.URL, "secret").Place(t.Context(), p)
	require.NoError(t, err)
	assert.Equal(t, allocate.Placement{"old": {5}, "new": {6}}, placement)

	_, err = New(server.URL, "guess").Place(t.Context(), p)
	require.ErrorContains(t, err, "401")
	p.Workloads[0].Present = []int{9}
	_, err = New(server.URL, "secret").Place(t.Context(), p)
	require.ErrorContains(t, err, "422")
}
