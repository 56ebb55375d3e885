package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/hotpin/hotpin/internal/base/version"
	"github.com/hotpin/hotpin/messages/transport"
)

// build is what `hotpin version` prints.
type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	ZeroMQ   string `json:"libzmq"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	return build{version.String(), runtime.Version(), transport.LibraryVersion(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b build) String() string {
	return fmt.Sprintf("hotpin %s (%s, libzmq %s, %s)", b.Version, b.Go, b.ZeroMQ, b.Platform)
}

func newVersion() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the versions of hotpin, Go and libzmq", Example: "  hotpin version --json", Args: takes(0, 0)}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(thisBuild())
		}
		_, err := fmt.Println(thisBuild())
		return err
	}
	return cmd
}
