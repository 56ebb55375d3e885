package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const terminalWidth = 70

// ptyCommand is a command that runs on a pseudo-terminal.
type ptyCommand struct {
	c        *cluster
	cmd      *exec.Cmd
	keyboard *os.File
	closed   chan struct{}

	mu    sync.Mutex
	shown strings.Builder
}

func (c *cluster) onTerminal(env string, args ...string) *ptyCommand {
	t := &ptyCommand{c: c, cmd: c.command(args...), closed: make(chan struct{})}
	t.cmd.Env = append(t.cmd.Env, "TERM=xterm", "NO_COLOR=", env)
	var err error
	t.keyboard, err = pty.StartWithSize(t.cmd, &pty.Winsize{Cols: terminalWidth, Rows: 40})
	require.NoError(c.t, err)
	go func() {
		defer close(t.closed)
		_, _ = io.Copy(t, t.keyboard) // Reading a pseudo-terminal fails once its command has exited.
	}()
	return t
}

func (t *ptyCommand) Write(output []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shown.Write(output)
}

func (t *ptyCommand) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ReplaceAll(t.shown.String(), "\r\n", "\n")
}

func (t *ptyCommand) await(output string) {
	t.c.t.Helper()
	t.c.await(fmt.Sprintf("%q from %s", output, t.cmd.Args), func() bool { return strings.Contains(t.String(), output) })
}

// wait waits for the command to succeed, and returns all that it showed.
func (t *ptyCommand) wait() string {
	t.c.t.Helper()
	<-t.closed
	require.NoError(t.c.t, t.cmd.Wait(), t.String())
	require.NoError(t.c.t, t.keyboard.Close())
	return t.String()
}

func (t *ptyCommand) interrupt() string {
	t.c.t.Helper()
	_, err := t.keyboard.WriteString("\x03")
	require.NoError(t.c.t, err)
	return t.wait()
}

func TestOnATerminal(t *testing.T) {
	c := start(t, "--monitors=2")
	c.subtest("it gets colour and tables that fit", checkColourAndTables)
	c.subtest("following goes on through a deploy and a failover", checkFollowing)
	c.subtest("deploy --watch survives mistakes", checkDeployWatch)
}

func checkColourAndTables(t *testing.T, c *cluster) {
	watching := c.onTerminal("", "status", "--watch")
	watching.await("No function is deployed")
	name := strings.Repeat("long-", 20) + "name"
	c.hotpin("deploy", c.source("print('\\x1b]0;owned\\a')\ndef f(): pass")+":f", "--name", name)
	watching.await("REPLICAS")
	assert.GreaterOrEqual(t, strings.Count(watching.interrupt(), "\x1b[H"), 2, "it redraws in place")

	coloured := c.onTerminal("", "status").wait()
	assert.Contains(t, coloured, "\x1b[32mup")
	assert.LessOrEqual(t, text.LongestLineLen(coloured), terminalWidth, coloured)
	assert.NotContains(t, c.onTerminal("NO_COLOR=1", "status").wait(), "\x1b")
	help := c.onTerminal("", "deploy", "--help").wait()
	_, flags, found := strings.Cut(help, "Flags:")
	require.True(t, found, help)
	assert.LessOrEqual(t, text.LongestLineLen(flags), terminalWidth, help)
	piped := c.hotpin("status")
	assert.Contains(t, piped, name)
	assert.NotContains(t, piped, "\x1b")

	c.await("its output", func() bool { return c.hotpin("logs", name) == "\x1b]0;owned\a\n" })
	assert.Equal(t, `\x1b]0;owned\a`+"\n", c.onTerminal("", "logs", name).wait())
}

func checkFollowing(t *testing.T, c *cluster) {
	deployAndPrint := func(word string) {
		c.hotpin("deploy", c.source("def speak(): print(%q)", word)+":speak")
		c.hotpin("call", "speak")
	}
	stored := func(version int) string {
		return fmt.Sprintf(`"speak","member":"","reason":"version %d is stored`, version)
	}
	deployAndPrint("first")
	logs, events := c.onTerminal("", "logs", "-f", "speak"), c.onTerminal("", "events", "-f", "--json")
	logs.await("first")
	events.await(stored(1))
	deployAndPrint("second")
	logs.await("second")
	c.signal(c.leader().Pid, syscall.SIGKILL)
	deployAndPrint("third")
	logs.await("third")
	events.await(stored(3))

	allLogs, allEvents := logs.interrupt(), events.interrupt()
	for i, word := range []string{"first", "second", "third"} {
		assert.Equal(t, 1, strings.Count(allLogs, word), allLogs)
		assert.Equal(t, 1, strings.Count(allEvents, stored(i+1)), allEvents)
	}
}

func checkDeployWatch(t *testing.T, c *cluster) {
	code := c.source("import threading\nprint('hanging')\nthreading.Event().wait()")
	application := filepath.Join(t.TempDir(), "hotpin.yaml")
	save := func(path, text string) { // As an editor does.
		draft := filepath.Join(filepath.Dir(path), ".draft")
		require.NoError(t, os.WriteFile(draft, []byte(text), 0o600))
		require.NoError(t, os.Rename(draft, path))
	}
	save(application, "functions: {f: {code: "+code+"}}")
	watching := c.onTerminal("", "deploy", "--watch", application)
	watching.await("hanging")
	watching.await("s  deploying ")

	save(code, "def f(:")
	watching.await("SyntaxError")
	save(code, "import os\ndef f(): return os.environ.get('WORD', 'none')")
	watching.await("f is ready: version 3")
	assert.Equal(t, "none", call[string](c, "f"))

	save(application, "functions: {f: {code: "+code+", evn: {WORD: set}}}")
	watching.await("evn: there is no such setting")
	save(application, "functions: {f: {code: "+code+", env: {WORD: set}}}")
	watching.await("f is ready: version 4")
	assert.Equal(t, "set", call[string](c, "f"))
	watching.interrupt()
}
