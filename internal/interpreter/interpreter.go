// Package interpreter runs Python on the machine that deploys.
package interpreter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/python"
)

// Find returns the path of the Python that name, or by default the
// active one, runs here. It asks the interpreter, because a version manager's
// shim would choose differently in the executor's environment.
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

// Describe returns the functions and DAGs that a file's decorators declare: all, or
// one symbol with the functions that it needs. Their files are in the same folder.
func Describe(ctx context.Context, file, symbol string) ([]*pb.Function, error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("find the function's file: %w", err)
	}
	if !bytes.Contains(source, []byte("hotpin")) { // Then this machine needs no Python.
		return nil, nil
	}
	interpreter, err := Find(ctx, "")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "hotpin-describe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, python.Files); err != nil {
		return nil, err
	}
	args := slices.DeleteFunc([]string{filepath.Join(dir, python.DescribeFile), filepath.Base(file), symbol}, func(arg string) bool { return arg == "" })
	describe := exec.CommandContext(ctx, interpreter, args...)
	describe.Dir = filepath.Dir(file)
	answer, err := describe.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("read the decorators: %s", bytes.TrimSpace(exit.Stderr))
	}
	var declared pb.Deploy
	if err == nil {
		err = protojson.Unmarshal(answer, &declared)
	}
	return declared.Functions, err
}
