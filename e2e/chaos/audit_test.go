//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"
)

var (
	gauges          = []string{"hotpin_queued_calls", "hotpin_running_calls", "hotpin_stored_calls", "hotpin_unmet_replicas", "hotpin_object_cache_bytes"}
	forbiddenInLogs = regexp.MustCompile(`(?m)^panic: .*|^fatal error: .*|DATA RACE|` + token)
)

// audit ends the load and the cluster, and checks each promise on the way. It gives up on each wait after limit.
func (l *load) audit(limit time.Duration) {
	l.require(recovers, l.await(l.hasEveryMember))
	l.stop(limit)
	l.checkStored()
	l.checkJobs(limit)
	l.checkCalls(l.notes("runs"))
	for _, note := range l.notes("doubled") {
		l.violate(oneOwner, "%s", note)
	}
	for _, function := range []*testFunction{once, again, chain, gpu, stream} {
		l.require(recovers, l.awaitFor(limit, func(ctx context.Context) error {
			_, err := l.admin.Call(ctx, function.Name, 0)
			return err
		}))
	}
	l.require(gaugesAtZero, l.awaitFor(limit, l.gaugesAreZero))

	l.deleteAll()
	l.require(noProcess, l.awaitFor(limit, l.workersAreGone))
	l.closeClients()
	l.require(noDescriptor, l.awaitFor(limit, l.descriptorsAreAccountedFor))

	for _, tier := range []string{"scheduler", "monitor", "executor", "storage", "redis"} {
		for _, h := range l.tier(tier) {
			if err := h.stop(syscall.SIGTERM); err != nil {
				l.violate(recovers, "%s did not stop cleanly: %v", h.namespace, err)
			}
			log, err := os.ReadFile(h.log)
			if found := forbiddenInLogs.Find(log); found != nil || err != nil {
				l.violate(noPanic, "%s: %s %v", h.log, found, err)
			}
		}
	}
	if l.s3 != nil {
		l.s3.Stop()
	}
	for _, p := range otherProcesses() {
		words, _ := p.CmdLine()
		l.violate(noProcess, "%s", words)
	}
	if files, err := os.ReadDir("/dev/shm"); len(files) > 0 || err != nil {
		l.violate(noSharedFile, "%v %v", files, err)
	}
}

func (c *cluster) gaugesAreZero(ctx context.Context) error {
	all, err := c.scrape(ctx)
	for _, name := range gauges {
		if len(all[name]) == 0 {
			err = errors.Join(err, fmt.Errorf("no member has %s", name))
		}
		for member, value := range all[name] {
			if value != 0 {
				err = errors.Join(err, fmt.Errorf("%s is %g at %s", name, value, member))
			}
		}
	}
	return err
}

func (c *cluster) workersAreGone(context.Context) error {
	for _, h := range c.hosts {
		if pids := h.workers(); pids != nil {
			return fmt.Errorf("%s has the workers %v, of no function", h.namespace, pids)
		}
	}
	return nil
}
