//go:build chaos

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/testkit"
)

const (
	token   = "a token for a cluster that is about to suffer"
	threads = 12
	// waitTimeout bounds every wait. It says that something never came, not that it was slow.
	waitTimeout  = time.Minute
	drainTimeout = 5 * time.Second
)

var itoa = strconv.Itoa

// cluster has two of each tier and three executors, each on a host of its own. The last executor has two GPUs.
type cluster struct {
	t          *testing.T
	dir        string
	hosts      []*host
	schedulers []string
	space      storeSpace
	s3         *testkit.S3 // It is nil unless the blobs are there.
	// While starting is locked, members that have exited are not started again.
	starting sync.Mutex
	// admin is the test's own client. Network faults affect it as they do the clients of the load.
	admin    *client.Client
	closers  []func() // These close the clients.
	baseline map[*host]descriptors
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), baseline: map[*host]descriptors{}}
	clients.plugIn(t)
	disk := c.mountDisk()
	location, storages := filepath.Join(string(disk), "store.db"), 1
	if c.space = disk; *store == "redis" {
		redis := c.add("redis", "redis-server", "--protected-mode", "no", "--dir", string(disk), "--appendonly", "yes", "--appendfsync", "always", "--save", "")
		address := redis.ip() + ":6379"
		c.space, location, storages = redisMemory(address), "redis://"+address, 2
	}
	member := func(tier string, n int, flags ...string) (addresses []string) {
		for range n {
			h := c.add(tier, *binary, tier)
			addresses = append(addresses, "curve://"+h.ip()+":7470")
			h.command = append(append(h.command, "--name="+h.namespace, "--listen="+addresses[len(addresses)-1]), flags...)
		}
		return addresses
	}
	monitors := member("monitor", 2)
	member("storage", storages, "--store="+location)
	if *blobs == "s3" {
		c.useS3()
	}
	draining := "--drain-timeout=" + drainTimeout.String()
	c.schedulers = member("scheduler", 2, "--http=0.0.0.0:7471", "--allow-plain-http", draining)
	member("executor", 2, "--threads="+itoa(threads), draining, "--gpus=none")
	member("executor", 1, "--threads="+itoa(threads), draining, "--gpus=0,1")
	for _, h := range c.hosts {
		if h.tier != "redis" {
			h.command = append(h.command, "--join="+strings.Join(monitors, ","))
		}
		h.start(t, &c.starting)
	}
	t.Cleanup(func() {
		c.closeClients()
		for _, h := range c.hosts {
			_ = h.stop(syscall.SIGKILL)
		}
	})
	c.admin = c.connect(true)
	require.NoError(t, c.await(c.hasEveryMember))
	for _, h := range c.hosts {
		c.baseline[h] = h.descriptors()
	}
	return c
}

// useS3 starts an S3 server for the storage members. A fault that cuts one off from the clients cuts it off from S3 too.
func (c *cluster) useS3() {
	c.s3 = testkit.StartS3(c.t, clients.ip())
	for _, h := range c.tier("storage") {
		h.command = append(h.command, "--blobs="+c.s3.URL("chaos"))
		for name, value := range testkit.S3Environment {
			h.env = append(h.env, name+"="+value)
		}
	}
}

func (c *cluster) add(tier string, command ...string) *host {
	name := fmt.Sprintf("%s-%d", tier, len(c.tier(tier))+1)
	h := &host{site: site{name, len(c.hosts) + 2}, tier: tier, command: command, log: filepath.Join(cmp.Or(*keep, c.dir), name+".log")}
	h.env = []string{"PATH=/usr/bin:/bin", "HOTPIN_TOKEN=" + token, "HOTPIN_HOME=" + filepath.Join(c.dir, name), "CHAOS_HOST=" + name, "CHAOS_DIR=" + c.dir, "CHAOS_THREADS=" + itoa(threads)}
	h.plugIn(c.t)
	c.hosts = append(c.hosts, h)
	return h
}

func (c *cluster) tier(tiers ...string) []*host {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(h *host) bool { return !slices.Contains(tiers, h.tier) })
}

func (c *cluster) host(name string) *host {
	return c.hosts[slices.IndexFunc(c.hosts, func(h *host) bool { return h.namespace == name })]
}

// connect returns a new client. Successive clients prefer different schedulers.
func (c *cluster) connect(viaScheduler bool) (connected *client.Client) {
	c.schedulers = append(c.schedulers[1:], c.schedulers[0])
	require.NoError(c.t, c.await(func(ctx context.Context) (err error) {
		connected, err = client.Connect(ctx, client.Config{Addresses: slices.Clone(c.schedulers), Token: token, ViaScheduler: viaScheduler})
		return err
	}))
	c.closers = append(c.closers, connected.Close)
	return connected
}

func (c *cluster) closeClients() {
	for _, closeOne := range c.closers {
		closeOne()
	}
}

// await returns nil once check does, or else its last error.
func (c *cluster) await(check func(context.Context) error) error {
	return c.awaitFor(waitTimeout, check)
}

func (c *cluster) awaitFor(limit time.Duration, check func(context.Context) error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
		err := check(ctx)
		if cancel(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// retryUntilDone repeats try until it succeeds. If ctx ends first, it returns the last error.
func retryUntilDone(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}

func (c *cluster) hasEveryMember(ctx context.Context) error {
	status, err := c.admin.Status(ctx)
	if want := len(c.hosts) - len(c.tier("redis")); err == nil && len(status.Members) != want {
		return fmt.Errorf("%d of the %d members have joined", len(status.Members), want)
	}
	return err
}

// deleteAll removes the DAGs first, since their steps cannot go before them.
func (c *cluster) deleteAll() {
	require.NoError(c.t, c.await(func(ctx context.Context) error {
		status, err := c.admin.Status(ctx)
		for _, f := range status.GetFunctions() {
			err = errors.Join(err, c.admin.Delete(ctx, f.Name))
		}
		return err
	}))
}

// readings are a metric's values, summed by member.
type readings map[string]float64

func (c *cluster) scrape(ctx context.Context) (map[string]readings, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.tier("scheduler")[0].ip()+":7471/metrics", nil)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	response, err := (&http.Transport{}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	all := map[string]readings{}
	for name, family := range families {
		all[name] = readings{}
		for _, m := range family.Metric {
			for _, label := range m.Label {
				if label.GetName() == "member" {
					all[name][label.GetValue()] += m.GetGauge().GetValue()
				}
			}
		}
	}
	if want := len(c.hosts) - len(c.tier("redis")); err == nil && len(all["go_goroutines"]) != want {
		err = fmt.Errorf("%d of the %d members answered a scrape", len(all["go_goroutines"]), want)
	}
	return all, err
}

// notes returns the lines that the functions have written to a file.
func (c *cluster) notes(name string) []string {
	text, _ := os.ReadFile(filepath.Join(c.dir, name))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}
