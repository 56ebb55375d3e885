package scheduler

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io"
	"mime"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hotpin/hotpin/internal/dispatch"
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
	server := &http.Server{Handler: s.routes(), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout}
	listener := net.Listener(s.HTTP)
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

func (s *scheduler) routes() http.Handler {
	guarded := http.NewServeMux()
	route(guarded, http.MethodPost, "/v1/call/{name}", http.HandlerFunc(s.httpCall))
	route(guarded, http.MethodPost, "/v1/submit/{name}", http.HandlerFunc(s.httpSubmit))
	route(guarded, http.MethodGet, "/v1/result/{id}", http.HandlerFunc(s.httpResult))
	route(guarded, http.MethodPost, "/v1/cancel/{id}", http.HandlerFunc(s.httpCancel))
	route(guarded, http.MethodGet, "/v1/status", s.refuseCallToken(http.HandlerFunc(s.httpStatus)))
	route(guarded, http.MethodGet, "/metrics", s.refuseCallToken(metricsHandler(s.dispatcher)))
	guarded.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, pb.Errorf(pb.ErrNotFound, "no route %q; call a function with POST /v1/call/NAME", r.URL.Path))
	})
	routes := http.NewServeMux()
	route(routes, http.MethodGet, "/healthz", http.HandlerFunc(writeOK))
	route(routes, http.MethodGet, "/readyz", http.HandlerFunc(s.httpReady))
	routes.Handle("/", s.requireToken(guarded))
	return routes
}

// route serves one method of a path, and answers the others with a problem document.
func route(mux *http.ServeMux, method, path string, handler http.Handler) {
	mux.Handle(method+" "+path, handler)
	mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Allow", method)
		writeProblem(w, http.StatusMethodNotAllowed, pb.Errorf(pb.ErrInvalid, "this route takes %s, not %s", method, r.Method))
	})
}

func bears(r *http.Request, token string) bool {
	scheme, borne, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && borne != "" && subtle.ConstantTimeCompare([]byte(borne), []byte(token)) == 1
}

func (s *scheduler) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !bears(r, s.Token) && !bears(r, s.CallToken) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, pb.Errorf(pb.ErrUnauthorized, `send the token from the cluster's cluster.json as "Authorization: Bearer TOKEN"`))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *scheduler) refuseCallToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !bears(r, s.Token) {
			writeProblem(w, http.StatusForbidden, pb.Errorf(pb.ErrUnauthorized, "the call-only token can only call functions; this route needs the cluster's token"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// httpCaller receives the one response to an HTTP request's call.
type httpCaller chan *pb.Message

func (c httpCaller) Send(m *pb.Message) { c <- m }

func (s *scheduler) httpCall(w http.ResponseWriter, r *http.Request) {
	args, err := s.readArguments(w, r)
	if err != nil {
		writeError(w, err)
		return
	}
	caller := make(httpCaller, 1)
	s.call(caller, 0, dispatch.Call{Function: r.PathValue("name"), Args: args})
	select {
	case response := <-caller:
		writeResult(w, response)
	case <-r.Context().Done():
		s.dispatcher.Abandon(caller)
	}
}

func writeResult(w http.ResponseWriter, response *pb.Message) {
	if err := response.Err(); err != nil {
		writeError(w, err)
	} else if result := response.Values[0]; result.Codec == pb.JSON {
		write(w, http.StatusOK, jsonType, result.Data)
	} else {
		write(w, http.StatusOK, bytesType, result.Data)
	}
}

func (s *scheduler) readArguments(w http.ResponseWriter, r *http.Request) ([]*pb.Value, error) {
	if r.ContentLength > int64(s.MaxPayload) {
		return nil, pb.TooLarge("the body", int(r.ContentLength), s.MaxPayload)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(s.MaxPayload)))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, pb.TooLarge("the part of the body read so far", s.MaxPayload+1, s.MaxPayload)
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

func (s *scheduler) httpStatus(w http.ResponseWriter, r *http.Request) {
	response, err := s.status(r.Context(), &pb.Message{Body: &pb.Message_GetStatus{GetStatus: &pb.GetStatus{}}})
	var status []byte
	if err == nil {
		status, err = pb.MarshalJSON(response.GetResponse().GetStatus())
	}
	if err != nil {
		writeError(w, err)
		return
	}
	write(w, http.StatusOK, jsonType, append(status, '\n'))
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
