package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/period"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// AccessKeys draws the table of access keys.
func AccessKeys(page *terminal.Page, keys []*pb.AccessKey) {
	if len(keys) == 0 {
		fmt.Fprintln(page, "The cluster has no keys. Make one with `hotpin keys create NAME --allow FUNCTION`.")
		return
	}
	rows := [][]string{{"KEY", "AGE", "ALLOWS"}}
	for _, key := range keys {
		rows = append(rows, cells(key.Name, period.Brief(time.Since(key.Created.AsTime())), strings.Join(key.Allow, ", ")))
	}
	page.Table(rows)
}
