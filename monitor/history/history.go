// Package history keeps what people look at afterwards: the cluster's events, and each function's output and recent
// activity. No decision depends on it. Standbys keep a copy, so the history outlives a leader, but it is never stored.
package history

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/history/activity"
)

const (
	maxEventBytes  = 4 << 20
	maxOutputBytes = 2 << 20 // For each function.
	maxOutputs     = 4096    // How many functions have their output kept.
	entryOverhead  = 200     // About how many bytes an event or a line of output takes besides its text.
)

// History belongs to the monitor's event loop.
type History struct {
	Activity activity.Recorder

	log          logrus.FieldLogger
	now          func() time.Time
	tellStandbys func(*pb.Message)
	events       *journal[*pb.Event]
	eventCounts  map[string]int
	outputs      *lru.Cache[string, *journal[*pb.LogLine]]
}

// New returns an empty history.
func New(log logrus.FieldLogger, now func() time.Time, tellStandbys func(*pb.Message)) *History {
	outputs, _ := lru.New[string, *journal[*pb.LogLine]](maxOutputs) // New fails only for a size under 1.
	// An alert on a counter's increase misses the first event, unless it has seen the counter at zero.
	counts := map[string]int{"crash": 0, "pin_failed": 0, "withdrawal": 0}
	return &History{log: log, now: now, tellStandbys: tellStandbys, events: newEvents(), eventCounts: counts, outputs: outputs}
}

func newEvents() *journal[*pb.Event] {
	return &journal[*pb.Event]{budget: maxEventBytes, sizeOf: func(e *pb.Event) int { return entryOverhead + len(e.Reason) }}
}

// Record dates an event, keeps it, logs it and sends it to the standbys. Only a leader records events.
func (h *History) Record(event *pb.Event) {
	event.Time = timestamppb.New(h.now())
	h.eventCounts[event.Kind]++
	h.add(event)
	h.Share(event)
	h.log.WithFields(logrus.Fields{"function": event.Function, "node": event.Member, "reason": event.Reason}).Info(event.Kind)
}

func (h *History) add(event *pb.Event) {
	h.events.add(event)
	if event.Kind == "delete" {
		h.outputs.Remove(event.Function)
		h.Activity.Forget(event.Function)
	}
}

// Share sends an event to the standbys. A departure is shared again whenever another member acknowledges it.
func (h *History) Share(event *pb.Event) {
	h.tellStandbys(&pb.Message{Body: &pb.Message_History{History: &pb.History{Events: []*pb.Event{event}}}})
}

// Replicate updates a standby's events with what the leader has sent.
func (h *History) Replicate(sent *pb.History) {
	if sent.GetComplete() {
		h.events = newEvents()
	}
	for _, event := range sent.GetEvents() {
		switch {
		case sent.Complete:
			h.events.add(event)
		case len(event.AckedBy) <= 1:
			h.add(event)
		default:
			h.updateAcks(event)
		}
	}
}

func (h *History) updateAcks(event *pb.Event) {
	for _, earlier := range slices.Backward(h.Events()) {
		if earlier.Kind == event.Kind && earlier.Member == event.Member && proto.Equal(earlier.Time, event.Time) {
			earlier.AckedBy = event.AckedBy
			return
		}
	}
}

// Events returns all the events that are kept, oldest first. The slice is valid until the next event.
func (h *History) Events() []*pb.Event { return h.events.entries }

// EventCounts returns how many events of each kind this monitor has recorded, in all its terms as leader.
func (h *History) EventCounts() map[string]int { return h.eventCounts }

// List returns the events that a client has asked for.
func (h *History) List(request *pb.GetEvents) *pb.EventList {
	events := h.Events()
	if request.Function != "" {
		events = slices.DeleteFunc(slices.Clone(events), func(e *pb.Event) bool { return e.Function != request.Function })
	}
	if limit := request.Limit; 0 < limit && limit < uint64(len(events)) {
		events = events[len(events)-int(limit):]
	}
	return &pb.EventList{Events: events}
}

// AddOutput keeps what a replica has printed. Executors send their output to the standbys too.
func (h *History) AddOutput(output *pb.Output) {
	lines := h.outputOf(output.Function)
	for _, line := range output.Lines {
		lines.add(line)
	}
}

// Output returns what a function has printed since a cursor, and the cursor that follows those lines.
func (h *History) Output(function string, cursor uint64) ([]*pb.LogLine, uint64) {
	return h.outputOf(function).after(cursor)
}

func (h *History) outputOf(function string) *journal[*pb.LogLine] {
	lines, ok := h.outputs.Get(function)
	if !ok {
		lines = &journal[*pb.LogLine]{budget: maxOutputBytes, sizeOf: func(l *pb.LogLine) int { return entryOverhead + len(l.Text) }}
		h.outputs.Add(function, lines)
	}
	return lines
}
