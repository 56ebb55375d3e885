package transport

/*
#cgo pkg-config: libzmq
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <zmq.h>

static void give_back(void *data, void *returned) { __atomic_store_n((int32_t *)returned, 1, __ATOMIC_RELEASE); }

static int lend(zmq_msg_t *m, void *data, size_t size, void *returned) {
	return zmq_msg_init_data(m, data, size, give_back, returned);
}

static void keep_freed(int size) {
#ifdef M_TRIM_THRESHOLD
	mallopt(M_MMAP_THRESHOLD, size);
	mallopt(M_TRIM_THRESHOLD, 2 * size);
#endif
}
*/
import "C"

import (
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	zmq "github.com/pebbe/zmq4"

	"github.com/hotpin/hotpin/internal/base/limit"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	// leastCollected is how many borrowed bytes are worth a garbage collection.
	leastCollected = 32 << 20
	loanPoll       = 10 * time.Millisecond
)

// HugePages is an environment entry that has glibc ask for huge pages for large frames, which then cost few page faults.
const HugePages = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"

// payload is a frame in ZeroMQ's memory. The binding copies each frame that it
// sends or receives, so those of large values go straight to libzmq.
type payload struct{ msg *C.zmq_msg_t }

func newPayload() payload { return payload{(*C.zmq_msg_t)(C.malloc(C.sizeof_zmq_msg_t))} }

func (p payload) free() {
	C.zmq_msg_close(p.msg)
	C.free(unsafe.Pointer(p.msg))
}

// rawSocket returns the libzmq socket that the binding hides.
func rawSocket(z *zmq.Socket) unsafe.Pointer {
	return reflect.ValueOf(z).Elem().FieldByName("soc").UnsafePointer()
}

// receivePayloads returns the frames that remain of a message. All arrive with its first, so none is waited for.
func receivePayloads(z *zmq.Socket) (payloads []payload) {
	for more, _ := z.GetRcvmore(); more; {
		p := newPayload()
		C.zmq_msg_init(p.msg)
		if n, err := C.zmq_msg_recv(p.msg, rawSocket(z), C.ZMQ_DONTWAIT); n < 0 {
			p.free()
			more = errors.Is(err, syscall.EINTR)
			continue
		}
		if more = C.zmq_msg_more(p.msg) != 0; len(payloads) < limit.Values {
			payloads = append(payloads, p)
		} else { // ZeroMQ bounds the size of a frame, and not their number.
			p.free()
		}
	}
	return payloads
}

// become gives the frame's data to a value, as a copy unless it may be borrowed.
func (p payload) become(v *pb.Value, borrow bool) {
	v.Data = unsafe.Slice((*byte)(C.zmq_msg_data(p.msg)), C.zmq_msg_size(p.msg))
	if borrow && isLarge(v) {
		runtime.AddCleanup(v, payload.free, p)
		countBorrowed(len(v.Data))
		return
	}
	v.Data = bytes.Clone(v.Data)
	p.free()
}

// Borrow leaves the data of large values in ZeroMQ's memory from now on, so that
// forwarding one copies nothing. That memory is freed with its [pb.Value],
// whatever slices of it remain, so the process must read it only through [pb.Value.Use].
func (n *Network) Borrow() {
	n.borrows.Store(true)
	// A collection frees many frames at once, and the system's fresh pages cost more than a copy would.
	C.keep_freed(leastCollected)
}

var borrowed atomic.Uint64 // Bytes, since the last collection that they caused.

// countBorrowed paces the garbage collector, which frees borrowed data and cannot see how much there is.
func countBorrowed(size int) {
	total := borrowed.Add(uint64(size))
	if total < leastCollected {
		return
	}
	goal := []metrics.Sample{{Name: "/gc/heap/goal:bytes"}}
	if metrics.Read(goal); total >= goal[0].Value.Uint64() && borrowed.CompareAndSwap(total, 0) {
		go runtime.GC()
	}
}

// loan keeps a value's data alive and in place while ZeroMQ reads it.
type loan struct {
	value    *pb.Value
	pinner   runtime.Pinner
	returned *atomic.Int32
}

// settle polls, since a call into Go from ZeroMQ's thread would hold one of the process's few Ps for milliseconds.
func (l *loan) settle() {
	if l.returned.Load() == 0 {
		time.AfterFunc(loanPoll, l.settle)
	} else {
		l.pinner.Unpin()
	}
}

// sendPayload has ZeroMQ send a large value's data from where it is.
func sendPayload(z *zmq.Socket, v *pb.Value, flags zmq.Flag) error {
	l, p := &loan{value: v, returned: new(atomic.Int32)}, newPayload()
	l.pinner.Pin(&v.Data[0])
	l.pinner.Pin(l.returned)
	if failed, err := C.lend(p.msg, unsafe.Pointer(&v.Data[0]), C.size_t(len(v.Data)), unsafe.Pointer(l.returned)); failed != 0 {
		panic(err) // Out of memory, and a message that is half sent cannot be taken back.
	}
	defer l.settle()
	defer p.free() // A frame that was sent is empty, and one that was not ends its loan here.
	for {
		if n, err := C.zmq_msg_send(p.msg, rawSocket(z), C.int(flags)); n >= 0 {
			return nil
		} else if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
