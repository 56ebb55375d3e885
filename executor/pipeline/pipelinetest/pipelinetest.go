// Package pipelinetest has the fake sender and the fake worker with which pipelines and replicas are tested.
// They have no locks, so a test calls synctest.Wait before it reads them.
package pipelinetest

import (
	"math"
	"time"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/runs"
)

// Sender records what it is sent.
type Sender struct {
	Window int
	// Closed is true once the replica has said that it takes no calls.
	Closed bool
	// Gone is what Lost returns.
	Gone              bool
	Chunks, Responses []*pb.Message
}

// Lost reports whether the test has ended the connection.
func (s *Sender) Lost() bool { return s.Gone }

// Send records a message.
func (s *Sender) Send(m *pb.Message) {
	switch credit := m.GetCredit(); {
	case credit != nil:
		s.Window, s.Closed = int(credit.Window), credit.Closed
	case m.GetChunk() != nil:
		s.Chunks = append(s.Chunks, m)
	default:
		s.Responses = append(s.Responses, m)
	}
}

// OK is the outcome of a call that succeeded.
const OK pb.ErrorCode = 0

// Outcomes is the code that each call was answered with, by the sender's id.
type Outcomes map[uint64]pb.ErrorCode

// Outcomes returns those of the calls that have been answered.
func (s *Sender) Outcomes() Outcomes {
	outcomes := Outcomes{}
	for _, m := range s.Responses {
		if _, twice := outcomes[m.Id]; twice {
			panic("a call was answered twice")
		}
		outcomes[m.Id] = m.GetResponse().GetError().GetCode()
	}
	return outcomes
}

// Failure returns the error that a call was answered with, or nil.
func (s *Sender) Failure(id uint64) *pb.Error {
	for _, m := range s.Responses {
		if m.Id == id {
			return m.GetResponse().GetError()
		}
	}
	return nil
}

// Worker is a worker's sockets. The test plays the process.
type Worker struct {
	// Capacity is how many calls fit in Socket. Zero means any number.
	Capacity int
	// Socket has the calls that have been written and not begun, and Control the control frames.
	Socket, Control []workerproto.Frame
	// Results, IsPastDeadline and Leased are what its board shows.
	Results        runs.List
	IsPastDeadline bool
	Leased         workerproto.LeaseProgress
}

// RunProgress returns what the test has put on the board.
func (w *Worker) RunProgress(uint64) (runs.List, bool) { return w.Results, w.IsPastDeadline }

// LeaseProgress returns what the test has put on the board, whose Recent must have every call.
func (w *Worker) LeaseProgress(_, known uint64) workerproto.LeaseProgress {
	progress := w.Leased
	progress.Succeeded, progress.Recent = uint64(len(progress.Recent)), progress.Recent[known:]
	return progress
}

// Send writes as many calls as fit.
func (w *Worker) Send(count int, call func(int) workerproto.Frame) (sent int) {
	for ; sent < count && (w.Capacity == 0 || len(w.Socket) < w.Capacity); sent++ {
		w.Socket = append(w.Socket, call(sent))
	}
	return sent
}

// TakeBack empties the socket.
func (w *Worker) TakeBack() (withdrawn []uint64, results []workerproto.Frame) {
	return w.Begin(math.MaxInt), nil
}

// Post records a control frame.
func (w *Worker) Post(frame workerproto.Frame) { w.Control = append(w.Control, frame) }

// Begin reads up to n calls from the socket, and returns their ids.
func (w *Worker) Begin(n int) (ids []uint64) {
	for ; n > 0 && len(w.Socket) > 0; n-- {
		ids, w.Socket = append(ids, w.Socket[0].ID), w.Socket[1:]
	}
	return ids
}

// Call returns a sender's request.
func Call(id uint64, call *pb.Call, args ...*pb.Value) *pb.Message {
	return &pb.Message{Id: id, Body: &pb.Message_Call{Call: call}, Values: args}
}

// Result returns the frame of a call that has returned after running for a time.
func Result(id uint64, took time.Duration) workerproto.Frame {
	return workerproto.Frame{Kind: workerproto.Result, ID: id, Extra: uint64(took), Values: []*pb.Value{{Codec: pb.JSON, Data: []byte("1")}}}
}

// Raised returns the frame of a call that has raised an exception.
func Raised(id uint64, exceptionType, message string) workerproto.Frame {
	return workerproto.Frame{Kind: workerproto.Raised, ID: id, Values: workerproto.JSON(workerproto.Exception{Type: exceptionType, Message: message, Traceback: "at " + message})}
}
