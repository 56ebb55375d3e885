// Package spans makes the OpenTelemetry spans of a call. All are timed by the dispatcher's clock:
//
//	call NAME, or step NAME under a DAG's call
//	├── queue      once for each attempt
//	│   └── start  if the replica became ready only while the call waited
//	└── run        once for each attempt, and the parent of the calls that the function makes
package spans

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/hotpin/hotpin/internal/base/traceparent"
	"github.com/hotpin/hotpin/internal/call/credits"
	pb "github.com/hotpin/hotpin/messages"
)

// Call holds the open spans of one call. A call that is not traced has a nil *Call, whose methods do nothing.
type Call struct {
	tracer   trace.Tracer
	root     trace.Span
	stage    trace.Span // The queue or run span, or nil between attempts and for a DAG.
	queuedAt time.Time
}

// Start opens the span of a call of a function's version. Step is its name in a DAG, or "". Durable is true for a job and its steps.
func Start(tracer trace.Tracer, request *pb.Call, version int64, step string, durable bool) *Call {
	name, kind := "call "+request.Function, trace.SpanKindServer
	if step != "" {
		name, kind = "step "+step, trace.SpanKindInternal
	}
	_, root := tracer.Start(traceparent.Into(context.Background(), request.Traceparent), name, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("hotpin.function", request.Function),
		attribute.Int64("hotpin.version", version),
		attribute.Bool("hotpin.durable", durable),
	))
	return &Call{tracer: tracer, root: root}
}

func (c *Call) child(parent trace.Span, name string, at time.Time, attributes ...attribute.KeyValue) trace.Span {
	_, span := c.tracer.Start(trace.ContextWithSpan(context.Background(), parent), name, trace.WithTimestamp(at), trace.WithAttributes(attributes...))
	return span
}

// Queued opens a queue span.
func (c *Call) Queued() {
	if c != nil {
		c.queuedAt = time.Now()
		c.stage = c.child(c.root, "queue", c.queuedAt)
	}
}

// Sent ends the queue span and opens a run span.
func (c *Call) Sent(to *credits.Replica, attempt uint32) {
	if c == nil {
		return
	}
	node := attribute.String("hotpin.member", to.Node().GetName())
	if took, ready := to.Startup(); took > 0 && ready.After(c.queuedAt) {
		began := ready.Add(-min(took, ready.Sub(c.queuedAt))) // The call may have come partway through the start.
		c.child(c.stage, "start", began, node, attribute.Float64("hotpin.startup_seconds", took.Seconds())).End(trace.WithTimestamp(ready))
	}
	c.stage.End()
	c.stage = c.child(c.root, "run", time.Now(), node, attribute.Int64("hotpin.attempt", int64(attempt)))
}

// AttemptEnded ends the run span.
func (c *Call) AttemptEnded(response *pb.GenericResponse) {
	if c == nil || c.stage == nil {
		return
	}
	if micros := response.GetRunMicros(); micros > 0 {
		c.stage.SetAttributes(attribute.Float64("hotpin.run_seconds", float64(micros)/1e6))
	}
	end(c.stage, response.GetError())
	c.stage = nil
}

// End ends every span that is open. The failure is nil for a success.
func (c *Call) End(failure *pb.Error) {
	if c == nil {
		return
	}
	if c.stage != nil {
		end(c.stage, failure)
	}
	end(c.root, failure)
	c.stage = nil
}

// end leaves an error's text out, since that may quote a payload.
func end(span trace.Span, failure *pb.Error) {
	if failure != nil {
		span.SetAttributes(attribute.String("error.type", failure.Code.Word()))
		if failure.Code != pb.ErrCancelled && failure.Code != pb.ErrRejected && failure.Code != pb.ErrNotStarted && !failure.MapPaused {
			span.SetStatus(codes.Error, failure.GetException().GetType())
		}
	}
	span.End()
}

// Traceparent returns the parent for the calls that this call leads to.
func (c *Call) Traceparent() string {
	if c == nil {
		return ""
	}
	parent := c.stage
	if parent == nil {
		parent = c.root
	}
	return traceparent.Of(trace.ContextWithSpan(context.Background(), parent))
}
