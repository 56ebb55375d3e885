// Package view lays out what commands print for people: it draws the cluster's answers on a [terminal.Page].
// It asks the cluster nothing and prints nothing itself.
package view

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"k8s.io/utils/cpuset"

	"github.com/hotpin/hotpin/internal/cli/terminal"
)

// addTable adds a table after a blank line, unless the table has only its heading.
func addTable(page *terminal.Page, rows [][]string) {
	if len(rows) > 1 {
		fmt.Fprintln(page)
		page.Table(rows)
	}
}

// cells formats a row, with a dash for each empty value.
func cells(values ...any) []string {
	row := make([]string, len(values))
	for i, v := range values {
		row[i] = cmp.Or(fmt.Sprint(v), "-")
	}
	return row
}

func percentage(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// size formats a number of bytes. It returns "" for zero, which means unknown.
func size(bytes float64) string {
	if bytes == 0 {
		return ""
	}
	return humanize.IBytes(uint64(bytes))
}

func cpuList(cpus []uint32) string {
	ids := make([]int, len(cpus))
	for i, id := range cpus {
		ids[i] = int(id)
	}
	return cpuset.New(ids...).String()
}

// Count formats a number with its noun. The number has no commas, so that a script can read it.
func Count(n uint32, noun string) string {
	return fmt.Sprint(n, " ", english.PluralWord(int(n), noun, ""))
}
