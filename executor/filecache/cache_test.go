package filecache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/executor/filecache/filecachetest"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

const mib = 1 << 20

// large has a different byte in each part, so that a part in the wrong place changes its hash.
var large = strings.Repeat("a", mib) + strings.Repeat("b", mib) + strings.Repeat("c", mib) + strings.Repeat("d", mib+1)

type fixture struct {
	*Cache
	t       *testing.T
	storage *filecachetest.Storage
}

func newFixture(t *testing.T, dir string, limit int64) *fixture {
	f := &fixture{t: t, storage: &filecachetest.Storage{}}
	f.open(Config{Root: dir, Limit: limit, Storage: f.storage.Request})
	return f
}

func (f *fixture) open(config Config) {
	var err error
	f.Cache, err = Open(config)
	require.NoError(f.t, err)
	f.t.Cleanup(f.Close)
}

func (f *fixture) restart() {
	f.Close()
	f.open(f.config)
}

// get fetches some contents, and holds them until release is called.
func (f *fixture) get(contents ...string) (release func()) {
	var blobs []*pb.Blob
	for _, content := range contents {
		blobs = append(blobs, f.storage.Add(content))
	}
	release = f.Hold(blobs)
	assert.NoError(f.t, f.Fetch(f.t.Context(), blobs))
	for _, content := range contents {
		assert.True(f.t, f.has(content))
	}
	return release
}

func (f *fixture) path(content string) string {
	path, _ := f.Path(f.storage.Add(content).Sha256)
	return path
}

func (f *fixture) has(content string) bool {
	found, err := os.ReadFile(f.path(content))
	return err == nil && string(found) == content
}

func (f *fixture) filesOnDisk() int {
	entries, err := os.ReadDir(f.Dir())
	require.NoError(f.t, err)
	return len(entries)
}

func TestAFileIsFetchedOnceHoweverManyWantIt(t *testing.T) {
	f := newFixture(t, t.TempDir(), 0)
	contents := []string{large, ""}
	for i := range maxBatchFiles {
		contents = append(contents, fmt.Sprint(i))
	}
	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() { f.get(contents...)() })
	}
	replicas.Wait()
	f.restart()
	f.get(contents...)
	assert.Equal(t, len(contents), f.storage.FilesSent())
	assert.EqualValues(t, len(strings.Join(contents, "")), f.Size())
	assert.Equal(t, []uint64{f.storage.Add(large).Fingerprint()}, f.Largest(9))
}

func TestCachesThatAreOpenAtOnceHaveTheirOwnFolders(t *testing.T) {
	root := t.TempDir()
	first, second, third := newFixture(t, root, 0), newFixture(t, root, 0), newFixture(t, root, 0)
	first.get("first")
	second.get("second")
	third.get("third")
	for _, f := range []*fixture{second, third} {
		require.NoError(t, os.Chtimes(f.Dir(), time.Time{}, time.Now().Add(-2*abandonedAfter)))
	}
	third.Close()
	first.restart()
	assert.Equal(t, []bool{true, false, true, false}, []bool{first.has("first"), first.has("second"), second.has("second"), third.has("third")})
}

func TestTheLeastRecentlyUsedFilesGoFirstAndHeldOnesNever(t *testing.T) {
	f := newFixture(t, t.TempDir(), 10)
	releaseHeld := f.get("held")
	f.get("old")()
	f.get("new")()
	f.get("old")()
	f.get("1")()
	assert.Equal(t, []bool{true, true, false}, []bool{f.has("held"), f.has("old"), f.has("new")})

	release := f.get("over the limit")
	assert.Equal(t, 2, f.filesOnDisk())
	release()
	releaseHeld()
	assert.EqualValues(t, len("held"), f.Size())
	assert.Equal(t, 1, f.filesOnDisk())
}

func TestAFileThatChangedOnDiskIsFetchedAgain(t *testing.T) {
	overwrite := func(t *testing.T, path string) {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer file.Close()
		_, err = file.WriteString("!")
		require.NoError(t, err)
	}
	for name, row := range map[string]struct {
		change  func(*fixture)
		fetches int
	}{
		"a large file is written":       {func(f *fixture) { overwrite(f.t, f.path(large)) }, 1},
		"both are, between two runs":    {func(f *fixture) { overwrite(f.t, f.path(large)); overwrite(f.t, f.path("small")); f.restart() }, 2},
		"the folder is removed":         {func(f *fixture) { require.NoError(f.t, os.RemoveAll(f.Dir())) }, 2},
		"only a file's time is changed": {func(f *fixture) { require.NoError(f.t, os.Chtimes(f.path(large), time.Now(), time.Now())) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, t.TempDir(), 0)
			f.get(large, "small")()
			row.change(f)
			f.get(large, "small")
			assert.Equal(t, 2+row.fetches, f.storage.FilesSent())
			assert.Equal(t, 2, f.filesOnDisk())
		})
	}
}

func TestWrongBytesFromStorageAreRefused(t *testing.T) {
	f := newFixture(t, t.TempDir(), 0)
	for content, wrong := range map[string]string{"small": "SMALL", "short": "", large: strings.ToUpper(large)} {
		blob := f.storage.Add(content)
		f.storage.Replace(blob, wrong)
		require.ErrorIs(t, f.Fetch(t.Context(), []*pb.Blob{blob}), errDamaged)
		_, err := f.Manifest(t.Context(), blob.Sha256)
		require.ErrorIs(t, err, errDamaged)
	}
	require.ErrorIs(t, f.Fetch(t.Context(), []*pb.Blob{{Sha256: "absent"}}), errDamaged)
	assert.Zero(t, f.filesOnDisk())
}

func TestAManifestIsFetchedOnce(t *testing.T) {
	f := newFixture(t, t.TempDir(), 0)
	blob := f.storage.Add("manifest")
	for range 2 {
		encoded, err := f.Manifest(t.Context(), blob.Sha256)
		require.NoError(t, err)
		assert.Equal(t, "manifest", string(encoded))
		f.storage.Replace(blob, "damaged")
		f.restart()
	}
}

func TestAFetchIsResumedWhereItWasCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, t.TempDir(), 0)
		var starts atomic.Int32
		back := time.Now().Add(stallTimeout / 2)
		f.storage.BeforeRead = func(_ context.Context, offset int64) error {
			if offset == 0 {
				starts.Add(1)
			} else if offset >= 2*bulk.PartSize && time.Now().Before(back) {
				return pb.Errorf(pb.ErrUnavailable, "storage is restarting")
			}
			return nil
		}
		f.get(large)
		assert.EqualValues(t, 1, starts.Load())
	})
}

func TestOnlyAFetchThatStallsTimesOut(t *testing.T) {
	for gap, want := range map[time.Duration]error{stallTimeout - 1: nil, stallTimeout + 1: pb.ErrUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, t.TempDir(), 0)
			f.storage.BeforeRead = func(ctx context.Context, offset int64) error {
				select {
				case <-time.After(gap * time.Duration(offset/bulk.PartSize)):
				case <-ctx.Done():
				}
				return context.Cause(ctx)
			}
			require.ErrorIs(t, f.Fetch(t.Context(), []*pb.Blob{f.storage.Add(large)}), want)
			assert.Equal(t, want == nil, f.filesOnDisk() == 1)
			assert.Zero(t, f.incoming)
		})
	}
}

func TestAWaiterTakesOverAFetchThatIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, t.TempDir(), 0)
		first, giveUp := context.WithCancel(t.Context())
		var starts atomic.Int32
		f.storage.BeforeRead = func(ctx context.Context, offset int64) error {
			if offset == 0 {
				starts.Add(1)
				return nil
			}
			<-first.Done()
			time.Sleep(time.Millisecond) // By then, a context that is derived from it has ended too.
			return context.Cause(ctx)
		}
		var replicas sync.WaitGroup
		replicas.Go(func() { assert.ErrorIs(t, f.Fetch(first, []*pb.Blob{f.storage.Add(large)}), context.Canceled) })
		synctest.Wait()
		replicas.Go(func() { f.get(large) })
		synctest.Wait()

		assert.Equal(t, 1, f.filesOnDisk())
		assert.Zero(t, newFixture(t, copyOf(t, f.config.Root), 0).filesOnDisk(), "a kill now would leave no part of a file")

		giveUp()
		replicas.Wait()
		assert.EqualValues(t, 1, starts.Load())
	})
}

func copyOf(t *testing.T, dir string) string {
	to := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func TestTheCacheFollowsItsDisk(t *testing.T) {
	testkit.OnSmallDisk(t, "16m", func(disk testkit.Disk) {
		f := newFixture(t, filepath.Join(disk.Dir, "default"), 0)
		megabyte := func(i int) string { return strings.Repeat(string(rune('a'+i)), mib) }
		for i := range 6 {
			f.get(megabyte(i))()
		}
		assert.EqualValues(t, 16*mib/diskShare, f.Size())
		f.RemoveUnused()

		f = newFixture(t, filepath.Join(disk.Dir, "unlimited"), 1<<40)
		f.get(megabyte(0))
		for i := range 20 {
			f.get(megabyte(i))()
		}
		assert.True(t, f.has(megabyte(0)))

		sent, size := f.storage.FilesSent(), f.Size()
		err := f.Fetch(t.Context(), []*pb.Blob{{Sha256: "a", Size: 4 * mib}, {Sha256: "b", Size: 4 * mib}})
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.EqualError(t, err, "it needs 16 MiB, and 15 MiB is free")
		assert.Equal(t, sent, f.storage.FilesSent(), "nothing was fetched")
		assert.Equal(t, size, f.Size(), "nothing was evicted")
	})
}
