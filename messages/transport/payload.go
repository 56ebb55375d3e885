package transport

/*
#cgo pkg-config: libzmq
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <zmq.h>

static void mark_released(void *data, void *released) { __atomic_store_n((int32_t *)released, 1, __ATOMIC_RELEASE); }

static int init_in_place(zmq_msg_t *m, void *data, size_t size, void *released) {
	return zmq_msg_init_data(m, data, size, mark_released, released);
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
	// minCollectBytes is how many bytes of ZeroMQ's memory must be held by values before a garbage collection is forced.
	minCollectBytes = 32 << 20
	releasePoll     = 10 * time.Millisecond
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

// moveTo gives the frame's data to a value. It copies the data, unless zeroCopy is true and the value is large.
func (p payload) moveTo(v *pb.Value, zeroCopy bool) {
	v.Data = unsafe.Slice((*byte)(C.zmq_msg_data(p.msg)), C.zmq_msg_size(p.msg))
	if zeroCopy && isLarge(v) {
		runtime.AddCleanup(v, payload.free, p)
		countZeroCopy(len(v.Data))
		return
	}
	v.Data = bytes.Clone(v.Data)
	p.free()
}

// EnableZeroCopy leaves the data of large values in ZeroMQ's memory from now on, so that
// forwarding one copies nothing. That memory is freed with its [pb.Value],
// whatever slices of it remain, so the process must read it only through [pb.Value.Use].
func (n *Network) EnableZeroCopy() {
	n.zeroCopy.Store(true)
	// A collection frees many frames at once, and the system's fresh pages cost more than a copy would.
	C.keep_freed(minCollectBytes)
}

var zeroCopyBytes atomic.Uint64 // The bytes of ZeroMQ's memory given to values since the last forced collection.

// countZeroCopy paces the garbage collector, which frees ZeroMQ's memory with its values but cannot see how much there is.
func countZeroCopy(size int) {
	total := zeroCopyBytes.Add(uint64(size))
	if total < minCollectBytes {
		return
	}
	goal := []metrics.Sample{{Name: "/gc/heap/goal:bytes"}}
	if metrics.Read(goal); total >= goal[0].Value.Uint64() && zeroCopyBytes.CompareAndSwap(total, 0) {
		go runtime.GC()
	}
}

// pinnedValue keeps a value's data alive and in place while ZeroMQ reads it.
type pinnedValue struct {
	value    *pb.Value
	pinner   runtime.Pinner
	released *atomic.Int32 // ZeroMQ sets it to 1 once it has finished with the data.
}

// unpin unpins the data once ZeroMQ has released it. It polls, since a call into Go from ZeroMQ's thread would hold one of the process's few Ps for milliseconds.
func (pinned *pinnedValue) unpin() {
	if pinned.released.Load() == 0 {
		time.AfterFunc(releasePoll, pinned.unpin)
	} else {
		pinned.pinner.Unpin()
	}
}

// sendPayload has ZeroMQ send a large value's data from where it is.
func sendPayload(z *zmq.Socket, v *pb.Value, flags zmq.Flag) error {
	pinned, p := &pinnedValue{value: v, released: new(atomic.Int32)}, newPayload()
	pinned.pinner.Pin(&v.Data[0])
	pinned.pinner.Pin(pinned.released)
	if failed, err := C.init_in_place(p.msg, unsafe.Pointer(&v.Data[0]), C.size_t(len(v.Data)), unsafe.Pointer(pinned.released)); failed != 0 {
		panic(err) // Out of memory, and a message that is half sent cannot be taken back.
	}
	defer pinned.unpin()
	defer p.free() // A frame that was sent is empty, and one that was not releases the data here.
	for {
		if n, err := C.zmq_msg_send(p.msg, rawSocket(z), C.int(flags)); n >= 0 {
			return nil
		} else if !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
