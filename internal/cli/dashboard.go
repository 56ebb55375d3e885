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
	"github.com/hotpin/hotpin/internal/cli/config/https"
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
	https.DeclareAllowPlain(cmd.Flags(), &allowPlain)
	cmd.RunE = connected(func(ctx context.Context, c *client.Client, _ []string) error {
		cluster, err := client.Discover()
		if err := errors.Join(err, setting.FromVariable(cmd.Flag(https.AllowPlain), setting.Variable(cmd.Flag(https.AllowPlain)))); err != nil {
			return err
		}
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		endpoint, err := dashboardEndpoint(status.Members, cluster.Addresses)
		if err != nil {
			return err
		}
		if https.ExposesTokens(endpoint.HTTP) && !allowPlain {
			return fmt.Errorf("the dashboard is at %s, where plain HTTP would expose your pass; give the schedulers --tls-cert and --tls-key, %s", endpoint.HTTP, https.OrAllowPlain)
		}
		// A browser never sends a URL's fragment, so the pass stays out of proxies' logs.
		link := endpoint.HTTP + "/#pass=" + dashboard.NewPass(cluster.Token, time.Now().Add(passHours*time.Hour))
		fmt.Println(link)
		if tunnel := tunnelTo(ctx, endpoint); tunnel != "" { // Open no browser: it would hand the pass to whatever listens on that port here.
			say("The dashboard listens on the loopback of another machine. Run `%s`, and then open the link.", tunnel)
		} else if !*noOpen && browse(link) != nil {
			say("No browser opened here. Paste the link into one; it is good for %d hours.", passHours)
		}
		return nil
	})
	return cmd
}

// dashboardEndpoint chooses the scheduler that serves the dashboard. It prefers one that the user named, since the others may be out of reach.
func dashboardEndpoint(members []*pb.MemberSummary, named []string) (home.Endpoint, error) {
	var endpoints []home.Endpoint
	for _, m := range members {
		if m.Tier == "scheduler" && m.State == "up" {
			endpoints = append(endpoints, home.Endpoint{Address: m.Address, HTTP: m.Http})
		}
	}
	if endpoints == nil {
		return home.Endpoint{}, errors.New("no scheduler is up to serve the dashboard; see `hotpin status`")
	}
	if dir, err := home.Find(); err == nil {
		file, _ := dir.ReadCluster() // Under Compose, only the cluster file knows which ports are published.
		endpoints = append(endpoints, file.Schedulers...)
	}
	i := slices.IndexFunc(endpoints, func(endpoint home.Endpoint) bool { return slices.Contains(named, endpoint.Address) })
	return endpoints[max(i, 0)], nil
}

// tunnelTo returns the command that forwards a scheduler's HTTP port, if that is on the loopback of another machine.
func tunnelTo(ctx context.Context, endpoint home.Endpoint) string {
	scheduler, _ := transport.ParseAddress(endpoint.Address) // The scheduler has checked its own address.
	web, err := url.Parse(endpoint.HTTP)
	if err != nil || !transport.IsLoopback(web.Hostname()) || isThisMachine(ctx, scheduler.Host) {
		return ""
	}
	return fmt.Sprintf("ssh -L %s:%s %s", web.Port(), web.Host, scheduler.Host)
}

func isThisMachine(ctx context.Context, host string) bool {
	ips, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // A host that cannot be found counts as another machine.
	own, _ := net.InterfaceAddrs()
	return transport.IsLoopback(host) || slices.ContainsFunc(own, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && slices.ContainsFunc(ips, network.IP.Equal)
	})
}

// browse opens a link through a private file that redirects to it, because other users can read a command line.
func browse(link string) error {
	browser.Stdout = os.Stderr
	dir, err := home.Find()
	if err != nil {
		return err
	}
	page := `<!doctype html><meta http-equiv="refresh" content="0; url=` + html.EscapeString(link) + `">`
	if err := cmp.Or(dir.Make(), os.WriteFile(dir.DashboardRedirect(), []byte(page), 0o600)); err != nil {
		return err
	}
	return browser.OpenFile(dir.DashboardRedirect())
}
