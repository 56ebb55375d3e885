package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/traceparent"
	"github.com/hotpin/hotpin/internal/call/failover"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// traceparentHeader is in the form that net/http looks up without a copy.
var traceparentHeader = http.CanonicalHeaderKey(traceparent.Header)

// Caller receives the replies to one HTTP request's call. It buffers a full window of chunks and the final response.
type Caller chan *pb.Message

// Send never blocks.
func (c Caller) Send(m *pb.Message) {
	select {
	case c <- m:
	default: // The buffer is never full, because the executor sends at most a window of chunks.
	}
}

// targetOf returns the function or the method that a request's path names.
func targetOf(r *http.Request) string {
	return pb.JoinTarget(r.PathValue("name"), r.PathValue("method"))
}

func (a *api) call(w http.ResponseWriter, r *http.Request) {
	call := &pb.Call{Function: targetOf(r), Stream: true, Traceparent: r.Header.Get(traceparentHeader)}
	events := eventStream{w: w, r: r}
	args, err := a.readArguments(w, r)
	if err == nil && r.URL.RawQuery != "" {
		err = readQuery(r, parameters{"key": &call.Key, "timeout": &call.Timeout, "store_as": &call.StoreAs, "end": &events.endData})
	}
	if err != nil {
		writeError(w, err)
		return
	}
	if a.refuseStoreAs(w, r, call.StoreAs) {
		return
	}
	caller, repeater := make(Caller, pb.StreamWindow+1), failover.NewRepeater(&pb.Message{Values: args, Body: &pb.Message_Call{Call: call}})
	if err := a.scheduler.Call(caller, repeater.Request); err != nil {
		a.writeRefusal(w, r, err)
		return
	}
	ended := false
	defer func() {
		if !ended { // The caller has gone, or its response was aborted.
			a.scheduler.Cancel(caller)
		}
	}()
	for {
		var reply *pb.Message
		select {
		case reply = <-caller:
			ended = reply.GetChunk() == nil
		case <-events.keepAlives:
			events.keepAlive()
			continue
		case <-r.Context().Done(): // The caller has gone, or its key has been revoked.
			reply = pb.Respond(0, context.Cause(r.Context()))
		}
		reply = a.visibleOutcome(r, reply)
		isLast := reply.GetChunk() == nil
		if !events.hasBegun() && isLast && (reply.Err() != nil || reply.Values != nil) {
			a.writeCallResult(w, r, repeater, reply)
			return
		}
		if events.send(reply); isLast {
			return
		}
		a.scheduler.More(caller)
	}
}

// refuseStoreAs answers 403 if the request has a store_as key but not the cluster's token. It reports whether it did.
func (a *api) refuseStoreAs(w http.ResponseWriter, r *http.Request, key string) bool {
	if key == "" || a.credentialOf(r) == clusterToken {
		return false
	}
	writeProblem(w, http.StatusForbidden, pb.Errorf(pb.ErrUnauthorized, "store_as chooses where a result is stored, so it needs the cluster's token"))
	return true
}

// copyValue writes a value to a response that has begun, and releases it. If that
// fails it aborts the response, so that the caller cannot take a part for the whole.
func copyValue(w io.Writer, r *http.Request, v *pb.Value) {
	defer bulk.Release([]*pb.Value{v})
	if bulk.Copy(r.Context(), w, v) != nil {
		panic(http.ErrAbortHandler)
	}
}

func writeResult(w http.ResponseWriter, r *http.Request, response *pb.Message) {
	if err := response.Err(); err != nil {
		writeError(w, err)
		return
	}
	switch result := response.Values[0]; result.Codec {
	case pb.JSON, pb.Bytes:
		writeHeader(w, http.StatusOK, mediaTypes[result.Codec], result.Len())
		copyValue(w, r, result)
	default:
		bulk.Release(response.Values)
		writeProblem(w, http.StatusNotAcceptable, pb.Errorf(pb.ErrInvalid, "the value is a pickle, which only Python can read; read it from Python, or have Python store or return JSON or bytes"))
	}
}

// readArguments returns the request's body as one value, or no value if the body is empty.
func (a *api) readArguments(w http.ResponseWriter, r *http.Request) ([]*pb.Value, error) {
	if r.ContentLength > int64(a.MaxPayload) {
		return nil, pb.TooLarge("the body", int(r.ContentLength), a.MaxPayload)
	}
	body, err := readBody(w, r, a.MaxPayload, limit.HTTPStall)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, pb.TooLarge("the part of the body read so far", a.MaxPayload+1, a.MaxPayload)
	} else if err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "read the body: %v", err)
	}
	if err := revocation(r); err != nil || len(body) == 0 { // A caller may take any time over its body.
		return nil, err
	}
	codec := pb.Bytes
	if isJSON(r.Header.Get("Content-Type")) {
		codec = pb.JSON
	}
	return []*pb.Value{{Codec: codec, Data: body}}, nil
}

func isJSON(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	media = strings.ToLower(strings.TrimSpace(media))
	return media == jsonType || strings.HasSuffix(media, "+json")
}
