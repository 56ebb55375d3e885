package scheduler

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/hotpin/hotpin/internal/base/version"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// spanFlushTimeout is how long a collector may delay a stop.
	spanFlushTimeout = 2 * time.Second
	// exportWarningTime is how long a failed export stays a warning. The SDK does not say when a later one succeeds.
	exportWarningTime = time.Minute
)

// spanExporter sends spans to an OpenTelemetry collector, and remembers its latest failure.
type spanExporter struct {
	provider *sdktrace.TracerProvider
	log      logrus.FieldLogger
	failure  atomic.Pointer[exportFailure]
}

type exportFailure struct {
	warning string
	at      time.Time
}

// exportsSpans reports whether a collector is named, by hotpin's setting or by OpenTelemetry's for traces alone.
func (c *Config) exportsSpans() bool {
	return c.OTLPEndpoint != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
}

// newSpanExporter starts to export for the scheduler of some name. The SDK reads
// the OTEL_ variables, such as those for sampling and headers, and for the endpoint if that is empty.
func newSpanExporter(ctx context.Context, name, endpoint string, log logrus.FieldLogger) (*spanExporter, error) {
	var options []otlptracehttp.Option
	if endpoint != "" {
		const path = "/v1/traces"
		options = append(options, otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), path)+path))
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("export spans: %w", err)
	}
	self, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "hotpin"),
		attribute.String("service.version", version.String()),
		attribute.String("service.instance.id", name),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES, which is a list such as a=1,b=2: %w", err)
	}
	e := &spanExporter{provider: sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(self)), log: log}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		warning := pb.Errorf(0, "%s: spans are being dropped; check that the collector takes OTLP over HTTP: %v", name, err).Headline()
		if e.warnings() == nil {
			log.Warn(warning)
		}
		e.failure.Store(&exportFailure{warning, time.Now()})
	}))
	return e, nil
}

// warnings describes a recent failure to export. The exporter may be nil.
func (e *spanExporter) warnings() []string {
	if e == nil {
		return nil
	}
	if failure := e.failure.Load(); failure != nil && time.Since(failure.at) < exportWarningTime {
		return []string{failure.warning}
	}
	return nil
}

// stop sends the spans that are left.
func (e *spanExporter) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), spanFlushTimeout)
	defer cancel()
	if err := e.provider.Shutdown(ctx); err != nil {
		e.log.WithError(err).Warn("the last spans were dropped")
	}
}
