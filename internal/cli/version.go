package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/internal/base/version"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/messages/transport"
)

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the versions of hotpin, Go and libzmq", Example: "  hotpin version --json", Args: takes(0, 0)}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error { return printVersion(*asJSON) }
	return cmd
}

func printVersion(asJSON bool) error {
	build := struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		ZeroMQ   string `json:"libzmq"`
		Platform string `json:"platform"`
	}{version.String(), runtime.Version(), transport.LibraryVersion(), runtime.GOOS + "/" + runtime.GOARCH}
	return printReport(asJSON, build, func(page *terminal.Page) {
		fmt.Fprintf(page, "hotpin %s (%s, libzmq %s, %s)\n", build.Version, build.Go, build.ZeroMQ, build.Platform)
	})
}
