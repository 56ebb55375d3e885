package worker

import (
	"context"
	"errors"
	"sync"

	"github.com/hotpin/hotpin/client/internal/leases"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// link is a function's way to its cluster. It sends a call on a lease if it can.
type link struct {
	*requests
	leases *leases.Leases
}

func newLink(r *requests) link {
	l := link{r, leases.New(r.Call)}
	l.leases.Allow(true)
	return l
}

func (l link) Call(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	if response, err := l.leases.Call(ctx, m); !errors.Is(err, leases.ErrSendElsewhere) {
		return response, err
	}
	return l.requests.Call(ctx, m, chunk)
}

// requests is a function's requests to its cluster. The executor carries them out, since a worker has no token.
type requests struct {
	send func(workerproto.Frame)

	mu     sync.Mutex // Guards the fields below.
	lastID uint64
	open   map[uint64]func(*pb.Message)
}

func (r *requests) Request(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	return r.Call(ctx, m, nil)
}

func (r *requests) Call(ctx context.Context, m *pb.Message, chunk func([]*pb.Value, func())) (*pb.Message, error) {
	responded := make(chan *pb.Message, 1)
	id := r.register(func(id uint64, answer *pb.Message) {
		if answer.GetChunk() == nil {
			responded <- answer
			return
		}
		chunk(answer.Values, func() { r.notify(&pb.Message{Body: &pb.Message_More{More: &pb.More{Call: id}}}) })
	})
	defer r.forget(id)
	values, err := workerproto.EncodeMessage(m)
	if err != nil {
		return nil, pb.Errorf(pb.ErrInvalid, "the request cannot be sent: %v", err)
	}
	r.send(workerproto.Frame{Kind: workerproto.Request, Flags: workerproto.TakesDescriptors, ID: id, Extra: callOf(ctx).ID, Values: values})
	select {
	case response := <-responded:
		return response, response.Err()
	case <-ctx.Done():
		r.notify(&pb.Message{Body: &pb.Message_Cancel{Cancel: &pb.Cancel{Call: id}}})
		return nil, context.Cause(ctx)
	}
}

func (r *requests) notify(m *pb.Message) {
	values, _ := workerproto.EncodeMessage(m) // It cannot fail for a message that holds only a number.
	r.send(workerproto.Frame{Kind: workerproto.Request, Values: values})
}

func (r *requests) register(answered func(id uint64, answer *pb.Message)) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastID++
	id := r.lastID
	r.open[id] = func(answer *pb.Message) { answered(id, answer) }
	return id
}

func (r *requests) forget(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, id)
}

func (r *requests) deliver(frame workerproto.Frame) {
	answer, err := frame.DecodeMessage()
	if frame.Refusal != nil {
		err = frame.Refusal
	}
	if err != nil {
		answer = pb.Respond(0, err)
	}
	r.mu.Lock()
	answered := r.open[frame.ID]
	r.mu.Unlock()
	if answered != nil {
		answered(answer)
	}
}
