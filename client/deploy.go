package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/bundle"
	"github.com/hotpin/hotpin/internal/interpreter"
	pb "github.com/hotpin/hotpin/messages"
)

// outputPoll is how often a deploy asks for the loading replica's output.
const outputPoll = 100 * time.Millisecond

// Deployment describes a function, or a DAG.
type Deployment struct {
	// Name is what callers call it; by default Symbol, or a program's name.
	Name string
	// File is a Python file, which ends in .py, or a program that speaks the worker protocol. Its folder
	// goes with it, less what .hotpinignore names; a program goes alone if there is no such file.
	File string
	// Symbol is a function in a Python file, or a class that is built once and then called.
	Symbol string
	// Options may name a local package among their requirements, by a path that is absolute or from File's folder.
	Options *pb.Options
	// Dag stands in place of the three above.
	Dag *pb.Dag
	// Output, if set, gets what the first replica prints as it loads. It is called on a goroutine of its own.
	Output func(*pb.LogLine)
}

// Deploy makes a new version of each function and DAG, or of none, and returns
// once all are ready and on disk. If it fails, earlier versions go on serving.
func (c *Client) Deploy(ctx context.Context, deployments ...Deployment) (*pb.Deployed, error) {
	deploy := &pb.Deploy{}
	for _, d := range deployments {
		deploy.Functions = append(deploy.Functions, d.function())
	}
	if err := deploy.Validate(); err != nil {
		return nil, err
	}
	request := &pb.Message{Body: &pb.Message_Deploy{Deploy: deploy}}
	digests := map[string]string{} // By source, so that a folder is read once.
	for i, d := range deployments {
		f := deploy.Functions[i]
		if d.Dag != nil {
			continue
		}
		source, err := sourceOf(d.File, f)
		if err == nil && c.local && !f.Program {
			f.Options.Python, err = interpreter.Find(ctx, f.Options.Python)
		}
		if err != nil {
			return nil, err
		}
		if f.Bundle = digests[fmt.Sprint(source)]; f.Bundle == "" {
			listing, err := source.List()
			if err != nil {
				return nil, err
			}
			archive, err := listing.Pack(int(c.maxPayload.Load()))
			if err != nil {
				return nil, err
			}
			if f.Bundle = bundle.Digest(archive); !slices.Contains(slices.Collect(maps.Values(digests)), f.Bundle) {
				request.Values = append(request.Values, &pb.Value{Codec: pb.Bytes, Data: archive})
			}
			digests[fmt.Sprint(source)] = f.Bundle
		}
		if d.Output != nil {
			defer c.followNextVersion(ctx, f.Name, d.Output)()
		}
	}
	response, err := c.ask(ctx, request)
	return response.GetDeployed(), err
}

// Rollback deploys the version that a function's present one replaced, under a new number.
func (c *Client) Rollback(ctx context.Context, function string) (*pb.Deployed, error) {
	scheduler, err := c.scheduler.Peer(ctx)
	if err != nil {
		return nil, err
	}
	// Never sent to a second scheduler, since two would undo each other.
	response, err := scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Rollback{Rollback: &pb.Rollback{Name: function}}})
	return response.GetResponse().GetDeployed(), err
}

func (d Deployment) function() *pb.Function {
	f := &pb.Function{Name: d.Name, Symbol: d.Symbol, Dag: d.Dag, Options: proto.CloneOf(cmp.Or(d.Options, &pb.Options{}))}
	if d.File != "" {
		f.File, f.Program = filepath.Base(d.File), !IsPython(d.File)
		f.Name = cmp.Or(d.Name, d.Symbol, strings.TrimSuffix(f.File, filepath.Ext(f.File)))
	}
	return f
}

// IsPython reports whether a file is deployed as Python, and not as a program.
func IsPython(file string) bool { return strings.EqualFold(filepath.Ext(file), ".py") }

// sourceOf says what goes in a function's bundle, and points its requirements at their places there.
func sourceOf(file string, f *pb.Function) (bundle.Source, error) {
	source := bundle.Source{Root: filepath.Dir(file), Entry: filepath.Base(file), Alone: f.Program}
	switch info, err := os.Stat(file); {
	case err != nil:
		return source, fmt.Errorf("find the function's file: %w", err)
	case !info.Mode().IsRegular():
		return source, fmt.Errorf("%s is not a file; name a Python file or a program", file)
	case f.Program && info.Mode()&0o111 == 0:
		return source, fmt.Errorf("%s is neither a Python file, which ends in .py, nor an executable program; build it, or chmod +x it", file)
	}
	for i, line := range f.Options.Requirements {
		f.Options.Requirements[i] = source.Require(line)
	}
	return source, nil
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
