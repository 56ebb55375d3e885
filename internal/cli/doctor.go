package cli

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/executor/cpu/isolate"
	"github.com/hotpin/hotpin/executor/gpu"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/doctor"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/host/topology"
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
	up, config := &upCommand{}, configFlag()
	cmd.Flags().AddFlagSet(config)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := home.Find()
		if err != nil {
			return err
		}
		up.configurable = setting.NewSet(config, up.declare())
		done := console.Busy("checking")
		defer done()
		machine := doctor.Machine{Home: dir, Limits: limits(), Unconfined: isolate.Refusal(topology.Here.UnifiedCgroup())}
		machine.BadSettings = setting.Trace(up.configure(), up.configurable)
		machine.Config, machine.GPUs = config.Lookup("config").Value.String(), gpu.Find(cmd.Context(), output, up.gpus)
		machine.Variables = settingVariables()
		ofCluster, exists := doctor.Cluster(cmd.Context(), dir)
		needs := func(host string, port int) {
			if port != 0 && !exists && machine.BadSettings == nil {
				machine.Ports = append(machine.Ports, net.JoinHostPort(host, strconv.Itoa(port)))
			}
		}
		needs(up.cluster.Bind, up.cluster.Port)
		needs(up.httpBind(), up.cluster.HTTPPort)
		needs(up.cluster.Bind, up.cluster.MonitorPort)
		findings := append(machine.Check(cmd.Context()), ofCluster...)
		done()
		return showFindings(findings, *asJSON)
	}
	return cmd
}

// settingVariables are all that a user may set.
func settingVariables() []string {
	names := []string{"HOTPIN_HOME", "HOTPIN_ADDRESS", "HOTPIN_TOKEN", "HOTPIN_CALL_TOKEN", "HOTPIN_ALLOCATOR_TOKEN"}
	setting.NewSet(everySetting(), configFlag()).VisitAll(func(flag *pflag.Flag) { names = append(names, setting.Variable(flag)) })
	return names
}

func showFindings(findings []doctor.Finding, asJSON bool) (err error) {
	rows, remedies, failures := [][]string{{"CHECK", "STATE", "FOUND"}}, [][]string{{"CHECK", "TO FIX IT"}}, 0
	for _, f := range findings {
		if rows = append(rows, cells(f.Check, f.State, f.Detail)); f.Remedy != "" {
			remedies = append(remedies, cells(f.Check, f.Remedy))
		}
		if f.State == doctor.Fail {
			failures++
		}
	}
	if asJSON {
		err = json.NewEncoder(os.Stdout).Encode(map[string]any{"checks": findings})
	} else {
		page := terminal.NewPage()
		page.Table(rows)
		addTable(page, remedies)
		err = page.Print()
	}
	if err == nil && failures > 0 {
		err = fmt.Errorf("%s failed", english.Plural(failures, "check", ""))
	}
	return err
}
