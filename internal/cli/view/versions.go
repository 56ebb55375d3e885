package view

import (
	"fmt"
	"strings"
	"time"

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
		if unclaimed > 0 {
			calls, unclaimed = percentage(unclaimed), 0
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
