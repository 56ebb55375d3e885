package httpapi

import (
	"crypto/subtle"
	_ "embed"
	"net/http"
	"strings"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
	"github.com/hotpin/hotpin/scheduler/keyring"
)

// credential is the kind of token that a request carries. A route admits a set of them, with one bit for each.
type credential uint8

const (
	noToken credential = 1 << iota
	clusterToken
	callToken
	metricsToken
	dashboardPass
	// accessKey says only that the bearer looks like one. [api.guard] checks it.
	accessKey

	// outsiders are not shown the details of an error.
	outsiders = callToken | accessKey
	callers   = clusterToken | outsiders
	viewers   = clusterToken | dashboardPass
	bearers   = callers | viewers | metricsToken
	anyone    = bearers | noToken
)

// scopeOf says what each lesser credential may do, for the message of a 403.
var scopeOf = map[credential]string{
	callToken:     "the call-only token can only call functions",
	accessKey:     "a key can only call its functions",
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

// routes lists every route. A test checks that openapi.yaml agrees with it.
func (a *api) routes() []route {
	return []route{
		{http.MethodPost, "/v1/call/{name}", callers | viewers, a.call},
		{http.MethodPost, "/v1/call/{name}/{method}", callers | viewers, a.call},
		{http.MethodPost, "/v1/submit/{name}", callers, a.submit},
		{http.MethodPost, "/v1/submit/{name}/{method}", callers, a.submit},
		{http.MethodGet, "/v1/result/{id}", callers, a.result},
		{http.MethodPost, "/v1/cancel/{id}", callers, a.cancel},

		{http.MethodGet, "/v1/jobs", viewers, a.listJobs},
		{http.MethodGet, "/v1/jobs/counts", viewers, a.countJobs},
		{http.MethodGet, "/v1/jobs/{id}", viewers, a.getJob},
		{http.MethodPost, "/v1/jobs/retry", viewers, a.retryJobs},
		{http.MethodPost, "/v1/jobs/purge", clusterToken, a.purgeJobs},

		{http.MethodGet, "/v1/kv/{key...}", clusterToken, a.getValue},
		{http.MethodPut, "/v1/kv/{key...}", clusterToken, a.putValue},
		{http.MethodDelete, "/v1/kv/{key...}", clusterToken, a.deleteValue},

		{http.MethodGet, "/v1/status", viewers, a.status},
		{http.MethodGet, "/v1/events", viewers, a.events},
		{http.MethodGet, "/v1/nodes", viewers, a.nodes},
		{http.MethodGet, "/v1/activity/{name}", viewers, a.activity},
		{http.MethodGet, "/v1/explain/{name}", viewers, a.explain},
		{http.MethodGet, "/v1/logs/{name}", viewers, a.logs},

		{http.MethodGet, "/{$}", anyone, a.dashboard},
		{http.MethodGet, "/metrics", clusterToken | metricsToken, a.Metrics},
		{http.MethodGet, "/openapi.yaml", callers | viewers, writeOpenAPI},
		{http.MethodGet, "/healthz", anyone, writeOK},
		{http.MethodGet, "/readyz", anyone, a.ready},
	}
}

// NewHandler returns the whole API. Even a wrong method or path is answered with a problem document.
func NewHandler(scheduler Scheduler, config Config) http.Handler {
	a := &api{config, scheduler, keyring.New(scheduler.Ask)}
	mux, byPath := http.NewServeMux(), map[string][]route{}
	for _, route := range a.routes() {
		byPath[route.path] = append(byPath[route.path], route)
	}
	for path, routes := range byPath {
		mux.Handle(path, a.byMethod(routes))
	}
	mux.Handle("/", a.guard(bearers, func(w http.ResponseWriter, r *http.Request) {
		writeError(w, pb.Errorf(pb.ErrNotFound, "no route %q; call a function with POST /v1/call/NAME", r.URL.Path))
	}))
	store := a.byMethod(byPath[storePrefix+"{key...}"])
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect a key that has "//", "." or ".." in it to another key.
		if key, ok := strings.CutPrefix(r.URL.Path, storePrefix); ok {
			r.SetPathValue("key", key)
			store(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

// byMethod serves the routes of one path.
func (a *api) byMethod(routes []route) http.HandlerFunc {
	var allowed []string
	handlers := map[string]http.HandlerFunc{}
	for _, route := range routes {
		allowed, handlers[route.method] = append(allowed, route.method), a.guard(route.admits, route.serve)
	}
	handlers[http.MethodHead] = handlers[http.MethodGet]
	refuse := a.guard(bearers, func(w http.ResponseWriter, r *http.Request) {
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

// guard wraps serve so that it runs only for a request whose credential is one of admits.
func (a *api) guard(admits credential, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch carried := a.credentialOf(r); {
		case admits&carried == 0 && carried == noToken:
			writeError(w, pb.Errorf(pb.ErrUnauthorized, `send the token from the cluster's cluster.json, or a key, as "Authorization: Bearer TOKEN"`))
		case admits&carried == 0:
			writeProblem(w, http.StatusForbidden, pb.Errorf(pb.ErrUnauthorized, "%s; this route needs the cluster's token", scopeOf[carried]))
		case carried == accessKey && admits != anyone:
			a.withAccessKey(w, r, serve)
		default:
			serve(w, r)
		}
	}
}

// bearerOf returns the request's token or key, or "" if it has none.
func bearerOf(r *http.Request) string {
	if scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return bearer
	}
	return ""
}

func (a *api) credentialOf(r *http.Request) credential {
	bearer := bearerOf(r)
	is := func(token string) bool { return subtle.ConstantTimeCompare([]byte(bearer), []byte(token)) == 1 }
	switch {
	case bearer == "":
	case is(a.Token):
		return clusterToken
	case is(a.CallToken):
		return callToken
	case is(a.MetricsToken):
		return metricsToken
	case strings.HasPrefix(bearer, pb.AccessKeyPrefix):
		return accessKey
	case dashboard.IsPass(a.Token, bearer, time.Now()):
		return dashboardPass
	}
	return noToken
}
