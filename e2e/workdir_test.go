package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scribe writes a file if it is given one, and exits if it is asked to. It returns its folder, its code's mark and the files that it sees.
const scribe = `import os
MARK = "deployed"
def scribe(name="", text=""):
    if name == "exit":
        os._exit(1)
    if name:
        with open(name, "w") as file:
            file.write(text)
    return [os.getcwd(), MARK, *sorted(set(os.listdir()) - {"__pycache__"})]
`

func TestWhatAFunctionWritesIsKeptAndSeenByNoOtherVersion(t *testing.T) {
	c := start(t)
	source := c.source(scribe) + ":scribe"
	deploy := func(name string) {
		c.hotpin("deploy", source, "--name="+name, "--min-replicas=1", "--max-replicas=1", "--retries=0")
	}
	look := func(name string, write ...any) (dir string, seen []string) {
		answer := call[[]string](c, name, write...)
		return answer[0], answer[1:]
	}
	pristine, withResult := []string{"deployed", "function.py"}, []string{"deployed", "function.py", "result.txt"}
	deploy("f")
	deploy("g")

	first, _ := look("f", "result.txt", "42")
	assert.Regexp(t, `/work/executor-1/f/v1-\w+$`, first)
	_, seen := look("g")
	assert.Equal(t, pristine, seen, "another function of the same bundle")
	notice := `f wrote "result.txt" in ` + first + " on executor-1"
	c.await("the log to name the file", func() bool { return strings.Contains(c.hotpin("logs", "f"), notice) })

	killed := c.member("executor-1").Pid
	c.signal(killed, syscall.SIGKILL)
	c.await("the executor to restart", func() bool { return c.member("executor-1").GetPid() != killed && c.member("executor-1") != nil })
	c.awaitReplicas("f", 1)
	dir, seen := look("f")
	assert.Equal(t, first, dir)
	assert.Equal(t, withResult, seen, "the same version, after its executor was killed")

	const edited = "MARK = 'edited'"
	look("f", "function.py", edited)
	_, err := c.Call(c.ctx, "f", "exit")
	require.Error(t, err)
	_, seen = look("f")
	assert.Equal(t, pristine, seen, "a later replica of a version that overwrote its code")

	look("f", "result.txt", "43")
	deploy("f")
	_, seen = look("f")
	assert.Equal(t, pristine, seen, "a redeploy")
	c.hotpin("rollback", "f")
	_, seen = look("f")
	assert.Equal(t, pristine, seen, "a rollback")

	c.hotpin("delete", "f")
	c.hotpin("down")
	left := map[string]string{}
	require.NoError(t, filepath.WalkDir(filepath.Join(c.home, "work"), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		left[path] = string(text)
		return err
	}))
	assert.Equal(t, map[string]string{first + "/result.txt": "42", first + "/function.py": edited, first + ".2/result.txt": "43"}, left)
}

// counter adds to a number in a large database of its bundle. It returns the number.
const counter = `import sqlite3
def count(step):
    if step is not None:
        with sqlite3.connect("count.db") as db:
            db.execute("update counts set n = n + ?", [step])
    [n] = sqlite3.connect("file:count.db?mode=ro", uri=True).execute("select n from counts").fetchone()
    return n
# %s
`

func TestAReplicaGoesWhereItsLargeFilesAreAndMayWriteToThem(t *testing.T) {
	c := start(t, "--executors=2", "--threads=3")
	source := c.source(counter, "first")
	create := exec.Command("python3", "-c", `import sqlite3
sqlite3.connect("count.db").executescript("create table counts as select 0 as n; create table padding as select zeroblob(5 << 20)")`)
	create.Dir = filepath.Dir(source)
	require.NoError(t, create.Run())
	deploy := func(name string) (node string) {
		c.hotpin("deploy", source+":count", "--name="+name, "--min-replicas=1", "--max-replicas=1")
		return c.awaitReplicas(name, 1)[0].Node
	}

	// The first node is full, so the files go to the one that would otherwise come second.
	var fillers []string
	for _, name := range []string{"a", "b", "c"} {
		c.deploy("work", "--name="+name, "--min-replicas=1", "--max-replicas=1")
		fillers = append(fillers, c.awaitReplicas(name, 1)[0].Node)
	}
	node := deploy("f")
	require.NotContains(t, fillers, node)
	c.hotpin("delete", "a")
	c.awaitEvent("unpin", "deleted")
	require.NoError(t, os.WriteFile(source, fmt.Appendf(nil, counter, "edited"), 0o600))
	require.Equal(t, node, deploy("g"))
	assert.InDelta(t, 5<<20, c.member(node).FileCacheBytes, 1<<20)

	assert.Equal(t, 7, call[int](c, "g", 7))
	assert.Equal(t, 0, call[int](c, "f", nil))
	assert.Equal(t, 1, call[int](c, "f", 1))
}
