package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"net"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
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
	var allowPlain bool
	allowPlainFlag(cmd.Flags(), &allowPlain)
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, _ []string) error {
		config, err := client.Discover()
		if err := errors.Join(err, setting.FromVariable(cmd.Flag(allowPlainHTTP), setting.Variable(cmd.Flag(allowPlainHTTP)))); err != nil {
			return err
		}
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		door, err := dashboardDoor(status.Members, config.Addresses)
		if err != nil {
			return err
		}
		if exposesTokens(door.HTTP) && !allowPlain {
			return fmt.Errorf("the dashboard is at %s, where plain HTTP would expose your pass; give the schedulers --tls-cert and --tls-key, %s", door.HTTP, orAllowPlainHTTP)
		}
		// A browser sends a fragment to no server, so the pass is in no proxy's log.
		link := door.HTTP + "/#pass=" + dashboard.NewPass(config.Token, time.Now().Add(passHours*time.Hour))
		fmt.Println(link)
		if tunnel := tunnelTo(ctx, door); tunnel != "" { // A browser would hand the pass to whatever has that port here.
			say("The dashboard listens on the loopback of another machine. Run `%s`, and then open the link.", tunnel)
		} else if !*noOpen && browse(link) != nil {
			say("No browser opened here. Paste the link into one; it is good for %d hours.", passHours)
		}
		return nil
	})
	return cmd
}

// dashboardDoor prefers a scheduler that the user named, since the others may be out of reach.
func dashboardDoor(members []*pb.MemberSummary, named []string) (home.Door, error) {
	var doors []home.Door
	for _, m := range members {
		if m.Tier == "scheduler" && m.State == "up" {
			doors = append(doors, home.Door{Address: m.Address, HTTP: m.Http})
		}
	}
	if doors == nil {
		return home.Door{}, errors.New("no scheduler is up to serve the dashboard; see `hotpin status`")
	}
	if dir, err := home.Find(); err == nil {
		file, _ := dir.ReadCluster() // If there is one, it has the ports that Compose publishes, which the schedulers do not know.
		doors = append(doors, file.Schedulers...)
	}
	i := slices.IndexFunc(doors, func(door home.Door) bool { return slices.Contains(named, door.Address) })
	return doors[max(i, 0)], nil
}

// tunnelTo returns the command that forwards a scheduler's HTTP port, if that is on the loopback of another machine.
func tunnelTo(ctx context.Context, door home.Door) string {
	scheduler, _ := transport.ParseAddress(door.Address) // A member has checked its own.
	web, err := url.Parse(door.HTTP)
	if err != nil || !transport.IsLoopback(web.Hostname()) || isThisMachine(ctx, scheduler.Host) {
		return ""
	}
	return fmt.Sprintf("ssh -L %s:%s %s", web.Port(), web.Host, scheduler.Host)
}

func isThisMachine(ctx context.Context, host string) bool {
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // A host that cannot be found counts as another.
	own, _ := net.InterfaceAddrs()
	return transport.IsLoopback(host) || slices.ContainsFunc(own, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && slices.ContainsFunc(ips, network.IP.Equal)
	})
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
