package scheduler

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/base/traceparent"
	"github.com/hotpin/hotpin/internal/call/dispatch"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// asker gets the answer to a request from other members. A failure may come with a response that says more.
type asker func(context.Context, *pb.Message) (*pb.Message, error)

// relayed returns how a request is answered, or nil if it is not one that a scheduler passes on.
// The requests that are named here need some work by the scheduler. Any other goes straight to its tier.
func (s *scheduler) relayed(client dispatch.Peer, m *pb.Message) asker {
	switch body := m.Body.(type) {
	case *pb.Message_Deploy:
		return s.deploy
	case *pb.Message_GetStatus:
		return s.status
	case *pb.Message_GetTrace:
		return s.trace
	case *pb.Message_Lookup:
		return s.lookup
	case *pb.Message_Rollback:
		return s.rollback
	case *pb.Message_Submit:
		return s.submit
	case *pb.Message_GetResult:
		return s.jobs.Result
	case *pb.Message_CancelSubmitted:
		return s.jobs.Cancel
	case *pb.Message_ListJobs:
		return s.aboutJobsOf(body.ListJobs.Function, s.link.Storage.Request)
	case *pb.Message_CountJobs:
		return s.aboutJobsOf(body.CountJobs.Function, s.link.Storage.Request)
	case *pb.Message_RetryJobs:
		return s.aboutJobsOf(body.RetryJobs.Function, s.jobs.ChangeMany)
	case *pb.Message_PurgeJobs:
		return s.aboutJobsOf(body.PurgeJobs.Function, s.jobs.ChangeMany)
	case *pb.Message_Put:
		return s.put
	case *pb.Message_Get:
		return s.values.Get
	case *pb.Message_Delete:
		s.dispatcher.Drop(client, body.Delete.Key)
	}
	switch pb.KindOf(m).Tier {
	case pb.Monitor:
		return s.link.Request
	case pb.Storage:
		return s.link.Storage.Request
	}
	return nil
}

// relays runs the requests that wait for another member, so that they hold up no call
// behind them. It bounds how many each client may have. Its zero value is ready for use.
type relays struct {
	running sync.WaitGroup

	mu       sync.Mutex // Guards byClient.
	byClient map[dispatch.Peer]int
}

// start calls answer on a goroutine of its own, and sends the client its result as the response to request id.
func (r *relays) start(client dispatch.Peer, id uint64, answer func() *pb.Message) {
	reply := func(response *pb.Message) {
		if r.count(client, -1); id != 0 {
			response.Id = id
			client.Send(response)
		}
	}
	if r.count(client, 1) > limit.ClientRequests {
		reply(pb.Respond(0, pb.Errorf(pb.ErrQueueFull, "this connection has %d requests under way; wait for some, then a retry is safe", limit.ClientRequests)))
		return
	}
	r.running.Go(func() { reply(answer()) })
}

// count changes the number of a client's requests, and returns the new number.
func (r *relays) count(client dispatch.Peer, change int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byClient == nil {
		r.byClient = map[dispatch.Peer]int{}
	}
	if r.byClient[client] += change; r.byClient[client] == 0 {
		delete(r.byClient, client)
	}
	return r.byClient[client]
}

// checkSize keeps large requests off the connections that carry heartbeats, and keeps long names out of storage's keys.
func checkSize(m *pb.Message) error {
	size := m.SizeVT()
	if m.GetDeploy() != nil || pb.KindOf(m).ListsBlobs { // These have limits of their own.
		return nil
	} else if pb.KindOf(m).HasPayload {
		size = (&pb.Message{Body: m.Body}).SizeVT()
	}
	if size > limit.RequestBytes {
		return pb.Errorf(pb.ErrTooLarge, "the request is %d bytes, over the limit of %d KiB; shorten its names and keys", size, limit.RequestBytes>>10)
	}
	return nil
}

// answer returns the response to a request from either front end. The client of an HTTP request is nil.
func (s *scheduler) answer(ctx context.Context, client *transport.Peer, m *pb.Message, ask asker) *pb.Message {
	if err := cmp.Or(checkSize(m), s.gate.awaitRoutes(), s.gate.admit(client)); err != nil {
		return pb.Respond(0, err)
	}
	m.Epoch = 0 // Only the leader's own messages may carry an epoch.
	response, err := ask(ctx, m)
	if m.GetDeploy() != nil || m.GetRollback() != nil || m.GetPromote() != nil || m.GetDeleteFunction() != nil || m.GetSetSecret() != nil {
		s.dispatcher.AwaitRecalls(ctx) // The caller's next call must not reach an old replica on a lease.
	}
	if response == nil {
		return pb.Respond(0, err)
	}
	return response
}

// status sends the scheduler's report before it asks the leader, so that a caller never sees its own ended call as running.
func (s *scheduler) status(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	s.link.Report()
	return s.link.Request(ctx, m)
}

func (s *scheduler) lookup(_ context.Context, m *pb.Message) (*pb.Message, error) {
	route, err := s.dispatcher.Lookup(m.GetLookup().Name)
	if err != nil {
		return nil, err
	}
	return pb.Answer(0, &pb.GenericResponse_Function{Function: route.Function}), nil
}

func (s *scheduler) rollback(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	rollback := m.GetRollback()
	present, _ := s.dispatcher.Lookup(rollback.Name) // If there is no such function, the leader says so.
	rollback.Version = cmp.Or(rollback.Version, present.GetCanary().GetFunction().GetVersion(), present.GetFunction().GetVersion())
	return s.link.Request(ctx, m)
}

func (s *scheduler) submit(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if err := cmp.Or(s.checkPayload("the job", m.Values), pb.ValidateArguments(m.Values), m.GetSubmit().Validate()); err != nil {
		return nil, err
	}
	m.GetSubmit().Traceparent = traceparent.Clean(m.GetSubmit().Traceparent) // It is going to be stored.
	return s.jobs.Submit(ctx, m)
}

// aboutJobsOf wraps ask with a check of the function's name, so that a mistyped name gets a suggestion and not an empty answer.
func (s *scheduler) aboutJobsOf(function string, ask asker) asker {
	return func(ctx context.Context, m *pb.Message) (*pb.Message, error) {
		if err := s.checkJobsName(ctx, function); err != nil {
			return nil, err
		}
		return ask(ctx, m)
	}
}

// checkJobsName accepts no name, the name of a deployed function, or that of a deleted one whose jobs are still stored.
func (s *scheduler) checkJobsName(ctx context.Context, function string) error {
	if function == "" {
		return nil
	}
	_, undeployed := s.dispatcher.Lookup(function)
	if undeployed == nil {
		return nil
	}
	response, err := s.link.Storage.Request(ctx, &pb.Message{Body: &pb.Message_CountJobs{CountJobs: &pb.CountJobs{}}})
	if err != nil {
		return err
	}
	var withJobs []string
	for _, count := range response.GetResponse().GetJobCounts().GetFunctions() {
		withJobs = append(withJobs, count.Function)
	}
	switch {
	case slices.Contains(withJobs, function):
		return nil
	case len(function) <= limit.NameBytes && spelling.Closest(function, withJobs) != "":
		return pb.NotFound(function, withJobs)
	}
	return undeployed
}

func (s *scheduler) put(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	if err := s.checkPayload("the value", m.Values); err != nil {
		return nil, err
	}
	return s.link.Storage.Request(ctx, m)
}
