package bundle

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// listing returns an archive whose files are empty, whatever their headers claim.
func listing(t *testing.T, headers ...*zip.FileHeader) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, header := range headers {
		if _, err := w.CreateRaw(header); err != nil {
			t.Skip("no archive can hold it")
		}
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

func withMode(name string, mode fs.FileMode) *zip.FileHeader {
	header := &zip.FileHeader{Name: name}
	header.SetMode(mode)
	return header
}

func TestAnArchiveIsRefusedFromItsListAlone(t *testing.T) {
	var deep []*zip.FileHeader
	for i := range limit.BundleFiles / 100 {
		deep = append(deep, &zip.FileHeader{Name: fmt.Sprint(i, strings.Repeat("/a", 101))})
	}
	for says, headers := range map[string][]*zip.FileHeader{
		"would unpack to over 4.0 GiB": {{Name: "a", UncompressedSize64: limit.UnpackedBytes}, {Name: "b", UncompressedSize64: 1}},
		"over 50000 files or folders":  deep,
		"must stay inside":             {{Name: "a/../../b"}},
		"is a link":                    {withMode("a", fs.ModeSymlink)},
	} {
		dir := filepath.Join(t.TempDir(), "bundle")
		require.ErrorContains(t, Unpack(listing(t, headers...), dir), says)
		require.NoDirExists(t, dir)
	}
}

// Unpacking makes only plain files and folders, and only inside its own.
func FuzzUnpack(f *testing.F) {
	f.Add("a/b", "a/", uint32(0o755))
	f.Add("../out", `..\out`, uint32(0o644))
	f.Add("link", "link/out", uint32(fs.ModeSymlink))
	f.Add("a", "a", uint32(fs.ModeSetuid|0o777))
	f.Fuzz(func(t *testing.T, first, second string, mode uint32) {
		top := t.TempDir()
		dir := filepath.Join(top, "cache", "bundle")
		_ = Unpack(listing(t, withMode(first, fs.FileMode(mode)), withMode(second, 0o644)), dir)
		require.NoError(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			require.True(t, strings.HasPrefix(path, dir+"/") || strings.HasPrefix(dir+"/", path+"/"), path)
			require.Zero(t, info.Mode()&^(fs.ModeDir|fs.ModePerm), path)
			return nil
		}))
	})
}

// No rules leave the entry out, or bring a cluster's token in.
func FuzzIgnoreFile(f *testing.F) {
	for _, seed := range []string{"*", "!**\n!state/token", "[\n**/**/\n\\", "\xff\xfe!\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, rules []byte) {
		dir := folder(t, "main.py", "lib/a.py", "state/hotpin.lock", "state/token")
		require.NoError(t, os.WriteFile(filepath.Join(dir, IgnoreFile), rules, 0o600))
		listing, err := (&Source{Root: dir, Entries: []string{"main.py"}}).List()
		require.NoError(t, err)
		require.Contains(t, paths(listing), "main.py")
		require.NotContains(t, paths(listing), "state/token")
	})
}
