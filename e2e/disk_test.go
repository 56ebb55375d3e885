package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
)

// The store, the executor's bundles and the logs are all on the one disk.
func TestAClusterOutlivesAFullDiskAndADamagedBundle(t *testing.T) {
	testkit.OnSmallDisk(t, "16m", func(disk testkit.Disk) {
		c := newCluster(t)
		c.home = disk.Dir
		c.up()
		const mark = "the bundle's own words"
		source := c.source("def f(n):\n    print('x' * 9999)\n    return n  # %s\n", mark)
		c.hotpin("deploy", source+":f", "--min-replicas=1")
		id := c.submit("f", "1")
		assert.Equal(t, "1\n", c.hotpin("result", id))

		free := disk.Fill()
		large := c.source("def g():\n    return 2  # %s\n", strings.Repeat("x", 2560<<10))
		assert.Contains(t, c.refused("deploy", large+":g"), "free some space")
		assert.Equal(t, 3, call[int](c, "f", 3))
		assert.Equal(t, "1\n", c.hotpin("result", id))
		free()

		// With room in the blob store for its file, and for the margin that the store leaves, it is the executor that has none.
		spare := filepath.Join(disk.Dir, "spare")
		require.NoError(t, os.WriteFile(spare, make([]byte, 4800<<10), 0o600))
		free = disk.Fill()
		require.NoError(t, os.Remove(spare))
		assert.Contains(t, c.refused("deploy", large+":g"), "the executor has no room")
		free()
		c.hotpin("deploy", large+":g")
		assert.Equal(t, 2, call[int](c, "g"))
		c.hotpin("deploy", large+":g", "--name=second")
		assert.Empty(t, c.events("departure"))

		c.hotpin("down")
		path := filepath.Join(c.home, "store.db")
		store, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(store, []byte(mark), []byte(strings.ToUpper(mark))), 0o600))
		require.NoError(t, os.RemoveAll(filepath.Join(c.home, "cache"))) // Otherwise the executor would not need the store's copy.
		c.up("--threads=1")
		assert.Equal(t, "1\n", c.hotpin("result", id))
		assert.Contains(t, c.refused("call", "f", "4"), "damaged; deploy it again")
		c.hotpin("deploy", source+":f", "--min-replicas=1")
		assert.Equal(t, 4, call[int](c, "f", 4))

		// With one thread, g is idle by the time that second starts, and gives up its copy of the bundle to make room.
		c.hotpin("delete", "f")
		assert.Equal(t, 2, call[int](c, "g"))
		defer disk.Fill()()
		assert.Equal(t, 2, call[int](c, "second"))
	})
}
