package httpapi

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// keepAliveInterval is well under the idle timeouts of common proxies.
const keepAliveInterval = 15 * time.Second

// eventStream writes a generator's replies as server-sent events.
type eventStream struct {
	w http.ResponseWriter
	r *http.Request
	// endData is the data of the end event. By default there is none, so no reader can take that event for an item.
	endData string
	// keepAlives is nil until the first event. Before that, the call may yet end in a plain result or in an error's status.
	keepAlives <-chan time.Time
}

func (s *eventStream) hasBegun() bool { return s.keepAlives != nil }

// send writes a chunk, or the response that ends the stream.
func (s *eventStream) send(reply *pb.Message) {
	if !s.hasBegun() {
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("Cache-Control", "no-store")
		s.keepAlives = time.Tick(keepAliveInterval)
	}
	switch failure := reply.GetResponse().GetError(); {
	case failure != nil:
		fmt.Fprintf(s.w, "event: error\ndata: %s", problemOf(statusOf(failure), failure))
	case reply.Values == nil:
		fmt.Fprint(s.w, "event: end")
		for line := range strings.FieldsFuncSeq(s.endData, isLineBreak) {
			fmt.Fprint(s.w, "\ndata: ", line)
		}
	case reply.Values[0].Codec == pb.Bytes:
		fmt.Fprint(s.w, "event: bytes\ndata: ")
		text := base64.NewEncoder(base64.StdEncoding, s.w)
		copyValue(text, s.r, reply.Values[0])
		_ = text.Close()
	default:
		fmt.Fprint(s.w, "data: ")
		copyValue(withoutLineBreaks{s.w}, s.r, reply.Values[0])
	}
	s.flush("\n\n")
}

// keepAlive writes a comment, which readers skip.
func (s *eventStream) keepAlive() { s.flush(": keep-alive\n\n") }

func (s *eventStream) flush(text string) {
	fmt.Fprint(s.w, text)
	_ = http.NewResponseController(s.w).Flush() // If the caller has gone, the request's context ends.
}

func isLineBreak(r rune) bool { return r == '\n' || r == '\r' }

// withoutLineBreaks drops line breaks. In JSON they are only spacing, but in an event they would end it.
type withoutLineBreaks struct{ io.Writer }

func (w withoutLineBreaks) Write(data []byte) (int, error) {
	for line := range bytes.FieldsFuncSeq(data, isLineBreak) {
		if _, err := w.Writer.Write(line); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
