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
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/hotpin/hotpin/internal/base/textfile"
)

const (
	// maxKept is how many environments stay on disk, not counting older ones in use.
	maxKept     = 16
	lockRetry   = 20 * time.Millisecond
	builtMarker = "hotpin-built" // This file is written last, and touched at each use.
)

var (
	include    = regexp.MustCompile(`^\s*(?:-r|--requirement)[\s=]*(\S+)`)
	editable   = regexp.MustCompile(`^\s*(?:-e|--editable)`)
	spacedPath = regexp.MustCompile(`\./[^"\[;]*[^"\[;\s]`) // A path from the bundle's root, which may have spaces.
)

// Bundle is a function's files.
type Bundle interface {
	// Hashes returns the SHA-256 of each file, by its path.
	Hashes() map[string]string
	// Path returns a file that has the content of one of them, or "" if none has that name.
	Path(ctx context.Context, name string) (string, error)
	// CopyTo writes the files to a new folder.
	CopyTo(ctx context.Context, dir string) error
}

// Spec says what to build.
type Spec struct {
	Python string
	// Requirements are the lines of a requirements file, whose paths are relative to Bundle.
	Requirements []string
	Bundle       Bundle
	// Run runs a command in a folder, to its end. The command must not get PYTHONPATH or the like: see [Isolate].
	Run func(ctx context.Context, dir string, args ...string) error
}

// Get returns the folder of an environment, which stays until release is called.
func Get(ctx context.Context, root string, spec Spec) (dir string, release func(), err error) {
	name, err := spec.digest(ctx)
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
func (s Spec) digest(ctx context.Context) (string, error) {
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
	lines, err := s.allLines(ctx)
	if err != nil {
		return "", err
	}
	files := s.Bundle.Hashes()
	names := slices.Sorted(maps.Keys(files))
	for _, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		paths := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t=[;", r) })
		for _, path := range slices.Compact(append(paths, spacedPath.FindString(line))) {
			if path = strings.TrimPrefix(path, "file://"); filepath.IsAbs(path) {
				hashFiles(hash, path)
			} else if path != "" {
				for _, name := range sourcesAt(names, filepath.Clean(path)) {
					fmt.Fprintf(hash, "%q %s\n", name, files[name])
				}
			}
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}

// sourcesAt returns those of some sorted names that are at a path or beneath it, apart from what a build leaves there.
func sourcesAt(names []string, path string) (sources []string) {
	if _, isFile := slices.BinarySearch(names, path); isFile {
		return []string{path}
	}
	prefix := strings.TrimPrefix(path+"/", "./")
	first, _ := slices.BinarySearch(names, prefix)
	for _, name := range names[first:] {
		inner, isBeneath := strings.CutPrefix(name, prefix)
		if !isBeneath {
			break
		}
		if !slices.ContainsFunc(strings.Split(filepath.Dir(inner), "/"), isBuildOutput) {
			sources = append(sources, name)
		}
	}
	return sources
}

func (s Spec) locate(ctx context.Context, path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	return s.Bundle.Path(ctx, path)
}

// allLines returns the requirements, and the lines of the files that they include with -r.
func (s Spec) allLines(ctx context.Context) ([]string, error) {
	lines, read := slices.Clone(s.Requirements), map[string]bool{}
	folders := make([]string, len(lines)) // The folder of the file that each line is from.
	for i := 0; i < len(lines); i++ {
		match := include.FindStringSubmatch(lines[i])
		if match == nil || read[filepath.Join(folders[i], match[1])] {
			continue
		}
		file := filepath.Join(folders[i], match[1])
		read[file] = true
		path, err := s.locate(ctx, file)
		if err != nil {
			return nil, err
		}
		text, _ := textfile.Read(path) // If the file is missing, pip reports it.
		for line := range strings.Lines(string(text)) {
			lines, folders = append(lines, strings.TrimSpace(line)), append(folders, filepath.Dir(file))
		}
	}
	return lines, nil
}

// hashFiles hashes a file or a folder. It skips what it cannot read, since most words of a requirement are not paths and pip reports a wrong path.
func hashFiles(hash io.Writer, root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || (entry.IsDir() && path != root && isBuildOutput(entry.Name())) {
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

// isBuildOutput reports whether a folder is one that Python or pip leaves in a project as it installs it.
func isBuildOutput(name string) bool {
	return name == "__pycache__" || name == "build" || strings.HasSuffix(name, ".egg-info")
}

func (s Spec) buildOnce(ctx context.Context, dir string) error {
	building := flock.New(dir + ".build")
	if _, err := building.TryLockContext(ctx, lockRetry); err != nil {
		return err
	}
	defer building.Close()
	mark := filepath.Join(dir, builtMarker)
	if os.Chtimes(mark, time.Now(), time.Now()) == nil {
		return nil
	}
	prune(filepath.Dir(dir))
	if err := s.build(ctx, dir); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	return os.WriteFile(mark, nil, 0o600)
}

// build runs pip in a copy of the bundle, since pip writes in a project as it installs it. An editable
// install goes on pointing at that copy, which is then kept, and which no function writes to.
func (s Spec) build(ctx context.Context, dir string) error {
	const list = ".hotpin-requirements"
	source := filepath.Join(dir, "bundle")
	if err := s.Run(ctx, filepath.Dir(dir), s.Python, "-m", "venv", "--clear", dir); err != nil {
		return err
	}
	if err := s.Bundle.CopyTo(ctx, source); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(source, list), []byte(strings.Join(s.Requirements, "\n")+"\n"), 0o600); err != nil {
		return err
	}
	// -I keeps the bundle off pip's own sys.path.
	if err := s.Run(ctx, source, Python(dir), "-Im", "pip", "install", "--disable-pip-version-check", "--no-input", "--progress-bar=off", "-r", list); err != nil {
		return err
	}
	if lines, err := s.allLines(ctx); err != nil || slices.ContainsFunc(lines, editable.MatchString) {
		return err
	}
	return os.RemoveAll(source)
}

// Isolate returns an environment without the variables that change how Python runs. They are
// meant for the function, and PYTHONPATH could shadow pip's modules or hide a missing package from it.
func Isolate(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "PYTHON") && name != "PYTHONHOME" && name != "PYTHONIOENCODING"
	})
}

// Python returns an environment's interpreter.
func Python(dir string) string { return filepath.Join(dir, "bin", "python") }

// prune removes the least recently used environments, to make room for one more environment. What it cannot remove waits for the next time.
func prune(root string) {
	marks, _ := fs.Glob(os.DirFS(root), "*/"+builtMarker)
	used := map[string]time.Time{}
	for _, mark := range marks {
		if info, err := os.Stat(filepath.Join(root, mark)); err == nil {
			used[mark] = info.ModTime()
		}
	}
	slices.SortFunc(marks, func(a, b string) int { return used[b].Compare(used[a]) })
	for _, mark := range marks[min(maxKept-1, len(marks)):] {
		dir := filepath.Join(root, filepath.Dir(mark))
		inUse := flock.New(dir + ".use")
		if unused, _ := inUse.TryLock(); unused && os.Remove(filepath.Join(root, mark)) == nil {
			_ = os.RemoveAll(dir)
		}
		_ = inUse.Close()
	}
}
