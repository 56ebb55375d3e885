package e2e

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/client"
	"github.com/hotpin/hotpin/internal/base/traceparent"
)

const callersSpan = "00f067aa0ba902b7"

// collector takes OTLP over HTTP.
type collector struct {
	accepts atomic.Bool
	mu      sync.Mutex // Guards spans.
	spans   []*otlp.Span
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var export otlp.TracesData
	if !c.accepts.Load() || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &export) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range export.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
}

// tree writes the spans under one in order, each with its children in brackets and a "!" if it failed.
func (c *collector) tree(trace int, parent string) string {
	var children []string
	for _, s := range slices.SortedFunc(slices.Values(c.spans), func(a, b *otlp.Span) int { return cmp.Compare(a.StartTimeUnixNano, b.StartTimeUnixNano) }) {
		if hex.EncodeToString(s.TraceId) == traceID(trace) && hex.EncodeToString(s.ParentSpanId) == parent {
			text := s.Name + "[" + c.tree(trace, hex.EncodeToString(s.SpanId)) + "]"
			if s.Status.GetCode() == otlp.Status_STATUS_CODE_ERROR {
				text += "!"
			}
			children = append(children, strings.Replace(text, "[]", "", 1))
		}
	}
	return strings.Join(children, " ")
}

func traceID(n int) string { return fmt.Sprintf("%032x", n) }

func inTrace(n int) string { return "00-" + traceID(n) + "-" + callersSpan + "-01" }

func TestSpansContinueTheCallersTrace(t *testing.T) {
	spans := &collector{}
	server := httptest.NewServer(spans)
	t.Cleanup(server.Close)
	t.Parallel()
	c := newCluster(t)
	c.env = []string{"OTEL_BSP_MAX_EXPORT_BATCH_SIZE=100", "OTEL_BSP_SCHEDULE_DELAY=3600000", "OTEL_EXPORTER_OTLP_HEADERS=key=secret"}
	c.up("--otlp-endpoint=" + server.URL)
	c.deploy("environment")
	assert.Empty(t, call[string](c, "environment", "OTEL_EXPORTER_OTLP_HEADERS"))
	for _, symbol := range []string{"pipeline", "crash_once"} {
		c.hotpin("deploy", observed+":"+symbol, "--min-replicas=1", "--max-replicas=1")
	}
	for n := range 40 { // Their spans fill one batch. The collector refuses it, and that costs no call.
		assert.Equal(t, 2*n, call[int](c, "double", n))
	}
	c.await("a warning", func() bool { return strings.Contains(c.hotpin("status"), "spans are being dropped") })
	spans.accepts.Store(true)

	post := func(path, body, parent string) {
		c.http(http.MethodPost, path, c.file.Token, "application/json", body, "traceparent", parent)
	}

	post("/v1/call/pipeline", "1", inTrace(1))
	post("/v1/call/pipeline", `"no number"`, inTrace(2))
	post("/v1/call/crash_once", "", inTrace(3))
	post("/v1/call/double", "1", strings.TrimSuffix(inTrace(4), "01")+"00")
	post("/v1/call/environment", `"HOME"`, "malformed")
	id, err := c.Submit(traceparent.Into(c.ctx, inTrace(5)), client.Submission{Function: "double"}, 1)
	require.NoError(t, err)
	_, err = c.Result(c.ctx, id)
	require.NoError(t, err)
	for range 40 { // Enough to take the direct path, were calls not traced.
		_, err := c.Call(traceparent.Into(c.ctx, inTrace(6)), "double", 1)
		require.NoError(t, err)
	}
	c.hotpin("down") // That sends the spans that are left.

	spans.mu.Lock()
	defer spans.mu.Unlock()
	for trace, want := range map[int]string{
		1: "call pipeline[step double[queue run] step nested[queue run[call double[queue run]]]]",
		2: "call pipeline[step double[queue run!]!]!",
		3: "call crash_once[queue run! queue[start] run]",
		4: "",
		5: "call double[queue run]",
		6: strings.TrimSpace(strings.Repeat("call double[queue run] ", 40)),
	} {
		assert.Equal(t, want, spans.tree(trace, callersSpan))
	}
	assert.True(t, slices.ContainsFunc(spans.spans, func(s *otlp.Span) bool { return s.Name == "call environment" && len(s.ParentSpanId) == 0 }))
	assert.NotContains(t, fmt.Sprint(spans.spans), "no number", "no payload leaves in a span")
}
