// Package version names this build of hotpin.
package version

import "runtime/debug"

// String returns the module's version, which Go derives from the tag or commit that was built.
func String() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
