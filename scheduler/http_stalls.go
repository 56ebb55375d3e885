package scheduler

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// The server's own timeouts are for a whole request, so they would cut a long call or a
// large upload short. These end only a connection that has stopped making progress.

// stallListener accepts connections whose writes fail once the other end has taken nothing for a time.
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
		_ = c.SetWriteDeadline(time.Now().Add(c.stall)) // If it is closed, the write says so.
		n, err := c.TCPConn.Write(data[written:])
		if written += n; n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

// stallBody is a request's body, whose reads fail once nothing has come for a time.
type stallBody struct {
	io.ReadCloser
	connection *http.ResponseController
	stall      time.Duration
}

func (b stallBody) Read(data []byte) (int, error) {
	_ = b.connection.SetReadDeadline(time.Now().Add(b.stall)) // The server clears it at the body's end.
	return b.ReadCloser.Read(data)
}

// readBody takes memory as the body arrives, and not for the length that it claims.
func readBody(w http.ResponseWriter, r *http.Request, most int, stall time.Duration) ([]byte, error) {
	if r.ContentLength == 0 { // Then the server would never clear the deadline.
		return nil, nil
	}
	return io.ReadAll(http.MaxBytesReader(w, stallBody{r.Body, http.NewResponseController(w), stall}, int64(most)))
}

// closeBeyond returns a server's ConnState, which closes each connection that comes while most are open.
func closeBeyond(most int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			open.Add(-1)
		} else if state == http.StateNew && open.Add(1) > most {
			_ = conn.Close()
		}
	}
}
