// Package httpapi is a scheduler's HTTP front end. It checks each request's credential, turns the request
// into the message that a ZeroMQ client would send, and renders the response. Its only state is a copy of the access keys.
//
// routes.go lists the routes, and openapi.yaml describes them for users.
package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/keyring"
)

const (
	jsonType  = "application/json"
	bytesType = "application/octet-stream"

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// shutdownTimeout is how long a stopping server waits for its last responses to be written.
	shutdownTimeout = time.Second
)

// Scheduler does the work that HTTP requests ask for. Its methods are called from many goroutines.
type Scheduler interface {
	// Ask returns the response to any request but a call. A failure is a response too.
	Ask(ctx context.Context, request *pb.Message) *pb.Message
	// Call starts a call whose replies go to caller, or returns why the call is refused.
	Call(caller Caller, call *pb.Message) error
	// More lets the caller's stream send one more chunk.
	More(caller Caller)
	// Cancel ends the call of a caller that has disconnected.
	Cancel(caller Caller)
	// Ready returns nil if the scheduler takes new requests. Anyone may read the error, even without a token.
	Ready() error
}

// Config is the settings of the API.
type Config struct {
	// Token opens every route, CallToken those that call functions, and MetricsToken only /metrics.
	Token, CallToken, MetricsToken string
	// MaxPayload is the size of the largest request body, in bytes.
	MaxPayload int
	// Metrics serves /metrics.
	Metrics http.HandlerFunc
}

type api struct {
	Config
	scheduler Scheduler
	keys      *keyring.Ring
}

// Serve serves handler on port, over TLS unless tlsConfig is nil. It returns the function that stops the server and waits for it.
func Serve(port *net.TCPListener, tlsConfig *tls.Config, handler http.Handler, log logrus.FieldLogger) (stop func()) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       limit.HTTPStall, // This bounds a body that no handler reads. A [stallBody] extends it.
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    limit.HTTPHeaderBytes,
		ConnState:         limitConnections(limit.HTTPConnections),
	}
	listener := net.Listener(stallListener{port, limit.HTTPStall})
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.WithError(err).Error("HTTP stopped")
		}
	})
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		serving.Wait()
	}
}

// ask reads the request's query into the fields of m that query points to, and returns the scheduler's response to m.
func (a *api) ask(r *http.Request, m *pb.Message, query parameters) *pb.Message {
	if err := readQuery(r, query); err != nil {
		return pb.Respond(0, err)
	}
	return a.scheduler.Ask(r.Context(), m)
}

func (a *api) ready(w http.ResponseWriter, r *http.Request) {
	if err := a.scheduler.Ready(); err != nil {
		writeError(w, err)
	} else {
		writeOK(w, r)
	}
}

func writeOK(w http.ResponseWriter, _ *http.Request) {
	write(w, http.StatusOK, "text/plain; charset=utf-8", []byte("ok\n"))
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	writeHeader(w, status, contentType, len(body))
	_, _ = w.Write(body) // A write fails only if the caller has gone.
}

func writeHeader(w http.ResponseWriter, status int, contentType string, length int) {
	header := w.Header() // The keys are canonical already, which Set would check again.
	header["Content-Type"] = []string{contentType}
	header["Content-Length"] = []string{strconv.Itoa(length)}
	header["X-Content-Type-Options"] = []string{"nosniff"} // A browser must never take a result for a page.
	w.WriteHeader(status)
}
