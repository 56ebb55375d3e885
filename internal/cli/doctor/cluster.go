package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/launcher"
	pb "github.com/hotpin/hotpin/messages"
)

// clusterTimeout is longer than a failover, so that one is not taken for a fault.
const clusterTimeout = 15 * time.Second

// Cluster checks the cluster that clients on this machine would use. exists is true if there is one, healthy or not.
func Cluster(ctx context.Context, dir home.Dir) (findings []Finding, exists bool) {
	config, err := client.Discover()
	if errors.Is(err, pb.ErrUnavailable) {
		return []Finding{found("cluster", "none is running").flag(Warn, "start one with `hotpin up -d`, or set HOTPIN_ADDRESS and HOTPIN_TOKEN")}, false
	} else if err != nil {
		return []Finding{failed("cluster", err, "give clients its address and its token, by `hotpin up` or by HOTPIN_ADDRESS and HOTPIN_TOKEN")}, true
	}
	ctx, cancel := context.WithTimeoutCause(ctx, clusterTimeout, fmt.Errorf("no answer came in %s", clusterTimeout))
	defer cancel()
	c, err := client.Connect(ctx, config)
	if err != nil {
		return unreachable(err, dir)
	}
	defer c.Close()
	findings = []Finding{found("cluster", "it answers at %s, and accepts the token", strings.Join(config.Addresses, ", "))}
	status, err := c.Status(ctx)
	if err != nil {
		return append(findings, failed("leader", err, "start a monitor, and a storage member for its lease; the logs of `up` are in %s", dir.Logs())), true
	}
	nodes, _ := c.Nodes(ctx) // If this fails, assume that there are no pools.
	return slices.Concat(findings, storage(ctx, c), diagnose(status, len(nodes.GetPools()) > 0)), true
}

func unreachable(err error, dir home.Dir) (findings []Finding, exists bool) {
	if errors.Is(err, pb.ErrUnauthorized) {
		return []Finding{failed("token", err, "set HOTPIN_TOKEN to that cluster's, or unset it for the one in %s", dir.ClusterFile())}, true
	}
	if pb.FailoverOf(err) == pb.FailoverSafe { // A scheduler answered that it is starting or stopping.
		return []Finding{failed("cluster", err, "wait for it to start, or for its last calls to end; `hotpin down --timeout 0s` cuts those short")}, true
	}
	if pid, unknown := launcher.Supervisor(dir); pid == 0 && unknown == nil && os.Getenv("HOTPIN_ADDRESS") == "" {
		return []Finding{found("cluster", "%s is left from one that is no longer running", dir.ClusterFile()).
			flag(Fail, "start it again with `hotpin up -d`, or remove the file")}, false
	}
	return []Finding{failed("cluster", err, "see that a scheduler runs at that address, and that no firewall is between")}, true
}

// diagnose returns the findings that a status shows. A cluster with pools may have no executor, since it adds them on demand.
func diagnose(status *pb.Status, hasPools bool) []Finding {
	tiers, threads, leader := map[string]int{}, 0, ""
	var warnings []Finding
	for _, m := range status.Members {
		tiers[m.Tier]++
		if threads += len(m.Threads); m.Leader {
			leader = m.Name
		}
		for _, warning := range m.Warnings {
			warnings = append(warnings, fromSentence("member", Warn, m.Name+": "+warning))
		}
	}
	findings := []Finding{found("leader", "%s", cmp.Or(leader, "none")).flagIf(Fail, leader == "", "start a monitor, and a storage member for its lease")}
	for _, tier := range []string{"monitor", "scheduler", "storage", "executor"} {
		missing := tiers[tier] == 0 && (tier != "executor" || !hasPools)
		findings = append(findings, found(tier+" tier", "%s", english.Plural(tiers[tier], "member", "")).flagIf(Fail, missing, "start one with `hotpin %s`", tier))
	}
	free := threads
	for _, f := range status.Functions {
		free -= len(f.Replicas)
	}
	findings = append(findings, found("threads", "%d of %d free", free, threads).
		flagIf(Warn, threads > 0 && free <= 0 && !hasPools, "raise --threads or add an executor, or each new replica evicts another"))
	for _, store := range status.Stores() {
		findings = append(findings, capacity(store))
	}
	return slices.Concat(findings, warnings, functions(status.Functions))
}

func functions(all []*pb.FunctionSummary) (findings []Finding) {
	for _, f := range all {
		if f.State == "failed" {
			lines := strings.Split(strings.TrimSpace(f.Error), "\n")
			remedy := fmt.Sprintf("deploy it again, or `hotpin delete %s`", f.Name)
			if f.OldestJobSeconds > 0 {
				remedy = "its jobs wait, and run once the cause is mended or a fix is deployed"
			}
			findings = append(findings, found("function", "%s has failed: %s", f.Name, lines[len(lines)-1]).
				flag(Fail, "`hotpin status` has the whole error; %s", remedy))
		} else if f.Unmet > 0 {
			findings = append(findings, found("function", "%s needs %s: %s", f.Name, english.Plural(int(f.Unmet), "more replica", ""), f.Limit).
				flag(Warn, "make room for it; see `hotpin explain %s`", f.Name))
		}
	}
	if findings == nil {
		findings = []Finding{found("functions", "%d deployed, and none failed or short of replicas", len(all))}
	}
	return findings
}
