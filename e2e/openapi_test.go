package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryRouteAnswersAsOpenAPISays(t *testing.T) {
	c := startBusy(t)
	document, err := openapi3.NewLoader().LoadFromData([]byte(c.get("/openapi.yaml")))
	require.NoError(t, err)
	for name, schema := range document.Components.Schemas { // The document allows fields that later releases add, but this release must send none.
		if len(schema.Value.Properties) > 0 && name != "Job" { // JobDetail adds to Job.
			schema.Value.WithoutAdditionalProperties()
		}
	}
	router, err := legacy.NewRouter(document)
	require.NoError(t, err)

	tried := map[*openapi3.Operation]bool{}
	try := func(status int, method, path, contentType, body string) string {
		t.Helper()
		request := httptest.NewRequest(method, path, strings.NewReader(body))
		request.Header.Set("Content-Type", contentType)
		route, parameters, err := router.FindRoute(request)
		require.NoError(t, err, path)
		options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true}
		asked := &openapi3filter.RequestValidationInput{Request: request, PathParams: parameters, Route: route, Options: options}
		require.NoError(t, openapi3filter.ValidateRequest(c.ctx, asked), path)
		response := c.http(method, path, c.file.Token, contentType, body)
		require.Equal(t, status, response.status, "%s: %s", path, response.body)
		require.NoError(t, openapi3filter.ValidateResponse(c.ctx, &openapi3filter.ResponseValidationInput{
			RequestValidationInput: asked, Status: status, Header: response.header, Body: io.NopCloser(strings.NewReader(response.body)), Options: options,
		}), path)

		if status < 300 && !tried[route.Operation] { // A route's refusal of an unknown parameter lists those that it has.
			refusal := c.http(method, request.URL.Path+"?unknown=", c.file.Token, contentType, body).body
			var documented []string
			for _, p := range route.Operation.Parameters {
				if p.Value.In == openapi3.ParameterInQuery {
					documented = append(documented, p.Value.Name)
				}
			}
			_, known, _ := strings.Cut(refusal, "; it takes ")
			known, _, _ = strings.Cut(strings.TrimPrefix(known, "none"), `"`)
			assert.ElementsMatch(t, documented, strings.Fields(strings.ReplaceAll(known, ",", " ")), path)
			tried[route.Operation] = true
		}
		return response.body
	}

	const asJSON, asBytes = "application/json", "application/octet-stream"
	try(200, http.MethodPost, "/v1/call/echo?timeout=1m&key=a&store_as=b", asJSON, `{"a": 1}`)
	try(200, http.MethodPost, "/v1/call/echo", asBytes, "\x00")
	try(200, http.MethodPost, "/v1/call/echo", "", "")
	try(200, http.MethodPost, "/v1/call/count", asJSON, "2")
	try(500, http.MethodPost, "/v1/call/pipeline", asJSON, `"no number"`)
	try(404, http.MethodPost, "/v1/call/nothing", "", "")
	c.deployModel()
	try(200, http.MethodPost, "/v1/call/model/explain", asJSON, "1")
	try(202, http.MethodPost, "/v1/submit/model/explain", asJSON, "1")
	var now, later struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(try(202, http.MethodPost, "/v1/submit/echo?result_ttl=7d&timeout=1m&routing_key=a&store_as=c", asJSON, "1")), &now))
	require.NoError(t, json.Unmarshal([]byte(try(202, http.MethodPost, "/v1/submit/echo?delay=1h", asJSON, "1")), &later))
	try(200, http.MethodGet, "/v1/result/"+now.ID+"?wait=1m", "", "")
	try(202, http.MethodGet, "/v1/result/"+later.ID, "", "")
	try(200, http.MethodPost, "/v1/cancel/"+later.ID, "", "")
	try(410, http.MethodGet, "/v1/result/"+later.ID, "", "")
	assert.Equal(t, "1", try(200, http.MethodGet, "/v1/kv/c", "", ""))
	try(200, http.MethodGet, "/v1/jobs?function=echo&state=cancelled&since=1h&limit=5", "", "")
	try(200, http.MethodGet, "/v1/jobs/counts?function=echo", "", "")
	try(200, http.MethodGet, "/v1/jobs/"+later.ID, "", "")
	try(200, http.MethodPost, "/v1/jobs/retry?ids="+later.ID, "", "")
	try(200, http.MethodPost, "/v1/jobs/purge?function=echo", "", "")
	try(204, http.MethodPut, "/v1/kv/k?ttl=1h", asJSON, "[]")
	try(200, http.MethodGet, "/v1/kv/k", "", "")
	try(204, http.MethodDelete, "/v1/kv/k", "", "")
	c.await("a sample and a failure", func() bool {
		activity, _ := c.Activity(c.ctx, "pipeline")
		return activity.GetSamples() != nil && activity.GetFailures() != nil
	})
	assert.NotContains(t, c.get("/v1/activity/pipeline"), "a constant")
	assert.Regexp(t, `^{"events":\[{[^{]*"function":"count"[^{]*}]}`, try(200, http.MethodGet, "/v1/events?function=count&limit=1", "", ""))
	for _, path := range []string{
		"/v1/status", "/v1/events", "/v1/nodes", "/v1/activity/pipeline", "/v1/explain/pipeline", "/v1/logs/double?after=0",
		"/", "/metrics", "/openapi.yaml", "/healthz", "/readyz",
	} {
		try(200, http.MethodGet, path, "", "")
	}

	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			assert.True(t, tried[operation], "%s %s is not tried here", method, path)
		}
	}
}
