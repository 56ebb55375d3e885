package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"os"
	"slices"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

const passHours = 12

func newDashboard() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open the cluster's dashboard in a browser",
		Long: fmt.Sprintf("Open the cluster's dashboard in a browser, and print its link. "+
			"For %d hours, whoever has the link can see the cluster and call its functions.", passHours),
		Example: "  hotpin dashboard\n  hotpin dashboard --no-open",
		Args:    takes(0, 0),
	}
	noOpen := cmd.Flags().Bool("no-open", false, "only print the link")
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, _ []string) error {
		config, err := client.Discover()
		if err != nil {
			return err
		}
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		address, err := dashboardAddress(status.Members, config.Addresses)
		if err != nil {
			return err
		}
		// A browser sends a fragment to no server, so the pass is in no proxy's log.
		link := address + "/#pass=" + dashboard.NewPass(config.Token, time.Now().Add(passHours*time.Hour))
		fmt.Println(link)
		if !*noOpen && browse(link) != nil {
			say("No browser opened here. Paste the link into one; it is good for %d hours.", passHours)
		}
		return nil
	})
	return cmd
}

// dashboardAddress prefers a scheduler that the user named, since the others may be out of reach.
func dashboardAddress(members []*pb.MemberSummary, named []string) (string, error) {
	members = slices.DeleteFunc(members, func(m *pb.MemberSummary) bool { return m.Tier != "scheduler" || m.State != "up" })
	if len(members) == 0 {
		return "", errors.New("no scheduler is up to serve the dashboard; see `hotpin status`")
	}
	i := slices.IndexFunc(members, func(m *pb.MemberSummary) bool { return slices.Contains(named, m.Address) })
	return members[max(i, 0)].Http, nil
}

// browse goes by way of a private file, because other users can read a command line.
func browse(link string) error {
	browser.Stdout = os.Stderr
	dir, err := home.Find()
	if err != nil {
		return err
	}
	page := `<!doctype html><meta http-equiv="refresh" content="0; url=` + html.EscapeString(link) + `">`
	if err := cmp.Or(dir.Make(), os.WriteFile(dir.Redirect(), []byte(page), 0o600)); err != nil {
		return err
	}
	return browser.OpenFile(dir.Redirect())
}
