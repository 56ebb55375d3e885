package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	noopSource     = "def noop(payload):\n    return payload\n"
	replicaTimeout = 30 * time.Second
	// idleSampleTime covers whole rounds of an idle member's periodic work, of which the rarest comes every 10 s.
	idleSampleTime = 10 * time.Second
)

// Cost is what an idle cluster uses: its supervisor, its members, and their replicas and templates.
type Cost struct {
	PSSMiB float64 `json:"pss_mib"`
	// CPUPercent is a percentage of one core.
	CPUPercent float64 `json:"cpu_percent"`
}

// cluster is a default cluster with a no-op function on it.
type cluster struct {
	home                 home.Dir
	client, viaScheduler *client.Client
	startTime            time.Duration
}

func startCluster(ctx context.Context, dir home.Dir) (*cluster, error) {
	start := time.Now()
	if err := launcher.Detach(dir, func(string) {}, "up", "--port=0"); err != nil {
		return nil, err
	}
	c := &cluster{home: dir, startTime: time.Since(start)}
	if err := c.deploy(ctx); err != nil {
		return nil, errors.Join(err, c.stop(ctx))
	}
	return c, nil
}

func (c *cluster) deploy(ctx context.Context) error {
	running, err := c.home.ReadCluster()
	if err != nil {
		return err
	}
	config := client.Config{Addresses: []string{running.Address}, Token: running.Token, Local: true}
	if c.client, err = client.Connect(ctx, config); err != nil {
		return err
	}
	config.ViaScheduler = true
	if c.viaScheduler, err = client.Connect(ctx, config); err != nil {
		return err
	}
	file := filepath.Join(string(c.home), "noop", "noop.py")
	if err := errors.Join(os.Mkdir(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(noopSource), 0o600)); err != nil {
		return err
	}
	options := &pb.Options{MinReplicas: Replicas, MaxReplicas: Replicas}
	if _, err := c.client.Deploy(ctx, client.Deployment{File: file, Symbol: "noop", Options: options}); err != nil {
		return err
	}
	return c.awaitReplicas(ctx)
}

func (c *cluster) awaitReplicas(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	unready := func(r *pb.ReplicaSummary) bool { return r.State != pb.ReplicaReady.Word() }
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, err := c.client.Status(ctx)
		if err != nil {
			return fmt.Errorf("wait for %d replicas: %w", Replicas, err)
		}
		if len(slices.DeleteFunc(status.Functions[0].Replicas, unready)) == Replicas {
			return nil
		}
	}
}

// processes returns the supervisor and all its descendants.
func (c *cluster) processes() ([]int, error) {
	supervisor, err := launcher.Supervisor(c.home)
	all, unlisted := procfs.AllProcs()
	children := map[int][]int{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil { // An error means that the process has just exited.
			children[stat.PPID] = append(children[stat.PPID], process.PID)
		}
	}
	pids := []int{supervisor}
	for i := 0; i < len(pids) && err == nil; i++ {
		pids = append(pids, children[pids[i]]...)
	}
	return pids, errors.Join(err, unlisted)
}

func (c *cluster) stop(ctx context.Context) error {
	for _, connected := range []*client.Client{c.client, c.viaScheduler} {
		if connected != nil {
			connected.Close()
		}
	}
	_, err := launcher.Stop(ctx, c.home)
	return err
}

// callNoop uses the public client: Call for one call at a time, and Map for many.
func callNoop(ctx context.Context, through *client.Client) exchange {
	return func(payload []byte, count, inFlight int) error {
		check := func(result client.Result, err error) error {
			if err == nil && !bytes.Equal(result.Data, payload) {
				return errors.New("the function's result is not its argument")
			}
			return err
		}
		if inFlight == 1 {
			return check(through.Call(ctx, "noop", payload))
		}
		inputs := func(yield func(any) bool) {
			for input, left := any(payload), count; left > 0 && yield(input); {
				left--
			}
		}
		for result, err := range through.Map(ctx, "noop", inputs) {
			if err := check(result, err); err != nil {
				return err
			}
		}
		return nil
	}
}

// idleCost watches the cluster for a time. It first waits a fifth as long, for the work that follows a deploy to end.
func (c *cluster) idleCost(ctx context.Context, sampleTime time.Duration) (Cost, error) {
	wait := func(d time.Duration) {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	wait(sampleTime / 5)
	pids, err := c.processes()
	if err != nil {
		return Cost{}, err
	}
	start := time.Now()
	_, before := usage(pids)
	if wait(sampleTime); ctx.Err() != nil {
		return Cost{}, context.Cause(ctx)
	}
	pss, after := usage(pids)
	if pss == 0 || len(after) == 0 {
		return Cost{}, errors.New("cannot measure the idle cluster: /proc has no smaps_rollup or schedstat for its processes; use Linux 4.14 or later")
	}
	var cpu time.Duration
	for thread, total := range after {
		cpu += total - before[thread]
	}
	return Cost{
		PSSMiB:     math.Round(10*float64(pss)/(1<<20)) / 10,
		CPUPercent: math.Round(100*100*float64(cpu)/float64(time.Since(start))) / 100,
	}, nil
}

// usage returns the sum of the processes' memory, and each thread's CPU time to the
// nanosecond. It skips any process that has exited since it was listed.
func usage(pids []int) (pss uint64, cpu map[int]time.Duration) {
	cpu = map[int]time.Duration{}
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			memory, _ := process.ProcSMapsRollup()
			pss += memory.Pss
		}
		threads, _ := procfs.AllThreads(pid)
		for _, thread := range threads {
			if stat, err := thread.Schedstat(); err == nil {
				cpu[thread.PID] = time.Duration(stat.RunningNanoseconds)
			}
		}
	}
	return pss, cpu
}
