package pipeline

import (
	"slices"

	pb "github.com/hotpin/hotpin/messages"
)

// findMethod returns the number of the method that a request calls. A lease calls none, since each of its calls names its own.
func (p *Pipeline) findMethod(request *pb.Call) (pb.MethodNumber, *pb.Error) {
	if p.hasOnlyMethods && request.Method == "" && request.Lease == "" {
		return 0, p.config.Function.NoMethod("")
	}
	return p.config.Function.FindMethod(request.Method)
}

// targets returns the method number of each name that the holder of a lease may call.
func (p *Pipeline) targets() map[string]pb.MethodNumber {
	f, numbers := p.config.Function, map[string]pb.MethodNumber{}
	if !p.hasOnlyMethods {
		numbers[f.Name] = 0
	}
	for i, name := range f.Options.MethodNames() {
		numbers[pb.JoinTarget(f.Name, name)] = pb.MethodNumber(i + 1)
	}
	return numbers
}

// gather moves the oldest unscheduled calls of a method ahead of the other unscheduled calls, and returns them. There are at most size.
func (q *queue) gather(method pb.MethodNumber, size int) []*call {
	waiting, count := q.calls[q.scheduled:], 0
	for i := 0; i < len(waiting) && count < size; i++ {
		if waiting[i].method != method {
			continue
		}
		for j := i; j > count; j-- { // Ids must rise along the queue. The worker has seen none of these, so they stay in their places.
			slices.Reverse(waiting[j-1 : j+1])
			waiting[j-1].id, waiting[j].id = waiting[j].id, waiting[j-1].id
		}
		count++
	}
	return waiting[:count]
}
