package client

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxReplies is how many messages answer one request: a run's two chunks, and the response.
const maxReplies = 3

// mapRequest is one call of a Map, or a run of its calls, in the cluster.
type mapRequest struct {
	message   *pb.Message
	unsettled []*mapCall      // The calls that its next reply is about.
	scheduler *transport.Peer // Where it was sent, or nil for the direct path.
	replies   chan<- mapReply
}

type mapReply struct {
	request *mapRequest
	message *pb.Message
}

// newMapRequest returns a request for the first of some calls, and for as many of the others as can join it in a run.
func newMapRequest(calls []*mapCall, maxPayload int, replies chan<- mapReply) *mapRequest {
	r := &mapRequest{message: calls[0].request, replies: replies}
	var arguments runs.List
	for _, call := range calls {
		if len(calls) == 1 || !call.fitsInRun(min(runs.MaxArgumentBytes, maxPayload/2)-len(arguments.Items)) {
			break
		}
		arguments.Add(call.request.Values)
	}
	if arguments.Count > 1 {
		first := r.message.GetCall()
		message, run := pb.NewCall(0, arguments.Values())
		run.Function, run.Traceparent, run.MapId, run.MapBytes = first.Function, first.Traceparent, first.MapId, first.MapBytes
		r.message, run.Run = message, uint32(arguments.Count)
	}
	r.unsettled = slices.Clone(calls[:max(1, arguments.Count)])
	for _, call := range r.unsettled {
		call.sentIn = r
	}
	return r
}

// fitsInRun reports whether the call can be in a run that has room for so many bytes. A call that may have started goes alone, with its count of attempts.
func (c *mapCall) fitsInRun(room int) bool {
	return c.request.GetCall().Attempt == 0 && c.request.Values[0].Codec != pb.Ref && runs.SizeOf(c.request.Values) <= room
}

func (r *mapRequest) isRun() bool { return r.message.GetCall().Run > 0 }

// Send takes a chunk or the response.
func (r *mapRequest) Send(m *pb.Message) { r.replies <- mapReply{r, m} }

// allowsResend reports whether a call must be sent again after the request's failure, and counts its attempt if it may have started.
func (r *mapRequest) allowsResend(call *mapCall, err error) bool {
	schedulerGone := r.scheduler != nil && r.scheduler.LostOrLeaving()
	if r.isRun() {
		return call.resends.AgainAfterSeries(call.request, err, schedulerGone)
	}
	return call.resends.Again(call.request, err, schedulerGone, false)
}
