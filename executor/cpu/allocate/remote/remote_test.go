package remote

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/internal/base/topology"
)

func TestAProblemCrossesHTTP(t *testing.T) {
	server := httptest.NewServer(Handler(allocate.Greedy{}, "secret"))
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

func TestTheClientReadsAnAnswerAsTheManualWritesIt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
		fmt.Fprint(w, `{"placement": {"a": [3]}}`)
	}))
	defer server.Close()
	placement, err := New(server.URL, "secret").Place(t.Context(), allocate.Problem{})
	require.NoError(t, err)
	assert.Equal(t, allocate.Placement{"a": {3}}, placement)
}
