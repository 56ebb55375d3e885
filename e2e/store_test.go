package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/bolt"
	"github.com/hotpin/hotpin/storage/engine"
	"github.com/hotpin/hotpin/storage/state"
)

// This uses the default engine. The tiers treat Redis alike, and the tests of storage fill and damage both.
func TestAFullOrDamagedStore(t *testing.T) {
	testkit.OnSmallDisk(t, "12m", func(disk testkit.Disk) {
		c, path := newCluster(t), filepath.Join(disk.Dir, "store.db")
		c.up("--store=" + path)
		c.checkFullStore()
		c.checkDamagedRecord(path)
	})
}

func (c *cluster) awaitStore(what string, is func(*pb.StoreSummary) bool) {
	c.t.Helper()
	c.await("the store to be "+what, func() bool {
		store := c.member("storage-1").GetStore()
		return store != nil && is(store)
	})
}

// checkFullStore needs a store that has room for 5 or 6 MB.
func (c *cluster) checkFullStore() {
	t := c.t
	c.hotpin("deploy", "--max-replicas=1", c.source("def large(size=400_000): return 'x' * size\n")+":large")
	c.deploy("echo")

	neverFits := c.submit("--result-ttl=1s", "large", "14000000")
	c.await("the job to be named", func() bool { return strings.Contains(c.hotpin("status"), "the job "+neverFits+" of large has run") })
	c.submit("--result-ttl=1s", "--store-as=small", "large", "1")
	assert.Equal(t, `"x"`, c.awaitStored("small"), "it holds up no other job")
	c.hotpin("cancel", neverFits)

	// These results fit only once the first have expired.
	for range 20 {
		_, err := c.Submit(c.ctx, client.Submission{Function: "large", ResultTTL: time.Second, Delay: 500 * time.Millisecond})
		require.NoError(t, err)
	}
	c.await("every result to be stored, and to expire", func() bool {
		counts, err := c.Jobs().Count(c.ctx, "")
		require.NoError(t, err)
		for _, count := range counts {
			require.Zero(t, count.Failed)
		}
		return len(counts) == 0
	})

	c.submit("--delay=1h", "echo")
	var keys []string
	for _, size := range []int{400_000, 20_000} {
		var err error
		for err == nil {
			keys = append(keys, fmt.Sprint("filler-", len(keys)))
			err = c.Store().Set(c.ctx, keys[len(keys)-1], make([]byte, size), 0)
		}
		require.ErrorContains(t, err, "it is full")
	}
	c.awaitStore("full", func(store *pb.StoreSummary) bool { return store.Problems() != nil })
	assert.Regexp(t, `(?s)STORE +STATE +USED +FREE\n\S+ +(nearly )?full +\d.*Warning: the store \S+ is (nearly )?full`, c.hotpin("status"))
	assert.Regexp(t, `store +fail .* full`, c.refused("doctor"))
	purged, err := c.Jobs().Purge(c.ctx, "echo")
	require.NoError(t, err)
	assert.EqualValues(t, 1, purged.Changed)
	for _, key := range keys {
		require.NoError(t, c.Store().Delete(c.ctx, key))
	}
	c.awaitStore("well", func(store *pb.StoreSummary) bool { return store.Problems() == nil })
}

func (c *cluster) checkDamagedRecord(path string) {
	t := c.t
	damaged, whole := c.submit("--delay=1h", "echo", "1"), c.submit("--delay=1h", "echo", "2")
	c.hotpin("kv", "set", "bad", "1")
	c.hotpin("down")
	e, err := bolt.Open(path)
	require.NoError(t, err)
	require.NoError(t, e.Commit(c.ctx, engine.Change{Writes: engine.Values{"job/" + damaged: []byte("noise"), "value/bad": []byte("noise")}}))
	require.NoError(t, e.Close())

	c.up("--store=" + path)
	said := c.refused("doctor")
	assert.Regexp(t, `records +fail .*`+damaged, said)
	assert.Regexp(t, `records +fail .*"bad" is damaged`, said)
	assert.Equal(t, "3\n", c.hotpin("result", c.submit("echo", "3")))
	file := filepath.Join(t.TempDir(), "backup")
	assert.Regexp(t, `Warning: .*"bad" is damaged`, c.hotpin("backup", file))
	assert.Regexp(t, `Warning: .*"bad" is damaged`, c.hotpin("restore", file))

	c.hotpin("cancel", damaged)
	c.hotpin("cancel", whole)
	c.hotpin("kv", "delete", "bad")
	c.awaitStore("whole", func(store *pb.StoreSummary) bool { return store.Damaged == 0 })
	assert.Regexp(t, `records +ok +\d+ records read, which is all`, c.hotpin("doctor"))
}

func TestAFileWithABadPageCanBeBackedUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	path, file := filepath.Join(c.home, "store.db"), filepath.Join(t.TempDir(), "backup")
	store, err := state.Open(c.ctx, state.Location{Store: path}, logrus.New())
	require.NoError(t, err)
	for key, value := range map[string]string{"kept": "1", "lost": `"` + strings.Repeat("lost", 2000) + `"`} {
		require.NoError(t, store.Put(c.ctx, nil, &pb.Put{Key: key}, []*pb.Value{{Codec: pb.JSON, Data: []byte(value)}}))
	}
	require.NoError(t, store.Close())
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	page := bytes.Index(content, []byte("lostlost")) / os.Getpagesize()
	clear(content[page*os.Getpagesize():][:os.Getpagesize()])
	require.NoError(t, os.WriteFile(path, content, 0o600))

	assert.Contains(t, c.refused("up", "-d", "--port=0"), "`hotpin backup` saves what can be read")
	assert.Regexp(t, `(?s)Warning: .*value/lost.* has 0 functions, 0 jobs and 1 stored value`, c.hotpin("backup", file))
	require.NoError(t, os.Remove(path))
	c.hotpin("restore", file)
	c.up("--executors=0")
	assert.Equal(t, "1\n", c.hotpin("kv", "get", "kept"))
}
