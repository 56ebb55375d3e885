package e2e

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// waitTimeout bounds every wait. It says that something never came, not that it was slow.
	waitTimeout = time.Minute
	// testTimeout bounds its calls and its commands, some of which are members. On a crowded machine, a test may take minutes.
	testTimeout = 10 * waitTimeout
	fixtures    = "testdata/functions/fixtures.py"
	raceOptions = "GORACE=atexit_sleep_ms=0"
	noGPUs      = "CUDA_VISIBLE_DEVICES="
)

// cluster is a state folder and, once it is up, a client of the cluster in it.
type cluster struct {
	*client.Client
	t      testing.TB
	ctx    context.Context
	home   string
	file   home.Cluster
	env    []string // Added to that of its commands.
	web    *http.Client
	cgroup *syscall.SysProcAttr // Where its commands start, if not in the test's own.
}

func newCluster(t testing.TB) *cluster {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	c := &cluster{t: t, ctx: ctx, home: t.TempDir(), web: http.DefaultClient}
	t.Cleanup(func() {
		cancel()
		c.hotpin("down", "--timeout=0s")
		assert.Empty(t, c.processes(), "processes left after down")
		checkLogs(t, c.home)
	})
	return c
}

// start runs a test in parallel, on a cluster of its own.
func start(t *testing.T, flags ...string) *cluster {
	t.Helper()
	t.Parallel()
	c := newCluster(t)
	c.up(flags...)
	return c
}

// subtest runs one of several checks that share a cluster. They run in order, so a check may use what an
// earlier one left. A failure ends the whole test, since the cluster is then in an unknown state.
func (c *cluster) subtest(name string, check func(*testing.T, *cluster)) {
	if !c.runSubtest(name, check) {
		c.t.FailNow()
	}
}

func (c *cluster) runSubtest(name string, check func(*testing.T, *cluster)) (passed bool) {
	return c.t.(*testing.T).Run(name, func(t *testing.T) {
		shared := *c
		shared.t = t
		check(t, &shared)
	})
}

func (c *cluster) up(flags ...string) (said string) {
	c.t.Helper()
	said = c.hotpin(append([]string{"up", "-d", "--port=0", "--threads=8"}, flags...)...)
	c.connectFromFile()
	return said
}

// connectFromFile connects to the first scheduler in the cluster file, with the others to turn to.
func (c *cluster) connectFromFile() {
	c.t.Helper()
	var err error
	c.file, err = home.Dir(c.home).ReadCluster()
	require.NoError(c.t, err)
	var addresses []string
	for _, endpoint := range c.file.Schedulers {
		addresses = append(addresses, endpoint.Address)
	}
	c.await("the first scheduler to answer before another", func() bool {
		c.Client = c.connect(addresses...)
		return c.Scheduler() == addresses[0]
	})
}

func (c *cluster) connect(addresses ...string) *client.Client {
	c.t.Helper()
	connected, err := client.Connect(c.ctx, client.Config{Addresses: addresses, Token: c.file.Token})
	require.NoError(c.t, err)
	c.t.Cleanup(connected.Close)
	return connected
}

func (c *cluster) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	c.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "hotpin", args...)
	cmd.Env = slices.Concat(os.Environ(), []string{"HOTPIN_HOME=" + c.home, "HOTPIN_ADDRESS=", "HOTPIN_TOKEN=", "HOTPIN_STORE=", noGPUs, raceOptions}, c.env)
	cmd.SysProcAttr = c.cgroup
	return cmd
}

func (c *cluster) hotpin(args ...string) string {
	c.t.Helper()
	output, err := c.command(args...).CombinedOutput()
	require.NoError(c.t, err, "hotpin %s: %s", args, output)
	return string(output)
}

// refused runs a command that must fail, and returns what it said.
func (c *cluster) refused(args ...string) string {
	c.t.Helper()
	output, err := c.command(args...).CombinedOutput()
	require.Error(c.t, err, "hotpin %s: %s", args, output)
	return string(output)
}

// deploy deploys one of the fixtures.
func (c *cluster) deploy(symbol string, flags ...string) {
	c.t.Helper()
	c.hotpin(append([]string{"deploy", fixtures + ":" + symbol}, flags...)...)
}

// source writes a Python file in a folder of its own, and returns its path.
func (c *cluster) source(format string, args ...any) string {
	path := filepath.Join(c.t.TempDir(), "function.py")
	require.NoError(c.t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

func call[T any](c *cluster, function string, args ...any) (value T) {
	c.t.Helper()
	result, err := c.Call(c.ctx, function, args...)
	require.NoError(c.t, err)
	require.NoError(c.t, result.Decode(&value))
	return value
}

// background starts a call, and returns the function that waits for it.
func (c *cluster) background(through *client.Client, function string, args ...any) func() (string, error) {
	var result client.Result
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = through.Call(c.ctx, function, args...)
	}()
	return func() (string, error) {
		<-done
		return string(result.Data), err
	}
}

// mapNumbers calls a function that returns its argument on 0 to n-1, and checks each result.
func (c *cluster) mapNumbers(through *client.Client, function string, n int) {
	c.t.Helper()
	inputs := make([]any, n)
	for i := range inputs {
		inputs[i] = i
	}
	got := 0
	for result, err := range through.Map(c.ctx, function, slices.Values(inputs)) {
		if !assert.Equal(c.t, strconv.Itoa(got), string(result.Data), err) {
			return
		}
		got++
	}
	assert.Equal(c.t, n, got)
}

func endless(input any) iter.Seq[any] {
	return func(yield func(any) bool) {
		for more := true; more; {
			more = yield(input)
		}
	}
}

func (c *cluster) await(what string, happened func() bool) {
	c.t.Helper()
	for began := time.Now(); !happened(); time.Sleep(c.pollInterval(time.Since(began))) {
		if time.Since(began) > waitTimeout {
			status, _ := c.command("status").CombinedOutput()
			events, _ := c.command("events").CombinedOutput()
			c.t.Fatalf("never happened: %s\n%s\n%s", what, status, events)
		}
	}
}

// pollInterval grows with the time already waited, because 50 requests a second for the status cost
// five times the CPU of the idle cluster. A benchmark times its waits, so it keeps the shortest interval.
func (c *cluster) pollInterval(waited time.Duration) time.Duration {
	const shortest, longest = 20 * time.Millisecond, 200 * time.Millisecond
	if _, timed := c.t.(*testing.B); timed {
		return shortest
	}
	return min(max(waited/8, shortest), longest)
}

// function returns a function's status, or nil if the monitor cannot give it just now.
func (c *cluster) function(name string) *pb.FunctionSummary {
	status, _ := c.Status(c.ctx)
	for _, f := range status.GetFunctions() {
		if f.Name == name {
			return f
		}
	}
	return nil
}

func (c *cluster) member(name string) *pb.MemberSummary {
	status, _ := c.Status(c.ctx)
	for _, m := range status.GetMembers() {
		if m.Name == name {
			return m
		}
	}
	return nil
}

// awaitReplicas waits until a function has exactly n replicas, all ready.
func (c *cluster) awaitReplicas(name string, n int) (replicas []*pb.ReplicaSummary) {
	c.t.Helper()
	c.await(fmt.Sprintf("%d ready replicas of %s", n, name), func() bool {
		f := c.function(name)
		replicas = f.GetReplicas()
		return f != nil && len(replicas) == n && !slices.ContainsFunc(replicas, func(r *pb.ReplicaSummary) bool { return r.State != "ready" })
	})
	return replicas
}

func (c *cluster) events(kind string) []*pb.Event {
	events, _ := c.Events(c.ctx)
	return slices.DeleteFunc(events, func(e *pb.Event) bool { return e.Kind != kind })
}

func (c *cluster) awaitEvent(kind, reason string) (event *pb.Event) {
	c.t.Helper()
	c.await(fmt.Sprintf("a %s event that says %q", kind, reason), func() bool {
		return slices.ContainsFunc(c.events(kind), func(e *pb.Event) bool {
			event = e
			return strings.Contains(e.Reason, reason)
		})
	})
	return event
}

func (c *cluster) signal(pid uint32, sig syscall.Signal) {
	c.t.Helper()
	process, err := procfs.NewProc(int(pid))
	require.NoError(c.t, err)
	require.True(c.t, c.owns(process), "%d is not a process of this cluster", pid)
	require.NoError(c.t, syscall.Kill(int(pid), sig))
	if sig == syscall.SIGSTOP { // Its other threads go on serving until the one that takes the signal has had a CPU.
		c.await("the process to stop", func() bool {
			threads, _ := procfs.AllThreads(int(pid))
			return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
				stat, err := thread.Stat()
				return err == nil && stat.State != "T"
			})
		})
	}
}

// processes lists the live processes that descend from this cluster's commands.
func (c *cluster) processes() (pids []int) {
	all, err := procfs.AllProcs()
	require.NoError(c.t, err)
	for _, p := range all {
		if c.owns(p) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (c *cluster) owns(p procfs.Proc) bool {
	environment, _ := p.Environ()
	return slices.Contains(environment, "HOTPIN_HOME="+c.home)
}

func alive(pid int) bool {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := p.Stat()
	return err == nil && stat.State != "Z"
}

// gate holds calls of the fixture "work" until it is opened.
type gate string

func (c *cluster) gate() gate { return gate(filepath.Join(c.t.TempDir(), "gate")) }

func (c *cluster) open(g gate) { require.NoError(c.t, os.WriteFile(string(g), nil, 0o600)) }

// started returns the pid of each worker that has begun a call on the gate.
func (g gate) started() []string {
	notes, _ := os.ReadFile(string(g) + ".started")
	return strings.Fields(string(notes))
}

func (c *cluster) awaitStarted(g gate, n int) {
	c.t.Helper()
	c.await(fmt.Sprintf("%d calls at the gate", n), func() bool { return len(g.started()) >= n })
}

// logFile returns a new file among those that checkLogs reads.
func (c *cluster) logFile() *os.File {
	require.NoError(c.t, home.Dir(c.home).Make())
	file, err := os.CreateTemp(home.Dir(c.home).Logs(), "*.log")
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = file.Close() })
	return file
}

// checkLogs fails the test if any member raced, panicked or wrote the token.
func checkLogs(t testing.TB, home string) {
	stored, _ := os.ReadFile(filepath.Join(home, "token"))
	token := strings.TrimSpace(string(stored))
	logs, _ := filepath.Glob(filepath.Join(home, "logs", "*.log"))
	for _, path := range logs {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		if log := string(text); strings.Contains(log, "DATA RACE") || strings.Contains(log, "goroutine ") || (token != "" && strings.Contains(log, token)) {
			t.Errorf("%s:\n%s", path, log)
		}
	}
}
