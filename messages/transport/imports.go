package transport

import (
	"context"
	"runtime"
	"sync"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// imports reads the values whose handles a peer has sent.
type imports struct {
	post      func(*pb.Message)
	ctx       context.Context // It ends with the connection.
	dataPorts *dataPorts

	mu       sync.Mutex // Guards the fields below.
	lastRead uint64
	reads    map[uint64]chan<- partOutcome
}

// partOutcome is the answer to a read. One of its fields is set, as in a [pb.Part].
type partOutcome struct {
	data      *pb.Value
	ticket    *pb.Ticket
	connected bool
	err       error
}

func (o partOutcome) message(read uint64) *pb.Message {
	part := &pb.Part{Read: read, Ticket: o.ticket, Connected: o.connected}
	m := &pb.Message{Body: &pb.Message_Part{Part: part}}
	if o.err != nil {
		part.Error = pb.AsError(o.err)
	} else if o.data != nil {
		m.Values = []*pb.Value{o.data}
	}
	return m
}

// add makes a value's handle readable. If the peer awaits the handle's release, it is told when the last reference ends.
func (i *imports) add(v *pb.Value, awaitsRelease bool) {
	bulk.Attach(v, importedValue{i, v.Handle.Id, awaitsRelease})
	if awaitsRelease {
		unreleased.add()
	}
}

// importedValue is the [bulk.Source] of data that a peer has.
type importedValue struct {
	imports       *imports
	handle        uint64
	awaitsRelease bool
}

func (v importedValue) ReadPart(ctx context.Context, offset int64, _ int) (*pb.Value, error) {
	o := v.ask(ctx, &pb.ReadPart{Offset: uint64(offset)})
	return o.data, o.err
}

// ask gives a read its number and its handle, sends it, and waits for the answer.
func (v importedValue) ask(ctx context.Context, read *pb.ReadPart) partOutcome {
	i, outcome := v.imports, make(chan partOutcome, 1)
	read.Read, read.Handle = i.startRead(outcome), v.handle
	i.post(&pb.Message{Body: &pb.Message_ReadPart{ReadPart: read}})
	select {
	case o := <-outcome:
		return o
	case <-i.ctx.Done():
		i.endRead(read.Read, partOutcome{err: errTransferLost})
	case <-ctx.Done():
		i.endRead(read.Read, partOutcome{err: context.Cause(ctx)})
	}
	return <-outcome
}

func (v importedValue) Close() error {
	if v.awaitsRelease {
		unreleased.remove()
		v.imports.post(&pb.Message{Body: &pb.Message_ReleaseHandle{ReleaseHandle: &pb.ReleaseHandle{Handle: v.handle}}})
	}
	return nil
}

func (i *imports) startRead(outcome chan<- partOutcome) (id uint64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.reads == nil {
		i.reads = map[uint64]chan<- partOutcome{}
	}
	i.lastRead++
	i.reads[i.lastRead] = outcome
	return i.lastRead
}

// endRead gives a read its outcome, unless it has had one.
func (i *imports) endRead(id uint64, o partOutcome) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if outcome := i.reads[id]; outcome != nil {
		outcome <- o
		delete(i.reads, id)
	}
}

func (i *imports) deliver(part *pb.Part, values []*pb.Value) {
	switch {
	case part.Error != nil:
		i.endRead(part.Read, partOutcome{err: part.Error})
	case part.Ticket != nil || part.Connected:
		i.endRead(part.Read, partOutcome{ticket: part.Ticket, connected: part.Connected})
	case len(values) != 1 || values[0].Handle != nil:
		i.endRead(part.Read, partOutcome{err: pb.Errorf(pb.ErrInvalid, "a part of a large value must be one value that holds its data")})
	default:
		i.endRead(part.Read, partOutcome{data: values[0]})
	}
}

func (i *imports) isReading() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.reads) > 0
}

func (i *imports) failReads(err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, outcome := range i.reads {
		outcome <- partOutcome{err: err}
	}
	clear(i.reads)
}

// The first collection comes minCollectDelay after a handle arrives, and each later one waits twice as long as the last.
const (
	minCollectDelay = time.Second
	maxCollectDelay = time.Minute
)

// unreleased counts the handles whose peers await their release.
var unreleased handleCollector

// handleCollector runs the garbage collector while handles are unreleased. A member may drop a response unread, as when
// its call was cancelled. The sender then holds the data until a collection, and an idle member would make none for minutes.
type handleCollector struct {
	mu    sync.Mutex // Guards the fields below.
	count int
	delay time.Duration // It is zero while no collection is due.
	timer *time.Timer
}

func (c *handleCollector) add() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count++; c.timer == nil {
		c.timer = time.AfterFunc(minCollectDelay, c.collect)
	} else if c.delay != minCollectDelay {
		c.timer.Reset(minCollectDelay)
	}
	c.delay = minCollectDelay
}

func (c *handleCollector) remove() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.count--
}

func (c *handleCollector) collect() {
	c.mu.Lock()
	needed := c.count > 0
	if needed {
		c.delay = min(2*c.delay, maxCollectDelay)
		c.timer.Reset(c.delay)
	} else {
		c.delay = 0
	}
	c.mu.Unlock()
	if needed {
		runtime.GC()
	}
}
