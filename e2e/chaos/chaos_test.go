//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
)

func TestChaos(t *testing.T) {
	l := startLoad(startCluster(t))
	l.startJobs()
	began := time.Now()
	caused := l.injectFaults(func(caused int) bool {
		return caused >= *faults && l.count() >= *calls && l.jobHistory.countEnded() >= *jobs
	})
	t.Logf("seed %d on %s: %d faults, %d calls and %d jobs in %s", *seed, *store, caused, l.count(), l.jobHistory.countEnded(), time.Since(began).Round(time.Second))
	l.audit(waitTimeout)

	outcomes := l.outcomes()
	maps.Copy(outcomes, l.jobHistory.outcomes())
	for _, kind := range slices.Sorted(maps.Keys(outcomes)) {
		t.Logf("%18s %v", kind, outcomes[kind])
		assert.Positive(t, outcomes[kind]["ok"], "with no success, the run shows nothing of: %s", kind)
	}
	assert.Subset(t, l.notes("paths"), []string{"leases", "runs"}, "some calls must have taken each of these paths")
	for _, r := range l.registers {
		t.Logf("%s: %d writes acknowledged, %d not", r.name, r.next-len(r.doubtful), len(r.doubtful))
		assert.Positive(t, r.acknowledged)
	}
	if verdict := l.describeViolations(); verdict != "" {
		t.Error(verdict)
	}
}

// Each fault is made in a real cluster, but for those that only a faulty hotpin could make, which are written into its history or its log.
func TestTheCheckerCatchesEachPlantedFault(t *testing.T) {
	if *store != "redis" {
		t.Skip("it loses what was stored by reaching into Redis")
	}
	c, ctx := startCluster(t), t.Context()
	usurp := func(name string) {
		lock := flock.New(filepath.Join(c.dir, name+".lock"))
		require.NoError(t, lock.Lock())
		t.Cleanup(func() { _ = lock.Close() })
	}
	usurp("executor-3.gpu-0")
	for _, executor := range c.tier("executor") {
		for thread := range threads {
			usurp(executor.namespace + ".thread-" + itoa(thread))
		}
	}
	l := startLoad(c)
	liar, silent := newTestFunction("liar", "Liar", 0, nil), newTestFunction("silent", "Silent", 0, nil)
	require.NoError(t, c.deploy(liar, silent))
	planted := map[promise]string{oneOwner: "was given a GPU"}

	l.call(ctx, c.admin, "planted", liar)
	planted[rightResult] = "returned"

	twice := l.begin("planted", 0)
	for range 2 {
		_, err := c.admin.Call(ctx, "once", twice)
		require.NoError(t, err)
	}
	l.end(twice, "", "", nil)
	l.end(twice, "", "", errors.New("something went wrong; a retry is safe"))
	planted[withinRetry], planted[endsOnce], planted[statedError], planted[didNotRun] = "ran 2 times", "ended 2 times", "something", "is safe"

	value, function := valueRegister(c.admin, "planted"), deployRegister(c.admin, newTestFunction("planted", "Answer", 0, nil))
	l.step(ctx, value)
	l.step(ctx, function)
	l.registers = append(l.registers, value, function)
	behindItsBack := c.space.(redisMemory).connect()
	defer behindItsBack.Close()
	require.NoError(t, behindItsBack.Del(ctx, "hotpin:key:entry/planted", "hotpin:key:function/planted").Err())
	planted[keepsValues], planted[keepsDeploys] = "planted is 0", "planted is 0"

	// One job is lost before it has run, and one after the test has seen its result.
	lost, forgotten := l.submit(1, delayed(once))[0], l.submit(1, jobOf(once, answer))[0]
	l.awaitJobs([]*job{forgotten})
	require.NoError(t, behindItsBack.Del(ctx, "hotpin:key:job/"+lost.id, "hotpin:key:job/"+forgotten.id).Err())
	planted[keepsJobs], planted[listed] = lost.id, forgotten.id

	// One job is ended by a cancel that the test did not make, and one by a crash that no fault explains.
	cancelled := l.submit(1, delayed(once))[0]
	_, err := c.admin.Cancel(ctx, cancelled.id)
	require.NoError(t, err)
	crashed, executor := l.hang(cutOnce, hang)
	send(syscall.SIGKILL, executor.workers()...)
	l.awaitJobs([]*job{lost, cancelled, crashed})
	planted[ownOutcome] = cancelled.id

	// This call must never end, so it begins only after the workers have been killed.
	bystander, err := client.Connect(ctx, client.Config{Addresses: c.schedulers, Token: token}) // The audit does not know to close it.
	require.NoError(t, err)
	defer bystander.Close()
	go l.call(ctx, bystander, "planted", silent)
	require.NoError(t, c.await(func(context.Context) error {
		if len(c.notes("silent")) == 0 {
			return errors.New("the call that never ends has not begun")
		}
		return nil
	}))
	planted[ends], planted[gaugesAtZero], planted[noDescriptor] = "ended 0 times", "hotpin_running_calls is 1", clients.ip()

	straggler := exec.CommandContext(ctx, "sleep", "600")
	require.NoError(t, straggler.Start())
	t.Cleanup(func() { _ = straggler.Wait() })
	require.NoError(t, os.WriteFile("/dev/shm/planted", nil, 0o600))
	defer os.Remove("/dev/shm/planted")
	planted[noProcess], planted[noSharedFile] = "sleep", "planted"

	log, err := os.OpenFile(c.hosts[1].log, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	fmt.Fprintln(log, "panic: planted")
	require.NoError(t, log.Close())
	planted[noPanic] = "panic: planted"

	require.NoError(t, c.admin.Delete(ctx, "stream"))
	planted[recovers] = `no function "stream"`

	l.audit(2 * time.Second)
	for p, evidence := range planted {
		assert.Contains(t, fmt.Sprint(l.broken[p]), evidence, p)
	}
	assert.Contains(t, fmt.Sprint(l.broken[oneOwner]), "was given a thread")
	assert.Contains(t, fmt.Sprint(l.broken[ownOutcome]), crashed.id)
}
