package scheduler

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOpenTelemetrysOwnVariableTurnsTracingOn(t *testing.T) {
	for endpoint, want := range map[string]bool{"": false, "http://127.0.0.1:4318/v1/traces": true} {
		t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
		assert.Equal(t, want, new(Config).exportsSpans())
	}
}
