package upload

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// weights is the content of a large file.
var weights = strings.Repeat("w", bulk.MinSize+1)

// project is a folder, and the store to which it is deployed.
type project struct {
	t             *testing.T
	dir, cacheDir string
	afterHashing  func()

	mu    sync.Mutex // Guards the fields below.
	blobs map[string][]byte
	puts  [][]*pb.Blob
}

func newProject(t *testing.T) *project {
	p := &project{t: t, dir: t.TempDir(), cacheDir: filepath.Join(t.TempDir(), "hashes"), blobs: map[string][]byte{}}
	p.write("main.py", "code")
	p.write("weights", weights)
	return p
}

func (p *project) write(name, content string) {
	require.NoError(p.t, os.WriteFile(filepath.Join(p.dir, name), []byte(content), 0o600))
}

func (p *project) FindBlobs(_ context.Context, find *pb.FindBlobs) ([]*pb.Blob, error) {
	if p.afterHashing != nil {
		p.afterHashing()
	}
	return slices.DeleteFunc(slices.Clone(find.Blobs), func(b *pb.Blob) bool { return p.blobs[b.Sha256] != nil }), nil
}

func (p *project) PutBlobs(ctx context.Context, blobs []*pb.Blob, values []*pb.Value) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.puts = append(p.puts, blobs)
	for i, v := range values {
		assert.Equal(p.t, v.Len() >= bulk.MinSize, v.Handle != nil, "a large file is not read into memory")
		data := bytes.NewBuffer([]byte{})
		if err := bulk.Copy(ctx, data, v); err != nil {
			return err
		} else if bundle.Digest(data.Bytes()) != blobs[i].Sha256 {
			return pb.ErrInvalid
		}
		p.blobs[blobs[i].Sha256] = data.Bytes()
	}
	return nil
}

func (p *project) list() *bundle.Listing {
	listing, err := (&bundle.Source{Root: p.dir}).List()
	require.NoError(p.t, err)
	return listing
}

// upload returns the content of each file of the bundle that the store then has, and how many bytes were hashed.
func (p *project) upload() (files map[string]string, hashed int64, err error) {
	progress, hook := &Progress{}, p.afterHashing
	p.puts, p.afterHashing = nil, sync.OnceFunc(func() {
		if _, hashed, _ = progress.Now(); hook != nil {
			hook()
		}
	})
	digest, err := (&Uploader{Store: p, CacheDir: p.cacheDir, Progress: progress}).Upload(p.t.Context(), p.list())
	if p.afterHashing = nil; err != nil {
		return nil, hashed, err
	}
	_, sent, total := progress.Now()
	assert.Equal(p.t, total, sent)
	manifest, err := bundle.Parse(p.blobs[digest])
	require.NoError(p.t, err)
	files = map[string]string{}
	for _, f := range manifest.Files {
		require.Contains(p.t, p.blobs, f.Blob.Sha256)
		files[f.Path] = string(p.blobs[f.Blob.Sha256])
	}
	return files, hashed, nil
}

func (p *project) mustUpload() (files map[string]string, hashed int64) {
	files, hashed, err := p.upload()
	require.NoError(p.t, err)
	return files, hashed
}

func TestOnlyWhatChangedIsHashedAndSent(t *testing.T) {
	p := newProject(t)
	p.write("copy", weights)
	p.write("empty", "")
	files, hashed := p.mustUpload()
	assert.Equal(t, map[string]string{"main.py": "code", "weights": weights, "copy": weights, "empty": ""}, files)
	assert.EqualValues(t, 2*len(weights)+4, hashed)
	assert.Len(t, slices.Concat(p.puts...), 4, "three contents and the manifest")

	_, hashed = p.mustUpload()
	assert.Zero(t, hashed)
	assert.Empty(t, p.puts)

	p.write("main.py", "edit")
	files, hashed = p.mustUpload()
	assert.Equal(t, "edit", files["main.py"])
	assert.EqualValues(t, 4, hashed)
	assert.Len(t, slices.Concat(p.puts...), 2)
}

func TestAWriteThroughAMemoryMappingIsDeployed(t *testing.T) {
	onTmpfs, err := os.MkdirTemp("/dev/shm", "project") //nolint:usetesting // t.TempDir cannot choose its file system.
	require.NoError(t, err)
	defer os.RemoveAll(onTmpfs)
	for _, dir := range []string{t.TempDir(), onTmpfs} {
		p := newProject(t)
		p.dir = dir
		p.write("main.py", "code")
		p.write("weights", weights)
		file, err := os.OpenFile(filepath.Join(p.dir, "weights"), os.O_RDWR, 0)
		require.NoError(t, err)
		mapped, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
		for _, first := range []string{"1", "2"} {
			copy(mapped, first)
			files, _ := p.mustUpload()
			assert.Equal(t, first, files["weights"][:1], dir)
		}
		require.NoError(t, unix.Munmap(mapped))
		require.NoError(t, file.Close())
	}
}

func TestTheSameFilesGiveTheSameDigest(t *testing.T) {
	one, two := newProject(t), newProject(t)
	require.NoError(t, os.Chtimes(filepath.Join(two.dir, "main.py"), time.Time{}, time.Unix(1e9, 0)))
	require.NoError(t, os.Mkdir(filepath.Join(two.dir, "__pycache__"), 0o700))
	digest := func(p *project) string {
		digest, err := (&Uploader{Store: p}).Upload(t.Context(), p.list())
		require.NoError(t, err)
		return digest
	}
	assert.Equal(t, digest(one), digest(two))
}

func TestSmallFilesTravelInBoundedBatches(t *testing.T) {
	p := newProject(t)
	for i := range 1100 {
		p.write(fmt.Sprint("tiny", i), fmt.Sprint(i))
	}
	for i := range 5 {
		p.write(fmt.Sprint("big", i), fmt.Sprint(i, weights[10:]))
	}
	files, _ := p.mustUpload()
	assert.Len(t, files, 1107)
	assert.LessOrEqual(t, len(p.puts), 5)
	for _, blobs := range p.puts {
		var size uint64
		for _, blob := range blobs {
			size += blob.Size
		}
		assert.LessOrEqual(t, size, uint64(batchBytes))
		assert.LessOrEqual(t, len(blobs), batchBlobs)
	}
}

// slowStore takes a day to store anything, and notes the longest that it goes without being asked for the blobs.
type slowStore struct {
	asked   time.Time
	longest time.Duration
}

func (s *slowStore) FindBlobs(_ context.Context, find *pb.FindBlobs) ([]*pb.Blob, error) {
	s.asked, s.longest = time.Now(), max(s.longest, time.Since(s.asked))
	return find.Blobs, nil
}

func (s *slowStore) PutBlobs(context.Context, []*pb.Blob, []*pb.Value) error {
	time.Sleep(24 * time.Hour)
	return nil
}

func TestTheStoreKeepsTheFirstFilesWhileTheLastAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &slowStore{asked: time.Now()}
		_, err := (&Uploader{Store: store}).Upload(t.Context(), &bundle.Listing{})
		require.NoError(t, err)
		assert.Less(t, max(store.longest, time.Since(store.asked)), time.Hour)
	})
}

func TestAnEditThatKeepsTheSizeAndTheModificationTimeIsSeen(t *testing.T) {
	p := newProject(t)
	for _, content := range []string{"1111", "2222", "3333"} {
		p.write("main.py", content)
		require.NoError(t, os.Chtimes(filepath.Join(p.dir, "main.py"), time.Time{}, time.Unix(1e9, 0)))
		files, _ := p.mustUpload()
		assert.Equal(t, content, files["main.py"])
	}
}

func TestARecentTimeInWholeSecondsIsNotRemembered(t *testing.T) {
	p := newProject(t)
	c := openCache(p.cacheDir, p.list())
	c.readingFrom = time.Unix(1001, 5e8)
	old, recent := stamp{inode: 1, ctime: 999e9}, stamp{inode: 2, ctime: 1000e9}
	origin := bundle.File{Origin: "a"}
	c.save([]*file{{origin, old, blobOf(nil)}, {origin, recent, blobOf(nil)}})
	c = openCache(p.cacheDir, p.list())
	assert.NotNil(t, c.find(old))
	assert.Nil(t, c.find(recent))
}

func TestAFileThatChangesIsNamed(t *testing.T) {
	for _, c := range []struct{ name, content string }{{"main.py", "edit"}, {"main.py", ""}, {"weights", strings.ToUpper(weights)}, {"weights", "cut"}} {
		p := newProject(t)
		p.afterHashing = func() { p.write(c.name, c.content) }
		_, _, err := p.upload()
		require.ErrorContains(t, err, filepath.Join(p.dir, c.name)+" changed while it was being deployed")
		files, _ := p.mustUpload()
		assert.Equal(t, c.content, files[c.name])
	}
}

func TestALargeFileMustNotChangeWhileItIsHashed(t *testing.T) {
	p := newProject(t)
	f := &file{File: bundle.File{Origin: filepath.Join(p.dir, "weights")}}
	require.NoError(t, f.stat())
	p.write("weights", weights+"more")
	require.ErrorContains(t, f.hash(t.Context(), nil), "changed while")
}

func TestALogMayGrow(t *testing.T) {
	p := newProject(t)
	p.write("log", "one")
	p.afterHashing = func() { p.write("log", "one two") }
	files, _ := p.mustUpload()
	assert.Equal(t, "one", files["log"])
}

func TestAWrongHashIsForgotten(t *testing.T) {
	p := newProject(t)
	f := &file{File: bundle.File{Origin: filepath.Join(p.dir, "weights")}, blob: blobOf([]byte("earlier"))}
	require.NoError(t, f.stat())
	openCache(p.cacheDir, p.list()).save([]*file{f})
	_, _, err := p.upload()
	require.ErrorContains(t, err, "changed while")
	p.mustUpload()
}

func TestADamagedOrUnwritableCacheCostsOnlyTime(t *testing.T) {
	p := newProject(t)
	want, all := p.mustUpload()
	index := openCache(p.cacheDir, p.list()).index
	text, err := os.ReadFile(index)
	require.NoError(t, err)
	swapped := strings.Replace(string(text), bundle.Digest([]byte("code")), bundle.Digest([]byte(weights)), 1)
	for _, damaged := range []string{"", string(text[:len(text)/2]), swapped} {
		require.NoError(t, os.WriteFile(index, []byte(damaged), 0o600))
		files, hashed := p.mustUpload()
		assert.Equal(t, want, files)
		assert.Equal(t, all, hashed)
	}
	p.cacheDir = filepath.Join(index, "beneath a file")
	files, _ := p.mustUpload()
	assert.Equal(t, want, files)
}

func TestTheCacheIsBounded(t *testing.T) {
	p := newProject(t)
	require.NoError(t, os.Mkdir(p.cacheDir, 0o700))
	for i := range maxIndexes + 10 {
		index := filepath.Join(p.cacheDir, fmt.Sprint(i))
		require.NoError(t, os.WriteFile(index, nil, 0o600))
		require.NoError(t, os.Chtimes(index, time.Time{}, time.Unix(1e9+int64(i), 0)))
	}
	countAfterAnEdit := func() int {
		p.write("main.py", time.Now().String())
		p.mustUpload()
		assert.Len(t, openCache(p.cacheDir, p.list()).hashes, 2, "a file's new hash replaces its old one")
		left, err := os.ReadDir(p.cacheDir)
		require.NoError(t, err)
		return len(left)
	}
	assert.Equal(t, maxIndexes, countAfterAnEdit())
	assert.NoFileExists(t, filepath.Join(p.cacheDir, "10"))
	require.NoError(t, os.Truncate(filepath.Join(p.cacheDir, "11"), maxCacheBytes))
	require.NoError(t, os.Chtimes(filepath.Join(p.cacheDir, "11"), time.Time{}, time.Unix(1e9+maxIndexes, 1)))
	assert.Equal(t, 10, countAfterAnEdit())
}
