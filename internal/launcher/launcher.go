// Package launcher runs a cluster on one machine, each member as a process of
// this binary, and restarts any that dies.
package launcher

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/home"
	"github.com/hotpin/hotpin/internal/reaper"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	startTimeout = 30 * time.Second
	readyPoll    = 5 * time.Millisecond
)

// stopOrder lets each tier finish its work while the tiers that it needs are still there.
var stopOrder = []pb.Tier{pb.Scheduler, pb.Executor, pb.Storage, pb.Monitor}

// Config describes a local cluster.
type Config struct {
	Home home.Dir
	// Port and HTTPPort are the first scheduler's, and zero takes a free one, as every other listener does.
	Port, HTTPPort        int
	Schedulers, Executors int
	// GPUs are dealt out among the executors.
	GPUs []string
	// Flags are passed to every member of a tier.
	Flags map[pb.Tier][]string
	Log   logrus.FieldLogger
	// Drain is closed to stop the cluster gracefully. The end of Run's context cuts that short.
	Drain <-chan struct{}
	// Ready is called once every member has joined.
	Ready func(home.Cluster)
}

// Run starts the cluster and supervises it until it has been stopped. It leaves no process.
func Run(ctx context.Context, config Config) error {
	unlock, err := lock(config.Home)
	if err != nil {
		return err
	}
	defer unlock()
	defer os.Remove(config.Home.ClusterFile())

	processes, cluster, err := layOut(config)
	defer func() {
		for _, p := range processes {
			p.closeListeners()
		}
	}()
	if err != nil {
		return err
	}
	children, err := reaper.New()
	if err != nil {
		return err
	}
	defer children.Close()

	starting, failStart := context.WithCancelCause(ctx)
	defer failStart(nil)
	for _, p := range processes {
		go p.supervise(ctx, children, failStart)
	}
	defer stopAll(processes)

	if err := awaitReady(starting, config.Drain, cluster, len(processes)); err != nil {
		return err
	}
	if err := config.Home.WriteCluster(cluster); err != nil {
		return fmt.Errorf("write the cluster file: %w", err)
	}
	config.Ready(cluster)
	select {
	case <-config.Drain:
	case <-ctx.Done():
	}
	config.Log.Info("stopping")
	return nil
}

// layOut binds the cluster's ports and describes its processes. The ports that
// others dial stay bound here, so a member that restarts finds its own waiting.
func layOut(config Config) (processes []*process, cluster home.Cluster, err error) {
	if cluster.Token, err = config.Home.Token(); err != nil {
		return nil, cluster, err
	}
	add := func(tier pb.Tier, n int, args ...string) *process {
		p := newProcess(config, tier, fmt.Sprintf("%s-%d", tier.Word(), n+1), args)
		processes = append(processes, p)
		return p
	}
	monitor, err := add(pb.Monitor, 0).listen("--listen", 0, "")
	if err != nil {
		return processes, cluster, err
	}
	cluster.Monitor = "tcp://" + monitor
	join := "--join=" + cluster.Monitor
	add(pb.Storage, 0, join)

	port, httpPort := config.Port, config.HTTPPort
	for n := range config.Schedulers {
		p := add(pb.Scheduler, n, join)
		address, err := p.listen("--listen", port, "--port")
		if err != nil {
			return processes, cluster, err
		}
		httpAddress, err := p.listen("--http", httpPort, "--http-port (by default one above --port)")
		if err != nil {
			return processes, cluster, err
		}
		cluster.Schedulers = append(cluster.Schedulers, home.Door{Address: "tcp://" + address, HTTP: "http://" + httpAddress})
		port, httpPort = 0, 0
	}
	cluster.Door = cluster.Schedulers[0]

	for n := range config.Executors {
		var gpus []string
		for i := n; i < len(config.GPUs); i += config.Executors {
			gpus = append(gpus, config.GPUs[i])
		}
		add(pb.Executor, n, join, "--supervised", "--gpus="+strings.Join(gpus, ","))
	}
	return processes, cluster, nil
}

func stopAll(processes []*process) {
	for _, tier := range stopOrder {
		var stopping sync.WaitGroup
		for _, p := range processes {
			if p.tier == tier {
				stopping.Go(p.stop)
			}
		}
		stopping.Wait()
	}
}

// awaitReady returns once the monitor lists every member and each scheduler has its routes.
func awaitReady(ctx context.Context, drain <-chan struct{}, cluster home.Cluster, members int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("the cluster was not ready in "+startTimeout.String()+"; its logs may say why"))
	defer cancel()
	for !isReady(ctx, cluster, members) {
		select {
		case <-time.After(readyPoll):
		case <-drain:
			return errors.New("stopped before the cluster was ready")
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func isReady(ctx context.Context, cluster home.Cluster, members int) bool {
	for _, door := range cluster.Schedulers {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, door.HTTP+"/readyz", nil) // The URL is our own.
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			return false
		}
	}
	c, err := client.Connect(ctx, client.Config{Addresses: []string{cluster.Address}, Token: cluster.Token})
	if err != nil {
		return false
	}
	defer c.Close()
	status, _ := c.Status(ctx)
	return len(status.GetMembers()) >= members
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
