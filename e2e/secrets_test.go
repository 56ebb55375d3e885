package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

// passwordUser serves a load, and tells of its secret when asked. It does not load with a wrong one.
const passwordUser = `import os
PASSWORD = os.environ["PASSWORD"]
print("using", PASSWORD)
if PASSWORD.startswith("wrong"):
    raise PermissionError(PASSWORD)
def steady(n):
    if n == "raise":
        raise ValueError(PASSWORD)
    return PASSWORD if n == "password" else n
`

// setSecret gives the command a value on standard input, and returns what it said.
func (c *cluster) setSecret(name, input string) (string, error) {
	cmd := c.command("secret", "set", name)
	cmd.Stdin = strings.NewReader(input)
	said, err := cmd.CombinedOutput()
	return string(said), err
}

// rotate sets the secret of passwordUser, and checks that the very next call has it.
func (c *cluster) rotate(password string) {
	c.t.Helper()
	said, err := c.setSecret("PASSWORD", password+"\n")
	require.NoError(c.t, err, said)
	assert.Equal(c.t, password, call[string](c, "steady", "password"))
}

func (c *cluster) deployPasswordUser(flags ...string) {
	c.t.Helper()
	require.NoError(c.t, c.SetSecret(c.ctx, "PASSWORD", "hunter-first"))
	c.hotpin(append([]string{"deploy", c.source(passwordUser) + ":steady", "--secrets=PASSWORD", "--retries=0"}, flags...)...)
}

func TestSecrets(t *testing.T) {
	c := start(t, "--gpus=0")
	c.subtest("a deploy needs its secrets, and they cannot be deleted under it", secretsAreChecked)
	c.subtest("a rotation fails no call", rotationUnderLoad())
	c.subtest("nor does one with no room for a second replica", rotationUnderLoad("--gpus=1"))
	c.subtest("a rollback keeps the new value", rollbackKeepsSecret)
	c.subtest("a value that does not load leaves the old replicas serving", wrongSecret)
	c.subtest("an idle template with the old value ends", outdatedTemplateEnds)
	c.subtest("a terminal shows nothing that is typed", secretOnTerminal)
	c.subtest("no value is shown", secretsAreNeverShown)
	c.subtest("a backup has them only if asked", secretsInBackups)
}

func secretsAreChecked(t *testing.T, c *cluster) {
	file := c.source(passwordUser)
	application := filepath.Join(filepath.Dir(file), "hotpin.yaml")
	require.NoError(t, os.WriteFile(application, []byte("functions: {steady: {code: function.py, secrets: [PASSWORD]}}"), 0o600))
	assert.Contains(t, c.refused("deploy", application), "set it with `hotpin secret set PASSWORD`")
	require.NoError(t, c.SetSecret(c.ctx, "PASSWORD", "hunter-first"))
	c.hotpin("deploy", application)
	assert.Regexp(t, `PASSWORD +20\S+ \S+ +steady`, c.hotpin("secret", "list"))
	assert.Contains(t, c.refused("secret", "delete", "PASSWORD"), "is used by steady")
	assert.Contains(t, c.refused("deploy", application, "--secrets=PASWORD"), "did you mean PASSWORD?")
	assert.Contains(t, c.refused("deploy", application, "--env=PASSWORD=x"), "in both env and secrets")
	assert.NotContains(t, c.refused("secret", "set", "PASSWORD=hunter")+c.refused("deploy", application, "--secrets=PASSWORD=hunter"), "hunter")

	assert.Contains(t, c.hotpin("deploy", c.source("def steady(): pass")+":steady"), "secrets removed")
	c.hotpin("secret", "delete", "PASSWORD")
	assert.Contains(t, c.refused("rollback", "steady"), "the secret PASSWORD is not set")
}

func rotationUnderLoad(flags ...string) func(*testing.T, *cluster) {
	return func(_ *testing.T, c *cluster) {
		c.deployPasswordUser(flags...)
		load := c.startLoad()
		for n := range 2 {
			c.rotate(fmt.Sprint("hunter-", n))
			load.goesOn()
		}
		load.stop()
	}
}

func rollbackKeepsSecret(t *testing.T, c *cluster) {
	c.rotate("hunter-rotated")
	c.hotpin("rollback", "steady")
	assert.Equal(t, "hunter-rotated", call[string](c, "steady", "password"))
}

func wrongSecret(t *testing.T, c *cluster) {
	c.deployPasswordUser("--min-replicas=1", "--max-replicas=1")
	said, err := c.setSecret("PASSWORD", "wrong-hunter")
	require.Error(t, err)
	assert.Contains(t, said, "PermissionError: [$PASSWORD]")
	assert.Equal(t, "hunter-first", call[string](c, "steady", "password"))
	c.rotate("hunter-right")
}

func outdatedTemplateEnds(t *testing.T, c *cluster) {
	holders := func() (n int) {
		for _, pid := range c.processes() {
			environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
			n += strings.Count(string(environment), "IDLE=hunter-old")
		}
		return n
	}
	require.NoError(t, c.SetSecret(c.ctx, "IDLE", "hunter-old"))
	c.hotpin("deploy", c.source("import json\ndef idle(): pass")+":idle", "--secrets=IDLE", "--idle-timeout=1ms")
	c.awaitReplicas("idle", 0)
	require.Positive(t, holders())
	require.NoError(t, c.SetSecret(c.ctx, "IDLE", "hunter-new"))
	c.await("every process with the old value to end", func() bool { return holders() == 0 })
}

func secretOnTerminal(t *testing.T, c *cluster) {
	enter := func(keys string) *ptyCommand {
		command := c.onTerminal("", "secret", "set", "PASSWORD")
		command.await("Value of PASSWORD:")
		_, err := command.keyboard.WriteString(keys)
		require.NoError(t, err)
		return command
	}
	assert.NotContains(t, enter("hunter-typex\x7fd\r").wait(), "hunter")
	for keys, refusal := range map[string]string{"hunter-one\rhunter-two": "takes one line", "hunter\x03": "no value was entered"} {
		command := enter(keys)
		<-command.closed
		require.Error(t, command.cmd.Wait())
		require.NoError(t, command.keyboard.Close())
		assert.Contains(t, command.String(), refusal)
		assert.NotContains(t, command.String(), "hunter")
	}
	assert.Equal(t, "hunter-typed", call[string](c, "steady", "password"))
}

func secretsAreNeverShown(t *testing.T, c *cluster) {
	for _, password := range []string{"4711", "hunter-last"} {
		c.rotate(password)
		assert.Contains(t, c.refused("call", "steady", "raise"), "ValueError: [$PASSWORD]")
	}
	assert.Contains(t, c.hotpin("logs", "steady"), "using [$PASSWORD]")
	assert.Empty(t, c.hotpin("kv", "list"))
	_, err := c.Store().Get(c.ctx, "secret/PASSWORD")
	require.ErrorIs(t, err, pb.ErrNotFound)
	var shown string
	for _, command := range []string{"status --json", "events --json", "logs steady", "secret list --json", "explain steady"} {
		shown += c.hotpin(strings.Fields(command)...)
	}
	activity, err := c.Activity(c.ctx, "steady")
	require.NoError(t, err)
	logs, _ := filepath.Glob(filepath.Join(c.home, "logs", "*"))
	for _, log := range logs {
		text, err := os.ReadFile(log)
		shown += fmt.Sprint(string(text), err)
	}
	assert.NotContains(t, shown+activity.String(), "hunter")
}

func secretsInBackups(t *testing.T, c *cluster) {
	without, with := filepath.Join(t.TempDir(), "without"), filepath.Join(t.TempDir(), "with")
	assert.Contains(t, c.hotpin("backup", without), "the functions need IDLE and PASSWORD")
	assert.Contains(t, c.hotpin("backup", "--secrets", with), "2 secrets")
	for _, name := range []string{"steady", "idle"} {
		c.hotpin("delete", name)
	}
	c.hotpin("secret", "delete", "PASSWORD")

	assert.Contains(t, c.hotpin("restore", without), "the backup does not have the secret PASSWORD")
	assert.Regexp(t, `PASSWORD +missing +steady`, c.hotpin("secret", "list"))
	assert.Contains(t, c.refused("call", "steady", "password"), "set it with `hotpin secret set PASSWORD`")
	job := c.submit("steady", "password")
	c.hotpin("restore", with)
	assert.Contains(t, c.hotpin("result", job), "hunter-last")
}

func TestSecretsOnRedisOutliveTheLeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.env = []string{"HOTPIN_STORE=" + testkit.StartRedis(t).URL()}
	c.up("--monitors=2")
	c.deployPasswordUser("--min-replicas=1", "--max-replicas=1")
	load, replicas, leader := c.startLoad(), c.replicaPids("steady", 1), c.leader()
	c.signal(leader.Pid, syscall.SIGKILL)
	c.await("another leader", func() bool { return c.leader().Pid != leader.Pid })
	assert.Equal(t, replicas, c.replicaPids("steady", 1))
	c.rotate("hunter-second")
	load.stop()
}
