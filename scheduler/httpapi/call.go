package httpapi

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
)

// Caller receives the replies to one HTTP request's call. It buffers a full window of chunks and the final response.
type Caller chan *pb.Message

// Send never blocks.
func (c Caller) Send(m *pb.Message) {
	select {
	case c <- m:
	default: // The buffer is never full, because the executor sends at most a window of chunks.
	}
}

func (a *api) call(w http.ResponseWriter, r *http.Request) {
	call := &pb.Call{Function: r.PathValue("name"), Stream: true, Traceparent: r.Header.Get(traceparent.Header)}
	args, err := a.readArguments(w, r)
	if err = cmp.Or(err, readQuery(r, parameters{"key": &call.Key, "timeout": &call.Timeout, "store_as": &call.StoreAs})); err != nil {
		writeError(w, err)
		return
	}
	if a.refuseStoreAs(w, r, call.StoreAs) {
		return
	}
	caller := make(Caller, pb.StreamWindow+1)
	if err := a.scheduler.Call(caller, &pb.Message{Values: args, Body: &pb.Message_Call{Call: call}}); err != nil {
		a.writeRefusal(w, r, err)
		return
	}
	for streaming := false; ; streaming = true {
		select {
		case reply := <-caller:
			reply = a.visibleOutcome(r, reply)
			if !streaming && reply.GetChunk() == nil && (reply.Err() != nil || reply.Values != nil) {
				writeResult(w, reply)
				return
			}
			if writeEvent(w, reply, !streaming); reply.GetChunk() == nil {
				return
			}
			a.scheduler.More(caller)
		case <-r.Context().Done():
			a.scheduler.Abandon(caller)
			return
		}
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

// writeEvent sends a chunk, or the error that ends a stream, as a server-sent event.
func writeEvent(w http.ResponseWriter, reply *pb.Message, first bool) {
	if first {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-store")
	}
	switch failure := reply.GetResponse().GetError(); {
	case failure != nil:
		fmt.Fprintf(w, "event: error\ndata: %s\n\n", problemOf(statusOf(failure), failure))
	case reply.Values == nil:
	case reply.Values[0].Codec == pb.Bytes:
		reply.Values[0].Use(func(data []byte) {
			fmt.Fprint(w, "event: bytes\ndata: ")
			text := base64.NewEncoder(base64.StdEncoding, w)
			_, _ = text.Write(data)
			_ = text.Close()
			fmt.Fprint(w, "\n\n")
		})
	default: // Drop line breaks: in JSON they are only spacing, but here they would end the event.
		reply.Values[0].Use(func(data []byte) {
			fmt.Fprint(w, "data: ")
			for line := range bytes.FieldsFuncSeq(data, func(r rune) bool { return r == '\n' || r == '\r' }) {
				_, _ = w.Write(line)
			}
			fmt.Fprint(w, "\n\n")
		})
	}
	_ = http.NewResponseController(w).Flush() // If the caller has gone, the request's context ends.
}

func writeResult(w http.ResponseWriter, response *pb.Message) {
	switch err := response.Err(); {
	case err != nil:
		writeError(w, err)
	case response.Values[0].Codec == pb.JSON:
		response.Values[0].Use(func(data []byte) { write(w, http.StatusOK, jsonType, data) })
	case response.Values[0].Codec == pb.Bytes:
		response.Values[0].Use(func(data []byte) { write(w, http.StatusOK, bytesType, data) })
	default:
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
	if len(body) == 0 {
		return nil, nil
	}
	codec := pb.Bytes
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media == jsonType || strings.HasSuffix(media, "+json") {
		codec = pb.JSON
	}
	return []*pb.Value{{Codec: codec, Data: body}}, nil
}
