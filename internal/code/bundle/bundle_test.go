package bundle

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func folder(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		appendTo(t, filepath.Join(dir, name), name)
	}
	return dir
}

func pack(t *testing.T, entry string) []byte {
	listing, err := (&Source{Root: filepath.Dir(entry), Entries: []string{filepath.Base(entry)}}).List()
	require.NoError(t, err)
	archive, err := listing.Pack(1 << 20)
	require.NoError(t, err)
	return archive
}

// roundTrip returns the folder that a worker would get, and the user's files in it.
func roundTrip(t *testing.T, entry string) (dir string, names []string) {
	archive := pack(t, entry)
	dir = t.TempDir()
	require.NoError(t, Unpack(archive, dir))
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && path != recordFile {
			names = append(names, path)
		}
		return err
	}))
	return dir, names
}

func TestWhatIsLeftOut(t *testing.T) {
	const rules = "# Not needed.\ndata/\n*.log\n!keep.log\n/notes.txt\n./old\n!.config\nmain.py\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(rules)
	require.NoError(t, err)
	for saved, text := range map[string]string{
		"clean":                    rules,
		"in UTF-16":                utf16,
		"with bare CRs":            strings.ReplaceAll(rules, "\n", "\r"),
		"with a BOM, CRLF, spaces": "\uFEFFdata/ \r\n\r\n  *.log\r\n!keep.log\r\n/notes.txt\r\n./old\r\n!.config\r\nmain.py",
	} {
		dir := folder(t, "main.py", "lib/é ü.py", "keep.log", "lib/notes.txt", ".config",
			".env", ".git/HEAD", "lib/__pycache__/x.pyc", "env/pyvenv.cfg", "env/bin/python", "conda/conda-meta/history", "state/hotpin.lock", "state/token",
			"data/big", "lib/run.log", "notes.txt", "old")
		require.NoError(t, os.WriteFile(filepath.Join(dir, IgnoreFile), []byte(text), 0o600))
		_, names := roundTrip(t, filepath.Join(dir, "main.py"))
		assert.Equal(t, []string{".config", "keep.log", "lib/notes.txt", "lib/é ü.py", "main.py"}, names, saved)
	}
}

func TestLinksAreFollowedAndProgramsStayExecutable(t *testing.T) {
	dir, cache := folder(t, "main.py", "tool"), folder(t, "weights")
	require.NoError(t, os.Chmod(filepath.Join(dir, "tool"), 0o700))
	for name, target := range map[string]string{"model": cache, "loop": dir, "dangling": "nowhere", "self": "self"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	unpacked, names := roundTrip(t, filepath.Join(dir, "main.py"))
	assert.Equal(t, []string{"main.py", "model/weights", "tool"}, names)
	info, err := os.Stat(filepath.Join(unpacked, "tool"))
	require.NoError(t, err)
	assert.NotZero(t, info.Mode()&0o100)
}

func TestTheSameFilesGiveTheSameDigest(t *testing.T) {
	one, two := filepath.Join(folder(t, "main.py"), "main.py"), filepath.Join(folder(t, "main.py"), "main.py")
	require.NoError(t, os.Chtimes(two, time.Time{}, time.Unix(1e9, 0)))
	require.NoError(t, os.Mkdir(filepath.Join(filepath.Dir(two), pycache), 0o700))
	assert.Equal(t, Digest(pack(t, one)), Digest(pack(t, two)))
}
