// Package traceparent carries a span's identity as the text of the W3C header of that name.
package traceparent

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Header is the name of the HTTP header.
const Header = "traceparent"

// Of returns the traceparent of the span in ctx, or "".
func Of(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() { // An untraced call must not allocate the map.
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[Header]
}

// Into returns a context whose spans continue a traceparent's trace. As the standard asks, it ignores a malformed one.
func Into(ctx context.Context, text string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{Header: text})
}

// Clean returns a traceparent in its canonical form, or "" if it is malformed.
func Clean(text string) string {
	if text == "" {
		return ""
	}
	return Of(Into(context.Background(), text))
}
