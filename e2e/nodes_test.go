package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/command"
	"github.com/hotpin/hotpin/monitor/provider/process"
	"github.com/hotpin/hotpin/monitor/provider/providertest"
)

const (
	toyCloud = "../examples/provider/toy_cloud.py"
	// brisk is the settings of a pool that removes its idle nodes quickly.
	brisk = "name: p, idle_timeout: 2s, grace_period: 0s, poll_interval: 500ms"
	// eager is brisk for a test that does not count the pool's boots.
	eager = "name: p, idle_timeout: 500ms, grace_period: 0s, poll_interval: 200ms"
)

// upWithPool starts a cluster whose only executors are those of one pool.
func (c *cluster) upWithPool(settings string, flags ...string) {
	c.t.Helper()
	dir := c.t.TempDir()
	testkit.WriteFiles(c.t, dir, map[string]string{"cluster.yaml": "pools: [{" + settings + "}]"})
	c.up(append([]string{"--executors=0", "--config=" + filepath.Join(dir, "cluster.yaml")}, flags...)...)
}

func startWithPool(t *testing.T, settings string, flags ...string) *cluster {
	t.Helper()
	t.Parallel()
	c := newCluster(t)
	c.upWithPool(settings, flags...)
	return c
}

// awaitNodes waits until the machines that are not gone are in just these states.
func (c *cluster) awaitNodes(states ...string) (nodes []*pb.NodeRecord) {
	c.t.Helper()
	c.await(fmt.Sprint("nodes that are ", states), func() bool {
		status, err := c.Nodes(c.ctx)
		nodes = slices.DeleteFunc(status.GetNodes(), func(n *pb.NodeRecord) bool { return n.Gone })
		return err == nil && slices.EqualFunc(nodes, states, func(n *pb.NodeRecord, state string) bool { return n.State == state })
	})
	return nodes
}

func (c *cluster) requests() int {
	status, err := c.Nodes(c.ctx)
	require.NoError(c.t, err)
	return int(status.Pools[0].Requests)
}

// riseAndFall grows a pool from no nodes to three, of two threads each, and lets it shrink again. It kills the
// leader once the last two nodes have been requested, and reports whether they were still booting.
func (c *cluster) riseAndFall(g gate) (midBoot bool) {
	c.deploy("work")
	c.awaitNodes()
	before := c.requests()
	waits := []func() (string, error){c.background(c.Client, "work", g)}
	c.awaitStarted(g, 1)
	leader := c.leader()
	for range 5 {
		waits = append(waits, c.background(c.Client, "work", g))
	}
	for asked := false; !asked; { // Poll without a pause, since a process boots in milliseconds.
		status, err := c.Nodes(c.ctx)
		require.NoError(c.t, err)
		asked = int(status.Pools[0].Requests) > before+1 && !slices.ContainsFunc(status.Nodes, func(n *pb.NodeRecord) bool { return n.State == "requested" })
		midBoot = status.Pools[0].Pending > 0
	}
	c.signal(leader.Pid, syscall.SIGKILL)

	c.awaitStarted(g, 6)
	c.awaitNodes("up", "up", "up")
	c.open(g)
	for _, wait := range waits {
		_, err := wait()
		require.NoError(c.t, err)
	}
	assert.Len(c.t, g.started(), 6, "no call ran twice")
	c.awaitNodes()
	assert.Equal(c.t, 3, c.requests()-before, "no boot was doubled")
	for _, departure := range c.events("departure") {
		if strings.HasPrefix(departure.Member, "p-") {
			assert.Contains(c.t, departure.Reason, "left:")
			assert.Contains(c.t, departure.AckedBy, "scheduler-1")
		}
	}
	return midBoot
}

func TestAPoolOfProcessesRisesAndFalls(t *testing.T) {
	c := startWithPool(t, brisk+", provider: process, max_nodes: 3, sizes: [{name: s, threads: 2, price: 1}]", "--monitors=2")
	c.riseAndFall(c.gate())
	assert.Regexp(t, `p +process +active +0 of 3 +0 +0/h +nothing needs it`, c.hotpin("nodes"))
}

func TestAPoolGivesBackANodeThatIsAtWorkWithoutCuttingACall(t *testing.T) {
	const drainTimeout = 250 * time.Millisecond
	c := startWithPool(t, eager+", provider: process, sizes: [{name: s, threads: 4}]", "--drain-timeout="+drainTimeout.String())
	c.deploy("work", "--retries=0")
	c.deploy("steady", "--max-replicas=2")
	g, load := c.gate(), c.startLoad()
	wait := c.background(c.Client, "work", g)
	c.awaitStarted(g, 1)

	fixed := c.command("executor", "--name=fixed")
	require.NoError(t, fixed.Start())
	c.awaitEvent("node", "the other nodes have had room for its work")
	load.goesOn()
	time.Sleep(2 * drainTimeout) // Any other drain would have cut the call by now.
	c.awaitNodes("draining")
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
	c.awaitNodes()
	load.stop()
	require.NoError(t, fixed.Process.Signal(syscall.SIGTERM))
	require.NoError(t, fixed.Wait())
}

func TestAKilledNodeIsReplacedAndPausesOutlastTheLeader(t *testing.T) {
	c := startWithPool(t, eager+", provider: process, max_nodes: 2, sizes: [{name: s, threads: 1}]")
	c.deploy("echo", "--min-replicas=2")
	killed := c.awaitNodes("up", "up")[0].Name
	c.signal(c.member(killed).Pid, syscall.SIGKILL)
	c.awaitEvent("node", "its machine is gone")
	nodes := c.awaitNodes("up", "up")
	assert.NotContains(t, []string{nodes[0].Name, nodes[1].Name}, killed)
	c.awaitReplicas("echo", 2)
	assert.Equal(t, 1, call[int](c, "echo", 1))

	c.hotpin("nodes", "protect", nodes[0].Name)
	c.hotpin("nodes", "pause", "p")
	c.signal(c.leader().Pid, syscall.SIGKILL)
	c.awaitNodes("up", "up")
	assert.Regexp(t, `(?s)paused.*up, protected`, c.hotpin("nodes"))
	assert.Contains(t, c.refused("deploy", fixtures+":nap"), "pool p adds no node: it is paused")
	assert.Contains(t, c.refused("nodes", "resume", "q"), `no pool "q"; the pools are p`)

	c.hotpin("delete", "echo")
	c.hotpin("nodes", "resume", "p")
	assert.Equal(t, nodes[0].Name, c.awaitNodes("up")[0].Name)
	c.hotpin("down")
	assert.Empty(t, c.processes())
}

func TestDemandChoosesASizeOrIsToldThatThereIsNone(t *testing.T) {
	c := startWithPool(t, brisk+", provider: process, max_nodes: 9, sizes: [{name: gpu, gpus: 1, threads: 0, price: 9}, {name: cpu, threads: 2, price: 1}]", "--gpus=4,6")
	assert.Contains(t, c.refused("deploy", fixtures+":echo", "--gpus=2"), "no size of any pool offers 2 whole GPUs")
	assert.Zero(t, c.requests())
	c.deployAs("on-cpu", "at_import", "--min-replicas=1")
	c.deployAs("on-gpu", "at_import", "--gpus=1", "--min-replicas=3")
	replicas := c.awaitReplicas("on-gpu", 2)
	assert.ElementsMatch(t, []string{"4", "6"}, slices.Concat(replicas[0].Gpus, replicas[1].Gpus))
	c.awaitEvent("node", "over quota: it needs 1 of this machine's GPUs, and 0 are free")
	assert.NotContains(t, call[atImport](c, "on-cpu").Env, "HOTPIN_POOLS")
}

func TestTheExampleCloud(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.up("--executors=0", "--config=../examples/provider/cluster.yaml")
	c.deploy("echo")
	assert.Equal(t, 1, call[int](c, "echo", 1))

	machines := filepath.Join(c.home, "toy-cloud")
	require.FileExists(t, filepath.Join(machines, c.awaitNodes("up")[0].Name+".json"))
	testkit.WriteFiles(t, machines, map[string]string{"stranger.json": `{"name": "stranger", "cluster": "another", "pool": "toy", "pid": 0}`})
	c.hotpin("down")
	left, err := filepath.Glob(filepath.Join(machines, "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(machines, "stranger.json")}, left)
}

func TestPoolsThatCannotGiveANodeSayWhy(t *testing.T) {
	c := startWithPool(t, brisk+`, provider: command, list: "false", delete: "true", create: "true", sizes: [{name: s, threads: 1}]}, `+
		`{name: q, provider: process, poll_interval: 500ms, min_nodes: 1, max_requests: 1, sizes: [{name: s, threads: 1, price: 9}], args: [--bogus]`)
	c.awaitEvent("node", "unknown flag: --bogus")
	assert.Regexp(t, "nowhere to run.*its machines cannot be listed: false failed", c.refused("deploy", fixtures+":echo"))
	assert.Contains(t, c.refused("down"), "some of the pools' machines may be left: list the machines of pool p")
	c.up("--executors=0")
	assert.Contains(t, c.refused("down"), "may be left", "a cluster with no pools does not end them")
	require.NoError(t, os.Remove(home.Dir(c.home).MachinesLeft()))
}

func TestProvidersConform(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts executors")
	}
	t.Parallel()
	dir, executor := home.Dir(t.TempDir()), providertest.Executor(t)
	require.NoError(t, dir.Make())
	t.Run("command", func(t *testing.T) {
		programs := command.Config{Create: []string{toyCloud, "create"}, List: []string{toyCloud, "list"}, Delete: []string{toyCloud, "delete"}}
		providertest.Run(t, func() provider.Provider {
			return &command.Provider{Programs: programs, Executor: executor, Env: []string{"HOTPIN_HOME=" + string(dir), raceOptions}}
		})
		failing := command.Config{List: []string{"echo", "[]"}, Create: []string{"sh", "-c", `echo '{"error": "no such image", "retry_after": 1}'; exit 1`}}
		assert.ErrorContains(t, (&command.Provider{Programs: failing, Executor: executor}).Create(t.Context(), provider.Spec{}), "no such image")
	})
	t.Run("process", func(t *testing.T) {
		providertest.Run(t, func() provider.Provider {
			return &process.Provider{Executor: executor, Binary: "hotpin", Home: dir, CPUs: topology.Here.Limits().Allowed}
		})
	})
}

// BenchmarkAsking measures the time from a call that finds the only thread busy until the provider's program runs.
func BenchmarkAsking(b *testing.B) {
	report(b, time.Second, func(c *cluster) time.Duration {
		g := c.gate()
		asked := gate(string(g) + "-asked")
		c.upWithPool(fmt.Sprintf(`name: p, provider: command, list: [echo, "[]"], delete: "true", create: [sh, -c, 'date +%%s%%N >%s.started']`, asked), "--executors=1", "--threads=1")
		c.deploy("work")
		c.background(c.Client, "work", g)
		c.awaitStarted(g, 1)
		time.Sleep(time.Second)
		began := time.Now()
		c.background(c.Client, "work", g)
		c.awaitStarted(asked, 1)
		nanoseconds, err := strconv.ParseInt(asked.started()[0], 10, 64)
		require.NoError(b, err)
		return time.Unix(0, nanoseconds).Sub(began)
	})
}
