package transport

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

func TestZeroCopyValuesSurviveCollectionsUntilTheyAreSent(t *testing.T) {
	server, address := serve(t, Handler{Message: func(from *Peer, m *pb.Message) {
		echo(from, m)
		runtime.GC()
	}})
	server.EnableZeroCopy()
	p, intact := dial(t, address), make(chan bool, 24)
	for i := range cap(intact) {
		data := bytes.Repeat([]byte{byte(i)}, largeValueBytes<<(i%6))
		p.Start(hello(data, data[1:]), func(response *pb.Message) {
			intact <- len(response.Values) == 2 && bytes.Equal(response.Values[0].Data, data) && bytes.Equal(response.Values[1].Data, data[1:])
		})
	}
	for range cap(intact) {
		require.True(t, <-intact)
	}
}

func TestForwardingAValueTakesNoGoMemoryAndLeaksNone(t *testing.T) {
	if testing.Short() {
		t.Skip("it sends 512 MiB")
	}
	const size, count = bulk.MinSize - 1, 512 // A larger value would travel as a handle, and not as a frame.
	sunk := make(chan int)
	sink, sinkAddress := serve(t, Handler{Message: func(_ *Peer, m *pb.Message) { sunk <- pb.PayloadSize(m.Values) }})
	sink.EnableZeroCopy()
	onward := dial(t, sinkAddress)
	relay, address := serve(t, Handler{Message: func(_ *Peer, m *pb.Message) { onward.Send(m) }})
	relay.EnableZeroCopy()
	p, m := dial(t, address), hello(make([]byte, size))
	resident := func() int {
		self, err := procfs.Self()
		require.NoError(t, err)
		stat, err := self.Stat()
		require.NoError(t, err)
		return stat.ResidentMemory()
	}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	atFirst := resident()
	for range count {
		p.Send(m)
		require.Equal(t, size, <-sunk)
	}
	runtime.ReadMemStats(&after)

	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
	assert.Eventually(t, func() bool { return resident()-atFirst < size*count/2 }, time.Minute, 10*time.Millisecond)
}
