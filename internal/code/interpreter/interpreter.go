// Package interpreter runs Python on the machine that deploys.
package interpreter

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/python"
)

// Find returns the path of the Python that a name runs here, by default the active one. It asks the interpreter
// itself, because a version manager's shim would choose differently in the executor's environment.
func Find(ctx context.Context, name string) (string, error) {
	if name == "" {
		name = pb.DefaultPython
		if _, err := exec.LookPath(name); err != nil {
			name = "python"
		}
	}
	path, err := exec.CommandContext(ctx, name, "-c", "import sys; print(sys.executable if sys.version_info >= (3, 9) else '')").Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, strings.TrimSpace(string(exit.Stderr)))
	}
	if err != nil {
		return "", fmt.Errorf("cannot run the interpreter %s (%w); install Python 3.9 or later, or name one with --python", name, err)
	}
	lines := strings.Split(strings.TrimSuffix(string(path), "\n"), "\n") // A site hook may print first.
	if found := lines[len(lines)-1]; found != "" {
		return found, nil
	}
	return "", fmt.Errorf("%s is not Python 3.9 or later; name one that is with --python", name)
}

// Question is a query about a project, for hotpin_describe.py.
type Question struct {
	// Topic is "options" or "imports".
	Topic     string
	Arguments map[string]any
	// Root is the folder that the paths in Arguments are relative to.
	Root string
	// Bare is true to hide the interpreter's installed packages.
	Bare bool
	// Env has a function's variables. Those that configure Python or the loader are
	// dropped, since the function's interpreter may be another.
	Env map[string]string
}

// Ask runs hotpin_describe.py with an interpreter, and decodes the JSON of its answer.
func Ask(ctx context.Context, interpreter string, q Question, answer any) error {
	dir, err := os.MkdirTemp("", "hotpin-describe")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	arguments, err := json.Marshal(q.Arguments)
	if err = errors.Join(err, os.CopyFS(dir, python.Files)); err != nil {
		return err
	}
	args := []string{filepath.Join(dir, python.DescribeFile), q.Topic, string(arguments)}
	if q.Bare {
		args = slices.Insert(args, 0, "-S")
	}
	cmd := exec.CommandContext(ctx, interpreter, args...)
	// A process that the file started may keep the output open.
	cmd.Dir, cmd.Env, cmd.WaitDelay = q.Root, withAbsolutePythonPath(), time.Second
	for name, value := range q.Env {
		if !strings.HasPrefix(name, "PYTHON") && !strings.HasPrefix(name, "LD_") {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%s ended with %w: %s", interpreter, err, bytes.TrimSpace(exit.Stderr))
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	output = bytes.TrimSpace(output)
	if err := json.Unmarshal(output[bytes.LastIndexByte(output, '\n')+1:], answer); err != nil {
		return fmt.Errorf("%s ended without an answer: %w", interpreter, err)
	}
	return nil
}

// withAbsolutePythonPath returns this process's environment, for a process in another folder.
func withAbsolutePythonPath() []string {
	folders := filepath.SplitList(os.Getenv("PYTHONPATH"))
	for i := range folders {
		folders[i], _ = filepath.Abs(folders[i]) // With no working folder, a relative one names nothing.
	}
	return append(os.Environ(), "PYTHONPATH="+strings.Join(folders, string(filepath.ListSeparator)))
}
