package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// deadlineGrace lets the scheduler's timer fire first, so that the caller is told of a timeout and not of an error.
const deadlineGrace = 10 * time.Millisecond

// replica is the worker's end of the protocol in docs/workers.md.
type replica struct {
	requests    *requests
	series      *series // Nil unless the worker takes runs and leases.
	maxBuffered int

	sending sync.Mutex // It is held while a frame is written.
	replies io.Writer
	// descriptors is nil if large values are to be sent in their frames.
	descriptors *net.UnixConn

	mu        sync.Mutex // Guards the fields below.
	running   map[uint64]*call
	cancelled map[uint64]bool // The calls that were cancelled before they were read. A cancel comes on another socket, so it can overtake its call.
}

func newReplica(replies io.Writer) *replica {
	r := &replica{replies: replies, running: map[uint64]*call{}, cancelled: map[uint64]bool{}}
	r.requests = &requests{send: r.send, open: map[uint64]func(*pb.Message){}}
	return r
}

func (r *replica) send(frame workerproto.Frame) {
	if r.descriptors != nil && frame.Size() >= bulk.MinSize {
		frame.Values = share(frame)
		defer bulk.Release(frame.Values)
	}
	r.sending.Lock()
	defer r.sending.Unlock()
	if frame.Size() <= workerproto.MaxPacket {
		_, _ = r.replies.Write(frame.Append(nil)) // It fails only if the executor has gone, and this process goes with it.
	} else if frame.Write(r.replies, r.descriptors) != nil && r.descriptors != nil {
		_ = r.descriptors.CloseWrite() // Otherwise the executor would wait for ever for a descriptor that could not be sent.
	}
}

// share returns a frame's values with the large ones copied to shared memory. One that
// has no room there stays in the frame, and the executor refuses it if it has none either.
func share(frame workerproto.Frame) []*pb.Value {
	values := slices.Clone(frame.Values)
	for i := range values {
		if !frame.IsPayload(i) {
			continue
		}
		if shared, err := bulk.Share(context.Background(), values[i:i+1]); err == nil {
			values[i] = shared[0]
		}
	}
	return values
}

// serve reads a call only when it can begin, so that the executor can take back whatever is left in the socket.
func (r *replica) serve(ctx context.Context, calls io.Reader, f Function, oneAtATime bool) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	var batch []*call
	for packet := make([]byte, workerproto.MaxPacket); ; {
		n, err := calls.Read(packet)
		if errors.Is(err, io.EOF) {
			return nil
		}
		frame, malformed := (&workerproto.Reader{From: bytes.NewReader(packet[:n])}).Read()
		if err = errors.Join(err, malformed); err != nil {
			return fmt.Errorf("read a call: %w", err)
		}
		if frame.Kind != workerproto.Call {
			r.serveOther(ctx, f, frame)
			continue
		}
		if batch = append(batch, r.begin(ctx, frame)); frame.Flags&workerproto.BatchContinues != 0 {
			continue
		}
		if whole := batch; oneAtATime {
			f.answer(whole)
		} else {
			answering.Go(func() { f.answer(whole) })
		}
		batch = nil
	}
}

// serveOther serves a packet that is not a single call.
func (r *replica) serveOther(ctx context.Context, f Function, frame workerproto.Frame) {
	switch frame.Kind {
	case workerproto.Run:
		r.series.serveRun(ctx, f, frame)
	case workerproto.Lease:
		r.series.serveLease(ctx, f, frame.ID)
	default:
		r.send(frame)
	}
}

func (r *replica) readControl(control *workerproto.Reader) {
	for frame, err := control.Read(); err == nil; frame, err = control.Read() {
		if frame.Kind == workerproto.Answer {
			r.requests.deliver(frame)
		} else {
			r.handleControl(frame)
		}
	}
}

func (r *replica) handleControl(frame workerproto.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch c := r.running[frame.ID]; {
	case c == nil && frame.Kind == workerproto.Cancel:
		r.cancelled[frame.ID] = true
	case c == nil:
	case frame.Kind == workerproto.Cancel:
		c.cancel()
	case frame.Kind == workerproto.Arguments:
		c.fetched <- frame
	case frame.Kind == workerproto.More:
		c.window.Release(<-c.unacked)
	}
}

type call struct {
	workerproto.Frame
	replica *replica
	reply   func(workerproto.Frame)
	began   time.Time
	ctx     context.Context
	cancel  func()
	fetched chan workerproto.Frame
	window  *semaphore.Weighted
	unacked chan int64 // How much of the window each chunk has that the caller has yet to take.
}

func (r *replica) begin(ctx context.Context, frame workerproto.Frame) *call {
	c := &call{Frame: frame, replica: r, reply: r.send, began: time.Now(), fetched: make(chan workerproto.Frame, 1)}
	if frame.Flags&workerproto.Stream != 0 {
		c.window, c.unacked = semaphore.NewWeighted(pb.StreamWindowBytes), make(chan int64, pb.StreamWindow)
	}
	ctx = context.WithValue(ctx, callKey{}, frame)
	if left := time.Duration(frame.Milliseconds()) * time.Millisecond; left > 0 {
		c.ctx, c.cancel = awake.WithTimeout(ctx, left+deadlineGrace, context.DeadlineExceeded)
	} else {
		c.ctx, c.cancel = context.WithCancel(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running[c.ID] = c; r.cancelled[c.ID] {
		c.cancel()
	}
	maps.DeleteFunc(r.cancelled, func(id uint64, _ bool) bool { return id <= c.ID })
	return c
}

func (c *call) arguments() ([]*pb.Value, error) {
	if c.Flags&workerproto.ArgumentsOmitted == 0 {
		return c.Values, c.ctx.Err()
	}
	c.replica.send(workerproto.Frame{Kind: workerproto.Fetch, Flags: workerproto.TakesDescriptors, ID: c.ID})
	select {
	case frame := <-c.fetched:
		if frame.Refusal != nil {
			return nil, oversize{frame.Refusal}
		}
		return frame.Values, nil
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

func (c *call) sendChunk(values []*pb.Value) error {
	// A small chunk counts as a whole share of the window, which thus limits the number of chunks too.
	share := int64(min(max(pb.PayloadSize(values), pb.StreamWindowBytes/pb.StreamWindow), pb.StreamWindowBytes))
	if c.window.Acquire(c.ctx, share) == nil {
		c.unacked <- share
		c.replica.send(workerproto.Frame{Kind: workerproto.Chunk, ID: c.ID, Values: values})
	}
	return c.ctx.Err()
}

func (c *call) end(values []*pb.Value, err error) {
	reply := workerproto.Frame{Kind: workerproto.Result, ID: c.ID, Values: values}
	if err != nil {
		reply = failure(c.ID, err)
	}
	reply.Extra = uint64(time.Since(c.began))
	c.reply(reply)
	c.cancel()
	c.replica.mu.Lock()
	defer c.replica.mu.Unlock()
	delete(c.replica.running, c.ID)
}
