package pipeline

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/durationpb"

	fake "github.com/hotpin/hotpin/executor/pipeline/pipelinetest"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

func withMethods(concurrency uint32) *pb.Options {
	wait := durationpb.New(time.Second)
	return &pb.Options{Concurrency: concurrency, Methods: []*pb.Method{
		{Name: "a", BatchSize: 2, BatchWait: wait}, {Name: "b", BatchSize: 3, BatchWait: wait}, {Name: "c"},
	}}
}

// call sends a call of the method that each letter names.
func (f *fixture) call(methods string) {
	for _, method := range methods {
		f.send(1, &pb.Call{Method: string(method)})
	}
}

// batches returns the methods of the calls in the worker's socket, a string for each batch. The worker then begins them.
func (f *fixture) batches() (all []string) {
	batch := ""
	for _, frame := range f.worker.Socket {
		if batch += f.config.Function.Options.Methods[frame.Method-1].Name; frame.Flags&workerproto.BatchContinues == 0 {
			all, batch = append(all, batch), ""
		}
	}
	assert.IsIncreasing(f.t, f.worker.Begin(len(f.worker.Socket)))
	return all
}

func TestEachMethodFillsItsOwnBatch(t *testing.T) {
	run(t, withMethods(3), func(t *testing.T, f *fixture) {
		f.call("bab")
		assert.Empty(t, f.batches())
		f.call("ca")
		assert.Equal(t, []string{"c", "aa"}, f.batches())
		f.reply(fake.Result(1, 0), fake.Result(2, 0), fake.Result(3, 0))
		f.expect(fake.Outcomes{4: fake.OK, 2: fake.OK, 5: fake.OK})
		f.sleep(time.Second)
		assert.Equal(t, []string{"bb"}, f.batches())
	})
}

func TestTheLastPlaceGoesToTheOldestCall(t *testing.T) {
	run(t, withMethods(1), func(t *testing.T, f *fixture) {
		f.call("bbc")
		assert.Equal(t, []string{"bb"}, f.batches())
		f.reply(fake.Result(1, 0), fake.Result(2, 0))
		assert.Equal(t, []string{"c"}, f.batches())
		f.reply(fake.Result(3, time.Second))
		assert.Equal(t, time.Second, f.Report(&pb.ReplicaStatus{}).Busy, "a call that is not batched has the whole replica")
	})
}

func TestAMethodThatTheVersionLacksIsRefused(t *testing.T) {
	run(t, &pb.Options{Methods: []*pb.Method{{Name: "c"}}}, func(t *testing.T, f *fixture) {
		f.Open(workerproto.HasOnlyMethods)
		f.Admit(f.sender, fake.Call(8, &pb.Call{Method: "gone"}))
		f.Admit(f.sender, fake.Call(9, &pb.Call{}))
		f.expect(fake.Outcomes{8: pb.ErrNotFound, 9: pb.ErrNotFound})
		f.call("c")
		assert.Equal(t, []string{"c"}, f.batches(), "the refusals spent no credit")
	})
}
