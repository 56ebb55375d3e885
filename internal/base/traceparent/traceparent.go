// Package traceparent carries a span's identity as the text of the W3C header of that name.
package traceparent

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Header is its name in HTTP.
const Header = "traceparent"

// Of returns that of the span in ctx, or "".
func Of(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() { // Spares every untraced call the map.
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[Header]
}

// Into returns a context whose spans continue that trace. As the standard asks, a malformed text is ignored.
func Into(ctx context.Context, text string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{Header: text})
}

// Clean returns a text as [Of] would give it, or "" if it is malformed.
func Clean(text string) string {
	if text == "" {
		return ""
	}
	return Of(Into(context.Background(), text))
}
