package launch

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// outputRate is how many bytes a second of each replica's output are passed on.
	// Output shares a connection with heartbeats, and must not delay them.
	outputRate  = 256 << 10
	outputBurst = 2 << 20
	// lineOverhead is how many bytes a line counts for besides its text.
	lineOverhead = 32
	// skippedNoticeDelay is how long skipped lines go unmentioned if no later line gets through.
	skippedNoticeDelay = time.Second
)

// outputRelay sends one replica's output to the monitor, where it outlives the replica and its node.
type outputRelay struct {
	pin    *pb.PinFunction
	node   string
	notify func(*pb.Message)

	mu      sync.Mutex // Guards the fields below, and keeps lines in order.
	budget  *rate.Limiter
	skipped int
}

func newOutputRelay(pin *pb.PinFunction, node string, notify func(*pb.Message)) *outputRelay {
	return &outputRelay{pin: pin, node: node, notify: notify, budget: rate.NewLimiter(outputRate, outputBurst)}
}

func (o *outputRelay) send(lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	cost := 0
	for _, line := range lines {
		cost += len(line) + lineOverhead
	}
	now := time.Now()
	if !o.budget.AllowN(now, cost) {
		if o.skipped == 0 {
			time.AfterFunc(skippedNoticeDelay, func() { o.send(nil) })
		}
		o.skipped += len(lines)
		return
	}
	if o.skipped > 0 {
		lines = append([]string{fmt.Sprintf("[hotpin skipped %d lines: this replica prints over %d KiB a second]", o.skipped, outputRate>>10)}, lines...)
		o.skipped = 0
	}
	output := &pb.Output{Function: o.pin.Function.Name}
	stamp := timestamppb.New(now)
	for _, line := range lines {
		output.Lines = append(output.Lines, &pb.LogLine{Time: stamp, Node: o.node, Thread: o.pin.Thread, Version: o.pin.Function.Version, Text: line})
	}
	if len(lines) > 0 {
		o.notify(&pb.Message{Body: &pb.Message_Output{Output: output}})
	}
}
