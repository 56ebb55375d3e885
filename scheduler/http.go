package scheduler

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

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
	route(guarded, http.MethodGet, "/metrics", s.refuseCallToken(s.metricsHandler()))
	guarded.Handle("/v1/kv/{key...}", s.refuseCallToken(http.HandlerFunc(s.httpEntry)))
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
	mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) { refuseMethod(w, r, method) })
}

func refuseMethod(w http.ResponseWriter, r *http.Request, allowed string) {
	w.Header().Set("Allow", allowed)
	writeProblem(w, http.StatusMethodNotAllowed, pb.Errorf(pb.ErrInvalid, "this route takes %s, not %s", allowed, r.Method))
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
