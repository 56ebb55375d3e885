package transport

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
)

// serveWithDataPort starts a member whose data port is on 127.0.0.1, and is advertised on a host.
func serveWithDataPort(t *testing.T, host string, handler Handler) string {
	t.Setenv("HOTPIN_SAME_HOST", "0")
	n, address := serve(t, handler)
	a, err := ParseAddress(address)
	require.NoError(t, err)
	a.Host = host
	n.OfferDataPort(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(a.Port)}, a.String)
	return address
}

func readsFrom(p *Peer) int {
	p.values.imports.mu.Lock()
	defer p.values.imports.mu.Unlock()
	return int(p.values.imports.lastRead)
}

func TestValuesPassARelayOnlyIfTheDataPortCannotBeReached(t *testing.T) {
	data := randomBytes(3*bulk.PartSize + 1)
	for name, c := range map[string]struct {
		host                       string
		argumentReads, resultReads int
	}{
		"reached":     {"127.0.0.1", 1, 1},
		"not reached": {"127.0.0.2", 4, 5},
	} {
		t.Run(name, func(t *testing.T) {
			var argumentReads atomic.Int64
			p := dial(t, relayTo(t, serveWithDataPort(t, c.host, Handler{Message: func(from *Peer, m *pb.Message) {
				argumentReads.Store(int64(readsFrom(from)))
				echo(from, m)
			}})))
			response, err := p.Request(t.Context(), hello(data))
			require.NoError(t, err)
			assert.True(t, bytes.Equal(data, response.Values[0].Data))
			assert.EqualValues(t, c.argumentReads, argumentReads.Load())
			assert.Equal(t, c.resultReads, readsFrom(p))
		})
	}
}

// failsOnce is data whose third part cannot be read the first time.
type failsOnce struct {
	io.ReaderAt
	failed atomic.Bool
}

func (f *failsOnce) ReadAt(p []byte, offset int64) (int, error) {
	if offset == 2*bulk.PartSize && !f.failed.Swap(true) {
		return 0, io.ErrUnexpectedEOF
	}
	return f.ReaderAt.ReadAt(p, offset)
}

func TestATransferThatBreaksGoesOnInParts(t *testing.T) {
	data := randomBytes(4 * bulk.PartSize)
	source := &failsOnce{ReaderAt: bytes.NewReader(data)}
	address := serveWithDataPort(t, "127.0.0.1", answerWith(bulk.New(pb.Bytes, source, int64(len(data)))))
	response, err := dial(t, relayTo(t, address)).Request(t.Context(), hello())
	require.NoError(t, err)
	assert.True(t, source.failed.Load())
	assert.True(t, bytes.Equal(data, response.Values[0].Data))
}

// writerFunc calls a function before it discards each write.
type writerFunc func()

func (f writerFunc) Write(data []byte) (int, error) {
	f()
	return len(data), nil
}

func TestAStraightTransferEndsWithTheConnectionOfItsHandle(t *testing.T) {
	data := watch(make([]byte, 64*bulk.PartSize)) // It is more than the kernel buffers.
	p := dialForHandles(t, relayTo(t, serveWithDataPort(t, "127.0.0.1", answerWith(data.value()))))
	response, err := p.Request(t.Context(), hello())
	require.NoError(t, err)
	err = bulk.Copy(t.Context(), writerFunc(func() {
		p.Close()
		<-data.closed
	}), response.Values[0])
	assert.ErrorIs(t, err, pb.ErrUnavailable)
}
