package scheduler

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sirupsen/logrus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOpenTelemetrysOwnVariableNamesTheCollector(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "")
	assert.False(t, new(Config).exportsSpans())

	paths := make(chan string, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { paths <- r.URL.Path }))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/spans")
	assert.True(t, new(Config).exportsSpans())
	exporter, err := newSpanExporter(t.Context(), "s", "", logrus.New())
	require.NoError(t, err)
	defer exporter.stop()
	_, span := exporter.provider.Tracer("").Start(t.Context(), "call")
	span.End()
	require.NoError(t, exporter.provider.ForceFlush(t.Context()))
	require.Len(t, paths, 1)
	assert.Equal(t, "/spans", <-paths)
}
