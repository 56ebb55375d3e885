package logfile

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"logger": logger}) }

// logger logs each line of its input, and acknowledges it on descriptor 3.
func logger() {
	log, acks := Stderr(), os.NewFile(3, "acks")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); fmt.Fprintln(acks) {
		switch line := lines.Text(); line {
		case "panic":
			panic("as asked")
		case "print":
			fmt.Println("printed")
		case "environment":
			fmt.Fprintln(log, os.Environ())
		default:
			fmt.Fprintln(log, line)
		}
	}
}

// startLogger starts a logger process. tell sends it a line, and waits until it has acted on the line or died.
func startLogger(t *testing.T, path string) (tell func(string)) {
	cmd := exec.CommandContext(t.Context(), "logger")
	log, err := Attach(cmd, path)
	require.NoError(t, err)
	defer log.Close()
	acks, theirs, err := os.Pipe()
	require.NoError(t, err)
	defer theirs.Close()
	cmd.Stdout, cmd.ExtraFiles = log, []*os.File{theirs}
	lines, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Wait(), acks.Close() })
	return func(line string) {
		fmt.Fprintln(lines, line)
		_, _ = io.CopyN(io.Discard, acks, 1)
	}
}

func newLog(t *testing.T) string { return filepath.Join(t.TempDir(), "member.log") }

func fill(t *testing.T, path string) { require.NoError(t, os.Truncate(path, Limit)) }

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\x00", "")
}

func backups(path string) []string {
	paths, _ := filepath.Glob(strings.TrimSuffix(path, ".log") + "-*.log")
	return paths
}

func TestAProcessKeepsItsNewestLinesInAFewFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 50 MiB")
	}
	path := newLog(t)
	tell := startLogger(t, path)
	padding := strings.Repeat(".", 60_000)
	lines := (maxBackups + 2) * Limit / len(padding)
	for n := range lines {
		tell(fmt.Sprint(n, padding))
	}
	require.Eventually(t, func() bool { return len(backups(path)) == maxBackups }, time.Minute, time.Millisecond)

	var kept []string
	for _, file := range append(backups(path), path) {
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.Less(t, info.Size(), int64(Limit+2*len(padding)))
		assert.Equal(t, os.FileMode(0o600), info.Mode())
		kept = append(kept, strings.Fields(read(t, file))...)
	}
	for i, line := range kept {
		require.Equal(t, fmt.Sprint(lines-len(kept)+i), strings.TrimSuffix(line, padding))
	}
}

func TestOutputAndAPanicReachTheNewestFile(t *testing.T) {
	path := newLog(t)
	tell := startLogger(t, path)
	fill(t, path)
	tell("logged")
	tell("print")
	assert.Equal(t, "printed (from "+path+")", LastLine(path))
	tell("panic")
	assert.Regexp(t, `(?s)^logged\nprinted\npanic: as asked.*logfile\.logger`, read(t, path))
}

func TestProcessesThatShareALogRotateItOnce(t *testing.T) {
	path := newLog(t)
	first, second := startLogger(t, path), startLogger(t, path)
	second("before")
	fill(t, path)
	first("one")
	second("two")
	assert.Equal(t, "one\ntwo\n", read(t, path))
	require.Len(t, backups(path), 1)
	assert.Equal(t, "before\n", read(t, backups(path)[0]))
}

func TestNobodyWaitsForAProcessThatIsFrozenInARotation(t *testing.T) {
	path := newLog(t)
	tell := startLogger(t, path)
	fill(t, path)
	withRotationLock(path, func() { tell("meanwhile") })
	assert.Equal(t, "meanwhile\n", read(t, path))
	tell("after")
	assert.Equal(t, "after\n", read(t, path))
}

func TestAFullLogIsRotatedForAProcessThatDiesBeforeItLogs(t *testing.T) {
	path := newLog(t)
	startLogger(t, path)("panic")
	fill(t, path)
	startLogger(t, path)("panic")
	assert.Equal(t, 1, strings.Count(read(t, path), "panic: as asked"))
	assert.Len(t, backups(path), 1)
}

func TestALogThatWasRemovedIsMadeAgain(t *testing.T) {
	path := newLog(t)
	tell := startLogger(t, path)
	require.NoError(t, os.Remove(path))
	tell("still here")
	assert.Equal(t, "still here\n", read(t, path))
}

func TestDescendantsDoNotTakeTheLogForTheirOwn(t *testing.T) {
	path := newLog(t)
	startLogger(t, path)("environment")
	assert.Contains(t, read(t, path), "PATH=")
	assert.NotContains(t, read(t, path), pathVariable)
}
