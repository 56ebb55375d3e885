package bundle

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hotpin/hotpin/internal/base/limit"
)

func folder(t *testing.T, names ...string) string {
	dir := t.TempDir()
	for _, name := range names {
		appendTo(t, filepath.Join(dir, name), name)
	}
	return dir
}

func list(t *testing.T, entry string) *Listing {
	listing, err := (&Source{Root: filepath.Dir(entry), Entries: []string{filepath.Base(entry)}}).List()
	require.NoError(t, err)
	return listing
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
		assert.Equal(t, []string{".config", "keep.log", "lib/notes.txt", "lib/é ü.py", "main.py"}, paths(list(t, filepath.Join(dir, "main.py"))), saved)
	}
}

func TestLinksAreFollowedAndProgramsStayExecutable(t *testing.T) {
	dir, cache := folder(t, "main.py", "tool"), folder(t, "weights")
	require.NoError(t, os.Chmod(filepath.Join(dir, "tool"), 0o700))
	for name, target := range map[string]string{"model": cache, "loop": dir, "dangling": "nowhere", "self": "self"} {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	listing := list(t, filepath.Join(dir, "main.py"))
	require.Equal(t, []string{"main.py", "model/weights", "tool"}, paths(listing))
	assert.False(t, listing.Files[0].Executable)
	assert.True(t, listing.Files[2].Executable)
}

func TestALargeHomeFolderIsRefusedUntilItHasAnIgnoreFile(t *testing.T) {
	top := folder(t, "main.py", "me/main.py", "me/model/main.py", "me/model/weights")
	t.Setenv("HOME", filepath.Join(top, "me"))
	check := func(entry string) error { return list(t, filepath.Join(top, entry)).CheckSize() }
	require.NoError(t, check("me/main.py"))

	require.NoError(t, os.Truncate(filepath.Join(top, "me/model/weights"), 8<<30))
	require.ErrorContains(t, check("me/main.py"), "256 MiB for a home folder that has no .hotpinignore. Its biggest files are:\n     8.0 GiB  model/weights\n")
	require.ErrorContains(t, check("main.py"), "for a home folder")
	require.NoError(t, check("me/model/main.py"))
	appendTo(t, filepath.Join(top, "me", IgnoreFile), "")
	require.NoError(t, check("me/main.py"))

	require.NoError(t, os.Truncate(filepath.Join(top, "me/model/weights"), limit.BundleBytes))
	require.ErrorContains(t, check("me/model/main.py"), "over the limit of 1.0 TiB")
}
