// Package python holds the Python worker, which ships inside the binary with
// the part of the hotpin package that needs only the standard library.
package python

import "embed"

// The programs among [Files].
const (
	WorkerFile   = "hotpin_worker.py"   // Each replica runs it.
	DescribeFile = "hotpin_describe.py" // Answers questions about a project that is being deployed.
)

// Files are the sources.
//
//go:embed hotpin_worker.py hotpin_describe.py hotpin/*.py
//go:embed hotpin/_analysis/*.py hotpin/_core/*.py hotpin/_pickling/*.py hotpin/_pool/*.py
//go:embed hotpin/_script/*.py hotpin/_session/*.py hotpin/_tracing/*.py hotpin/_worker/*.py
var Files embed.FS
