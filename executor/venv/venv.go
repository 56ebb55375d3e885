// Package venv builds the virtual environments that functions' requirements ask
// for, each once, in a folder that the executors of a machine share.
package venv

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	// kept is how many environments stay on disk, not counting older ones in use.
	kept      = 16
	lockRetry = 20 * time.Millisecond
	builtMark = "hotpin-built" // Written last, and touched at each use.
)

// Spec says what to build.
type Spec struct {
	Python string
	// Requirements are the lines of a requirements file, with paths from Bundle.
	Requirements []string
	Bundle       string
	// Run runs a command in Bundle, to its end.
	Run func(context.Context, ...string) error
}

// Get returns the folder of an environment, which stays until release is called.
func Get(ctx context.Context, root string, spec Spec) (dir string, release func(), err error) {
	name, err := spec.digest()
	if err = errors.Join(err, os.MkdirAll(root, 0o700)); err != nil {
		return "", nil, err
	}
	dir = filepath.Join(root, name)
	inUse := flock.New(dir + ".use")
	if _, err := inUse.TryRLockContext(ctx, lockRetry); err != nil {
		return "", nil, err
	}
	release = func() { _ = inUse.Close() }
	if err := spec.buildOnce(ctx, dir); err != nil {
		release()
		return "", nil, err
	}
	return dir, release, nil
}

// digest changes with the interpreter, the requirements, and any local file or folder that they name.
func (s Spec) digest() (string, error) {
	python, err := exec.LookPath(s.Python)
	if err != nil {
		return "", err
	}
	binary, err := os.Stat(python)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d %q\n", python, binary.ModTime().Unix(), s.Requirements)
	for _, line := range s.Requirements {
		line, _, _ = strings.Cut(line, "#")
		for _, path := range strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t=[;", r) }) {
			if path = strings.TrimPrefix(path, "file://"); !filepath.IsAbs(path) {
				path = filepath.Join(s.Bundle, path)
			}
			hashFiles(hash, path)
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}

// hashFiles passes over what it cannot read: most words of a requirement are no path, and pip reports one that is wrong.
func hashFiles(hash io.Writer, root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || (entry.IsDir() && path != root && isBuilt(entry.Name())) {
			return fs.SkipDir
		}
		if !entry.Type().IsRegular() {
			return nil
		}
		if file, err := os.Open(path); err == nil {
			defer file.Close()
			fmt.Fprintf(hash, "%q\n", entry.Name())
			_, _ = io.Copy(hash, file)
		}
		return nil
	})
}

// isBuilt reports whether a folder is one that Python or pip leaves in a project as it installs it.
func isBuilt(name string) bool {
	return name == "__pycache__" || name == "build" || strings.HasSuffix(name, ".egg-info")
}

func (s Spec) buildOnce(ctx context.Context, dir string) error {
	building := flock.New(dir + ".build")
	if _, err := building.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer building.Close()
	mark, list := filepath.Join(dir, builtMark), filepath.Join(s.Bundle, ".hotpin-requirements-"+filepath.Base(dir))
	if os.Chtimes(mark, time.Now(), time.Now()) == nil {
		return nil
	}
	prune(filepath.Dir(dir))
	err := os.WriteFile(list, []byte(strings.Join(s.Requirements, "\n")+"\n"), 0o600) // There, because pip finds other files from it.
	defer os.Remove(list)
	if err == nil {
		err = s.Run(ctx, s.Python, "-m", "venv", "--clear", dir)
	}
	if err == nil {
		err = s.Run(ctx, Python(dir), "-m", "pip", "install", "--disable-pip-version-check", "--no-input", "--progress-bar=off", "-r", filepath.Base(list))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return os.WriteFile(mark, nil, 0o600)
}

// Python is an environment's interpreter.
func Python(dir string) string { return filepath.Join(dir, "bin", "python") }

// prune makes room for one more environment. What it cannot remove waits for the next time.
func prune(root string) {
	marks, _ := fs.Glob(os.DirFS(root), "*/"+builtMark)
	used := map[string]time.Time{}
	for _, mark := range marks {
		if info, err := os.Stat(filepath.Join(root, mark)); err == nil {
			used[mark] = info.ModTime()
		}
	}
	slices.SortFunc(marks, func(a, b string) int { return used[b].Compare(used[a]) })
	for _, mark := range marks[min(kept-1, len(marks)):] {
		dir := filepath.Join(root, filepath.Dir(mark))
		inUse := flock.New(dir + ".use")
		if unused, _ := inUse.TryLock(); unused && os.Remove(filepath.Join(root, mark)) == nil {
			_ = os.RemoveAll(dir)
		}
		_ = inUse.Close()
	}
}
