//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
)

func TestChaos(t *testing.T) {
	l := startLoad(startCluster(t))
	began := time.Now()
	caused := l.torment(func(caused int) bool { return caused >= *faults && l.count() >= *calls })
	t.Logf("seed %d on %s: %d faults and %d calls in %s", *seed, *store, caused, l.count(), time.Since(began).Round(time.Second))
	l.audit(patience)

	outcomes := l.outcomes()
	for _, kind := range slices.Sorted(maps.Keys(outcomes)) {
		t.Logf("%8s %v", kind, outcomes[kind])
		assert.Positive(t, outcomes[kind]["ok"], "with no %s call that succeeded, the run shows nothing of them", kind)
	}
	for _, r := range l.registers {
		t.Logf("%s: %d writes acknowledged, %d not", r.name, r.next-len(r.doubtful), len(r.doubtful))
		assert.Positive(t, r.acknowledged)
	}
	if verdict := l.verdict(); verdict != "" {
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
	c.deploy(victim("liar", "Liar", 0), victim("silent", "Silent", 0))
	planted := map[promise]string{oneOwner: "was given a GPU"}

	l.call(ctx, c.admin, "planted", "liar")
	planted[rightResult] = "returned"

	bystander, err := client.Connect(ctx, client.Config{Addresses: c.doors, Token: token}) // The audit does not know to close it.
	require.NoError(t, err)
	defer bystander.Close()
	go l.call(ctx, bystander, "planted", "silent")
	planted[ends], planted[gaugesAtZero], planted[noDescriptor] = "ended 0 times", "hotpin_running_calls is 1", clients.ip()

	twice := l.begin("planted", 0)
	for range 2 {
		_, err := c.admin.Call(ctx, "once", twice)
		require.NoError(t, err)
	}
	l.end(twice, "", "", nil)
	l.end(twice, "", "", errors.New("something went wrong; a retry is safe"))
	planted[withinRetry], planted[endsOnce], planted[statedError], planted[didNotRun] = "ran 2 times", "ended 2 times", "something", "is safe"

	value, function := valueRegister(c.admin, "planted"), deployRegister(c.admin, victim("planted", "Answer", 0))
	l.step(ctx, value)
	l.step(ctx, function)
	l.registers = append(l.registers, value, function)
	receipt, err := c.admin.Submit(ctx, client.Submission{Function: "once", Delay: time.Hour}, 0)
	require.NoError(t, err)
	l.noteSubmitted(l.begin("planted", 0), receipt)
	behindItsBack := redis.NewClient(&redis.Options{Addr: c.tier("redis")[0].ip() + ":6379"})
	defer behindItsBack.Close()
	require.NoError(t, behindItsBack.Del(ctx, "hotpin:key:entry/planted", "hotpin:key:function/planted", "hotpin:key:call/"+receipt).Err())
	planted[keepsValues], planted[keepsDeploys], planted[keepsDurable] = "planted is 0", "planted is 0", receipt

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
}
