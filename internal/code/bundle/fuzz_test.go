package bundle

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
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
		"duplicate entries":            {{Name: "a"}, {Name: "a/b"}},
		"read a: unexpected EOF":       {{Name: "a", UncompressedSize64: 1}},
		"is a link":                    {withMode("a", fs.ModeSymlink)},
	} {
		_, _, err := ReadZIP(listing(t, headers...))
		require.ErrorContains(t, err, says)
	}
}

func TestAnArchiveBecomesAManifest(t *testing.T) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, content := range map[string]string{"./main.py": "main.py", "lib/util.py": "lib/util.py", "lib/": "", "out/logs/": "", "tool": "tool"} {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate}
		if name == "tool" {
			header.SetMode(0o700)
		}
		file, err := w.CreateHeader(header)
		require.NoError(t, err)
		_, err = file.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	m, files, err := ReadZIP(archive.Bytes())
	require.NoError(t, err)
	want := manifestOf("lib/util.py", "main.py", "tool", "out/logs/")
	want.Files[2].Executable = true
	require.True(t, proto.Equal(want, m), "%v", m)
	content, err := fs.ReadFile(files, "lib/util.py")
	require.NoError(t, err)
	require.Equal(t, "lib/util.py", string(content))
}

// An archive is refused, or has a manifest that is safe to write.
func FuzzZIP(f *testing.F) {
	f.Add("a/b", "a/", uint32(0o755))
	f.Add("../out", `..\out`, uint32(0o644))
	f.Add("link", "link/out", uint32(fs.ModeSymlink))
	f.Add("a", "a", uint32(fs.ModeSetuid|0o777))
	f.Fuzz(func(t *testing.T, first, second string, mode uint32) {
		if m, _, err := ReadZIP(listing(t, withMode(first, fs.FileMode(mode)), withMode(second, 0o644))); err == nil {
			checkWritable(t, pb.Pack(m).Data)
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add(pb.Pack(manifestOf("a/b", "c", "d/e/")).Data)
	f.Add(pb.Pack(manifestOf("a", "a/b", "../c/")).Data)
	f.Fuzz(checkWritable)
}

// checkWritable checks that a manifest is refused, or that each of its paths can be made inside a folder.
func checkWritable(t *testing.T, encoded []byte) {
	m, err := Parse(encoded)
	if err != nil {
		return
	}
	root, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	defer root.Close()
	names := m.EmptyFolders
	for _, f := range m.Files {
		names = append(names, f.Path)
	}
	for _, name := range names {
		err := root.MkdirAll(filepath.Dir(name), 0o700)
		if err == nil {
			err = root.Symlink("nowhere", name) // Like a file, it can have nothing beneath it. Unlike one, it cannot be made twice.
		}
		if !errors.Is(err, syscall.ENAMETOOLONG) {
			require.NoError(t, err)
		}
	}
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
