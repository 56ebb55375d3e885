package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/cli/terminal"
	pb "github.com/hotpin/hotpin/messages"
)

// Secrets draws the names of the secrets, and the functions that use each.
func Secrets(page *terminal.Page, list *pb.SecretList) {
	if len(list.GetSecrets()) == 0 {
		fmt.Fprintln(page, "No secret is set. Set one with `hotpin secret set NAME`.")
		return
	}
	rows := [][]string{{"SECRET", "SET", "FUNCTIONS", "OUTDATED REPLICAS"}}
	for _, secret := range list.Secrets {
		set := "missing"
		if secret.SetAt != nil {
			set = secret.SetAt.AsTime().Local().Format(time.DateTime)
		}
		rows = append(rows, cells(secret.Name, set, strings.Join(secret.Functions, ", "), secret.OutdatedReplicas))
	}
	page.Table(rows)
}
