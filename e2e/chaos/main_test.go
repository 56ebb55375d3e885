//go:build chaos

// Package chaos breaks a real cluster under load, and then checks that hotpin kept its promises.
//
// It runs as `make chaos` and `make soak`, which give it namespaces of its own. So it may
// make networks, whatever process or shared-memory file it finds is its own, and none outlives it.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"
)

var (
	binary = flag.String("hotpin", "", "the binary")
	seed   = flag.Uint64("seed", 1, "decides the faults and their order")
	faults = flag.Int("faults", 55, "go on for at least this many faults")
	calls  = flag.Int("calls", 0, "and at least this many calls")
	jobs   = flag.Int("jobs", 0, "and until at least this many jobs have ended")
	store  = flag.String("store", "redis", "redis, with two storage members, or bolt, with one")
	blobs  = flag.String("blobs", "", "s3, for an S3 server on the test's own network; otherwise they are in Redis, or beside bolt's file")
	soak   = flag.Duration("soak", 20*time.Minute, "how long the soak lasts")
	keep   = flag.String("logs", "", "a folder in which to leave the members' logs")
)

// isForJobs reports whether the run is to get through more jobs than calls.
func isForJobs() bool { return *jobs > *calls }

func TestMain(m *testing.M) {
	if flag.Parse(); os.Getppid() != 1 || *binary == "" {
		fmt.Fprintln(os.Stderr, "run this with `make chaos`")
		os.Exit(2)
	}
	os.Exit(m.Run())
}
