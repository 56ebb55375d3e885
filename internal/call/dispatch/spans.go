package dispatch

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	pb "github.com/hotpin/hotpin/messages"
)

// spans are those of one call, all by this sender's clock. On nil, as for every call when there is no tracer, each method does nothing.
//
//	call NAME, or step NAME under a DAG's call
//	├── queue      once for each attempt
//	│   └── start  if its replica became ready only while it waited
//	└── run        once for each attempt, and the parent of the calls that the function makes
type spans struct {
	tracer      trace.Tracer
	call, stage trace.Span
	stageBegan  time.Time
}

// UseTracer has every call traced. It must come before the first.
func (d *Dispatcher) UseTracer(tracer trace.Tracer) { d.tracer = tracer }

func (d *Dispatcher) beginSpans(c *call) {
	if d.tracer == nil {
		return
	}
	name, kind := "call "+c.Function, trace.SpanKindServer
	if r, isStep := c.caller.(*run); isStep {
		name, kind = "step "+r.steps[c.id].Name, trace.SpanKindInternal
	}
	c.spans = &spans{tracer: d.tracer}
	_, c.spans.call = d.tracer.Start(traceparent.Into(context.Background(), c.Traceparent), name, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("hotpin.function", c.Function),
		attribute.Int64("hotpin.version", int64(c.function.Version)),
		attribute.Bool("hotpin.durable", c.job != nil),
	))
}

func (s *spans) child(parent trace.Span, name string, at time.Time, attributes ...attribute.KeyValue) trace.Span {
	_, span := s.tracer.Start(trace.ContextWithSpan(context.Background(), parent), name, trace.WithTimestamp(at), trace.WithAttributes(attributes...))
	return span
}

func (s *spans) queued() {
	if s != nil {
		s.stageBegan = time.Now()
		s.stage = s.child(s.call, "queue", s.stageBegan)
	}
}

func (s *spans) handedTo(r *replica, attempt uint32) {
	if s == nil {
		return
	}
	node := attribute.String("hotpin.member", r.node.GetName())
	if r.startup > 0 && r.known.After(s.stageBegan) {
		began := r.known.Add(-min(r.startup, r.known.Sub(s.stageBegan))) // The call may have come partway through.
		s.child(s.stage, "start", began, node, attribute.Float64("hotpin.startup_seconds", r.startup.Seconds())).End(trace.WithTimestamp(r.known))
	}
	s.stage.End()
	s.stage = s.child(s.call, "run", time.Now(), node, attribute.Int64("hotpin.attempt", int64(attempt)))
}

func (s *spans) attemptEnded(response *pb.GenericResponse) {
	if s == nil || s.stage == nil {
		return
	}
	if micros := response.GetRunMicros(); micros > 0 {
		s.stage.SetAttributes(attribute.Float64("hotpin.run_seconds", float64(micros)/1e6))
	}
	endSpan(s.stage, response.GetError())
	s.stage = nil
}

func (s *spans) end(failure *pb.Error) {
	if s == nil {
		return
	}
	if s.stage != nil {
		endSpan(s.stage, failure)
	}
	endSpan(s.call, failure)
	s.stage = nil
}

// endSpan leaves an error's text out, since it may quote a payload.
func endSpan(span trace.Span, failure *pb.Error) {
	if failure != nil {
		span.SetAttributes(attribute.String("error.type", failure.Code.Word()))
		if failure.Code != pb.ErrCancelled && failure.Code != pb.ErrNotStarted {
			span.SetStatus(codes.Error, failure.GetException().GetType())
		}
	}
	span.End()
}

// traceparent is that of the calls which this one leads to.
func (s *spans) traceparent() string {
	if s == nil {
		return ""
	}
	parent := s.stage
	if parent == nil { // A DAG has no stages.
		parent = s.call
	}
	return traceparent.Of(trace.ContextWithSpan(context.Background(), parent))
}
