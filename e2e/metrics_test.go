package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

const observed = "testdata/monitoring/observed.py"

// startBusy returns a cluster that has one of everything: a GPU, a pool, a standby, a DAG and calls.
func startBusy(t *testing.T, flags ...string) *cluster {
	dir := t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{"cluster.yaml": `pools: [{name: spare, provider: command, max_nodes: 1, list: [echo, "[]"], delete: "true", create: "true"}]`})
	c, _ := startWithGPUs(t, append(flags, "--monitors=2", "--schedulers=2", "--config="+filepath.Join(dir, "cluster.yaml"))...)
	c.hotpin("deploy", observed)
	assert.Equal(t, 12, call[int](c, "pipeline", 3))
	return c
}

func (c *cluster) get(path string) string {
	c.t.Helper()
	response := c.http(http.MethodGet, path, c.file.Token, "", "")
	require.Equal(c.t, http.StatusOK, response.status, response.body)
	return response.body
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	said, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", said)
}

func metricNames(pattern, text string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestAlertsFireOnlyWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool(t, "", "test", "rules", "testdata/monitoring/alerts.yaml")
}

func TestMonitoring(t *testing.T) {
	c := startBusy(t, "--heartbeat-timeout=5m")
	c.subtest("one scrape has every tier", scrapeEveryTier)
	c.subtest("a scrape outlasts a frozen member", scrapeFrozenMember)
	c.subtest("activity outlives the leader", activityOutlivesLeader)
}

func scrapeEveryTier(t *testing.T, c *cluster) {
	_, err := c.connect(c.file.Schedulers[1].Address).Call(c.ctx, "double", "no number")
	require.ErrorIs(t, err, pb.ErrRaised)
	c.post("undeployed", "", "")

	scrape := c.http(http.MethodGet, "/metrics", c.file.MetricsToken, "", "").body
	promtool(t, scrape, "check", "metrics")
	for _, line := range []string{
		`hotpin_calls_total{function="pipeline",member="scheduler-1",outcome="ok"} 1`,
		`hotpin_calls_total{function="double",member="scheduler-2",outcome="raised"} 1`,
		`hotpin_call_duration_seconds_bucket{function="pipeline",member="scheduler-1",le="300"} 1`,
		`hotpin_call_duration_seconds_bucket{function="pipeline",member="scheduler-1",le="0.0001"} 0`,
		`hotpin_threads{kind="cpu",member="executor-1"} 8`,
		`hotpin_gpu_utilization_ratio{gpu="0",member="executor-1"} 0.37`,
		`hotpin_storage_failures_total{member="storage-1"} 0`,
		`hotpin_member_up{member="monitor-2",tier="monitor"} 1`,
	} {
		assert.Contains(t, scrape, "\n"+line+"\n")
	}
	assert.Len(t, metricNames(`hotpin_leader{member="(\S+)"} 1`, scrape), 1)
	assert.Len(t, metricNames(`process_resident_memory_bytes{member="(\S+)"}`, scrape), 6)
	assert.NotContains(t, scrape, "undeployed", "a caller cannot make series")
	assert.Equal(t, http.StatusForbidden, c.http(http.MethodPost, "/v1/call/echo", c.file.MetricsToken, "", "").status)

	served := metricNames(`# TYPE (hotpin_\w+)`, scrape)
	manual, err := os.ReadFile("../docs/monitoring.md")
	require.NoError(t, err)
	assert.Equal(t, served, metricNames("`(hotpin_\\w+)`", string(manual)))
	rules, err := os.ReadFile("../deploy/alerts.yaml")
	require.NoError(t, err)
	assert.Subset(t, served, metricNames(`(hotpin_\w+)`, string(rules)))

	require.NoError(t, c.Delete(c.ctx, "count"))
	c.await("a deleted function's series to go", func() bool { return !strings.Contains(c.get("/metrics"), `function="count"`) })
}

func scrapeFrozenMember(t *testing.T, c *cluster) {
	frozen, leader := c.member("executor-1").Pid, c.leader().Name
	c.signal(frozen, syscall.SIGSTOP)
	defer c.signal(frozen, syscall.SIGCONT)
	scrape := c.get("/metrics")
	assert.Contains(t, scrape, `hotpin_member_up{member="executor-1",tier="executor"} 0`)
	assert.Contains(t, scrape, `hotpin_leader{member="`+leader+`"} 1`)
}

func activityOutlivesLeader(t *testing.T, c *cluster) {
	c.deploy("echo", "--name=quick")
	c.deploy("fail", "--env=SECRET=on purpose")
	c.mapNumbers(c.Client, "quick", 1000) // Most go by the direct path.
	_, err := c.Call(c.ctx, "fail", "on purpose")
	require.ErrorIs(t, err, pb.ErrRaised)

	sawAllCalls := func() bool {
		activity, _ := c.Activity(c.ctx, "quick")
		samples, calls := activity.GetSamples(), 0.0
		for i, s := range samples {
			elapsed := 2.0
			if i > 0 {
				elapsed = s.Time.AsTime().Sub(samples[i-1].Time.AsTime()).Seconds()
			}
			calls += float64(s.CallsPerSecond) * elapsed
		}
		return calls > 700 && calls < 1300 && slices.ContainsFunc(samples, func(s *pb.Sample) bool { return s.Replicas > 0 && 0 < s.P50Seconds && s.P50Seconds <= s.P99Seconds })
	}
	c.await("the calls in the activity", sawAllCalls)
	c.signal(c.leader().Pid, syscall.SIGKILL)
	c.awaitEvent("departure", "lost")
	c.await("the same from the next leader", sawAllCalls)
	activity, err := c.Activity(c.ctx, "fail")
	require.NoError(t, err)
	require.Len(t, activity.Failures, 1)
	assert.Regexp(t, `(?s)^fail raised ValueError: \[\$SECRET].*fixtures.py`, activity.Failures[0].Message)
	assert.NotContains(t, activity.Failures[0].Message, "on purpose")
}
