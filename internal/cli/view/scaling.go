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

// Explanation draws why a function has the replicas that it has.
func Explanation(page *terminal.Page, e *pb.Explanation) {
	if e.Steps != nil {
		fmt.Fprintf(page, "%s is a DAG, and each of its functions scales on its own.\n", e.Function)
		for _, fact := range e.Measured {
			fmt.Fprintf(page, "%s.\n", fact)
		}
		for _, step := range e.Steps {
			fmt.Fprintln(page)
			Explanation(page, step)
		}
		return
	}
	fmt.Fprintf(page, "%s has %s, under the %s policy.\n", e.Function, english.Plural(int(e.Replicas), "replica", ""), e.Policy)
	page.Columns([][]string{
		{"Measured:", strings.Join(e.Measured, "; ")},
		{"Wanted:", fmt.Sprintf("%d, because %s", e.Wanted, e.Reason)},
		{"Limit:", cmp.Or(e.Limit, "none")},
		{"Next:", e.Next},
	})
}

// Nodes draws the pools and their machines.
func Nodes(page *terminal.Page, nodes *pb.Nodes) {
	if len(nodes.Pools) == 0 {
		fmt.Fprintln(page, "This cluster has no pools, so it adds no nodes. Declare them in the file that --config names.")
		return
	}
	rows := [][]string{{"POOL", "PROVIDER", "STATE", "NODES", "PENDING", "SPENDING", "REASON"}}
	for _, p := range nodes.Pools {
		spending := humanize.Ftoa(p.Spend) + "/h"
		if p.MaxSpend > 0 {
			spending += " of " + humanize.Ftoa(p.MaxSpend)
		}
		rows = append(rows, cells(p.Name, p.Provider, p.State, fmt.Sprintf("%d of %d", p.Nodes, p.MaxNodes), p.Pending, spending, p.Reason))
	}
	page.Table(rows)
	rows = [][]string{{"NODE", "SIZE", "STATE", "FOR", "PRICE", "REASON"}}
	for _, n := range nodes.Nodes {
		state, price := n.State, humanize.Ftoa(n.Price)+"/h"
		if n.Gone {
			state, price = state+", gone", ""
		} else if n.Protected {
			state += ", protected"
		}
		rows = append(rows, cells(n.Name, n.Size, state, time.Since(n.Since.AsTime()).Round(time.Second), price, n.Reason))
	}
	addTable(page, rows)
}

// Events adds rows to the table of the monitor's decisions.
func Events(page *terminal.Page, table *terminal.Table, events []*pb.Event) {
	rows := [][]string{{"TIME", "KIND", "FUNCTION", "MEMBER", "REASON"}}
	for _, e := range events {
		reason := e.Reason
		if len(e.AckedBy) > 0 {
			reason += "; acknowledged by " + strings.Join(e.AckedBy, ", ")
		}
		rows = append(rows, cells(e.Time.AsTime().Local().Format("Jan 02 15:04:05.000"), e.Kind, e.Function, e.Member, reason))
	}
	page.Continue(table, rows)
}
