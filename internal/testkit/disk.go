package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const inNamespace = "TESTKIT_IN_NAMESPACE"

// Disk is a small file system that only one test, and what it starts, can see.
type Disk struct {
	Dir string
	t   *testing.T
}

// OnSmallDisk runs the body of a top-level test in a process that has its own mounts. The size reads like "16m". It skips a short test.
func OnSmallDisk(t *testing.T, size string, body func(Disk)) {
	if os.Getenv(inNamespace) != "" {
		d := Disk{Dir: t.TempDir(), t: t}
		require.NoError(t, syscall.Mount("tmpfs", d.Dir, "tmpfs", 0, "size="+size+",mode=0700"))
		t.Cleanup(func() { require.NoError(t, syscall.Unmount(d.Dir, syscall.MNT_DETACH)) })
		body(d)
		return
	}
	if testing.Short() {
		t.Skip("it fills a disk in another process")
	}
	t.Parallel()
	unshare := []string{"--map-root-user", "--mount"}
	if said, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		t.Skipf("this needs user namespaces: %v: %s", err, said)
	}
	again := exec.CommandContext(t.Context(), "unshare", append(unshare, os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	again.Env = append(os.Environ(), inNamespace+"=1", "GORACE=atexit_sleep_ms=0")
	said, err := again.CombinedOutput()
	require.NoError(t, err, "%s", said)
	require.Contains(t, string(said), "--- PASS: "+t.Name())
}

// Fill takes all the room that is left, until free is called.
func (d Disk) Fill() (free func()) {
	filler, err := os.Create(filepath.Join(d.Dir, "filler"))
	require.NoError(d.t, err)
	defer filler.Close()
	for zeros := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(zeros)
	}
	require.ErrorIs(d.t, err, syscall.ENOSPC)
	return func() { require.NoError(d.t, os.Remove(filler.Name())) }
}
