package e2e

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// order is an argument of the function `obey`, which has a version in Python and one in Go.
type order struct {
	// Do is "path", "crash", "crash once", "raise", "wait" or nothing. Path returns "run", "lease" or "single".
	Do string `json:"do"`
	// Gate, if set, gets a line for the call. A call that waits does so until it exists.
	Gate gate `json:"gate"`
	N    int  `json:"n"`
}

// awaitLease makes calls until the client's next one will be on a lease.
func (c *cluster) awaitLease() {
	c.t.Helper()
	c.await("a leased call", func() bool {
		return slices.ContainsFunc(make([]int, 200), func(int) bool { return call[string](c, "obey", order{Do: "path"}) == "lease" })
	})
}

func (c *cluster) subtestsOfSeries() {
	c.subtest("a leased call keeps its promises", leasedCallsKeepTheirPromises)
	c.subtest("each call of a run has its own outcome", callsOfARunHaveTheirOwnOutcomes)
}

func TestAGoClientsLeasesAndRuns(t *testing.T) {
	c := start(t)
	c.deploy("obey", "--min-replicas=2", "--max-replicas=2", "--retries=1")
	c.subtestsOfSeries()

	scheduler := c.member("scheduler-1").Pid
	c.awaitLease()
	c.signal(scheduler, syscall.SIGSTOP)
	defer c.signal(scheduler, syscall.SIGCONT)
	assert.Equal(t, "lease", call[string](c, "obey", order{Do: "path"}), "it needs no scheduler")
}

func leasedCallsKeepTheirPromises(t *testing.T, c *cluster) {
	leased := func(ctx context.Context, r client.Request, do string) (runs int, err error) {
		g := c.gate()
		c.awaitLease()
		r.Function = "obey"
		_, err = c.Do(ctx, r, order{Do: do, Gate: g})
		return len(g.started()), err
	}
	runs, err := leased(c.ctx, client.Request{}, "raise")
	require.ErrorIs(t, err, pb.ErrRaised)
	assert.Equal(t, 1, runs)

	runs, err = leased(c.ctx, client.Request{}, "crash once")
	require.NoError(t, err)
	assert.Equal(t, 2, runs)

	runs, err = leased(c.ctx, client.Request{}, "crash")
	require.ErrorContains(t, err, "crashed on attempt 2 of 2")
	assert.Equal(t, 2, runs)

	_, err = leased(c.ctx, client.Request{Timeout: 200 * time.Millisecond}, "wait")
	require.ErrorIs(t, err, pb.ErrTimedOut)
	ctx, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
	defer cancel()
	_, err = c.Call(ctx, "obey", order{Do: "wait", Gate: c.gate()})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	c.await("the end of the cancelled calls", func() bool { return c.function("obey").Running == 0 })
}

func callsOfARunHaveTheirOwnOutcomes(t *testing.T, c *cluster) {
	const count, raises, crashesOnce, crashes, waits = 3000, 2000, 2100, 2200, 2300
	c.awaitReplicas("obey", 2)
	g, special := c.gate(), map[int]string{raises: "raise", crashesOnce: "crash once", crashes: "crash", waits: "wait"}
	var inputs []any
	var wantRuns []string
	for n := range count {
		if n < raises {
			inputs = append(inputs, order{Do: "path"})
			continue
		}
		inputs, wantRuns = append(inputs, order{special[n], g, n}), append(wantRuns, fmt.Sprint(n))
	}
	go func() { // The slow call ends only once all the others have begun, so it must not keep them waiting.
		for ; len(g.started()) < len(wantRuns)+2 && c.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			continue
		}
		assert.NoError(t, os.WriteFile(string(g), nil, 0o600))
	}()

	var outcomes []string
	for result, err := range c.Map(c.ctx, "obey", slices.Values(inputs)) {
		if err != nil {
			result.Data = []byte(pb.AsError(err).Code.Word())
		}
		outcomes = append(outcomes, strings.Trim(string(result.Data), `"`))
	}

	want := slices.Clone(wantRuns)
	want[0], want[crashes-raises] = "raised", "crashed"
	assert.Contains(t, outcomes[:raises], "run")
	assert.Equal(t, want, outcomes[raises:])
	assert.ElementsMatch(t, append(wantRuns, fmt.Sprint(crashesOnce), fmt.Sprint(crashes)), g.started())
}
