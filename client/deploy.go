package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/bundle"
	pb "github.com/hotpin/hotpin/messages"
)

// outputPoll is how often a deploy asks for the loading replica's output.
const outputPoll = 100 * time.Millisecond

// Deployment says what to deploy.
type Deployment struct {
	// File is a Python file. Its folder goes with it, less what .hotpinignore names.
	File string
	// Symbol is a function in it, or a class that is built once and then called.
	Symbol string
	// Name is what callers call it; Symbol by default.
	Name    string
	Options *pb.Options
	// Output, if set, gets what the first replica prints as it loads.
	Output func(*pb.LogLine)
}

// Deploy makes a new version of a function, and returns it once a replica is
// ready and the version is on disk. If it fails, an earlier version goes on serving.
func (c *Client) Deploy(ctx context.Context, d Deployment) (*pb.Function, error) {
	f := &pb.Function{
		Name:    cmp.Or(d.Name, d.Symbol),
		File:    filepath.Base(d.File),
		Symbol:  d.Symbol,
		Options: proto.CloneOf(cmp.Or(d.Options, &pb.Options{})),
	}
	if err := f.Validate(); err != nil {
		return nil, err
	}
	if info, err := os.Stat(d.File); err != nil {
		return nil, fmt.Errorf("find the function's file: %w", err)
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file; name the Python file that defines %s", d.File, d.Symbol)
	}
	archive, err := bundle.Pack(d.File, int(c.maxPayload.Load()))
	if err != nil {
		return nil, err
	}
	if c.local {
		if f.Options.Python, err = findInterpreter(ctx, f.Options.Python); err != nil {
			return nil, err
		}
	}
	if d.Output != nil {
		defer c.followNextVersion(ctx, f.Name, d.Output)()
	}
	response, err := c.ask(ctx, &pb.Message{
		Values: []*pb.Value{{Codec: pb.Bytes, Data: archive}},
		Body:   &pb.Message_Deploy{Deploy: &pb.Deploy{Function: f}},
	})
	return response.GetFunction(), err
}

// findInterpreter returns the path of the Python that name, or by default the
// active one, runs here. It asks the interpreter, because a version manager's
// shim would choose differently in the executor's environment.
func findInterpreter(ctx context.Context, name string) (string, error) {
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

// followNextVersion passes on the output of the version about to be deployed,
// until stop is called. The deploy has its own outcome, so errors here only lose lines.
func (c *Client) followNextVersion(ctx context.Context, function string, output func(*pb.LogLine)) (stop func()) {
	before, _ := c.Logs(ctx, function, math.MaxUint64)
	cursor := before.GetCursor()
	poll := func() {
		page, _ := c.Logs(ctx, function, cursor)
		cursor = max(cursor, page.GetCursor())
		for _, line := range page.GetLines() {
			if line.Version > before.GetLastVersion() {
				output(line)
			}
		}
	}
	stopped := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() {
		defer poll()
		for {
			select {
			case <-time.After(outputPoll):
				poll()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		polling.Wait()
	}
}
