package executor

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	// outputRate is the bytes a second of each replica's output that are passed
	// on. It shares a connection with heartbeats, which it must not crowd out.
	outputRate  = 256 << 10
	outputBurst = 2 << 20
	lineCost    = 32 // What a line weighs besides its text.
	// How long skipped lines go unmentioned if no later line gets through.
	skippedNotice = time.Second
)

// outputRelay sends one replica's output to the monitor, where it outlives the replica and its node.
type outputRelay struct {
	function *pb.Function
	node     string
	thread   uint32
	notify   func(*pb.Message)

	mu      sync.Mutex
	budget  *rate.Limiter
	skipped int
}

func newOutputRelay(function *pb.Function, node string, thread uint32, notify func(*pb.Message)) *outputRelay {
	return &outputRelay{function: function, node: node, thread: thread, notify: notify, budget: rate.NewLimiter(outputRate, outputBurst)}
}

// writeReporter returns the function that tells the log of a replica's function which files it has written.
func (r *replica) writeReporter() func(string) {
	name, secrets := r.function.Name, r.secrets
	relay := newOutputRelay(r.function, r.node.Name, r.thread.id, r.node.link.Notify)
	return func(news string) { relay.send([]string{"[hotpin: " + name + " " + secrets.Replace(news) + "]"}) }
}

func (o *outputRelay) send(lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	cost := 0
	for _, line := range lines {
		cost += len(line) + lineCost
	}
	now := time.Now()
	if !o.budget.AllowN(now, cost) {
		if o.skipped == 0 {
			time.AfterFunc(skippedNotice, func() { o.send(nil) })
		}
		o.skipped += len(lines)
		return
	}
	if o.skipped > 0 {
		lines = append([]string{fmt.Sprintf("[hotpin skipped %d lines: this replica prints over %d KiB a second]", o.skipped, outputRate>>10)}, lines...)
		o.skipped = 0
	}
	output := &pb.Output{Function: o.function.Name}
	stamp := timestamppb.New(now)
	for _, line := range lines {
		output.Lines = append(output.Lines, &pb.LogLine{Time: stamp, Node: o.node, Thread: o.thread, Version: o.function.Version, Text: line})
	}
	if len(lines) > 0 {
		o.notify(&pb.Message{Body: &pb.Message_Output{Output: output}})
	}
}
