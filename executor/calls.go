package executor

import (
	"slices"

	"github.com/hotpin/hotpin/executor/pipeline"
	"github.com/hotpin/hotpin/executor/replica"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// handleEnvelope admits all the calls of an envelope, and then writes each worker's share at once.
func (e *executor) handleEnvelope(handleMessages func()) {
	e.config.Network.Coalesce(handleMessages)
	for _, r := range e.unflushed {
		r.Flush()
	}
	e.unflushed = slices.Delete(e.unflushed, 0, len(e.unflushed))
}

// handleSender acts on a message from a scheduler, a client on the direct path, or another executor.
func (e *executor) handleSender(sender *transport.Peer, m *pb.Message) {
	switch body := m.Body.(type) {
	case *pb.Message_Call:
		switch r := e.replica(body.Call.Replica); {
		case r == nil:
			sender.Send(pipeline.ClosedCredit(body.Call.Replica))
			sender.Send(pb.Respond(m.Id, pipeline.ErrNotStarted))
		case !r.Admit(sender, m):
			sender.Send(pb.Respond(m.Id, pipeline.ErrNotStarted))
		case !slices.Contains(e.unflushed, r):
			e.unflushed = append(e.unflushed, r)
		}
	case *pb.Message_CreditRequest:
		e.noteSender(sender)
		if r := e.replica(body.CreditRequest.Replica); r == nil || !r.RequestCredit(sender, body.CreditRequest.Backlog) {
			sender.Send(pipeline.ClosedCredit(body.CreditRequest.Replica))
		}
	case *pb.Message_Cancel:
		if r := e.replica(body.Cancel.Replica); r != nil {
			r.Cancel(sender, body.Cancel)
		}
	case *pb.Message_More:
		if r := e.replica(body.More.Replica); r != nil {
			r.AllowChunk(sender, body.More.Call)
		}
	case *pb.Message_Get:
		if values, err := e.results.Local(body.Get.Key); err != nil {
			sender.Send(pb.Respond(m.Id, err))
		} else {
			sender.Send(pb.Answer(m.Id, &pb.GenericResponse_Entry{Entry: &pb.Entry{Key: body.Get.Key}}, values...))
		}
	case *pb.Message_Delete:
		e.results.Release(body.Delete.Key)
	default:
		sender.Refuse(m, pb.Executor)
	}
}

// replica returns nil if no replica has the id.
func (e *executor) replica(id uint64) *replica.Replica {
	if p := e.threads.find(id); p != nil {
		return p.replica
	}
	return nil
}

func (e *executor) senderLost(sender *transport.Peer) {
	for _, p := range e.threads.all() {
		p.replica.SenderLost(sender)
	}
	e.results.OwnerDeparted(sender)
	e.senders.Delete(sender)
}

// keep holds a result on this node and returns a reference to it, or returns nil if it cannot.
func (e *executor) keep(owner pipeline.Sender, values []*pb.Value, interim bool) *pb.Value {
	key := e.results.Keep(owner, values, interim)
	if key == "" {
		return nil
	}
	reference, _ := pb.Encode(pb.Reference{Key: key, Size: pb.PayloadSize(values), Holder: e.link.Self().Address}) // Strings and a number always encode.
	return reference
}
