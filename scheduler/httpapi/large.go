package httpapi

import (
	"context"
	"hash/maphash"
	"net/http"

	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

var (
	mediaTypes = map[pb.Codec]string{pb.JSON: jsonType, pb.Bytes: bytesType}

	errCannotResume = pb.Errorf(pb.ErrLost, "a response that had begun cannot go on")
)

// writeCallResult is [writeResult] for a call, which it makes again if the executor is lost before a large result has been read.
// A response that has begun goes on only if the new result has the same size, and starts with the bytes that have been sent.
func (a *api) writeCallResult(w http.ResponseWriter, r *http.Request, repeater failover.Repeater, response *pb.Message) {
	if !isLargeResult(response) {
		writeResult(w, r, response)
		return
	}
	body := &resumableBody{response: w}
	for isLargeResult(response) {
		err := body.copy(r.Context(), response.Values[0])
		if err == nil {
			return
		}
		if response = pb.Respond(0, pb.CutOff(err, pb.FailoverMayRepeat)); r.Context().Err() == nil && repeater.Again(response.Err()) {
			response = a.callAgain(r.Context(), repeater.Request)
		}
	}
	if body.sent > 0 {
		bulk.Release(response.Values)
		panic(http.ErrAbortHandler) // The caller must not take a part for the whole.
	}
	writeResult(w, r, a.visibleOutcome(r, response))
}

func isLargeResult(response *pb.Message) bool {
	return len(response.Values) == 1 && response.Values[0].Handle != nil && mediaTypes[response.Values[0].Codec] != ""
}

// callAgain makes a call that has given a result before, and returns its response.
func (a *api) callAgain(ctx context.Context, request *pb.Message) *pb.Message {
	request.GetCall().Stream = false
	caller := make(Caller, 1)
	if err := a.scheduler.Call(caller, request); err != nil {
		return pb.Respond(0, pb.CutOff(err, pb.FailoverMayRepeat))
	}
	select {
	case response := <-caller:
		return response
	case <-ctx.Done():
		a.scheduler.Cancel(caller)
		return pb.Respond(0, context.Cause(ctx))
	}
}

// resumableBody writes a response from the results of one or more attempts. It writes the header with the first byte.
type resumableBody struct {
	response http.ResponseWriter
	codec    pb.Codec
	size     int
	// Sent counts the bytes of the response so far. Repeated counts those of them that the present result has yielded too.
	sent, repeated         int
	sentHash, repeatedHash maphash.Hash
}

// copy writes what has yet to be sent of a result, and releases it.
func (b *resumableBody) copy(ctx context.Context, result *pb.Value) error {
	defer bulk.Release([]*pb.Value{result})
	if b.sent > 0 && (result.Codec != b.codec || result.Len() != b.size) {
		return errCannotResume
	}
	b.codec, b.size, b.repeated = result.Codec, result.Len(), 0
	b.repeatedHash.SetSeed(b.sentHash.Seed())
	return bulk.Copy(ctx, b, result)
}

func (b *resumableBody) Write(data []byte) (int, error) {
	fresh := data
	if b.repeated < b.sent {
		n := min(len(data), b.sent-b.repeated)
		_, _ = b.repeatedHash.Write(data[:n]) // A hash never fails.
		if b.repeated, fresh = b.repeated+n, data[n:]; b.repeated == b.sent && b.repeatedHash.Sum64() != b.sentHash.Sum64() {
			return 0, errCannotResume
		}
	} else if b.sent == 0 {
		writeHeader(b.response, http.StatusOK, mediaTypes[b.codec], b.size)
	}
	_, _ = b.sentHash.Write(fresh)
	b.sent, b.repeated = b.sent+len(fresh), b.repeated+len(fresh)
	if _, err := b.response.Write(fresh); err != nil {
		return 0, errCannotResume // The caller has gone, and another attempt would be wasted.
	}
	return len(data), nil
}
