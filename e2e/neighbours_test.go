package e2e

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

const poisoned = "testdata/functions/poisoned.py"

// inParallel runs subtests at once on one cluster. They do not count against -parallel, since they mostly wait.
func (c *cluster) inParallel(subtests map[string]func(*testing.T, *cluster)) {
	var running sync.WaitGroup
	for name, subtest := range subtests {
		running.Go(func() { c.runSubtest(name, subtest) })
	}
	running.Wait()
}

// submitNumbers makes a job of each number, and returns a function that checks how they ended.
func (c *cluster) submitNumbers(job client.Submission, numbers []int, ifNegative error) (check func()) {
	ids := make([]string, len(numbers))
	for i, n := range numbers {
		var err error
		ids[i], err = c.Submit(c.ctx, job, n)
		require.NoError(c.t, err)
	}
	return func() {
		for i, n := range numbers {
			result, err := c.Result(c.ctx, ids[i])
			c.checkNumber(n, string(result.Data), err, ifNegative)
		}
	}
}

// checkNumber expects a call to have returned its argument, unless that is negative.
func (c *cluster) checkNumber(n int, result string, err, ifNegative error) {
	if n < 0 {
		assert.ErrorIs(c.t, err, ifNegative)
	} else if assert.NoError(c.t, err, "input %d", n) {
		assert.Equal(c.t, strconv.Itoa(n), result)
	}
}

// numbersWithPoison counts to n, with -1 at regular intervals.
func numbersWithPoison(n, every int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		if numbers[i] = i; i%every == every/2 {
			numbers[i] = -1
		}
	}
	return numbers
}

// waysToRun are the poisoned functions, each with the flag that gives its worker several calls at once.
var waysToRun = map[string]string{"check": "--concurrency=1", "threaded": "--concurrency=8", "awaited": "--concurrency=8", "batched": "--batch-size=8"}

// runPoisoned gives a function the same numbers as jobs, as direct calls and as calls through the scheduler, all at once.
func (c *cluster) runPoisoned(name string, numbers []int) {
	direct := c.Client
	c.stayOnScheduler()
	var calling sync.WaitGroup
	defer calling.Wait()
	for _, through := range []*client.Client{direct, c.Client} {
		places := make(chan struct{}, 32)
		calling.Go(func() {
			for _, n := range numbers {
				places <- struct{}{}
				calling.Go(func() {
					result, err := through.Call(c.ctx, name, n)
					c.checkNumber(n, string(result.Data), err, pb.ErrCrashed)
					<-places
				})
			}
		})
	}
	c.submitNumbers(client.Submission{Function: name}, numbers, pb.ErrCrashed)()
}

func TestOneCallsTroubleSparesTheOthers(t *testing.T) {
	c := start(t)
	subtests := map[string]func(*testing.T, *cluster){
		"jobs wait for a function that does not load":       jobsWaitForALoad,
		"jobs pass a hung call and one that must run alone": jobsPassACallThatMustRunAlone,
		"a poison input that blocks the event loop": func(_ *testing.T, c *cluster) {
			c.hotpin("deploy", poisoned+":blocking", "--concurrency=4", "--max-replicas=1", "--timeout=1s")
			c.submitNumbers(client.Submission{Function: "blocking", Delay: time.Second}, []int{1, -1, 2}, pb.ErrTimedOut)()
		},
	}
	for name, flag := range waysToRun {
		subtests["a poison input to "+name] = func(_ *testing.T, c *cluster) {
			c.hotpin("deploy", poisoned+":"+name, flag, "--max-replicas=1")
			c.runPoisoned(name, numbersWithPoison(40, 20))
		}
	}
	c.inParallel(subtests)
}

func jobsWaitForALoad(t *testing.T, c *cluster) {
	broken := c.gate()
	c.hotpin("deploy", poisoned+":Fragile", "--name=fragile", "--retries=0", "--min-replicas=1", "--max-replicas=1", fmt.Sprintf(`--init={"broken": %q}`, broken))
	c.open(broken)
	c.signal(c.awaitReplicas("fragile", 1)[0].Pid, syscall.SIGKILL)
	c.await("it to fail", func() bool { return c.function("fragile").GetState() == "failed" })
	check := c.submitNumbers(client.Submission{Function: "fragile"}, []int{0, 1, 2}, nil)
	c.await("the jobs to be counted", func() bool { return c.function("fragile").GetQueued() == 3 })
	assert.Regexp(t, `(?s)OLDEST JOB.*no weights.*3 jobs wait until fragile can run`, c.hotpin("status"))
	assert.Regexp(t, `(?s)3 jobs are waiting, the oldest for.*no weights.*its jobs wait until it loads`, c.hotpin("explain", "fragile"))
	require.NoError(t, os.Remove(string(broken)))
	check()
}

func jobsPassACallThatMustRunAlone(t *testing.T, c *cluster) {
	c.deploy("work", "--concurrency=4", "--max-replicas=1")
	g := c.gate()
	hung := c.background(c.Client, "work", string(g))
	c.awaitStarted(g, 1)
	alone, err := c.NewCall(c.ctx, client.Request{Function: "work"}, string(g))
	require.NoError(t, err)
	alone.GetCall().Exclusive = true
	network, err := transport.New(c.file.Token, nil)
	require.NoError(t, err)
	defer network.Close()
	scheduler, err := network.Dial(c.ctx, c.file.Address, transport.Handler{})
	require.NoError(t, err)
	ended := make(chan error, 1)
	go func() {
		_, err := scheduler.Request(c.ctx, alone)
		ended <- err
	}()
	c.await("it to be queued", func() bool { return c.function("work").GetQueued() == 1 })
	c.submitNumbers(client.Submission{Function: "work"}, []int{0, 1, 2}, nil)()
	assert.Len(t, g.started(), 1)
	c.open(g)
	_, err = hung()
	require.NoError(t, err)
	require.NoError(t, <-ended)
}

func TestAHungJobOnAnOldVersionLeavesTheOnlyThreadToTheNewOne(t *testing.T) {
	c := start(t, "--threads=1")
	c.deploy("work", "--max-replicas=1")
	hung, g := c.startJob("work")
	check := c.submitNumbers(client.Submission{Function: "work"}, []int{0, 1, 2}, nil)
	c.deploy("work", "--max-replicas=1")
	check()
	c.open(g)
	c.hotpin("result", hung)
	assert.Len(t, g.started(), 1)
}
