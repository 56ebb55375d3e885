package scheduler

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/hotpin/hotpin/internal/base/version"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// lastSpansWait is how long a collector may hold up a stop.
	lastSpansWait = 2 * time.Second
	// faultShown is how long a failed export is a warning, since the SDK does not tell of one that succeeds.
	faultShown = time.Minute
)

// spanFault is the latest failure to export spans.
type spanFault struct{ latest atomic.Pointer[fault] }

type fault struct {
	warning string
	at      time.Time
}

func (f *spanFault) warnings() []string {
	if latest := f.latest.Load(); latest != nil && time.Since(latest.at) < faultShown {
		return []string{latest.warning}
	}
	return nil
}

// exportsSpans reports whether a collector is named, by hotpin's setting or by OpenTelemetry's for traces alone.
func (c *Config) exportsSpans() bool {
	return c.OTLPEndpoint != "" || os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
}

// startSpans has the dispatcher trace its calls. The SDK reads the other OTEL_ variables, such as those for sampling and headers.
func (s *scheduler) startSpans(ctx context.Context) (stop func(), err error) {
	var options []otlptracehttp.Option
	if s.OTLPEndpoint != "" {
		const path = "/v1/traces"
		options = append(options, otlptracehttp.WithEndpointURL(strings.TrimSuffix(strings.TrimSuffix(s.OTLPEndpoint, "/"), path)+path))
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("export spans: %w", err)
	}
	self, err := resource.New(ctx, resource.WithAttributes(
		attribute.String("service.name", "hotpin"),
		attribute.String("service.version", version.String()),
		attribute.String("service.instance.id", s.Name),
	), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES, which is a list such as a=1,b=2: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		warning := pb.Errorf(0, "%s: spans are being dropped; check that the collector takes OTLP over HTTP: %v", s.Name, err).Headline()
		if s.spanFault.warnings() == nil {
			s.Log.Warn(warning)
		}
		s.spanFault.latest.Store(&fault{warning, time.Now()})
	}))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(self))
	s.dispatcher.UseTracer(provider.Tracer("github.com/hotpin/hotpin"))
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), lastSpansWait)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			s.Log.WithError(err).Warn("the last spans were dropped")
		}
	}, nil
}
