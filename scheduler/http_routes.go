package scheduler

import (
	"crypto/subtle"
	_ "embed"
	"net/http"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

// credential is what a request bears or, with several bits, those that a route admits.
type credential uint8

const (
	noToken credential = 1 << iota
	clusterToken
	callToken
	metricsToken
	dashboardPass

	callers = clusterToken | callToken
	viewers = clusterToken | dashboardPass
	bearers = callers | viewers | metricsToken
	anyone  = bearers | noToken
)

var limitsOf = map[credential]string{
	callToken:     "the call-only token can only call functions",
	metricsToken:  "the metrics token can only scrape",
	dashboardPass: "a dashboard's pass can only look, call and retry jobs",
}

//go:generate go test -run SchemasOfTheMessages -update .
//go:embed openapi.yaml
var openAPI []byte

func writeOpenAPI(w http.ResponseWriter, _ *http.Request) {
	write(w, http.StatusOK, "application/yaml", openAPI)
}

type route struct {
	method, path string
	admits       credential
	serve        http.HandlerFunc
}

// routes is the HTTP front end. A test holds openapi.yaml to it.
func (s *scheduler) routes() []route {
	return []route{
		{http.MethodPost, "/v1/call/{name}", callers | viewers, s.httpCall},
		{http.MethodPost, "/v1/submit/{name}", callers, s.httpSubmit},
		{http.MethodGet, "/v1/result/{id}", callers, s.httpResult},
		{http.MethodPost, "/v1/cancel/{id}", callers, s.httpCancel},

		{http.MethodGet, "/v1/jobs", viewers, s.httpListJobs},
		{http.MethodGet, "/v1/jobs/counts", viewers, s.httpCountJobs},
		{http.MethodGet, "/v1/jobs/{id}", viewers, s.httpGetJob},
		{http.MethodPost, "/v1/jobs/retry", viewers, s.httpRetryJobs},
		{http.MethodPost, "/v1/jobs/purge", clusterToken, s.httpPurgeJobs},

		{http.MethodGet, "/v1/kv/{key...}", clusterToken, s.httpGet},
		{http.MethodPut, "/v1/kv/{key...}", clusterToken, s.httpPut},
		{http.MethodDelete, "/v1/kv/{key...}", clusterToken, s.httpDelete},

		{http.MethodGet, "/v1/status", viewers, s.httpStatus},
		{http.MethodGet, "/v1/events", viewers, s.httpEvents},
		{http.MethodGet, "/v1/nodes", viewers, s.httpNodes},
		{http.MethodGet, "/v1/activity/{name}", viewers, s.httpActivity},
		{http.MethodGet, "/v1/explain/{name}", viewers, s.httpExplain},
		{http.MethodGet, "/v1/logs/{name}", viewers, s.httpLogs},

		{http.MethodGet, "/{$}", anyone, s.httpDashboard},
		{http.MethodGet, "/metrics", clusterToken | metricsToken, s.httpMetrics},
		{http.MethodGet, "/openapi.yaml", callers | viewers, writeOpenAPI},
		{http.MethodGet, "/healthz", anyone, writeOK},
		{http.MethodGet, "/readyz", anyone, s.httpReady},
	}
}

// httpHandler answers a wrong method or path with a problem document too.
func (s *scheduler) httpHandler() http.Handler {
	mux, byPath := http.NewServeMux(), map[string][]route{}
	for _, route := range s.routes() {
		byPath[route.path] = append(byPath[route.path], route)
	}
	for path, routes := range byPath {
		mux.Handle(path, s.byMethod(routes))
	}
	mux.Handle("/", s.guard(bearers, func(w http.ResponseWriter, r *http.Request) {
		writeError(w, pb.Errorf(pb.ErrNotFound, "no route %q; call a function with POST /v1/call/NAME", r.URL.Path))
	}))
	return mux
}

// byMethod serves the routes of one path.
func (s *scheduler) byMethod(routes []route) http.HandlerFunc {
	var allowed []string
	handlers := map[string]http.HandlerFunc{}
	for _, route := range routes {
		allowed, handlers[route.method] = append(allowed, route.method), s.guard(route.admits, route.serve)
	}
	handlers[http.MethodHead] = handlers[http.MethodGet]
	refuse := s.guard(bearers, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		writeProblem(w, http.StatusMethodNotAllowed, pb.Errorf(pb.ErrInvalid, "this route takes %s, not %s", strings.Join(allowed, " or "), r.Method))
	})
	return func(w http.ResponseWriter, r *http.Request) {
		if serve := handlers[r.Method]; serve != nil {
			serve(w, r)
		} else {
			refuse(w, r)
		}
	}
}

func (s *scheduler) guard(admits credential, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch borne := s.credentialOf(r); {
		case admits&borne != 0:
			serve(w, r)
		case borne != noToken:
			writeProblem(w, http.StatusForbidden, pb.Errorf(pb.ErrUnauthorized, "%s; this route needs the cluster's token", limitsOf[borne]))
		default:
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeError(w, pb.Errorf(pb.ErrUnauthorized, `send the token from the cluster's cluster.json as "Authorization: Bearer TOKEN"`))
		}
	}
}

func (s *scheduler) credentialOf(r *http.Request) credential {
	scheme, borne, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	is := func(token string) bool { return subtle.ConstantTimeCompare([]byte(borne), []byte(token)) == 1 }
	switch {
	case !strings.EqualFold(scheme, "Bearer") || borne == "":
	case is(s.Token):
		return clusterToken
	case is(s.CallToken):
		return callToken
	case is(s.MetricsToken):
		return metricsToken
	case dashboard.IsPass(s.Token, borne, time.Now()):
		return dashboardPass
	}
	return noToken
}
