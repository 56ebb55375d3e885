package monitor

import (
	"slices"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/journal"
)

const (
	eventBudget  = 4 << 20 // Bytes.
	outputBudget = 2 << 20 // Bytes, for each function.
	entryWeight  = 200     // About what an event or a line of output costs besides its text.
)

func newEvents() *journal.Journal[*pb.Event] {
	return journal.New(eventBudget, func(e *pb.Event) int { return entryWeight + len(e.Reason) })
}

func (c *core) history() []*pb.Event {
	events, _ := c.events.After(0)
	return events
}

func (c *core) listEvents(request *pb.GetEvents) *pb.Message {
	events := c.history()
	if request.Function != "" {
		events = slices.DeleteFunc(slices.Clone(events), func(e *pb.Event) bool { return e.Function != request.Function })
	}
	if limit := request.Limit; 0 < limit && limit < uint64(len(events)) {
		events = events[len(events)-int(limit):]
	}
	return pb.Answer(0, &pb.GenericResponse_Events{Events: &pb.EventList{Events: events}})
}

func (c *core) remembers(event *pb.Event) bool {
	return slices.ContainsFunc(c.history(), func(e *pb.Event) bool {
		return e.Kind == event.Kind && e.Member == event.Member && e.Reason == event.Reason
	})
}

func (c *core) record(event *pb.Event) *pb.Event {
	event.Time = timestamppb.New(c.now)
	c.counts.events[event.Kind]++
	c.keep(event)
	c.share(event)
	c.log.WithFields(logrus.Fields{"function": event.Function, "node": event.Member, "reason": event.Reason}).Info(event.Kind)
	return event
}

func (c *core) keep(event *pb.Event) {
	c.events.Add(event)
	if event.Kind == "delete" {
		c.outputs.Remove(event.Function)
		c.activity.Forget(event.Function)
	}
}

// share sends the standbys an event, so that the history outlives its leader.
func (c *core) share(event *pb.Event) {
	for _, standby := range c.tier(pb.Monitor) {
		c.tell(standby, &pb.Message{Body: &pb.Message_History{History: &pb.History{Events: []*pb.Event{event}}}})
	}
}

func (c *core) takeHistory(history *pb.History) {
	if history == nil || c.leading() {
		return
	}
	if history.Complete {
		c.events = newEvents()
		for _, event := range history.Events {
			c.events.Add(event)
		}
		return
	}
	for _, event := range history.Events {
		if len(event.AckedBy) <= 1 {
			c.keep(event)
			continue
		}
		for _, earlier := range slices.Backward(c.history()) {
			if earlier.Kind == event.Kind && earlier.Member == event.Member && proto.Equal(earlier.Time, event.Time) {
				earlier.AckedBy = event.AckedBy
				break
			}
		}
	}
}

// output keeps what a replica printed. Executors send it to the standbys too.
func (c *core) output(output *pb.Output) {
	if c.settled && c.functions[output.Function] == nil {
		return
	}
	lines := c.outputOf(output.Function)
	for _, line := range output.Lines {
		lines.Add(line)
	}
}

func (c *core) outputOf(function string) *journal.Journal[*pb.LogLine] {
	lines, ok := c.outputs.Get(function)
	if !ok {
		lines = journal.New(outputBudget, func(l *pb.LogLine) int { return entryWeight + len(l.Text) })
		c.outputs.Add(function, lines)
	}
	return lines
}

func (c *core) logs(request *pb.GetLogs) *pb.Message {
	f := c.functions[request.Function]
	if f == nil {
		return pb.Respond(0, c.notFound(request.Function))
	}
	page := &pb.LogPage{LastVersion: f.lastVersion}
	page.Lines, page.Cursor = c.outputOf(f.name).After(request.After)
	return pb.Answer(0, &pb.GenericResponse_Logs{Logs: page})
}
