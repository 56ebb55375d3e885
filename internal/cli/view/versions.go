package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// Versions draws the versions of one function, which are listed newest first.
func Versions(page *terminal.Page, list *pb.FunctionList) {
	if len(list.Functions) == 0 {
		fmt.Fprintln(page, "No version is stored, since no deploy of it has succeeded.")
		return
	}
	rows := [][]string{{"VERSION", "CALLS", "DEPLOYED", "CODE", "BUNDLE", "COPY OF"}}
	unclaimed := 1.0 // The share of the calls that no newer version takes.
	for _, f := range list.Functions {
		var calls, deployed, copyOf string
		if share := cmp.Or(f.CanaryShare, unclaimed); share > 0 {
			calls, unclaimed = pb.FormatShare(share), unclaimed-share
		}
		if f.Deployed != nil {
			deployed = f.Deployed.AsTime().Local().Format(time.DateTime)
		}
		if f.CopyOf != 0 {
			copyOf = fmt.Sprint(f.CopyOf)
		}
		rows = append(rows, cells(f.Version, calls, deployed, codeOf(f), fmt.Sprintf("%.12s", f.Bundle), copyOf))
	}
	page.Table(rows)
}

func codeOf(f *pb.Function) string {
	if f.Dag != nil {
		return "a DAG of " + english.Plural(len(f.Dag.Steps), "step", "")
	}
	return strings.TrimSuffix(f.File+":"+f.Symbol, ":")
}

// splitRows compares each function that has a canary with that canary.
func splitRows(status *pb.Status) [][]string {
	rows := [][]string{{"CANARY OF", "VERSION", "SHARE", "REPLICAS", "CALLS", "ERRORS", "P50", "P99"}}
	for _, f := range status.Functions {
		for i, v := range f.Split {
			version, errors := fmt.Sprint(v.Version), ""
			if i > 0 {
				version += ", canary"
			}
			if v.Calls > 0 {
				errors = fmt.Sprintf("%.0f (%.1f%%)", v.Errors, 100*v.Errors/v.Calls)
			}
			rows = append(rows, cells(f.Name, version, pb.FormatShare(v.Share), v.Replicas, uint64(v.Calls), errors, latency(v.P50Seconds), latency(v.P99Seconds)))
		}
	}
	return rows
}

// latency formats a time such as "1.2 ms". It returns "" for zero, which means that no call has ended.
func latency(seconds float64) string {
	if seconds == 0 {
		return ""
	}
	return humanize.SIWithDigits(seconds, 1, "s")
}
