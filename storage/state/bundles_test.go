package state

import (
	"archive/zip"
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/backup"
	"github.com/hotpin/hotpin/internal/code/bundle"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/storage/records"
)

// weights is the content of a file of several parts, no two of which are alike.
var weights = func() string {
	data := make([]byte, 3*bulk.PartSize+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}()

func blobOf(content string) *pb.Blob {
	return &pb.Blob{Sha256: bundle.Digest([]byte(content)), Size: uint64(len(content))}
}

// manifestOf returns the encoded manifest of some files, which are given by their paths.
func manifestOf(files map[string]string) string {
	m := &pb.Manifest{}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		m.Files = append(m.Files, &pb.BundleFile{Path: path, Blob: blobOf(files[path])})
	}
	return string(pb.Pack(m).Data)
}

// digestOf names the bundle that has some code in f.py.
func digestOf(code string) string { return blobOf(manifestOf(map[string]string{"f.py": code})).Sha256 }

func zipOf(t *testing.T, files map[string]string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file, err := w.Create(path)
		require.NoError(t, err)
		_, err = file.Write([]byte(files[path]))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

// send puts those of some blobs that the store lacks, as a client does.
func (s fixture) send(contents ...string) {
	for _, content := range contents {
		missing, err := s.Blobs.Find(s.t.Context(), []*pb.Blob{blobOf(content)})
		require.NoError(s.t, err)
		if missing != nil {
			require.NoError(s.t, s.Blobs.Put(s.t.Context(), missing, []*pb.Value{{Codec: pb.Bytes, Data: []byte(content)}}))
		}
	}
}

func (s fixture) putFiles(files map[string]string) (digest string) {
	manifest := manifestOf(files)
	s.send(append(slices.Collect(maps.Values(files)), manifest)...)
	require.NoError(s.t, s.Bundles.Put(s.t.Context(), blobOf(manifest).Sha256))
	return blobOf(manifest).Sha256
}

func (s fixture) putCode(code string) { s.putFiles(map[string]string{"f.py": code}) }

// filesOf reads a bundle as an executor does.
func (s fixture) filesOf(digest string) map[string]string {
	encoded, err := s.Bundles.Manifest(s.t.Context(), digest)
	require.NoError(s.t, err)
	manifest, err := bundle.Parse(encoded)
	require.NoError(s.t, err)
	files := map[string]string{}
	for _, f := range manifest.Files {
		values, err := s.Blobs.Get(s.t.Context(), []*pb.Blob{f.Blob})
		require.NoError(s.t, err)
		values, err = bulk.Load(s.t.Context(), values)
		require.NoError(s.t, err)
		files[f.Path] = string(values[0].Data)
	}
	return files
}

// storeVersions stores a function that has two bundles.
func (s fixture) storeVersions(name, present, previous string) {
	f := &pb.Function{Name: name, File: "f.py", Symbol: "f", DeployId: 2, Bundle: present, Previous: &pb.Function{Name: name, Version: 1, Bundle: previous}}
	require.NoError(s.t, s.PutFunctions(s.t.Context(), math.MaxUint64, nil, &pb.PutFunctions{Functions: []*pb.Function{f}}))
}

// checkVersions checks the files of a function's present and previous versions.
func (s fixture) checkVersions(name string, present, previous map[string]string) {
	functions, err := s.Functions(s.t.Context())
	require.NoError(s.t, err)
	f := functions[slices.IndexFunc(functions, func(f *pb.Function) bool { return f.Name == name })]
	assert.True(s.t, maps.Equal(present, s.filesOf(f.Bundle)), "the present version of %s", name)
	assert.True(s.t, maps.Equal(previous, s.filesOf(f.Previous.Bundle)), "the previous version of %s", name)
}

// collectAfterADay removes whatever nothing uses.
func (s fixture) collectAfterADay(m *machine, keep ...string) {
	for range 2 {
		m.pass(12 * time.Hour)
		require.NoError(s.t, s.Bundles.Prune(s.t.Context(), keep, time.Minute))
		s.runTasks()
	}
}

func (s fixture) has(contents ...string) (present []bool) {
	for _, content := range contents {
		missing, err := s.Blobs.Missing(s.t.Context(), []*pb.Blob{blobOf(content)})
		require.NoError(s.t, err)
		present = append(present, missing == nil)
	}
	return present
}

func TestABundleNeedsItsManifestAndAllItsFiles(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		manifest := manifestOf(map[string]string{"f.py": "code", "weights": weights})
		digest := blobOf(manifest).Sha256
		require.ErrorIs(t, s.Bundles.Put(t.Context(), digest), pb.ErrNotFound)
		require.ErrorIs(t, s.Bundles.Put(t.Context(), "no digest"), pb.ErrNotFound)
		require.ErrorContains(t, s.Bundles.Put(t.Context(), blobOf("code").Sha256), "not a hotpin.v1.Manifest")
		s.send(manifest)
		require.ErrorContains(t, s.Bundles.Put(t.Context(), digest), `file "weights" is missing`)
		put := &pb.PutFunctions{Functions: []*pb.Function{{Name: "g", Bundle: digest}}}
		require.ErrorIs(t, s.PutFunctions(t.Context(), 0, nil, put), pb.ErrNotFound)
		s.send(weights)
		require.NoError(t, s.Bundles.Put(t.Context(), digest))
		require.NoError(t, s.PutFunctions(t.Context(), 0, nil, put))
	})
}

func TestOnlyTheFilesOfUnusedBundlesAreCollected(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		m := newMachine()
		m.wall = time.Now()
		s = s.on(m)
		with := func(code string) string { return s.putFiles(map[string]string{"f.py": code, "weights": weights}) }
		s.storeVersions("g", with("present"), with("previous"))
		with("unused")
		loading := with("loading")

		m.pass(2 * time.Hour)
		require.NoError(t, s.Bundles.Prune(t.Context(), nil, 3*time.Hour))
		m.pass(time.Minute)
		s.runTasks()
		assert.Equal(t, []bool{true}, s.has("unused"), "its deploy may be on the way to the leader")

		s.collectAfterADay(m, loading)
		assert.Equal(t, []bool{true, true, true, true, false}, s.has(weights, "present", "previous", "loading", "unused"))

		_, err := s.DeleteFunction(t.Context(), 0, nil, &pb.DeleteFunction{Name: "g", DeployId: 2})
		require.NoError(t, err)
		s.collectAfterADay(m)
		assert.Equal(t, []bool{false, false, false, false, true}, s.has(weights, "present", "previous", "loading", "code"))
		assert.Len(t, s.keys("blob/"), 2, "the manifest and the file of f")
	})
}

func TestBundlesOfManyFilesArePrunedInSteps(t *testing.T) {
	s, files := open(t, newFile(t)), map[string]string{}
	for i := range 100 {
		files[strconv.Itoa(i)] = strconv.Itoa(i)
	}
	for _, code := range []string{"a", "b", "c"} {
		files["f.py"] = code
		_, err := s.Bundles.PutZIP(t.Context(), zipOf(t, files))
		require.NoError(t, err)
	}
	require.NoError(t, s.transact(t.Context(), func(tx txn) error {
		assert.Equal(t, 2, tx.pruneBundles(nil, 0, 2), "there may be more")
		return nil
	}))
	assert.Len(t, s.keys(uploadKeys), 2)
}

func TestDeployingAgainRepairsALostFile(t *testing.T) {
	location := newFile(t)
	s, files := open(t, location), map[string]string{"f.py": "code", "weights": weights}
	s.storeVersions("f", s.putFiles(files), s.putFiles(map[string]string{"f.py": "old code"}))
	objects, err := filepath.Glob(location + ".blobs/[A-Z2-7]*")
	require.NoError(t, err)
	require.Len(t, objects, 1)
	require.NoError(t, os.Remove(objects[0]))
	assert.Equal(t, []string{"the code of the function f is missing or damaged; deploy it again, or delete it"}, s.check())
	s.putFiles(files)
	assert.Empty(t, s.check())

	s.flipBit("small/" + blobOf("old code").Sha256)
	assert.Contains(t, strings.Join(s.check(), "\n"), "the code of version 1 of f is damaged")
	restored := s.restoredOn(newMachine())
	assert.Equal(t, []bool{true, false}, restored.has(weights, "old code"))
	assert.Len(t, restored.keys(functionKeys), 1)
}

func TestAZIPArchiveBecomesTheSameBundleAsItsFiles(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		files := map[string]string{"f.py": "code", "a/weights": weights, "b/weights": weights, "empty": ""}
		digest, err := s.Bundles.PutZIP(t.Context(), zipOf(t, files))
		require.NoError(t, err)
		assert.Equal(t, blobOf(manifestOf(files)).Sha256, digest)
		assert.True(t, maps.Equal(files, s.filesOf(digest)))
		_, err = s.Bundles.PutZIP(t.Context(), []byte("text"))
		require.ErrorContains(t, err, "not a ZIP archive")
	})
}

func TestABackupHasTheFilesOfBothVersions(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		present, previous := map[string]string{"f.py": "new", "weights": weights}, map[string]string{"f.py": "old", "weights": weights}
		s.storeVersions("g", s.putFiles(present), s.putFiles(previous))
		path, m := filepath.Join(t.TempDir(), "backup"), newMachine()
		_, err := backup.Write(t.Context(), s, path)
		require.NoError(t, err)
		restored := open(t, newFile(t)).on(m)
		_, err = backup.Restore(t.Context(), restored, path)
		require.NoError(t, err)
		restored.collectAfterADay(m)
		restored.checkVersions("g", present, previous)
	})
}

func TestEveryKeptVersionHasItsFilesInTheStoreAndInABackup(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		var versions []*pb.Function
		for code := range strings.SplitSeq("abcdefghij", "") {
			versions = append(versions, &pb.Function{Name: "a", File: "f.py", Symbol: code, DeployId: 1, Bundle: s.putFiles(map[string]string{"f.py": code})})
		}
		versions[1].SetEarlier(versions[2:])
		versions[1].Canary, versions[0].DeployId = versions[0], 2
		require.NoError(t, s.PutFunctions(t.Context(), math.MaxUint64, nil, &pb.PutFunctions{Functions: versions[1:2]}))
		require.NoError(t, s.Bundles.Prune(t.Context(), nil, -time.Hour))
		m := newMachine()
		restored := s.restoredOn(m)
		restored.collectAfterADay(m)
		functions, err := restored.Functions(t.Context())
		require.NoError(t, err)
		require.Len(t, functions[0].Versions(), 10)
		for _, version := range functions[0].Versions() {
			assert.Equal(t, map[string]string{"f.py": version.Symbol}, restored.filesOf(version.Bundle))
		}
	})
}

func TestAWriteThatKnowsNothingOfACanaryIsAConflict(t *testing.T) {
	s := open(t, newFile(t))
	code := s.putFiles(map[string]string{"f.py": "code"})
	put := func(replaces, id uint64, canary *pb.Function) error {
		f := &pb.Function{Name: "f", DeployId: id, Bundle: code, Canary: canary}
		return s.PutFunctions(t.Context(), math.MaxUint64, nil, &pb.PutFunctions{Functions: []*pb.Function{f}, Replaces: map[string]uint64{"f": replaces}})
	}
	require.NoError(t, put(0, 1, nil))
	require.NoError(t, put(1, 1, &pb.Function{DeployId: 2, Bundle: code}))
	require.ErrorIs(t, put(1, 4, nil), pb.ErrConflict)
	require.NoError(t, put(1^2, 2, nil))
}

// oldFunction returns a function of format 1, with the ZIP archives of its present and previous versions.
func oldFunction(t *testing.T, name string, present, previous map[string]string) *pb.BackupEntry {
	entry := &pb.BackupEntry{Data: zipOf(t, present), PreviousData: zipOf(t, previous)}
	entry.Kind = &pb.BackupEntry_Function{Function: &pb.Function{
		Name: name, File: "f.py", Symbol: "f", DeployId: 2, Bundle: bundle.Digest(entry.Data),
		Previous: &pb.Function{Name: name, Bundle: bundle.Digest(entry.PreviousData)},
	}}
	return entry
}

func TestTheArchivesOfABackupOfFormat1AreConverted(t *testing.T) {
	present, previous := map[string]string{"f.py": "new", "weights": weights}, map[string]string{"f.py": "old"}
	unchanged := oldFunction(t, "g", previous, previous)
	unchanged.PreviousData = nil
	m := newMachine()
	s, part := open(t, newFile(t)).on(m), &pb.BackupPart{Format: 1, Entries: []*pb.BackupEntry{oldFunction(t, "f", present, previous), unchanged}}
	require.NoError(t, s.Import(t.Context(), part, true))
	assert.Empty(t, s.keys("blob/"), "a dry run writes nothing")
	for range 2 {
		require.NoError(t, s.Import(t.Context(), part, false))
	}
	s.collectAfterADay(m)
	s.checkVersions("f", present, previous)
	s.checkVersions("g", previous, previous)
}

func TestTheArchivesOfAStoreOfFormat1AreConvertedDespiteInterruptions(t *testing.T) {
	onEachEngine(t, func(t *testing.T, s fixture) {
		one, two := map[string]string{"f.py": "one", "data": weights[:100<<10]}, map[string]string{"f.py": "two"}
		victim := oldFunction(t, "victim", map[string]string{"f.py": "damaged"}, two)
		require.NoError(t, s.transact(t.Context(), func(tx txn) error {
			archives := [][]byte{zipOf(t, map[string]string{"f.py": "unused"})}
			for _, entry := range []*pb.BackupEntry{oldFunction(t, "g", one, two), oldFunction(t, "h", two, one), oldFunction(t, "same", one, one), victim} {
				tx.putFunction(entry.GetFunction())
				archives = append(archives, entry.Data)
			}
			for _, archive := range archives {
				tx.Put(oldBundleKeys+bundle.Digest(archive), records.Raw(archive))
				tx.Put(uploadKeys+bundle.Digest(archive), records.Raw(records.Stamp(tx.Now())))
			}
			return nil
		}))
		s.flipBit(oldBundleKeys + victim.GetFunction().Bundle)
		s.overwrite(formatKey, []byte("1"))

		commits := 0
		for ; newStore(&diesAfter{Engine: s.engine, commits: commits}, s.Blobs.Backend(), records.Uptime).migrate(t.Context(), quiet, migrationPage) != nil; commits++ {
			require.Less(t, commits, 100)
		}
		assert.Greater(t, commits, 2)
		m := newMachine()
		m.wall = time.Now()
		s = s.on(m)
		s.collectAfterADay(m)
		s.checkVersions("g", one, two)
		s.checkVersions("h", two, one)
		s.checkVersions("same", one, one)
		assert.Empty(t, s.keys(oldBundleKeys))
		assert.Len(t, s.keys(uploadKeys), 3, "those two, and that of f")
		assert.Equal(t, []string{"the code of the function victim is missing or damaged; deploy it again, or delete it"}, s.check())
	})
}
