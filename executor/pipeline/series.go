package pipeline

import (
	"time"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// minSeriesTimeout is the shortest timeout with which a function takes a series. The pipeline sees a call of a series only once it has run for a while.
const minSeriesTimeout = leaseReviewInterval

// series is the part of an admitted call that stands for many: a [mapRun] or a [lease]. The worker makes those calls one after
// another, and the pipeline hears little of the ones that succeed. The first that fails or runs long closes the series.
// From then on the admitted call is that one call, so its timeout, its crash and its error are handled as any other's.
// If the series ends with no such call, its response is a success that has no value.
type series interface {
	// isOpen reports whether the worker may still go on to another call.
	isOpen() bool
	// receive takes a Chunk or a Leased frame.
	receive(workerproto.Frame)
	// tryClose closes the series if it can, without ending the call that is running.
	tryClose()
	// end closes the series of a worker that has ended it, has died or is about to be killed.
	// It reports whether the worker may have been in a call.
	end() (inCall bool)
}

// allowsSeries reports whether a function's options leave the executor nothing to do between one call and the next.
func allowsSeries(options *pb.Options) bool {
	timeout := options.GetTimeout().AsDuration()
	return IsSerial(options) && options.GetMaxCalls() == 0 && options.GetMemory() == 0 && (timeout == 0 || timeout >= minSeriesTimeout)
}

// newSeries returns the series of a call that asks for one, or nil if the pipeline cannot give it now.
func newSeries(p *Pipeline, c *call) series {
	switch request := c.request.GetCall(); {
	case !p.takesSeries:
	case request.Run > 0:
		return &mapRun{pipeline: p, call: c}
	case len(p.queue.calls) == 0 && !p.ledger.IsAwaited():
		p.ledger.Resize(1) // Any other sender must now ask for credit, and that recalls the lease.
		return &lease{pipeline: p, call: c}
	}
	return nil
}

// isOpen reports whether the call is a series that may still go on to another call.
func (c *call) isOpen() bool { return c.series != nil && c.series.isOpen() }

// countSucceeded records calls of a series that the worker has finished, and that ran for so long in all.
func (p *Pipeline) countSucceeded(c *call, calls int, run time.Duration) {
	if calls > 0 {
		p.meter.completed(c, calls, run)
		p.config.OnRun(run / time.Duration(calls))
		c.counted = 0
	}
}

func chunkOf(c *call, chunk *pb.Chunk, values []*pb.Value) *pb.Message {
	return &pb.Message{Id: c.request.Id, Values: values, Body: &pb.Message_Chunk{Chunk: chunk}}
}
