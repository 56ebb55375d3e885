package client

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/hotpin/hotpin/internal/cluster/home"
	"github.com/hotpin/hotpin/internal/code/project"
	"github.com/hotpin/hotpin/internal/code/upload"
	pb "github.com/hotpin/hotpin/messages"
)

// outputPoll is how often a deploy asks for the loading replica's output.
const outputPoll = 100 * time.Millisecond

// Deployment describes a function, or a DAG.
type Deployment struct {
	// Name is what callers call it; by default Symbol, or a program's name.
	Name string
	// File is a Python file, which ends in .py, or a program that speaks the worker protocol. A Python
	// file's folder goes with it, or its project if it is part of a package, less what .gitignore and
	// .hotpinignore name. A program goes alone, unless there is a .hotpinignore beside it.
	File string
	// Symbol is a function in a Python file, or a class that is built once and then called.
	Symbol string
	// Options override those of the function's decorator, wherever they are not zero. They may name
	// a local package among their requirements, by a path that is absolute or from the bundle's root.
	Options *pb.Options
	// Dag, if set, is deployed in place of a File.
	Dag *pb.Dag
	// Canary, if above 0, is the share of the calls that the new version takes beside the present one, until [Client.Promote].
	Canary float64
	// Output, if set, gets what the first replica prints as it loads. It is called on a goroutine of its own.
	Output func(*pb.LogLine)
}

// Deploy makes a new version of each function and DAG, or of none, and returns
// once all are ready and on disk. If it fails, earlier versions go on serving. Only the
// files that the cluster lacks are sent, and their hashes are remembered in $HOTPIN_HOME/hashes.
func (c *Client) Deploy(ctx context.Context, deployments ...Deployment) (*pb.Deployed, error) {
	var reader project.Reader
	var functions []*project.Function
	outputs := map[string]func(*pb.LogLine){}
	for _, d := range deployments {
		read, err := d.read(ctx, &reader)
		if err != nil {
			return nil, err
		}
		for _, f := range read {
			f.Definition.CanaryShare = d.Canary
			functions, outputs[f.Definition.Name] = append(functions, f), d.Output
		}
	}
	plan, err := reader.Plan(ctx, functions, c.local)
	if err != nil {
		return nil, err
	}
	if err := plan.List(); err != nil {
		return nil, err
	}
	if err := plan.Upload(ctx, &upload.Uploader{Store: c, CacheDir: home.Hashes()}); err != nil {
		return nil, err
	}
	for name, output := range outputs {
		if output != nil {
			defer c.FollowNextVersion(ctx, name, output)()
		}
	}
	return c.DeployBundles(ctx, plan.Deploy, nil)
}

// read returns the deployment's function. If that is a DAG in a file, its steps come before it.
func (d Deployment) read(ctx context.Context, reader *project.Reader) ([]*project.Function, error) {
	if d.Dag != nil || d.File == "" {
		return []*project.Function{{Definition: &pb.Function{Name: d.Name, Symbol: d.Symbol, File: d.File, Dag: d.Dag, Options: d.Options}}}, nil
	}
	if IsPython(d.File) && d.Symbol == "" {
		return nil, pb.Errorf(pb.ErrInvalid, "symbol must name a function or class in %s", d.File)
	}
	layout, err := project.Locate(d.File)
	if err != nil {
		return nil, err
	}
	all, err := reader.Read(ctx, layout, d.Symbol, d.Options.GetEnv())
	if err != nil {
		return nil, err
	}
	var given []protoreflect.FieldDescriptor
	d.Options.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		given = append(given, field)
		return true
	})
	for _, f := range all {
		f.Override(d.Options, given)
	}
	main := all[len(all)-1]
	main.Definition.Name = cmp.Or(d.Name, d.Symbol, main.Definition.Name)
	return all, nil
}

// DeployBundles is like [Client.Deploy], for functions whose bundles are made already. A function names
// its bundle by a SHA-256: that of one of the ZIP archives, which may have [Client.MaxPayload] bytes in all,
// or that of a [pb.Manifest] which has been stored, with its files, by [Client.PutBlobs].
func (c *Client) DeployBundles(ctx context.Context, deploy *pb.Deploy, archives [][]byte) (*pb.Deployed, error) {
	request := &pb.Message{Body: &pb.Message_Deploy{Deploy: deploy}}
	for _, archive := range archives {
		request.Values = append(request.Values, &pb.Value{Codec: pb.Bytes, Data: archive})
	}
	response, err := c.request(ctx, request)
	return response.GetDeployed(), err
}

// MaxPayload is the most bytes that the cluster takes in a call, or in the ZIP archives of a deploy.
func (c *Client) MaxPayload() int { return int(c.maxPayload.Load()) }

// IsPython reports whether a file is deployed as Python, and not as a program.
func IsPython(file string) bool { return project.IsPython(file) }

// FollowNextVersion passes on the output of the version about to be deployed,
// until stop is called. The deploy has its own outcome, so errors here only lose lines.
func (c *Client) FollowNextVersion(ctx context.Context, function string, output func(*pb.LogLine)) (stop func()) {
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
