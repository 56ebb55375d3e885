// Package version names this build of hotpin.
package version

import "runtime/debug"

// release is set by the linker in `make dist`, to the version in python/pyproject.toml.
var release string

// String returns the release, or else the module's version, which Go derives from the tag or commit that was built.
func String() string {
	if release != "" {
		return release
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
