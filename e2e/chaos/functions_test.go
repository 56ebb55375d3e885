//go:build chaos

package chaos

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"os"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// testFunction is a function of testdata/functions.py, or a DAG of them.
type testFunction struct {
	*pb.Function
	// rules are the function's options or, for a DAG, those of the step that notes the runs.
	rules *pb.Options
}

var (
	// These have plain calls. The first three have jobs too.
	once   = newTestFunction("once", "Answer", 0, nil)
	again  = newTestFunction("again", "Answer", 2, nil)
	chain  = chainTo("chain", once)
	gpu    = newTestFunction("gpu", "Answer", 0, &pb.Options{Gpus: 1})
	stream = newTestFunction("stream", "Stream", 0, nil)

	// Only the courier calls these two, so their replicas are often leased.
	nearOnce  = newTestFunction("near-once", "Answer", 0, nil)
	nearAgain = newTestFunction("near-again", "Answer", 2, nil)
	courier   = newTestFunction("courier", "Courier", 0, nil)

	// These have only jobs. One retry is the fewest with which a job must outlast a planned stop or another job's crash.
	relay    = chainTo("relay", again)
	timed    = newTestFunction("timed", "Steady", 1, &pb.Options{Timeout: durationpb.New(2 * time.Second)})
	pooled   = newTestFunction("pooled", "Slow", 1, &pb.Options{Concurrency: 32})
	batched  = newTestFunction("batched", "Batch", 1, &pb.Options{BatchSize: 32})
	parents  = newTestFunction("parents", "Slow", 1, nil)
	children = newTestFunction("children", "Answer", 1, &pb.Options{Concurrency: 8})

	// These have no backlog, so a job that is to be cut by a graceful stop starts at once.
	cutOnce  = newTestFunction("cut-once", "Answer", 0, nil)
	cutAgain = newTestFunction("cut-again", "Answer", 1, nil)

	widen  = newTestFunction("widen", "Widen", 2, nil)
	narrow = newTestFunction("narrow", "Narrow", 2, nil)
)

func newTestFunction(name, class string, retries uint32, more *pb.Options) *testFunction {
	options := &pb.Options{Retries: &retries, MaxReplicas: 3, IdleTimeout: durationpb.New(2 * time.Second)}
	proto.Merge(options, more)
	return &testFunction{&pb.Function{Name: name, File: "functions.py", Symbol: class, Options: options}, options}
}

// chainTo returns a DAG that passes its argument to a function, by way of a value that stays on its node.
func chainTo(name string, last *testFunction) *testFunction {
	from := func(step string) []*pb.Input { return []*pb.Input{{Source: &pb.Input_Step{Step: step}}} }
	return &testFunction{&pb.Function{Name: name, Dag: &pb.Dag{Steps: []*pb.Step{
		{Name: widen.Name, Function: widen.Name, Inputs: []*pb.Input{{Source: &pb.Input_Argument{Argument: 1}}}},
		{Name: narrow.Name, Function: narrow.Name, Inputs: from(widen.Name)},
		{Name: last.Name, Function: last.Name, Inputs: from(narrow.Name)},
	}}}, last.rules}
}

func (v *testFunction) retries() int { return int(v.rules.GetRetries()) }

// sharesWorker reports whether a worker runs several of its jobs at once, so that one's crash ends the others' runs.
func (v *testFunction) sharesWorker() bool { return v.rules.Concurrency > 1 || v.rules.BatchSize > 1 }

// tryDeploy makes the bundle itself, since [client.Client.Deploy] would start Python each time to read the file.
func tryDeploy(ctx context.Context, through *client.Client, functions ...*pb.Function) error {
	var bundle bytes.Buffer
	archive := zip.NewWriter(&bundle)
	if err := errors.Join(archive.AddFS(os.DirFS("testdata")), archive.Close()); err != nil {
		return err
	}
	_, err := through.DeployBundles(ctx, &pb.Deploy{Functions: functions}, [][]byte{bundle.Bytes()})
	return err
}

func (c *cluster) deploy(deployed ...*testFunction) error {
	var functions []*pb.Function
	for _, v := range deployed {
		functions = append(functions, v.Function)
	}
	return c.await(func(ctx context.Context) error { return tryDeploy(ctx, c.admin, functions...) })
}
