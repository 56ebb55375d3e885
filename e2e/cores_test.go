package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/executor/cpu/allocate"
	"github.com/hotpin/hotpin/executor/cpu/allocate/remote"
	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

const resourceFixtures = "testdata/functions/resources.py"

// delegated is a cgroup v2 under which each cluster of these tests gets a cgroup of its own. `make test-vm` sets it.
var delegated = os.Getenv("HOTPIN_TEST_CGROUP")

// newDedicatingCluster skips the test on a machine that has too few CPUs to dedicate some.
func newDedicatingCluster(t *testing.T, cpus int, cgroupFiles ...string) *cluster {
	if usable := topology.Here.Limits().Usable; usable <= cpus {
		t.Skipf("it dedicates %d CPUs, and this machine has %d; see `make test-vm`", cpus, usable)
	}
	t.Parallel()
	c := newCluster(t)
	if delegated != "" {
		dir := filepath.Join(delegated, rand.Text())
		require.NoError(t, os.Mkdir(dir, 0o700))
		for i := 0; i < len(cgroupFiles); i += 2 {
			require.NoError(t, os.WriteFile(filepath.Join(dir, cgroupFiles[i]), []byte(cgroupFiles[i+1]), 0))
		}
		opened, err := os.Open(dir)
		require.NoError(t, err)
		c.cgroup = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(opened.Fd())}
		t.Cleanup(func() { _ = opened.Close() })
	}
	return c
}

// upDelegated starts the cluster, inside its cgroup if it has one. Later commands start outside that cgroup.
func (c *cluster) upDelegated(flags ...string) {
	c.t.Helper()
	c.up(flags...)
	isolation := map[bool]string{true: "cgroup", false: "affinity"}[c.cgroup != nil]
	c.cgroup = nil
	require.Equal(c.t, isolation, c.resources().Isolation, c.resources().IsolationReason)
}

func (c *cluster) resources() *pb.Resources { return c.member("executor-1").GetResources() }

func (c *cluster) deployAs(name, symbol string, flags ...string) {
	c.t.Helper()
	c.hotpin(append([]string{"deploy", resourceFixtures + ":" + symbol, "--name=" + name}, flags...)...)
}

type atImport struct {
	CPUs      []int
	Env       map[string]string
	Nice, Pid int
}

func setOf[ID uint32 | uint64](cpus []ID) (set cpuset.CPUSet) {
	for _, id := range cpus {
		set = set.Union(cpuset.New(int(id)))
	}
	return set
}

// isOn reports whether every OS thread of some processes has exactly this affinity.
func isOn(cpus cpuset.CPUSet, pids ...int) bool {
	for _, pid := range pids {
		threads, _ := procfs.AllThreads(pid)
		for _, thread := range threads {
			if status, err := thread.NewStatus(); err == nil && !setOf(status.CpusAllowedList).Equals(cpus) {
				return false
			}
		}
		if len(threads) == 0 {
			return false
		}
	}
	return true
}

func (c *cluster) awaitOn(what string, cpus cpuset.CPUSet, pids ...int) {
	c.t.Helper()
	c.await(fmt.Sprintf("%s on CPUs %s", what, cpus), func() bool { return isOn(cpus, pids...) })
}

func TestEverythingLeavesADedicatedCPU(t *testing.T) {
	c := newDedicatingCluster(t, 1)
	c.upDelegated("--reconcile-interval=200ms")
	all := topology.Here.Limits().Allowed
	c.deployAs("sharer", "family", "--min-replicas=1", "--max-replicas=1")
	sharers := call[[]int](c, "sharer")
	assert.True(t, isOn(all, sharers...))

	c.deployAs("owner", "at_import", "--cpus=1", "--min-replicas=1", "--max-replicas=1")
	seen, own, shared := call[atImport](c, "owner"), setOf(c.awaitReplicas("owner", 1)[0].Cpus), setOf(c.resources().SharedCpus)
	assert.Equal(t, own.List(), seen.CPUs)
	assert.Equal(t, 1, own.Size())
	assert.True(t, shared.Intersection(own).IsEmpty())
	assert.True(t, isOn(shared, sharers...), "they have left by the time that it is ready")
	for _, member := range []string{"executor-1", "scheduler-1", "monitor-1", "storage-1"} {
		c.awaitOn(member, shared, int(c.member(member).Pid))
	}

	c.deployAs("later", "at_import")
	later := call[atImport](c, "later")
	assert.Equal(t, shared.List(), later.CPUs)
	assert.Greater(t, later.Nice, seen.Nice, "it cannot starve hotpin")

	if _, err := isolate.SetAffinity(sharers[3], own); delegated == "" {
		require.NoError(t, err)
		c.awaitOn("a daemon that drifted", shared, sharers[3])
		c.await("the repair in the status", func() bool { return c.resources().Placement.Repairs > 0 })
	} else {
		require.ErrorIs(t, err, syscall.EINVAL, "a cpuset lets nothing drift out of it")
	}
	assert.Contains(t, c.http(http.MethodGet, "/metrics", c.file.Token, "", "").body,
		`hotpin_placement_events_total{action="assign",member="executor-1",stage="succeeded"} 1`)

	c.hotpin("delete", "owner")
	c.awaitOn("everything", all, append(sharers, int(c.member("scheduler-1").Pid))...)
	assert.Contains(t, c.refused("deploy", resourceFixtures+":leak", "--cpus="+strconv.Itoa(all.Size())), "keeps one CPU for hotpin")
}

func TestExecutorsKeepOffEachOthersCPUs(t *testing.T) {
	c := newDedicatingCluster(t, 1)
	c.upDelegated("--executors=2", "--threads=2")
	c.deployAs("sharer", "at_import", "--min-replicas=2")
	sharers := c.awaitReplicas("sharer", 2)
	require.NotEqual(t, sharers[0].Node, sharers[1].Node)
	c.deployAs("owner", "at_import", "--cpus=1", "--min-replicas=1")
	owner := c.awaitReplicas("owner", 1)[0]
	shared := setOf(c.member(owner.Node).Resources.SharedCpus)
	c.awaitOn("both executors' replicas", shared, int(sharers[0].Pid), int(sharers[1].Pid))
	assert.EqualValues(t, topology.Here.Limits().Usable-1, c.resources().DedicableCpus+c.member("executor-2").Resources.DedicableCpus)
}

// poolSize returns the size of NumPy's thread pool. Debian links NumPy to OpenBLAS.
const poolSize = `
import ctypes, numpy
def threads():
    numpy.ones((64, 64)) @ numpy.ones((64, 64))
    return ctypes.CDLL("libopenblas.so.0").openblas_get_num_threads()
`

func TestThreadPoolsAndTurnsOnDedicatedCPUs(t *testing.T) {
	c := newDedicatingCluster(t, 1)
	c.env = []string{"OPENBLAS_NUM_THREADS=64"}
	c.upDelegated("--allocator=optimal")
	pool := func(flags ...string) int {
		c.hotpin(append([]string{"deploy", c.source(poolSize) + ":threads"}, flags...)...)
		return call[int](c, "threads")
	}
	assert.Equal(t, 1, pool())
	assert.Equal(t, 2, pool("--env=OMP_NUM_THREADS=2"), "the function's own setting wins")
	dedicable := int(c.resources().DedicableCpus)
	cpus := min(2, dedicable)
	assert.Equal(t, cpus, pool("--cpus="+strconv.Itoa(cpus)))

	all := "--cpus=" + strconv.Itoa(dedicable)
	c.deployAs("second", "at_import", all)
	c.awaitEvent("unpin", "evicted for second")
	assert.Contains(t, c.hotpin("deploy", resourceFixtures+":leak", all, "--min-replicas=2"), "the executors have room for 1 at most")
	assert.Contains(t, c.hotpin("status"), "leak needs 1 more replica")
	c.hotpin("delete", "leak")
	assert.Len(t, call[atImport](c, "second").CPUs, dedicable)
}

func TestReplicasOfSeveralSizesShareNoCore(t *testing.T) {
	for _, allocator := range []string{"greedy", "optimal"} {
		t.Run(allocator, func(t *testing.T) {
			c := newDedicatingCluster(t, 11)
			c.upDelegated("--allocator=" + allocator)
			c.deployAs("small", "at_import", "--cpus=1", "--min-replicas=4")
			c.deployAs("large", "at_import", "--cpus=2", "--min-replicas=1")
			machine, err := topology.Here.Read()
			require.NoError(t, err)
			owners := map[int]uint32{}
			for _, r := range append(c.awaitReplicas("small", 4), c.awaitReplicas("large", 1)...) {
				cpus := machine.Only(setOf(r.Cpus))
				assert.True(t, isOn(setOf(r.Cpus), int(r.Pid)))
				assert.Zero(t, topology.SpreadOf(cpus))
				for _, cpu := range cpus {
					assert.Contains(t, []uint32{0, r.Pid}, owners[cpu.Core])
					owners[cpu.Core] = r.Pid
				}
			}
			for _, cpu := range machine.Only(setOf(c.resources().SharedCpus)) {
				assert.Zero(t, owners[cpu.Core])
			}
			assert.Equal(t, "2", call[atImport](c, "large").Env["MKL_NUM_THREADS"])
		})
	}
}

func TestANodeKeepsToItsCgroupsLimits(t *testing.T) {
	if delegated == "" {
		t.Skip("it needs a cgroup v2 of its own; see `make test-vm`")
	}
	c := newDedicatingCluster(t, 5, "cpu.max", "200000 100000", "cpuset.cpus", "2-5", "memory.max", "1073741824")
	c.upDelegated()
	assert.Regexp(t, `2 \(a cgroup v2 quota\) +0 of 1 +2-5 .* 1.0 GiB \(a cgroup v2 limit\) +cgroup`, c.hotpin("status"))
	c.deployAs("owner", "at_import", "--cpus=1")
	assert.Subset(t, []int{2, 3, 4, 5}, call[atImport](c, "owner").CPUs)
	assert.Len(t, c.resources().SharedCpus, 1, "the others cannot spend its half of the quota")
	assert.Contains(t, c.refused("deploy", resourceFixtures+":leak", "--memory=2GiB"), "has 1 dedicable CPU, 1.0 GiB of memory")
}

func TestARemoteAllocatorIsUsedOnceItIsUp(t *testing.T) {
	c := newDedicatingCluster(t, 1)
	address := "127.0.0.1:" + testkit.FreePort(t)
	c.env = []string{"HOTPIN_ALLOCATOR_TOKEN=theirs"}
	c.upDelegated("--allocator=remote", "--allocator-url=http://"+address, "--rebalance-interval=100ms")
	c.deployAs("owner", "at_import", "--cpus=1", "--min-replicas=1")
	seen := call[atImport](c, "owner")
	assert.Len(t, seen.CPUs, 1)
	assert.NotContains(t, seen.Env, "HOTPIN_ALLOCATOR_TOKEN")
	assert.Contains(t, c.hotpin("status"), "Warning: executor-1: greedy is answering for the remote allocator")

	allocator := c.command("allocator", "--listen="+address)
	require.NoError(t, allocator.Start())
	c.await("a rebalance that it answers", func() bool { return c.resources().Placement.Answers["primary"] > 0 })
	_, err := remote.New("http://"+address, "theirs").Place(c.ctx, allocate.Problem{})
	require.NoError(t, err, "the token that both ends use is the one that was given")
	require.NoError(t, allocator.Process.Signal(syscall.SIGTERM))
	require.NoError(t, allocator.Wait())
}

// The owner's forecast is learned from its real use of its CPU, and the sharer's comes from a prediction service.
func TestIdleCPUsAreLentAndTakenBack(t *testing.T) {
	c := newDedicatingCluster(t, 1)
	certificate := testkit.NewCertificate(t)
	url := certificate.ServeMutually(t, `{"predictions": [{"job_id": "sharer", "cpu": [{"quantile": "p95", "preds": [0.9, 0]}]}]}`)
	c.upDelegated("--lend-window=1h", "--prediction-url="+url, "--prediction-cert="+certificate.File, "--prediction-key="+certificate.KeyFile, "--prediction-ca="+certificate.File)
	c.deploy("work", "--cpus=1", "--min-replicas=1", "--max-replicas=1")
	c.deployAs("borrower", "family", "--opportunistic", "--min-replicas=1", "--max-replicas=1")
	c.deployAs("sharer", "at_import", "--min-replicas=1", "--max-replicas=1")
	borrowers, sharer := call[[]int](c, "borrower"), call[atImport](c, "sharer").Pid
	own, shared := setOf(c.awaitReplicas("work", 1)[0].Cpus), setOf(c.resources().SharedCpus)
	c.await("a predicted use and a learned duration", func() bool {
		return slices.ContainsFunc(c.resources().Forecasts, func(f *pb.Forecast) bool {
			return f.Function == "sharer" && f.GetCpus() == 0.9 && f.Source == "predicted" && f.Durations != nil
		})
	})

	c.awaitEvent("lend", "lent for 1h")
	c.awaitOn("the borrower", shared.Union(own), borrowers...)
	assert.True(t, isOn(shared, sharer))
	assert.EqualValues(t, 1, c.resources().Window.Count)

	g := c.gate()
	wait := c.background(c.Client, "work", g)
	c.awaitOn("the borrower, during its owner's call,", shared, borrowers...)
	c.open(g)
	_, err := wait()
	require.NoError(t, err)
}
