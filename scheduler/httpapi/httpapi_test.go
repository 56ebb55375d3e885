package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

// keyForF is the one access key that a fakeScheduler knows. It allows the function f.
const keyForF = pb.AccessKeyPrefix + "f"

// fakeScheduler answers every call with replies, and each other request with the next of replies.
type fakeScheduler struct {
	replies   []*pb.Message
	requests  []*pb.Message
	more      int
	cancelled bool
}

func (s *fakeScheduler) Ask(_ context.Context, m *pb.Message) *pb.Message {
	if m.GetListAccessKeys() != nil {
		keys := []*pb.AccessKey{{Name: "only-f", Sha256: pb.HashAccessKey(keyForF), Allow: []string{"f"}}}
		return pb.Answer(0, &pb.GenericResponse_AccessKeys{AccessKeys: &pb.AccessKeyList{Keys: keys}})
	}
	s.requests = append(s.requests, m)
	return s.replies[len(s.requests)-1]
}

func (s *fakeScheduler) Call(caller Caller, m *pb.Message) error {
	s.requests = append(s.requests, m)
	for _, reply := range s.replies {
		caller.Send(reply)
	}
	return nil
}

func (s *fakeScheduler) More(Caller)   { s.more++ }
func (s *fakeScheduler) Cancel(Caller) { s.cancelled = true }
func (s *fakeScheduler) Ready() error  { return nil }

func replying(replies ...*pb.Message) *fakeScheduler { return &fakeScheduler{replies: replies} }

// serve sends a request such as "GET /v1/status".
func (s *fakeScheduler) serve(ctx context.Context, request, token, body string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+token)
	NewHandler(s, Config{Token: "all", CallToken: "calls", MetricsToken: "metrics", MaxPayload: 64 << 10, Metrics: writeOK}).ServeHTTP(w, r)
	return w
}

func TestARouteRefusesEveryCredentialThatItDoesNotAdmit(t *testing.T) {
	pass := dashboard.NewPass("all", time.Now().Add(time.Hour))
	for request, forbidden := range map[string][]string{
		"GET /v1/status":                   {"calls", "metrics"},
		"GET /metrics":                     {"calls", pass},
		"POST /v1/call/f":                  {"metrics"},
		"POST /v1/call/f?store_as=k":       {"calls", pass},
		"POST /v1/submit/f?store_as=k":     {"calls", pass},
		"PUT /v1/kv/k":                     {"calls", pass},
		"GET /v1/jobs":                     {"calls"},
		"GET /v1/jobs/counts":              {"calls"},
		"GET /v1/jobs/id":                  {"calls"},
		"POST /v1/jobs/retry?function=f":   {"calls"},
		"POST /v1/jobs/purge?function=f":   {"calls", pass},
		"GET /":                            nil,
		"GET /v1/call/f":                   nil,
		"GET /a/route/that/does/not/exist": nil,
	} {
		s := replying()
		for _, token := range []string{"", "wrong", "allx"} {
			assert.Equal(t, http.StatusUnauthorized, s.serve(t.Context(), request, token, "").Code, request)
		}
		for _, token := range forbidden {
			assert.Equal(t, http.StatusForbidden, s.serve(t.Context(), request, token, "").Code, request)
		}
		assert.Empty(t, s.requests, request)
	}
	for _, request := range []string{"GET /healthz", "GET /readyz"} {
		assert.Equal(t, http.StatusOK, replying().serve(t.Context(), request, "", "").Code, request)
	}
}

func TestAKeyOpensOnlyTheRoutesOfItsFunctions(t *testing.T) {
	open := []string{"/v1/result/{id}", "/v1/cancel/{id}", "/openapi.yaml"}
	refused := []string{"POST /v1/call/ff", "POST /v1/call/g%2Ff", "POST /v1/call/f?store_as=k", "POST /v1/submit/f?store_as=k"}
	for _, route := range (&api{}).routes() {
		if route.admits != anyone && !slices.Contains(open, route.path) {
			refused = append(refused, route.method+" "+regexp.MustCompile(`{.*?}`).ReplaceAllString(route.path, "g"))
		}
	}
	s := replying()
	for _, request := range refused {
		assert.Equal(t, http.StatusForbidden, s.serve(t.Context(), request, keyForF, "").Code, request)
	}
	for _, request := range []string{"POST /v1/call/f", "POST /v1/submit/f", "GET /v1/result/id", "POST /v1/cancel/id", "GET /openapi.yaml"} {
		assert.Equal(t, http.StatusUnauthorized, s.serve(t.Context(), request, keyForF+"x", "").Code, request)
	}
	assert.Empty(t, s.requests)
	assert.Equal(t, "1", replying(pb.Succeed(0, &pb.Value{Codec: pb.JSON, Data: []byte("1")})).serve(t.Context(), "POST /v1/call/f", keyForF, "").Body.String())
}

func TestEveryErrorIsAProblemDocument(t *testing.T) {
	for _, test := range []struct {
		status               int
		request, token, body string
		failure              pb.ErrorCode
		detail               string
	}{
		{status: 400, request: "POST /v1/call/f?timout=1s", token: "all", detail: "it takes end, key, store_as, timeout"},
		{status: 400, request: "POST /v1/call/f?timeout=soon", token: "all", detail: "must be one duration"},
		{status: 401, request: "POST /v1/call/f", detail: "Authorization: Bearer"},
		{status: 404, request: "GET /v2", token: "all", detail: "no route"},
		{status: 405, request: "GET /v1/call/f", token: "all", detail: "takes POST"},
		{status: 405, request: "GET /v1/jobs/retry?function=f", token: "all", detail: "takes POST"},
		{status: 413, request: "POST /v1/call/f", token: "all", body: strings.Repeat("x", 65537), detail: "65,537 bytes, over the limit of 64 KiB"},
		{status: 422, request: "POST /v1/call/f", token: "calls", failure: pb.ErrRejected, detail: "the cause"},
		{status: 429, request: "POST /v1/call/f", token: "all", failure: pb.ErrQueueFull, detail: "the cause"},
		{status: 503, request: "POST /v1/call/f", token: "all", failure: pb.ErrNoCapacity, detail: "the cause"},
	} {
		w := replying(pb.Respond(0, pb.Errorf(test.failure, "the cause"))).serve(t.Context(), test.request, test.token, test.body)
		var got problem
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &got), test.request)
		assert.Equal(t, []int{test.status, test.status}, []int{w.Code, got.Status}, test.request)
		assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
		assert.Equal(t, http.StatusText(test.status), got.Title)
		assert.Contains(t, got.Detail, test.detail)
		assert.Nil(t, got.Exception)
	}
}

func TestAStreamIsOneEventForEachChunk(t *testing.T) {
	chunk := func(value *pb.Value) *pb.Message {
		return &pb.Message{Values: []*pb.Value{value}, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}}
	}
	s := replying(chunk(&pb.Value{Codec: pb.JSON, Data: []byte("[1,\r\n2]")}), chunk(&pb.Value{Codec: pb.Bytes, Data: []byte{0xff}}), pb.Succeed(0))
	w := s.serve(t.Context(), "POST /v1/call/f", "all", "")
	assert.Equal(t, "text/event-stream", w.Header().Get("Content-Type"))
	assert.Equal(t, "data: [1,2]\n\nevent: bytes\ndata: /w==\n\nevent: end\n\n", w.Body.String())
	assert.Equal(t, 2, s.more, "each chunk that is written makes room for another")
}

// slowScheduler sends each of its replies 20 s after the one before.
type slowScheduler struct{ *fakeScheduler }

func (s slowScheduler) Call(caller Caller, _ *pb.Message) error {
	for i, reply := range s.replies {
		time.AfterFunc(time.Duration(i+1)*20*time.Second, func() { caller.Send(reply) })
	}
	return nil
}

func TestAStreamIsKeptAliveOnceItHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		item := &pb.Message{Values: []*pb.Value{{Codec: pb.JSON, Data: []byte("1")}}, Body: &pb.Message_Chunk{Chunk: &pb.Chunk{}}}
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/call/f?end=[DONE]", nil)
		r.Header.Set("Authorization", "Bearer all")
		NewHandler(slowScheduler{replying(item, pb.Succeed(0))}, Config{Token: "all"}).ServeHTTP(w, r)
		assert.Equal(t, "data: 1\n\n: keep-alive\n\nevent: end\ndata: [DONE]\n\n", w.Body.String())
	})
}

func TestAKeyOfTheStoreIsTakenAsItIs(t *testing.T) {
	for path, key := range map[string]string{"s3://bucket//a": "s3://bucket//a", "/a/": "/a/", "a/../../status": "a/../../status", "./a%2F%2Fb%25": "./a//b%"} {
		s := replying(pb.Succeed(0))
		assert.Equal(t, http.StatusForbidden, s.serve(t.Context(), "PUT /v1/kv/"+path, "calls", "").Code, path)
		require.Equal(t, http.StatusNoContent, s.serve(t.Context(), "PUT /v1/kv/"+path, "all", "").Code, path)
		assert.Equal(t, key, s.requests[0].GetPut().Key)
	}
}

func TestACallIsCancelledWhenItsCallerDisconnects(t *testing.T) {
	ctx, disconnect := context.WithCancel(t.Context())
	disconnect()
	s := replying()
	s.serve(ctx, "POST /v1/call/f", "all", "")
	assert.True(t, s.cancelled)
}

func TestARetryGoesThroughEveryPageOfFailedJobs(t *testing.T) {
	page := func(changed uint32, cursor string) *pb.Message {
		return pb.Answer(0, &pb.GenericResponse_JobsChanged{JobsChanged: &pb.JobsChanged{Changed: changed, Cursor: cursor}})
	}
	s := replying(page(2, "next"), page(3, ""))
	assert.Contains(t, s.serve(t.Context(), "POST /v1/jobs/retry?function=f", "all", "").Body.String(), `"changed":5,`)
	second := s.requests[1].GetRetryJobs()
	assert.Equal(t, []string{"f", "next"}, []string{second.Function, second.Cursor})
}

func TestAProblemLeavesOutThePickleOfAnException(t *testing.T) {
	failure := &pb.Error{Code: pb.ErrRaised, Exception: &pb.Exception{Type: "KeyError", Pickle: []byte("pickled")}}
	assert.Contains(t, string(problemOf(http.StatusInternalServerError, failure)), `"exception":{"type":"KeyError"}`)
	assert.NotEmpty(t, failure.Exception.Pickle, "the caller's error is not changed")
}
