// Command hotpin serves functions from warm processes. Run it with --help.
package main

import (
	"os"

	"github.com/hotpin/hotpin/internal/cli"
)

func main() { os.Exit(cli.Main()) }
