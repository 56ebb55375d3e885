package worker

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/runs"
	"github.com/hotpin/hotpin/messages/samehost"
)

// series serves runs and leases, whose calls the executor does not see one by one. The first call that
// fails or has a large result ends its series, and its reply goes to the executor as the series' own.
type series struct {
	replica     *replica
	descriptors *net.UnixConn
	board       workerproto.Board
}

// newSeries takes over the worker's shared memory. It reports false if the worker cannot take a series.
func newSeries(r *replica, descriptors *net.UnixConn, memory *os.File, settings workerproto.Settings) (*series, bool) {
	defer memory.Close()
	const end = workerproto.BoardOffset + workerproto.BoardSize
	// The executor could not hold the results of a series to a low limit.
	if info, err := memory.Stat(); err != nil || info.Size() < end || min(settings.MaxPayload, settings.MaxBuffered) < bulk.MinSize {
		return nil, false
	}
	board, err := syscall.Mmap(int(memory.Fd()), workerproto.BoardOffset, workerproto.BoardSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	return &series{r, descriptors, board}, err == nil
}

// answer makes one call of a series. It returns the call's reply, and whether the series may go on after that.
func (s *series) answer(ctx context.Context, f Function, frame workerproto.Frame) (reply workerproto.Frame, isUsual bool) {
	c := s.replica.begin(ctx, frame)
	c.reply = func(ended workerproto.Frame) {
		reply = ended
		isUsual = reply.Kind == workerproto.Result && pb.PayloadSize(reply.Values) < workerproto.MaxSeriesResult && !errors.Is(c.ctx.Err(), context.Canceled)
	}
	f.answer([]*call{c})
	return reply, isUsual
}

// serveRun leaves each result on the board, where it outlives the worker, until the run ends or its time is up.
func (s *series) serveRun(ctx context.Context, f Function, run workerproto.Frame) {
	s.board.Begin(run.ID)
	var results runs.List
	began, took, last := time.Now(), time.Nanosecond, workerproto.Frame{Kind: workerproto.Result, ID: run.ID}
	arguments, _ := runs.Parse(run.Values) // The scheduler has checked it.
	for values, err := range arguments.All {
		if err != nil {
			last = failure(run.ID, invalidArguments{err})
			break
		}
		run.Values = values
		reply, isUsual := s.answer(ctx, f, run)
		more := results
		if isUsual {
			more.Add(reply.Values)
		}
		if !isUsual || !s.board.ShowResults(more) {
			last = reply
			break
		}
		if results, took = more, time.Since(began); s.board.IsPastDeadline() {
			break
		}
	}
	s.replica.send(workerproto.Frame{Kind: workerproto.Chunk, ID: run.ID, Extra: uint64(took), Values: results.Values()})
	s.replica.send(last)
}

// serveLease answers one caller on a socket of their own, until that ends.
func (s *series) serveLease(ctx context.Context, f Function, id uint64) {
	s.board.Begin(id)
	last := workerproto.Frame{Kind: workerproto.Result, ID: id}
	defer func() { s.replica.send(last) }()
	socket := s.openLease(id)
	if socket == nil {
		return
	}
	defer socket.Close()
	for packet := make([]byte, workerproto.MaxLeasePacket); ; {
		size, _ := socket.Read(packet)
		call, err := (&workerproto.Reader{From: bytes.NewReader(packet[:size])}).Read()
		if size == 0 {
			return
		}
		if s.board.ShowLeasedCall(); err != nil {
			last = failure(id, invalidArguments{err})
			return
		}
		reply, isUsual := s.answer(ctx, f, workerproto.Frame{ID: id, Extra: call.Extra, Values: call.Values})
		if !isUsual || syscall.Sendto(int(socket.Fd()), reply.Append(packet[:0]), syscall.MSG_DONTWAIT|syscall.MSG_NOSIGNAL, nil) != nil {
			last = reply
			return
		}
		s.board.ShowLeasedCall()
	}
}

// openLease makes a lease's socket, and gives the executor the caller's end. It returns nil if it cannot.
func (s *series) openLease(id uint64) *os.File {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	theirs := os.NewFile(uintptr(ends[1]), "a lease")
	defer theirs.Close()
	s.replica.sending.Lock()
	defer s.replica.sending.Unlock()
	// These fail only if the executor has gone, and this process goes with it.
	_ = errors.Join(workerproto.Frame{Kind: workerproto.Leased, ID: id}.Write(s.replica.replies, nil), samehost.Send(s.descriptors, theirs))
	return os.NewFile(uintptr(ends[0]), "a lease")
}
