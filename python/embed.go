// Package python holds the Python worker, which ships inside the binary.
package python

import _ "embed"

// Worker is the source of the program that each replica runs.
//
//go:embed worker.py
var Worker []byte
