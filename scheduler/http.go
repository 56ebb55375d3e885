package scheduler

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	jsonType  = "application/json"
	bytesType = "application/octet-stream"

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// lastWritesWait is how long the answers to ended calls get to leave at a stop.
	lastWritesWait = time.Second
)

// serveHTTP starts the HTTP front end, and returns the function that stops it.
func (s *scheduler) serveHTTP() (stop func()) {
	server := &http.Server{
		Handler:           s.httpHandler(),
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       limit.HTTPStall, // For a body that nobody reads. A [stallBody] puts it off.
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    limit.HTTPHeaderBytes,
		ConnState:         closeBeyond(limit.HTTPConnections),
	}
	listener := net.Listener(stallListener{s.HTTP, limit.HTTPStall})
	if s.TLS != nil {
		listener = tls.NewListener(listener, s.TLS)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.Log.WithError(err).Error("HTTP stopped")
		}
	})
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), lastWritesWait)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		serving.Wait()
	}
}

// answerHTTP reads the query into a message's fields, and returns the response that a client would get to it.
func (s *scheduler) answerHTTP(r *http.Request, m *pb.Message, query parameters) *pb.Message {
	if err := readQuery(r, query); err != nil {
		return pb.Respond(0, err)
	}
	return s.answer(r.Context(), nil, m, s.relayed(nil, m))
}

func (s *scheduler) httpReady(w http.ResponseWriter, r *http.Request) {
	switch {
	case s.Drain.HasBegun():
		writeError(w, pb.Errorf(pb.ErrUnavailable, "the scheduler is stopping"))
	case !s.hasRoutes(): // This needs no token, so it does not say where the monitors are.
		writeError(w, pb.Errorf(pb.ErrUnavailable, "the scheduler has no routes yet"))
	default:
		writeOK(w, r)
	}
}

func writeOK(w http.ResponseWriter, _ *http.Request) {
	write(w, http.StatusOK, "text/plain; charset=utf-8", []byte("ok\n"))
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("X-Content-Type-Options", "nosniff") // A result is never a page.
	w.WriteHeader(status)
	_, _ = w.Write(body) // A caller that has gone needs no answer.
}
