package httpapi

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// The timeouts of net/http cover a whole request, so they would cut a long call or a
// large upload short. The types in this file end only a connection that has stopped making progress.

// stallListener accepts connections whose writes fail once the peer has read nothing for the stall time.
type stallListener struct {
	*net.TCPListener
	stall time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return stallConn{conn, l.stall}, nil
}

type stallConn struct {
	*net.TCPConn
	stall time.Duration
}

func (c stallConn) Write(data []byte) (written int, _ error) {
	for {
		_ = c.SetWriteDeadline(time.Now().Add(c.stall)) // If the connection is closed, the write below fails.
		n, err := c.TCPConn.Write(data[written:])
		if written += n; n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

// stallBody is a request's body, whose reads fail once nothing has arrived for the stall time.
type stallBody struct {
	io.ReadCloser
	connection *http.ResponseController
	stall      time.Duration
}

func (b stallBody) Read(data []byte) (int, error) {
	_ = b.connection.SetReadDeadline(time.Now().Add(b.stall)) // The server clears the deadline at the end of the body.
	return b.ReadCloser.Read(data)
}

// smallBody is the largest Content-Length that is taken on trust. A connection's own buffers are twice as large.
const smallBody = 4 << 10

// readBody allocates memory for any but a small body as it arrives.
func readBody(w http.ResponseWriter, r *http.Request, maxBytes int, stall time.Duration) ([]byte, error) {
	if r.ContentLength == 0 { // With no body, the server would never clear the read deadline.
		return nil, nil
	}
	body := stallBody{r.Body, http.NewResponseController(w), stall}
	if size := int(r.ContentLength); 0 < size && size <= min(smallBody, maxBytes) {
		data := make([]byte, size)
		_, err := io.ReadFull(body, data)
		return data, err
	}
	return io.ReadAll(http.MaxBytesReader(w, body, int64(maxBytes)))
}

// limitConnections returns a server's ConnState hook, which closes each new connection while maxOpen are open.
func limitConnections(maxOpen int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			open.Add(-1)
		} else if state == http.StateNew && open.Add(1) > maxOpen {
			_ = conn.Close()
		}
	}
}
