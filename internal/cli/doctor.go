package cli

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/internal/base/topology"
	"github.com/hotpin/hotpin/internal/cli/boot"
	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/doctor"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cli/view"
	"github.com/hotpin/hotpin/internal/cluster/home"
)

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and the cluster, and say what to fix",
		Long: `Check this machine, the settings that ` + "`hotpin up`" + ` would have, and the cluster if there
is one. It changes nothing. The exit code is 1 if a check fails, and 0 if some only warn.`,
		Example: "  hotpin doctor\n  hotpin doctor --config cluster.yaml --json",
		Args:    takes(0, 0),
	}
	up := config.NewUp()
	cmd.Flags().AddFlag(up.Flags.Lookup(config.FileFlag))
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := home.Find()
		if err != nil {
			return err
		}
		done := console.Busy("checking")
		defer done()
		machine := doctor.Machine{Home: dir, Limits: config.Limits(), CgroupError: isolate.CheckDelegated(topology.Here.UnifiedCgroup()), Variables: config.Variables()}
		machine.BadSettings = setting.WithOrigins(up.Load(note), up.Flags)
		machine.Config, machine.GPUs = cmd.Flag(config.FileFlag).Value.String(), boot.FindGPUs(cmd.Context(), up.Shared.GPUs)
		ofCluster, exists := doctor.Cluster(cmd.Context(), dir)
		checkPort := func(host string, port int) {
			if port != 0 && !exists && machine.BadSettings == nil {
				machine.Ports = append(machine.Ports, net.JoinHostPort(host, strconv.Itoa(port)))
			}
		}
		checkPort(up.Cluster.Bind, up.Cluster.Port)
		checkPort(up.HTTPBind(), up.Cluster.HTTPPort)
		checkPort(up.Cluster.Bind, up.Cluster.MonitorPort)
		findings := append(machine.Check(cmd.Context()), ofCluster...)
		done()
		return printFindings(findings, *asJSON)
	}
	return cmd
}

// printFindings returns an error if any check failed.
func printFindings(findings []doctor.Finding, asJSON bool) error {
	err := printReport(asJSON, map[string]any{"checks": findings}, func(page *terminal.Page) { view.Findings(page, findings) })
	failures := slices.DeleteFunc(findings, func(f doctor.Finding) bool { return f.State != doctor.Fail })
	if err == nil && len(failures) > 0 {
		err = fmt.Errorf("%s failed", english.Plural(len(failures), "check", ""))
	}
	return err
}
