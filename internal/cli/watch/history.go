package watch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

// History is the part of a cluster's client that returns past output and events.
type History interface {
	Logs(ctx context.Context, function string, after uint64) (*pb.LogPage, error)
	Events(ctx context.Context) ([]*pb.Event, error)
}

// Logs returns a function that gives, each time that it is called, the lines that it has not given before.
func Logs(h History, function string) func(context.Context) ([]*pb.LogLine, error) {
	var cursor uint64
	var last *pb.LogLine
	seen := lastSeen{}
	return func(ctx context.Context) (lines []*pb.LogLine, err error) {
		// A cursor means something only to the monitor that gave it, so ask for the last line again.
		// If that line comes back, the cursor still holds.
		page, err := h.Logs(ctx, function, max(cursor, 1)-1)
		continues := len(page.GetLines()) > 0 && proto.Equal(page.Lines[0], last)
		if err == nil && !continues && cursor > 1 {
			page, err = h.Logs(ctx, function, 0)
		}
		if err != nil || len(page.GetLines()) == 0 {
			return nil, err
		}
		cursor, last = page.Cursor, page.Lines[len(page.Lines)-1]
		if lines = unseen(seen, page.Lines, replicaOf); continues {
			lines = page.Lines[1:] // The order is right even if an executor's clock was set back.
		}
		return lines, nil
	}
}

func replicaOf(line *pb.LogLine) string { return fmt.Sprint(line.Node, "/", line.Thread) }

// Events is like [Logs], for the monitor's events.
func Events(h History) func(context.Context) ([]*pb.Event, error) {
	var last *pb.Event
	seen := lastSeen{}
	return func(ctx context.Context) ([]*pb.Event, error) {
		events, err := h.Events(ctx)
		if len(events) == 0 {
			return nil, err
		}
		fresh := unseen(seen, events, subjectOf)
		for i, e := range slices.Backward(events) {
			if proto.Equal(e.Time, last.GetTime()) && subjectOf(e) == subjectOf(last) {
				fresh = events[i+1:] // The order is right even if the monitor's clock was set back.
				break
			}
		}
		last = events[len(events)-1]
		return fresh, nil
	}
}

func subjectOf(e *pb.Event) string { return e.GetKind() + "/" + e.GetFunction() + "/" + e.GetMember() }

// lastSeen has the time of each source's latest entry. Monitors may interleave sources differently, but each source's entries keep their order.
type lastSeen map[string]time.Time

// unseen returns the entries that are later than the last one seen from their source, and records them as seen.
func unseen[E interface{ GetTime() *timestamppb.Timestamp }](seen lastSeen, entries []E, source func(E) string) (fresh []E) {
	for _, e := range entries {
		if e.GetTime().AsTime().After(seen[source(e)]) {
			fresh = append(fresh, e)
		}
	}
	for _, e := range fresh {
		seen[source(e)] = e.GetTime().AsTime()
	}
	return fresh
}
