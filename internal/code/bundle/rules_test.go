package bundle

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func paths(l *Listing) (all []string) {
	for _, f := range l.Files {
		all = append(all, f.Path)
	}
	return all
}

func appendTo(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	before, _ := os.ReadFile(path)
	require.NoError(t, os.WriteFile(path, append(before, text...), 0o600))
}

// ruleCase is one case of testdata/rules.txt, laid out on disk. Its paths are from root.
type ruleCase struct {
	root    string
	kept    []string
	leftOut map[string]string // What the case says after each path.
}

func writeCase(t *testing.T, lines string) ruleCase {
	tree, from := t.TempDir(), ""
	c := ruleCase{root: tree, leftOut: map[string]string{}}
	for line := range strings.SplitSeq(strings.TrimSpace(lines), "\n") {
		first, rest, _ := strings.Cut(line, " ")
		switch path, why, _ := strings.Cut(rest, " <= "); {
		case first == "from":
			c.root, from = filepath.Join(tree, rest), rest+"/"
		case first == "+":
			appendTo(t, filepath.Join(tree, path), "")
			c.kept = append(c.kept, strings.TrimPrefix(path, from))
		case first == "-":
			appendTo(t, filepath.Join(tree, path), "")
			c.leftOut[strings.TrimPrefix(path, from)] = why
		case strings.HasSuffix(first, ":"):
			appendTo(t, filepath.Join(tree, strings.TrimSuffix(first, ":")), strings.TrimSuffix(rest, "$")+"\n")
		case strings.HasPrefix(rest, "< "):
			sample, err := os.ReadFile(filepath.Join("testdata", rest[2:]))
			require.NoError(t, err)
			appendTo(t, filepath.Join(tree, first), string(sample))
		default:
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(tree, first)), 0o700))
			require.NoError(t, os.Symlink(strings.TrimPrefix(rest, "-> "), filepath.Join(tree, first)))
		}
	}
	return c
}

func (c ruleCase) list(t *testing.T) *Listing {
	listing, err := (&Source{Root: c.root}).List()
	require.NoError(t, err)
	return listing
}

func TestTheSharedCases(t *testing.T) {
	text, err := os.ReadFile("testdata/rules.txt")
	require.NoError(t, err)
	for _, section := range strings.Split(string(text), "\n== ")[1:] {
		title, lines, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) {
			c := writeCase(t, lines)
			listing := c.list(t)
			require.ElementsMatch(t, c.kept, paths(listing))
			if strings.HasPrefix(title, "git:") {
				assert.ElementsMatch(t, c.kept, keptByGit(t, c.root))
			}
			for path, want := range c.leftOut {
				left, found := listing.WhyLeftOut(path)
				require.True(t, found, "nothing says why %s is left out", path)
				assert.Contains(t, left.Rule+" => "+left.Line+" in "+left.IgnoreFile, want)
				if left.Line != "" {
					appendTo(t, filepath.Join(rulesTop(c.root), left.IgnoreFile), left.Line+"\n")
					assert.Contains(t, paths(c.list(t)), path, "after adding %s", left.Line)
				}
			}
		})
	}
}

func keptByGit(t *testing.T, dir string) []string {
	repository := t.TempDir()
	require.NoError(t, exec.Command("git", "init", "--bare", repository).Run())
	output, err := exec.Command("git", "-C", dir, "--git-dir", repository, "--work-tree", dir,
		"ls-files", "-z", "--others", "--exclude-per-directory=.gitignore", "--exclude=.gitignore").Output()
	require.NoError(t, err)
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == 0 })
}
